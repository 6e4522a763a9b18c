"""The continual-learning metrics, as functions of the transfer matrix.

R[i][j] is the score on task j after visit i. `first_rows[j]` is the row of task j's first visit:
j itself without revisits, and 0 for every task of a mixed stream. A score that was skipped is NaN.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CurvePoint:
    """An evaluation that `eval_every` added."""

    step: int
    # The row of the transfer matrix that was being trained.
    row: int
    scores: list[float]


def _mean(values: Sequence[float]) -> float | None:
    if not len(values) or np.isnan(values).any():
        return None
    # Adding zero turns -0.0 into 0.0.
    return float(np.mean(values)) + 0.0


def with_none(scores: Iterable[float]) -> list[float | None]:
    """For JSON, which has no NaN."""
    return [None if np.isnan(score) else float(score) for score in scores]


def matrix_metrics(
    matrix: np.ndarray, initial: np.ndarray, first_rows: np.ndarray, lower_is_better: bool
) -> dict[str, float | None]:
    # Differences are taken in a scale where higher is better.
    sign = -1 if lower_is_better else 1
    scores, before, last = sign * matrix, sign * initial, len(matrix) - 1
    old = [(task, row) for task, row in enumerate(first_rows) if row < last]
    later = [(task, row) for task, row in enumerate(first_rows) if row > 0]
    return {
        "average_incremental": _mean([matrix[i, first_rows <= i].mean() for i in range(last + 1)]),
        "forgetting": _mean([scores[row:last, j].max() - scores[last, j] for j, row in old]),
        "backward_transfer": _mean([scores[last, j] - scores[row, j] for j, row in old]),
        "forward_transfer": _mean([scores[row - 1, j] - before[j] for j, row in later]),
    }


def isolated_metrics(
    returns: np.ndarray, largest: np.ndarray, first_rows: np.ndarray
) -> dict[str, float | None]:
    """CORA's (Powers et al., 2022), from the returns before training and after each row.

    Each is ten times a mean over pairs of tasks: of what the first visit to one does to the other,
    as a share of the other's `largest` absolute return.
    """
    gains = 10 * np.diff(returns, axis=0) / np.where(largest, largest, 1)
    pairs = [(gains[row, j], own, row) for j, own in enumerate(first_rows) for row in first_rows]
    return {
        "isolated_forgetting": _mean([-gain for gain, own, row in pairs if row > own]),
        "isolated_transfer": _mean([gain for gain, own, row in pairs if row < own]),
    }


def curve_metrics(
    curve: Sequence[CurvePoint], first_rows: np.ndarray, lower_is_better: bool
) -> dict[str, float | None]:
    worst = np.max if lower_is_better else np.min
    later_scores = [
        [point.scores[task] for point in curve if point.row > row]
        for task, row in enumerate(first_rows)
    ]
    seen_means = [np.asarray(point.scores)[first_rows <= point.row].mean() for point in curve]
    return {
        "anytime": _mean(seen_means),
        "min_accuracy": _mean([worst(scores) for scores in later_scores if scores]),
    }


def area_under_curve(
    steps: Sequence[int], scores: Sequence[float], bounds: Sequence[float]
) -> float:
    """The mean over time of the score, scaled to the bounds and clipped to them."""
    low, high = bounds
    scaled = np.clip((np.asarray(scores) - low) / (high - low), 0, 1)
    return float(np.average((scaled[:-1] + scaled[1:]) / 2, weights=np.diff(steps)))


def forward_transfer_auc(areas: Sequence[float], references: Sequence[float]) -> float | None:
    """Wołczyk et al. (2021). A task whose reference is perfect throughout is left out."""
    pairs = zip(areas, references, strict=True)
    return _mean([(own - reference) / (1 - reference) for own, reference in pairs if reference < 1])
