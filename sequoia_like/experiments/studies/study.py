"""Settings × methods × seeds."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from sequoia_like.core.config import REPORTING
from sequoia_like.core.errors import NoEffect, UserError, warn
from sequoia_like.core.headlines import OBJECTIVE
from sequoia_like.core.options import Index, coerce
from sequoia_like.core.phrases import last_line
from sequoia_like.core.terminal import render, table
from sequoia_like.experiments.engines.base import Engine, EngineOptions
from sequoia_like.experiments.engines.choice import make_engine
from sequoia_like.experiments.engines.jobs import Job, Outcome, registered, run_job
from sequoia_like.experiments.records import (
    CELL,
    STUDY,
    claimed_as,
    read_record,
    refuse_other_kinds,
    title_of,
    write_record,
)
from sequoia_like.experiments.report.gathering import gather
from sequoia_like.experiments.report.report import Report
from sequoia_like.experiments.studies.dry_run import DryRunner
from sequoia_like.experiments.studies.grid import Entry, Grid, Pair, problems_of
from sequoia_like.experiments.studies.leftovers import find_leftovers, finish_leftovers
from sequoia_like.experiments.studies.request import BatchOptions, merged, split
from sequoia_like.experiments.studies.running import Runner, announce, display
from sequoia_like.runs.directory import has_begun, is_finished
from sequoia_like.runs.interruption import Interruption

_PLURALS = {"setting": "settings", "preset": "presets", "method": "methods", "seed": "seeds"}


@dataclass(kw_only=True)
class StudyOptions(BatchOptions):
    # The settings to run, such as incremental_sl. --setting means the same.
    settings: tuple[str, ...] = ()
    # The presets to run: benchmark protocols that ship with the package. --preset means the same.
    presets: tuple[str, ...] = ()
    # The methods to compare. Each is a name such as ppo+ewc, a config file, or a mapping with
    # method, name and options.
    methods: tuple[Any, ...] = ()
    # The seeds that each method is run with.
    seeds: tuple[Index, ...] = (0, 1, 2, 3, 4)
    # Run only this cell of the grid (one run, counted from 0), in the current process.
    cell: Index | None = None
    # Check the options and list the cells, but run nothing.
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in fields(EngineOptions) if self.cell is not None else ():
            if option.name != "cpus_per_run" and getattr(self, option.name) != option.default:
                raise NoEffect(option.name, "with cell, which runs in this process")
        if self.cell is not None and self.dry_run:
            raise NoEffect("cell", "with dry_run")


@dataclass(frozen=True)
class Cell:
    number: int
    problem: str
    method: str
    seed: int
    directory: Path
    # finished, failed, interrupted, waiting or skipped.
    state: str
    # Why it failed or was skipped.
    reason: str = ""


@dataclass(frozen=True)
class StudyResults:
    cells: list[Cell]
    # None if no run has finished, or only a part of the study was asked for.
    report: Report | None

    @property
    def failed(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.state == "failed"]

    @property
    def skipped(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.state == "skipped"]

    def summary(self) -> str:
        if self.report is not None:
            return self.report.summary()
        rows = [
            [*map(str, (c.number, c.problem, c.method, c.seed, c.state)), last_line(c.reason)]
            for c in self.cells
        ]
        return render([table(["cell", "problem", "method", "seed", "state", ""], rows)])


def _state_of(run: Path) -> tuple[str, str]:
    if is_finished(run):
        return "finished", ""
    if reason := read_record(run / CELL).get("failure"):
        return "failed", reason
    return "interrupted" if has_begun(run) else "waiting", ""


class _InProcess(Engine):
    def submit(self, job: Job) -> None:
        self._job = job

    def next_outcome(self) -> tuple[Job, Outcome]:
        return self._job, run_job(self._job)


class _Study:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.given = merged(options, _PLURALS)
        self.options, shared = split(self.given, StudyOptions)
        problems = problems_of(self.options.settings, self.options.presets)
        entries = [Entry.parse(method, self.options.directory) for method in self.options.methods]
        names = [entry.name for entry in entries]
        if not names:
            raise UserError("Choose the methods, as in: --methods baseline ewc er")
        for name in {name for name in names if names.count(name) > 1}:
            raise UserError(f"{name} is listed twice. Give each a name: {{method: …, name: …}}")
        self.directory = self.options.directory
        self.grid = Grid(
            problems, entries, shared, self.directory, registered(shared), [*vars(self.options)]
        )
        self.size = len(problems) * len(entries) * len(self.options.seeds)
        if (self.options.cell or 0) >= self.size:
            raise UserError(f"There is no cell {self.options.cell}: they are 0 to {self.size - 1}.")

    def run(self, with_leftovers: bool = False) -> StudyResults:
        options = self.options
        is_whole = options.cell is None and not options.dry_run
        refuse_other_kinds(self.directory, STUDY)
        with Interruption(deferred=False), ExitStack() as claim, ExitStack() as stack:
            engine = (make_engine if is_whole else _InProcess)(options, options.progress)
            stack.enter_context(closing(engine))
            dry_runner = DryRunner(options.engine == "local", options.cpus_per_run)
            self.pairs, notes = engine.prepare(partial(self.grid.plan, dry_runner))
            options.check_effect(p.run.demands for p in self.pairs if not isinstance(p.run, str))
            for note in notes:
                warn(note)
            if options.dry_run:
                return StudyResults(list(self._cells()), None)
            if is_whole:
                claim.enter_context(claimed_as(self.directory, STUDY))
            self._describe()
            jobs = self._jobs()
            with display(len(jobs), options.progress) as advance:
                Runner(engine, advance).run(jobs)
            cells = list(self._cells())
            if with_leftovers:
                # They start engines of their own.
                stack.close()
                cells += self._finish_leftovers({cell.directory for cell in cells})
            return self._results(cells)

    def _finish_leftovers(self, listed: set[Path]) -> Iterator[Cell]:
        if runs := find_leftovers(self.directory, listed):
            finish_leftovers(self.options, runs)
        for number, run in enumerate(runs, len(listed)):
            cell = read_record(run / CELL)
            yield Cell(number, cell["problem"], cell["name"], cell["seed"], run, *_state_of(run))

    def _places(self) -> Iterator[tuple[int, Pair, int, Path]]:
        """Seed by seed, so that more seeds renumber nothing, and a part is a smaller study."""
        places = [(pair, seed) for seed in self.options.seeds for pair in self.pairs]
        for number, (pair, seed) in enumerate(places):
            yield number, pair, seed, self.directory / pair.folder / f"seed_{seed}"

    def _jobs(self) -> list[Job]:
        jobs = []
        for number, pair, seed, directory in self._places():
            if isinstance(pair.run, str):
                continue
            cell = {"name": pair.name, "problem": pair.problem.name, "seed": seed}
            options = pair.run.options | {"seed": seed}
            job = Job(title_of(cell), options, directory, pair.run.demands, self.grid.classes)
            announce(job, cell)
            if self.options.cell in (None, number):
                jobs.append(job)
        return jobs

    def _describe(self) -> None:
        earlier, place = read_record(self.directory / STUDY), {"working_directory": Path.cwd()}
        skipped, pairs = earlier.get("skipped", {}), earlier.get("pairs", {})
        for pair in self.pairs:
            key = f"{pair.name} on {pair.problem.name}"
            skipped.pop(key, None)
            if isinstance(pair.run, str):
                skipped[key] = pair.run
            else:
                pairs[pair.folder.as_posix()] = place | {"options": pair.run.options}
        options = {name: value for name, value in self.given.items() if name != "cell"}
        record = place | {"options": options, "skipped": skipped, "pairs": pairs}
        write_record(self.directory / STUDY, record)

    def _cells(self) -> Iterator[Cell]:
        for number, pair, seed, directory in self._places():
            state = ("skipped", pair.run) if isinstance(pair.run, str) else _state_of(directory)
            yield Cell(number, pair.problem.name, pair.name, seed, directory, *state)

    def _results(self, cells: list[Cell]) -> StudyResults:
        states, only = {cell.state for cell in cells}, self.options.cell
        report = None
        # Of an array's jobs, the last to end writes it.
        if "finished" in states and not states & {"waiting", "interrupted"}:
            # Runs that had finished before may have recorded others.
            asked = {name: coerce(name, self.given.get(name), str | None) for name in REPORTING}
            if "headline" in self.given:
                asked["headline"] = asked["headline"] or OBJECTIVE
            report = Report(self.directory, gather(self.directory), **asked)
            report.save()
        return StudyResults(cells if only is None else [cells[only]], report)


def run_study(config: str | Path | None = None, **options: Any) -> StudyResults:
    """Run settings x methods x seeds, as `sequoia-like study` does.

    The keywords are the flags' names. A failed run does not raise an exception.
    """
    return _Study(options | {"config": config}).run()


def resume_study(**options: Any) -> StudyResults:
    """Given its latest options, finish those runs and all that were asked for earlier."""
    return _Study(options).run(with_leftovers=True)
