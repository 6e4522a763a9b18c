"""Accuracies over all the samples met so far, as class-incremental papers report them.

A series has a value for each evaluation, or None where it was not measured.
"""

from collections.abc import Mapping, Sequence
from itertools import dropwhile

import numpy as np

from sequoia_like.core.results.transfer import with_none

Series = dict[str, list[float | None]]

# The series of the method's own answers, and of its five highest scores.
ACCURACY, TOP5 = "accuracy", "top5"
# Names that a further classifier cannot have, since its metrics would replace others.
RESERVED = (ACCURACY, TOP5, "pooled")


def completed(
    series: Series, evaluations: Sequence[tuple[np.ndarray, np.ndarray]], sizes: np.ndarray
) -> Series:
    """With the first evaluations, where release 0.1.0 made them and recorded no series.

    Each evaluation is the tasks' scores and a mask of the tasks begun. In that release no sample
    belonged to two tasks, so the pooled accuracy follows from those.
    """
    missing = evaluations[: max(0, len(evaluations) - len(series.get(ACCURACY, ())))]
    if not missing:
        return series
    derived = with_none(np.average(own[begun], weights=sizes[begun]) for own, begun in missing)
    recorded: Series = {ACCURACY: [], **series}
    return {
        name: [*(derived if name == ACCURACY else [None] * len(missing)), *values]
        for name, values in recorded.items()
    }


def _mean(values: Sequence[float | None]) -> float | None:
    """A mean over some of the evaluations would pass for the mean over all."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known and len(known) == len(values) else None


def pooled_metrics(
    rows: Mapping[str, Sequence[float | None]], curve: Mapping[str, Sequence[float | None]]
) -> dict[str, float | None]:
    metrics: dict[str, float | None] = {}
    for name, values in rows.items():
        stem = "pooled" if name == ACCURACY else name
        metrics |= {f"{stem}_last": values[-1], f"{stem}_average": _mean(values)}
    # The first points may have had nothing to score yet.
    points = list(dropwhile(lambda value: value is None, curve.get(ACCURACY, ())))
    return metrics | {"a_auc": _mean(points)} if metrics else {}
