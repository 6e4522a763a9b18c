"""Learning curves on one axis for all methods: the number of tasks trained."""

from collections.abc import Sequence

import numpy as np

from sequoia_like.core.results.results import Results

_MOST_POINTS = 200


def curve_of(
    results: Results, seen_only: bool, subset: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean score on all tasks, or on those begun. Steps would differ with epochs and seeds.

    It has only the evaluations on one test set: that of `eval_subset=subset`, or else the whole.
    """

    def score(scores: Sequence[float], row: int) -> float:
        begun = results.first_rows <= row if seen_only else slice(None)
        return float(np.asarray(scores)[begun].mean())

    points, ends = {}, [0, *results.row_steps]
    for point in results.curve if results.curve_subset == subset else ():
        start, stop = ends[point.row : point.row + 2]
        share = (point.step - start) / max(1, stop - start)
        points[point.row + share] = score(point.scores, point.row)
    if subset is None:
        points[0] = score(list(results.initial_scores), 0)
        points |= {i + 1: score(scores, i) for i, scores in enumerate(results.transfer_matrix)}
    places = sorted(place for place, value in points.items() if not np.isnan(value))
    return np.array(places, dtype=float), np.array([points[place] for place in places])


def curves_of(
    runs: Sequence[Results], seen_only: bool, subset: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The places, and the scores there as [place, seed]."""
    curves = [curve_of(results, seen_only, subset) for results in runs]
    places = np.unique(np.concatenate([own for own, _ in curves]))
    if subset is None:
        # A seed that was not scored before training must not be given a score there.
        places = places[places >= max(own[0] for own, _ in curves)]
    if len(places) > _MOST_POINTS:
        ends = np.arange(np.ceil(places[0]), np.floor(places[-1]) + 1)
        places = np.union1d(np.linspace(places[0], places[-1], _MOST_POINTS), ends)
    return places, np.stack([np.interp(places, *curve) for curve in curves], axis=1)
