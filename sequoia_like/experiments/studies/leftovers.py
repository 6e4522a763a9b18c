"""The unfinished runs that earlier commands asked of a study, and its latest does not list."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sequoia_like.core.errors import UserError
from sequoia_like.core.plain import options_with_objects
from sequoia_like.experiments.engines.choice import make_engine
from sequoia_like.experiments.engines.jobs import Job, Registered, register, registered
from sequoia_like.experiments.records import CELL, STUDY, read_record, title_of, working_in
from sequoia_like.experiments.stored import stored_options
from sequoia_like.experiments.studies.dry_run import CheckedRun, DryRunner
from sequoia_like.experiments.studies.request import BatchOptions
from sequoia_like.experiments.studies.running import Runner, display, record_failure
from sequoia_like.runs.directory import MANIFEST, is_finished, read_manifest


@dataclass(frozen=True)
class _Request:
    """What a method was last asked to do on a problem."""

    folder: Path
    working_directory: str
    options: dict[str, Any] | None


def find_leftovers(directory: Path, listed: Collection[Path]) -> list[Path]:
    runs = (path.parent for path in directory.glob(f"*/*/seed_*/{CELL}"))
    return sorted(run for run in runs if run not in listed and not is_finished(run))


def _requests(directory: Path, runs: list[Path]) -> Iterator[_Request]:
    pairs = read_record(directory / STUDY).get("pairs", {})
    for folder in sorted({run.parent for run in runs}):
        if pair := pairs.get(folder.relative_to(directory).as_posix()):
            yield _Request(folder, pair["working_directory"], pair["options"])
        elif begun := min(folder.glob(f"seed_*/{MANIFEST}"), default=None):
            # Release 0.1.0 kept only the latest command, but any seed that began has the options.
            manifest = read_manifest(begun.parent)
            local = {"data_dir": manifest["data_dir"]}
            options = stored_options(begun.parent, manifest) | local
            yield _Request(folder, manifest["working_directory"], options)
        else:
            yield _Request(folder, ".", None)


def _checked(request: _Request, dry_runner: DryRunner) -> CheckedRun | str:
    """Or else the reason why it cannot be run, which must not hold up the others."""
    if request.options is None:
        return "Its options were not recorded. Repeat the command that asked for it."
    if objects := options_with_objects(request.options):
        return f"It was given Python objects as {', '.join(objects)}. Run its script again."
    try:
        return dry_runner.dry_run(request.options, (), list(request.folder.glob("seed_*")))
    except UserError as error:
        return str(error)


def _plan(
    requests: list[_Request], classes: Registered, dry_runner: DryRunner
) -> dict[Path, CheckedRun | str]:
    register(classes)
    with dry_runner:
        return {request.folder: _checked(request, dry_runner) for request in requests}


def finish_leftovers(options: BatchOptions, runs: list[Path]) -> None:
    requests = list(_requests(options.directory, runs))
    with display(len(runs), options.progress) as advance:
        # A worker looks for files and modules where it was started.
        for place in dict.fromkeys(request.working_directory for request in requests):
            with working_in(place), closing(make_engine(options, options.progress)) as engine:
                own = [request for request in requests if request.working_directory == place]
                dry_runner = DryRunner(engine.is_here, None)
                known = registered(*(request.options or {} for request in own))
                plan, jobs = engine.prepare(partial(_plan, own, known, dry_runner)), []
                for run in (run for run in runs if run.parent in plan):
                    cell, checked = read_record(run / CELL), plan[run.parent]
                    if isinstance(checked, str):
                        record_failure(run, checked)
                        advance(f"{title_of(cell)} FAILED: {checked}")
                    else:
                        seeded = checked.options | {"seed": cell["seed"]}
                        jobs.append(Job(title_of(cell), seeded, run, checked.demands, known))
                Runner(engine, advance).run(jobs)
