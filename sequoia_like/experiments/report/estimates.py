"""A statistic over seeds, with its interval and its test.

Both are Student's for the mean. The interquartile mean is a trimmed mean, whose standard error
comes from the winsorised scores (Tukey and McLaughlin, 1963; for pairs, Yuen's form).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

CONFIDENCE = 0.95
POWER = 0.8
MOST_SEEDS = 1000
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
    seeds: int = 1
    # The standard error, and its degrees of freedom. One seed has none.
    error: float = 0.0
    freedom: int = 0

    def _end(self, side: int) -> float | None:
        if not self.freedom:
            return None
        return self.value + side * self.error * float(stdtrit(self.freedom, (1 + CONFIDENCE) / 2))

    @property
    def low(self) -> float | None:
        return self._end(-1)

    @property
    def high(self) -> float | None:
        return self._end(1)

    @property
    def p(self) -> float | None:
        """Two-sided, against a true value of 0."""
        if not self.freedom:
            return None
        if not self.error:
            return float(self.value == 0)
        return 2 * float(stdtr(self.freedom, -abs(self.value) / self.error))

    def seeds_to_settle(self, level: float) -> int | None:
        """How many in all would give a test at this level its `POWER`, if the effect is as seen."""
        counts = np.arange(self.seeds + 1, MOST_SEEDS + 1)
        freedom = np.maximum(1, counts * (self.freedom + 1) // self.seeds - 1)
        errors = self.error * np.sqrt(self.seeds / counts)
        is_enough = (stdtrit(freedom, 1 - level / 2) + ndtri(POWER)) * errors < abs(self.value)
        return int(counts[is_enough.argmax()]) if is_enough.any() else None


def _winsorised(scores: np.ndarray, cut: int) -> np.ndarray:
    ordered = np.sort(scores)
    return scores.clip(ordered[cut], ordered[-1 - cut])


def estimate(
    statistic: Statistic, values: Sequence[float], less: Sequence[float] | None = None
) -> Estimate:
    """With `less`, the difference of the two statistics, paired by seed."""
    own, count = np.asarray(values, dtype=float), len(values)
    other = np.zeros(count) if less is None else np.asarray(less, dtype=float)
    value = float(statistic(own) - statistic(other))
    if count == 1:
        return Estimate(value)
    cut = count // 4 if statistic is interquartile_mean else 0
    kept, spread = count - 2 * cut, _winsorised(own, cut) - _winsorised(other, cut)
    error = np.sqrt(count * spread.var() / (kept * (kept - 1)))
    # Scores that are the same but for rounding have no spread.
    if error > 1e-12 * abs(value):
        return Estimate(value, count, float(error), kept - 1)
    # That the kept seeds tie, as success rates often do, is no certainty if the others differ.
    if cut and (of_all := estimate(mean, values, less)).error:
        return replace(of_all, value=value)
    return Estimate(value, count, 0.0, kept - 1)


def holm(p_values: Sequence[float], count: int) -> list[float]:
    """Corrected for `count` tests, of which these are some. The others count as having p = 1."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values)[order] * (count - np.arange(len(order)))
    return list(map(float, np.maximum.accumulate(scaled).clip(max=1)[order.argsort()]))
