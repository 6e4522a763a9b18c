"""A statistic over seeds, with its bootstrap interval."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

CONFIDENCE = 0.95
RESAMPLES = 10_000
# Over the last axis.
Statistic = Callable[[np.ndarray], np.ndarray]


def mean(values: np.ndarray) -> np.ndarray:
    return values.mean(-1)


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Without the highest and the lowest quarter, each rounded down to whole seeds."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


@dataclass(frozen=True)
class Estimate:
    value: float
    # None with one seed.
    low: float | None = None
    high: float | None = None


@functools.lru_cache(4)
def _resamples(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(count, size=(RESAMPLES, count))


def estimate(
    statistic: Statistic, values: Sequence[float], less: Sequence[float] | None = None
) -> Estimate:
    """With `less`, the difference of the two statistics. Both get the same draws of seeds."""

    def of(seeds: np.ndarray) -> np.ndarray:
        own = statistic(np.asarray(values, dtype=float)[seeds])
        return own if less is None else own - statistic(np.asarray(less, dtype=float)[seeds])

    count = len(values)
    value = float(of(np.arange(count)))
    if count == 1:
        return Estimate(value)
    # Plain percentiles are too narrow for a few seeds, by the ratio of the normal to Student's t.
    tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 - CONFIDENCE) / 2))
    low, high = np.quantile(of(_resamples(count)), [tail, 1 - tail])
    return Estimate(value, float(low), float(high))
