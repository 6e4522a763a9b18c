"""A report's data as tidy records: one for each run, each score on a task, or each evaluation."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sequoia_like.core.results.pooled import ACCURACY
from sequoia_like.core.results.results import Results
from sequoia_like.experiments.report.costs import costs_of
from sequoia_like.experiments.report.curves import place_of, probe_points
from sequoia_like.experiments.report.gathering import spelt_out
from sequoia_like.experiments.report.ranking import Ranking

Record = dict[str, Any]


def _of_run(run: Results) -> Iterator[Record]:
    yield {"objective": run.objective, **run.metrics, **costs_of(run)}


def _evaluations(run: Results) -> Iterator[tuple[int, int | None, np.ndarray]]:
    """Each row of the transfer matrix with its step, after the scores before training as -1."""
    yield -1, 0, run.initial_scores
    for row, scores in enumerate(run.transfer_matrix):
        yield row, run.row_steps[row] if run.row_steps else None, scores


def _of_tasks(run: Results) -> Iterator[Record]:
    first_rows = run.first_rows
    for row, step, scores in _evaluations(run):
        when = {"row": row, "trained_task": run.row_tasks[row] if row >= 0 else None, "step": step}
        for task in np.flatnonzero(~np.isnan(scores)):
            yield when | {"task": task, "has_begun": first_rows[task] <= row, "score": scores[task]}


def _scores(run: Results, row: int, scores: Sequence[float] | np.ndarray) -> Record:
    own, begun = np.asarray(scores), run.first_rows <= row
    means = {"mean_all": own.mean(), "mean_begun": own[begun].mean() if begun.any() else None}
    return means | {f"task_{task}": score for task, score in enumerate(own)}


def _at(series: dict[str, list[float | None]], index: int) -> Record:
    return {"pooled" if name == ACCURACY else name: own[index] for name, own in series.items()}


def _of_steps(run: Results) -> Iterator[Record]:
    records: list[Record] = []
    for index, point in enumerate(run.curve):
        when = {"step": point.step, "tasks_trained": place_of(run, point.step), "kind": "curve"}
        records.append(when | _scores(run, point.row, point.scores) | _at(run.pooled_curve, index))
    for row, step, scores in _evaluations(run):
        when = {"step": step, "tasks_trained": row + 1, "kind": "task end" if row >= 0 else "start"}
        series = _at(run.pooled | run.analysis, row) if row >= 0 else {}
        records.append(when | _scores(run, row, scores) | series)
    # A task's end takes the place of a point of the curve at the same step.
    by_step = {record["step"]: record for record in records}
    for step, values in probe_points(run).items():
        if step not in by_step:
            by_step[step] = {"step": step, "tasks_trained": place_of(run, step), "kind": "probe"}
            records.append(by_step[step])
        by_step[step] |= {f"probe/{name}": value for name, value in values.items()}
    yield from sorted(records, key=lambda record: record["tasks_trained"])


LEVELS: dict[str, Callable[[Results], Iterator[Record]]] = {
    "run": _of_run,
    "task": _of_tasks,
    "step": _of_steps,
}


def frame_of(rankings: Sequence[Ranking], level: str) -> Any:
    from pandas import DataFrame, concat

    runs = [
        (each, row, run) for each in rankings for row in each.rows for run in row.contender.runs
    ]
    names, options, records, owners = [], [], list[Record](), list[int]()
    for number, (ranking, row, run) in enumerate(runs):
        own = {"problem": ranking.title, "method": row.contender.name, "seed": run.results.seed}
        own |= {"folder": run.folder.as_posix(), "objective_name": run.results.objective_name}
        names.append(own)
        options.append({k: v for k, v in spelt_out(run.results.config).items() if k != "seed"})
        records += LEVELS[level](run.results)
        owners += [number] * (len(records) - len(owners))
    data = DataFrame(records).fillna(np.nan).infer_objects()
    who, how = (DataFrame(each).iloc[owners].reset_index(drop=True) for each in (names, options))
    how = how.rename(columns=lambda n: f"option.{n}" if n in who or n in data else n)
    return concat([who, data, how], axis=1)
