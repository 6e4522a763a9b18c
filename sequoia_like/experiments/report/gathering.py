"""Finding the runs in a folder, and telling which are seeds of one experiment."""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sequoia_like.core.absence import FORMER_NAMES, RecordedOptions, respelt
from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.options import option_types
from sequoia_like.core.plain import holds_object
from sequoia_like.core.results.results import FILE_NAME as RESULTS
from sequoia_like.core.results.results import Results
from sequoia_like.experiments.option_table import SERVING
from sequoia_like.experiments.records import CELL, STUDY, SWEEP, read_record, title_of
from sequoia_like.runs.directory import MANIFEST, has_begun, read_manifest
from sequoia_like.settings import SETTINGS, Setting

T = TypeVar("T")
_FOLDER = attrgetter("folder")


@dataclass(frozen=True, eq=False)
class Run:
    # Relative to the report's folder.
    folder: Path
    results: Results
    # What its study called the method, and the problem.
    name: str
    problem: str
    # The folder of its sweep, if it is a trial.
    sweep: Path | None = None


@dataclass(eq=False)
class Contender:
    """One method with one set of options, on one problem."""

    name: str
    runs: list[Run]
    # Its runs that failed or have not ended. The others may then flatter it.
    missing: int = 0


@dataclass(eq=False)
class Comparison:
    title: str
    contenders: list[Contender]
    # Its folder, if these are the trials of a sweep.
    sweep: Path | None = None
    # The methods of its study of which no run has finished.
    without_runs: list[str] = field(default_factory=list)

    @property
    def example(self) -> Results:
        return self.contenders[0].runs[0].results


@dataclass
class Findings:
    comparisons: list[Comparison] = field(default_factory=list)
    # What is not in the tables, each with the reason.
    absent: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def _grouped(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(json.dumps(key(item), sort_keys=True), []).append(item)
    return list(groups.values())


def _only(results: Results, is_wanted: Callable[[str], bool], **more: Any) -> RecordedOptions:
    config, when_absent = (
        {name: value for name, value in options.items() if is_wanted(name)}
        for options in (results.config, results.when_absent)
    )
    return RecordedOptions(config | more, when_absent)


def _problem_names(results: Results) -> set[str]:
    return {*option_types(SETTINGS.get(results.setting, Setting)), "dataset"} - {*SERVING}


def _problem_options(run: Run) -> RecordedOptions:
    results = run.results
    shape = {"objective": results.objective_name, "matrix": results.transfer_matrix.shape}
    if results.config.get("extends"):
        # Its options tell only of its last task.
        shape["earlier tasks"] = f"{zlib.crc32(json.dumps(results.tasks[:-1]).encode()):08x}"
    return _only(results, _problem_names(results).__contains__, **shape)


def _method_options(run: Run) -> RecordedOptions:
    others = {*_problem_names(run.results), *option_types(Config), "setting"}
    method = run.results.config.get("method", run.results.method)
    return _only(run.results, lambda name: name not in others, method=method)


def _objects(options: RecordedOptions) -> list[Any]:
    return sorted(str(value) for value in options.as_seen_beside().values() if holds_object(value))


def _pooled(
    runs: list[Run], key: Callable[[Run], Any], options_of: Callable[[Run], RecordedOptions]
) -> list[tuple[RecordedOptions, list[Run]]]:
    """The runs of one key whose options mean the same, with the fullest record of those."""
    pools: list[tuple[Any, RecordedOptions, list[Run]]] = []
    # Seeds have the same record, which is then compared once.
    by_record: dict[str, list[Run]] = {}
    # Newer runs go first, since they can say what the older ones lack.
    for run in sorted(runs, key=lambda run: -len(run.results.when_absent)):
        own = options_of(run)
        if (record := repr((key(run), own))) in by_record:
            by_record[record].append(run)
            continue
        fitting = [pool for pool in pools if pool[0] == key(run) and not own.differences(pool[1])]
        if len(fitting) > 1:
            # An object without a digest could be any of theirs, so the run joins none of them.
            fitting = [pool for pool in fitting if _objects(pool[1]) == _objects(own)]
        if not fitting:
            pools += (fitting := [(key(run), own, [])])
        by_record[record] = fitting[0][2]
        by_record[record].append(run)
    ordered = [(options, sorted(members, key=_FOLDER)) for _, options, members in pools]
    return sorted(ordered, key=lambda pool: pool[1][0].folder)


def spelt_out(options: Mapping[str, Any]) -> dict[str, Any]:
    """An option that is a mapping, such as trainer_options, becomes its entries."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            flat[name] = value
    return flat


def method_options(run: Run) -> dict[str, Any]:
    return spelt_out(_method_options(run).config)


def problem_options(run: Run) -> dict[str, Any]:
    names = {*_problem_names(run.results), "setting", "evaluate_on", "extends"}
    return spelt_out(_only(run.results, names.__contains__).config)


def _told_apart(names: Sequence[str], options: Sequence[RecordedOptions]) -> list[str]:
    """A name that several share is followed by the options in which they differ."""
    told = []
    for name, recorded in zip(names, options, strict=True):
        namesakes = [each for other, each in zip(names, options, strict=True) if other == name]
        differing: dict[str, Any] = {}
        for namesake in namesakes:
            own = spelt_out(recorded.as_seen_beside(namesake))
            theirs = spelt_out(namesake.as_seen_beside(recorded))
            differing |= {k: own.get(k) for k in own | theirs if own.get(k) != theirs.get(k)}
        details = ", ".join(f"{key}={value}" for key, value in sorted(differing.items()))
        told.append(" ".join((f"{name} ({details})" if details else name).split()))
    return told


def _by_seed(runs: list[Run]) -> list[Run]:
    kept = []
    # Of two runs with one seed, the one that skipped fewer tasks is kept.
    runs = sorted(runs, key=lambda run: np.isnan(run.results.transfer_matrix).sum())
    for first, *repeats in _grouped(runs, lambda run: run.results.seed):
        for repeat in repeats:
            scores = repeat.results.transfer_matrix
            if (scores != first.results.transfer_matrix)[~np.isnan(scores)].any():
                raise UserError(
                    f"{first.folder} and {repeat.folder} have the same options and seed, but other "
                    "scores. Report them separately."
                )
        kept.append(first)
    return sorted(kept, key=lambda run: run.results.seed)


def _contenders(runs: list[Run], missing: Mapping[Path, list[str]]) -> list[Contender]:
    options, groups = zip(*_pooled(runs, lambda run: run.name, _method_options), strict=True)
    names = _told_apart([group[0].name for group in groups], options)
    return [
        Contender(
            name, _by_seed(group), sum(len(missing.get(p, ())) for p in _study_folders(group))
        )
        for name, group in zip(names, groups, strict=True)
    ]


def _check_same_data(directory: Path, runs: list[Run]) -> None:
    """Seed by seed: a table is scaled by the seed's own training rows."""
    described = (run for run in runs if has_begun(directory / run.folder))
    for group in _grouped(described, lambda run: run.results.seed):
        by_data = {read_manifest(directory / run.folder)["data_checksum"]: run for run in group}
        if len(by_data) > 1:
            first, second, *_ = by_data.values()
            raise UserError(
                f"{first.folder} and {second.folder} were run on different data of one name. "
                "Report them separately."
            )


def _complete_success_rates(runs: list[Run]) -> None:
    """An environment may mention success only when it happens, and so never in a poor run."""
    if any(run.results.success_rate is not None for run in runs):
        for run in runs:
            run.results.success_rate = run.results.success_rate or 0.0


def _study_folders(runs: list[Run]) -> set[Path]:
    return {run.folder.parent for run in runs}


def _without_runs(own: list[Run], runs: list[Run], missing: Mapping[Path, list[str]]) -> list[str]:
    problems, have_runs = {folder.parent for folder in _study_folders(own)}, _study_folders(runs)
    return [missing[f][0] for f in missing if f.parent in problems and f not in have_runs]


def _title(run: Run) -> str:
    dataset = run.results.config.get("dataset")
    data = f" on {Path(dataset).name}" if isinstance(dataset, str) else ""
    split = "" if run.results.evaluated_on == "test" else f", {run.results.evaluated_on} data"
    if run.sweep is not None:
        folder = "" if run.sweep == Path() else f" in {run.sweep.as_posix()}"
        return f"Sweep of {run.results.method}{folder}: {run.problem}{data}{split}"
    return f"{run.problem}{data}{split}"


def gather(directory: Path) -> Findings:
    if not directory.is_dir():
        raise UserError(f"{directory} is not a folder.")
    findings, runs = Findings(), []
    # By the folder of a study's method, its name for each run that has not finished.
    missing: dict[Path, list[str]] = {}
    files = [
        path for path in directory.rglob("*.json") if path.name in (RESULTS, MANIFEST, CELL, STUDY)
    ]
    for path in (path for path in files if path.name == STUDY):
        findings.skipped |= read_record(path)["skipped"]
    for folder in sorted({path.parent for path in files if path.name != STUDY}):
        cell, relative = read_record(folder / CELL), folder.relative_to(directory)
        reason = cell.get("failure") or "It has not finished."
        if (folder / RESULTS).exists():
            try:
                results = Results.load(folder)
                if np.isnan(results.objective):
                    raise UserError(f"{folder} is not ranked: some of its tasks were not scored.")
                name, problem = (
                    cell.get("name", results.method),
                    cell.get("problem", results.setting),
                )
                is_trial = "tunes" in cell or (cell and (folder.parent.parent / SWEEP).exists())
                sweep = relative.parent.parent if is_trial else None
                runs.append(Run(relative, results, name, problem, sweep))
                continue
            except UserError as error:
                warn(reason := str(error))
        title = title_of(cell) if cell else str(relative)
        # Several studies or sweeps can have runs of one title.
        findings.absent[f"{title} ({relative})" if title in findings.absent else title] = reason
        if cell:
            missing.setdefault(relative.parent, []).append(cell["name"])
    if not runs:
        raise UserError(f"{directory} holds no finished run that can be ranked.")
    former = {
        old: new
        for run in runs
        for old, new in run.results.when_absent.get(FORMER_NAMES, {}).items()
    }
    runs = [replace(run, name=respelt(run.name, former)) for run in runs]
    pools = _pooled(
        runs, lambda r: (r.results.setting, r.results.evaluated_on, r.sweep), _problem_options
    )
    pools.sort(key=lambda pool: pool[1][0].sweep is not None)
    options, groups = zip(*pools, strict=True)
    for group in groups:
        _check_same_data(directory, group)
        _complete_success_rates(group)
    titles = _told_apart([_title(group[0]) for group in groups], options)
    findings.comparisons = [
        Comparison(
            title, _contenders(group, missing), group[0].sweep, _without_runs(group, runs, missing)
        )
        for title, group in zip(titles, groups, strict=True)
    ]
    return findings
