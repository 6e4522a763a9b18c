"""A problem's matrices of scores, confusions and classes' accuracies, with a panel a method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sequoia_like.core.results.analysis import Confusions, output_labels
from sequoia_like.core.results.results import Results
from sequoia_like.experiments.report.charts import Palette, drawn_rows, runs_of
from sequoia_like.experiments.report.ranking import Ranking, Row

# More classes than this are drawn in blocks.
_MOST_CLASSES = 200
_MOST_CONFUSED = 3


@dataclass(frozen=True)
class Panel:
    name: str
    # NaN where nothing was scored.
    values: np.ndarray
    rows: list[str]
    columns: list[str]
    # Such as "(2 of 5 seeds)", if it does not show all of them.
    seeds: str = ""
    note: str = ""


@dataclass(frozen=True)
class HeatMaps:
    stem: str
    title: str
    about: str
    x_label: str
    y_label: str
    panels: list[Panel]
    # The values of the worst and the best colour.
    scale: tuple[float, float] = (0.0, 1.0)
    # Follows `x_label` if the classes are drawn in blocks.
    blocks: str = ""


def _row_names(run: Results) -> list[str]:
    return ["all" if task is None else str(task) for task in run.row_tasks]


def _transfer(ranking: Ranking) -> HeatMaps:
    example, panels = ranking.example, []
    tasks = list(map(str, range(len(example.initial_scores))))
    for row in ranking.rows:
        scores = np.stack([run.transfer_matrix for run in runs_of(row)], axis=-1)
        # The interquartile mean might just drop a seed that skipped the task.
        matrix = np.where(np.isnan(scores).any(-1), np.nan, ranking.statistic(scores))
        panels.append(Panel(row.contender.name, matrix, _row_names(example), tasks))
    values = [panel.values for panel in panels]
    is_accuracy = example.objective_name == "accuracy"
    low, high = (0.0, 1.0) if is_accuracy else (float(np.nanmin(values)), float(np.nanmax(values)))
    return HeatMaps(
        "transfer_matrices",
        "Transfer matrices",
        "Each row has the scores on every task after training on one.",
        "scored on task",
        "after task",
        panels,
        (high, low) if example.lower_is_better else (low, high),
    )


def _blocks(labels: Sequence[Any]) -> tuple[int, list[str]]:
    size = -(-len(labels) // _MOST_CLASSES)
    return size, list(map(str, labels[::size]))


def _summed(places: Sequence[np.ndarray], counts: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return np.bincount(np.ravel_multi_index(places, shape), counts, np.prod(shape)).reshape(shape)


class _OfClasses:
    """A row's confusions, summed over the seeds that have the first one's classes and order."""

    def __init__(self, row: Row, runs: list[Results]) -> None:
        self._name, self._run, self._labels = row.contender.name, runs[0], runs[0].labels or []
        alike = [Confusions.from_bytes(r.confusion_file) for r in runs if r.labels == self._labels]
        self._all = Confusions(np.concatenate([each.cells for each in alike]), alike[0].outputs)
        self._answers = output_labels(self._labels, self._all.outputs)
        seeds = len(row.contender.runs)
        self._seeds = f"({len(alike)} of {seeds} seeds)" * (len(alike) < seeds)

    def _most_confused(self, classes: np.ndarray, outputs: np.ndarray, counts: np.ndarray) -> str:
        width = self._all.outputs
        is_wrong, totals = classes % width != outputs, np.bincount(classes, counts)
        pairs, places = np.unique((classes * np.int64(width) + outputs)[is_wrong], False, True)
        shares = np.bincount(places, counts[is_wrong]) / totals[pairs // width]
        worst = [
            f"{self._labels[pairs[i] // width]} for {self._answers[pairs[i] % width]} "
            f"({shares[i]:.0%})"
            for i in np.argsort(-shares, kind="stable")[:_MOST_CONFUSED]
        ]
        return f"It most often mistakes {', '.join(worst)}." if worst else ""

    def confusion(self) -> Panel:
        classes, outputs, counts = self._all.of_row(len(self._run.transfer_matrix) - 1)
        (down, rows), (across, columns) = _blocks(self._labels), _blocks(self._answers)
        summed = _summed((classes // down, outputs // across), counts, (len(rows), len(columns)))
        totals = summed.sum(1, keepdims=True)
        shares = summed / np.where(totals, totals, np.nan)
        note = self._most_confused(classes, outputs, counts)
        return Panel(self._name, shares, rows, columns, self._seeds, note)

    def class_accuracy(self) -> Panel:
        (size, columns), rows = _blocks(self._labels), _row_names(self._run)
        accuracy = self._all.class_accuracy(len(rows), len(self._labels), size)
        return Panel(self._name, accuracy, rows, columns, self._seeds)


def heat_maps(ranking: Ranking, palette: Palette) -> list[HeatMaps]:
    rows = [
        _OfClasses(row, runs)
        for row in drawn_rows(ranking, palette)
        if (runs := [run for run in runs_of(row) if run.confusion_file])
    ]
    size = _blocks(ranking.example.labels or [0])[0]
    blocks = f" The classes are in blocks of {size}." * (size > 1)
    of_classes = [
        HeatMaps(
            "confusion_matrices",
            "Confusion matrices",
            f"Each row shows what a class was taken for at the end, as shares.{blocks}",
            "prediction",
            "class",
            [row.confusion() for row in rows],
        ),
        HeatMaps(
            "class_accuracy",
            "Each class's accuracy",
            f"Each row has the accuracy on every class met, after training on a task.{blocks}",
            "class",
            "after task",
            [row.class_accuracy() for row in rows],
        ),
    ]
    of_classes = [replace(m, blocks=f", in blocks of {size}" * (size > 1)) for m in of_classes]
    return [_transfer(ranking), *(of_classes if rows else ())]
