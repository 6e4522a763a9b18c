"""Metrics hold sums and counts, so they add exactly. Sums stay on their device until read."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

Sum = float | Tensor


def _mean(total: Sum, count: Sum) -> float:
    return float(total) / float(count) if count else math.nan


class Metrics(ABC):
    """Base of dataclasses whose fields are all sums."""

    # The name of `objective`, and the metric's key in a `Loss` unless it is given another.
    name: ClassVar[str]
    lower_is_better: ClassVar[bool] = False

    @property
    @abstractmethod
    def objective(self) -> float:
        """The one number that stands for these metrics; NaN if they are empty."""

    def details(self) -> dict[str, float]:
        """Further values to log beside the objective."""
        return {}

    def __add__(self, other: Any) -> Self:
        if isinstance(other, int) and other == 0:
            return self
        if type(other) is not type(self):
            return NotImplemented
        return type(self)(**{key: value + vars(other)[key] for key, value in vars(self).items()})

    __radd__ = __add__


@dataclass(frozen=True)
class ClassificationMetrics(Metrics):
    name = "accuracy"

    n_samples: int = 0
    n_correct: Sum = 0

    @classmethod
    def from_predictions(cls, y_pred: Tensor, y: Tensor) -> Self:
        """`y_pred` holds a class for each row, or a row of logits."""
        classes = y_pred.argmax(-1) if y_pred.ndim > y.ndim else y_pred
        return cls(len(y), (classes == y).sum())

    @property
    def accuracy(self) -> float:
        return _mean(self.n_correct, self.n_samples)

    @property
    def objective(self) -> float:
        return self.accuracy


@dataclass(frozen=True)
class RegressionMetrics(Metrics):
    """Errors are averaged over the outputs of a sample, then over samples."""

    name = "mse"
    lower_is_better = True

    n_samples: int = 0
    squared_error: Sum = 0.0
    absolute_error: Sum = 0.0

    @classmethod
    def from_predictions(cls, y_pred: Tensor, y: Tensor) -> Self:
        # Reshaping stops [n] against [n, 1] from broadcasting to [n, n].
        error = y_pred.detach().reshape(y.shape).to(torch.float64) - y
        outputs = math.prod(y.shape[1:])
        return cls(len(y), error.square().sum() / outputs, error.abs().sum() / outputs)

    @property
    def mse(self) -> float:
        return _mean(self.squared_error, self.n_samples)

    @property
    def mae(self) -> float:
        return _mean(self.absolute_error, self.n_samples)

    @property
    def objective(self) -> float:
        return self.mse

    def details(self) -> dict[str, float]:
        return {"mae": self.mae}


@dataclass(frozen=True)
class EpisodeMetrics(Metrics):
    """Finished episodes."""

    name = "episode_return"

    n_episodes: int = 0
    total_return: float = 0.0
    total_length: int = 0
    n_successes: int = 0
    # Episodes in which the environment said anything about success.
    n_judged: int = 0

    @property
    def mean_return(self) -> float:
        return _mean(self.total_return, self.n_episodes)

    @property
    def mean_length(self) -> float:
        return _mean(self.total_length, self.n_episodes)

    @property
    def success_rate(self) -> float | None:
        # Some environments mention success only when it happens.
        return _mean(self.n_successes, self.n_episodes) if self.n_judged else None

    @property
    def objective(self) -> float:
        return self.mean_return

    def details(self) -> dict[str, float]:
        success = {} if self.success_rate is None else {"success_rate": self.success_rate}
        return {"length": self.mean_length, **success}


@dataclass(frozen=True)
class GradientUsageMetric(Metrics):
    """Environment steps that reached a gradient, and steps that were dropped."""

    name = "gradient_usage"

    used: int = 0
    dropped: int = 0

    @property
    def objective(self) -> float:
        return _mean(self.used, self.used + self.dropped)

    def details(self) -> dict[str, float]:
        return {"used": self.used, "dropped": self.dropped}


@dataclass(frozen=True)
class MeanMetric(Metrics):
    """What a `Loss` makes of a bare number, so that adding losses averages it."""

    name = "mean"

    total: Sum = 0.0
    count: int = 0

    @property
    def objective(self) -> float:
        return _mean(self.total, self.count)
