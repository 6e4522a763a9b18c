"""Curves on one axis for all methods: the number of tasks trained.

Steps would differ with epochs and seeds.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sequoia_like.core.probes import mean_of_probe
from sequoia_like.core.results.results import Results

_MOST_POINTS = 200
# The places, and a value at each.
Curve = tuple[np.ndarray, np.ndarray]


def place_of(results: Results, step: int) -> float:
    ends = [0, *results.row_steps]
    return float(np.interp(step, ends, range(len(ends))))


def _curve(points: Mapping[Any, float | None]) -> Curve:
    places = sorted(p for p, value in points.items() if value is not None and np.isfinite(value))
    return np.array(places, dtype=float), np.array([points[place] for place in places])


def curve_of(results: Results, seen_only: bool, subset: int | None = None) -> Curve:
    """The mean score on all tasks, or on those begun, of which there are none before training.

    It has only the evaluations on one test set: that of `eval_subset=subset`, or else the whole.
    """
    first_rows = results.first_rows

    def score(scores: Any, row: int) -> float:
        return float(np.asarray(scores)[first_rows <= row if seen_only else slice(None)].mean())

    points = {}
    for point in results.curve if results.curve_subset == subset else ():
        points[place_of(results, point.step)] = score(point.scores, point.row)
    if subset is None:
        points |= {} if seen_only else {0: score(results.initial_scores, 0)}
        points |= {i + 1: score(scores, i) for i, scores in enumerate(results.transfer_matrix)}
    return _curve(points)


def curve_of_rows(values: Sequence[float | None]) -> Curve:
    return _curve(dict(enumerate(values, 1)))


def probe_points(results: Results) -> dict[int, dict[str, Any]]:
    """By step. Of two values at one step, that of a task's end is kept."""
    points: dict[int, dict[str, Any]] = {}
    for values in results.probes:
        points.setdefault(values["step"], {}).update(values)
        del points[values["step"]]["step"]
    return points


def curve_of_probe(results: Results, name: str) -> Curve:
    points = ((step, own[name]) for step, own in probe_points(results).items() if name in own)
    return _curve({place_of(results, step): mean_of_probe(value) for step, value in points})


def joined(curves: Sequence[Curve]) -> Curve | None:
    """The places that all the seeds' curves span, and the values there as [place, seed]."""
    if not all(len(own) for own, _ in curves):
        return None
    places = np.unique(np.concatenate([own for own, _ in curves]))
    # A seed must not be given a score where it has none on one side.
    first, last = max(own[0] for own, _ in curves), min(own[-1] for own, _ in curves)
    if not len(places := places[(places >= first) & (places <= last)]):
        return None
    if len(places) > _MOST_POINTS and any(len(own) < len(places) for own, _ in curves):
        # One seed's own places, and not even ones, which would miss a short dip.
        kept = np.union1d(curves[0][0], [first, last])
        places = kept[(kept >= first) & (kept <= last)]
    stride = -(-len(places) // (10 * _MOST_POINTS))
    places = np.union1d(places[::stride], places[places % 1 == 0])
    return places, np.stack([np.interp(places, *curve) for curve in curves], axis=1)
