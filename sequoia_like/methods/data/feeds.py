"""Where the rows of each Lightning step come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from sequoia_like.core.batch import Actions, Observations
from sequoia_like.core.environment import Environment
from sequoia_like.core.metrics import GradientUsageMetric, Metrics
from sequoia_like.core.state import Stateful
from sequoia_like.methods.data.rows import Rollout, Rows
from sequoia_like.methods.data.worker_gradients import WorkerGradients


@dataclass(frozen=True)
class Portion:
    """The data of one Lightning step."""

    rows: Rows
    # False where these rows have been given before.
    is_new: bool = True
    # See `Updater.update`.
    sizes: list[int] | None = None
    metrics: dict[str, Metrics] = field(default_factory=dict)
    # In RL: marks each row that is the next step of the row before it, and where the rows are from.
    continues: torch.Tensor | None = None
    rollout: Rollout | None = None
    computed: WorkerGradients | None = None


class Feed(Stateful, ABC):
    # Portions in an epoch; None where that is not known beforehand.
    epoch_length: int | None = None
    # In RL, what has become of the steps.
    usage: GradientUsageMetric | None = None

    @property
    def activity(self) -> str:
        """What a profile calls the making of a portion."""
        return "data" if self.usage is None else "acting"

    @property
    def pass_length(self) -> int:
        """The portions in one pass over the data, for schedules that count epochs."""
        return self.epoch_length or 1

    @property
    def has_ended_pass(self) -> bool:
        """Whether the latest portion completed a pass over the data."""
        return False

    @abstractmethod
    def next_portion(self) -> Portion | None:
        """None if there is nothing to learn from, as when the data has run out."""

    @property
    @abstractmethod
    def done(self) -> float:
        """The share of the data that has been given, from 0 to 1."""

    def close(self) -> None:
        """Release what the feed holds."""


class EpochFeed(Feed):
    """`epochs` of None goes on until something else stops training."""

    saved: ClassVar[tuple[str, ...]] = ("_given",)
    epoch_length: int

    def __init__(self, env: Environment, epochs: int | None) -> None:
        self._env, self._epochs, self._given = env, epochs, 0

    @property
    def has_ended_pass(self) -> bool:
        return self._given % self.epoch_length == 0

    @property
    def done(self) -> float:
        return 0.0 if self._epochs is None else self._given / (self._epochs * self.epoch_length)


class SupervisedFeed(EpochFeed):
    def __init__(
        self, env: Environment, epochs: int | None, predict: Callable[[Observations], Actions]
    ) -> None:
        super().__init__(env, epochs)
        self.epoch_length, self._predict = len(env), predict
        self._batches: Iterator[Any] = iter(())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        # A resumed environment first gives an empty pass for each one that is done.
        for _ in range(self._given // self.epoch_length):
            next(iter(self._env), None)
        self._batches = iter(self._env)

    def next_portion(self) -> Portion | None:
        if self._given % self.epoch_length == 0:
            self._batches = iter(self._env)
        # Lightning takes a StopIteration for the end of an epoch, and would start the next.
        batch = next(self._batches, None)
        self._given += 1
        if batch is None:
            return None
        observations, rewards = batch
        if rewards is None:
            rewards = self._env.send(self._predict(observations))
        return Portion(Rows(observations, rewards), is_new=self._given <= self.epoch_length)
