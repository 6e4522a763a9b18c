"""The state of every run in a folder, from their files alone."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from sequoia_like.core import formats
from sequoia_like.core.errors import UserError
from sequoia_like.core.phrases import last_line
from sequoia_like.core.results.results import FILE_NAME as RESULTS
from sequoia_like.core.results.results import Results
from sequoia_like.core.results.tables import format_score
from sequoia_like.core.terminal import render, table
from sequoia_like.runs.directory import CELL, MANIFEST, has_begun, is_finished, read_record
from sequoia_like.runs.heartbeat import STATUS, is_alive

# Before this share of a run, its start-up would pass for its pace. In a long run, a minute will do.
_LEAST_TO_JUDGE, _SECONDS_TO_JUDGE = 0.01, 60


@dataclass(frozen=True)
class RunStatus:
    folder: Path
    # waiting, running, interrupted, failed, finished or unreadable.
    state: str
    reason: str = ""
    done: float | None = None
    # The rows of the transfer matrix that it has, and will have.
    rows: tuple[int, int] | None = None
    score: str = ""
    # In all, as measured or as foreseen.
    seconds: float | None = None

    @property
    def seconds_left(self) -> float | None:
        if self.state in ("finished", "failed", "unreadable") or self.seconds is None:
            return None
        return self.seconds * (1 - (self.done or 0))


def _finished(folder: Path) -> RunStatus:
    results = Results.load(folder)
    rows, score = (
        len(results.transfer_matrix),
        format_score(results.objective, results.objective_name),
    )
    return RunStatus(folder, "finished", "", 1, (rows, rows), score, sum(results.seconds.values()))


def _unfinished(folder: Path) -> RunStatus:
    failure = read_record(folder / CELL, formats.CELL).get("failure") or ""
    if not (beat := read_record(folder / STATUS, formats.STATUS)):
        state = "failed" if failure else "interrupted" if has_begun(folder) else "waiting"
        return RunStatus(folder, state, failure)
    # A study keeps the failure of an earlier attempt until the next one ends.
    is_running, reason = is_alive(beat), beat["reason"] or failure
    state = "running" if is_running else "failed" if reason else "interrupted"
    can_judge = beat["done"] >= _LEAST_TO_JUDGE or (
        beat["done"] and beat["seconds"] >= _SECONDS_TO_JUDGE
    )
    return RunStatus(
        folder,
        state,
        "" if is_running else reason,
        beat["done"],
        (beat["rows"], beat["all_rows"]),
        "" if beat["score"] is None else format_score(beat["score"], beat["objective_name"]),
        beat["seconds"] / beat["done"] if can_judge else None,
    )


def _status_of(folder: Path) -> RunStatus:
    try:
        status = _unfinished(folder)
        # Asked last, since a run removes its status when it has finished.
        return _finished(folder) if is_finished(folder) else status
    except UserError as error:
        return RunStatus(folder, "unreadable", str(error))


def statuses(directory: Path) -> list[RunStatus]:
    """A run whose own pace is unknown is taken to last as long as those most like it."""
    if not directory.is_dir():
        raise UserError(f"{directory} is not a folder.")
    files = (path for path in directory.rglob("*.json") if path.name in (MANIFEST, CELL, RESULTS))
    if not (runs := list(map(_status_of, sorted({path.parent for path in files})))):
        raise UserError(f"{directory} holds no run.")
    # In a study, a run's other seeds lie beside it, and the problem's other methods one level up.
    times: dict[Path, list[float]] = {}
    for run in runs:
        for group in run.folder.parents[:2] if run.seconds and run.state != "failed" else ():
            times.setdefault(group, []).append(run.seconds or 0)

    def completed(run: RunStatus) -> RunStatus:
        alike = next(filter(None, map(times.get, run.folder.parents[:2])), None)
        return replace(run, seconds=fmean(alike)) if alike and run.seconds is None else run

    return list(map(completed, runs))


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 90:
        return f"{np.ceil(seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _overall(runs: list[RunStatus]) -> str:
    counts = Counter(run.state for run in runs)
    text = ", ".join(f"{count} {state}" for state, count in sorted(counts.items())) + "."
    due = [run for run in runs if run.state in ("running", "waiting", "interrupted")]
    left = [seconds for run in due if (seconds := run.seconds_left) is not None]
    if not left:
        return text
    at_once = counts["running"]
    seconds = max(sum(left) / max(1, at_once), *left)
    bound = "About" if len(left) == len(due) else "More than"
    pace = f"with {at_once} at a time" if at_once else "one at a time, but nothing is running"
    return f"{text} {bound} {_duration(seconds)} left, {pace}."


def status_text(directory: Path) -> str:
    runs = statuses(directory)
    rows = [
        [
            run.folder.relative_to(directory).as_posix(),
            run.state,
            "" if run.rows is None else "{} of {}".format(*run.rows),
            # Only a finished run is shown as whole.
            ""
            if run.done is None
            else f"{min(run.done, 1 if run.state == 'finished' else 0.99):.0%}",
            run.score,
            _duration(run.seconds_left),
        ]
        for run in runs
    ]
    header = ["run", "state", "tasks ended", "progress", "latest score", "time left"]
    reasons = [
        f"{row[0]}: {last_line(run.reason)}"
        for row, run in zip(rows, runs, strict=True)
        if run.reason
    ]
    return render([table(header, rows, numeric=True), *reasons, _overall(runs)])
