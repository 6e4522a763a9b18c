"""What kind of errors a classifier makes, at the end of each task."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sequoia_like.core.headlines import NEWEST, WRONG_CLASS, WRONG_TASK

FILE_NAME = "confusion.npz"
_BINS = 15


def output_labels(labels: list[Any], outputs: int) -> list[Any]:
    """Where several classes share an output, it has all their names, as in "0/2/4"."""
    if len(labels) == outputs:
        return labels
    return ["/".join(map(str, labels[output::outputs])) for output in range(outputs)]


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The expected calibration error (Guo et al., 2017). NaN if a confidence is unknown."""
    if np.isnan(confidence).any():
        return np.nan
    bins = (np.ceil(confidence * _BINS).astype(int) - 1).clip(0, _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def errors_by_task(
    classes: np.ndarray, answers: np.ndarray, of_task: Sequence[Sequence[int]], newest: int | None
) -> dict[str, float]:
    """`of_task` has each task's classes. Empty unless there are several, and they share none."""
    listed = np.concatenate(of_task).astype(int)
    if len(of_task) < 2 or len(np.unique(listed)) < len(listed):
        return {}
    task_of = np.empty(len(listed), int)
    task_of[listed] = np.repeat(np.arange(len(of_task)), list(map(len, of_task)))
    is_elsewhere = task_of[answers] != task_of[classes]
    shares = {WRONG_TASK: is_elsewhere, WRONG_CLASS: (answers != classes) & ~is_elsewhere}
    shares |= {} if newest is None else {NEWEST: task_of[answers] == newest}
    return {name: float(marked.mean()) for name, marked in shares.items()}


@dataclass(frozen=True)
class Confusions:
    """The confusion matrices of a run, without their zeros."""

    # Each is a row of the transfer matrix, a class, an output and a count.
    cells: np.ndarray
    outputs: int

    @staticmethod
    def count(row: int, classes: np.ndarray, answers: np.ndarray) -> np.ndarray:
        width = int(answers.max()) + 1
        pairs, counts = np.unique(classes * width + answers, return_counts=True)
        columns = [np.full_like(pairs, row), *np.divmod(pairs, width), counts]
        return np.column_stack(columns).astype(np.int32)

    def to_bytes(self) -> bytes:
        np.savez_compressed(file := io.BytesIO(), cells=self.cells, outputs=self.outputs)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content)) as stored:
            return cls(stored["cells"], int(stored["outputs"]))

    def of_row(self, row: int) -> np.ndarray:
        """The classes, the outputs and the counts."""
        return self.cells[self.cells[:, 0] == row, 1:].T

    def class_accuracy(self, rows: int, classes: int, block: int = 1) -> np.ndarray:
        """[row, class], or [row, block of classes], with NaN where none was scored."""
        (row, own, output, count), width = self.cells.T, -(-classes // block)
        hits, totals = (
            np.bincount(row * width + own // block, weights, rows * width).reshape(rows, width)
            for weights in (count * (own % self.outputs == output), count)
        )
        return hits / np.where(totals, totals, np.nan)
