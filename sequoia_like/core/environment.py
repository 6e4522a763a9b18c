"""The interface through which a method gets its data, in SL and in RL."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.spaces import Space
from torch import Tensor

from sequoia_like.core.batch import Observations, Rewards, Trajectories
from sequoia_like.core.errors import ProtocolError
from sequoia_like.core.loss import Loss


class Environment(ABC):
    """Iterate for `(observations, rewards)`; where `rewards` is None, `send` actions to get them.

    An environment works only during the `fit` that it was given to.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    # Rows in a full batch.
    batch_size: int

    @abstractmethod
    def __iter__(self) -> Iterator[tuple[Observations, Rewards | None]]:
        """Start a new pass or, in a stream with a budget, go on from where it stands."""

    @abstractmethod
    def __len__(self) -> int:
        """Batches in a whole pass. In an RL `valid_env` it is only an upper bound."""

    @abstractmethod
    def send(self, actions: Any) -> Rewards:
        """Answer the latest observations with `Actions`, a tensor or an array."""

    @property
    @abstractmethod
    def steps(self) -> int:
        """Steps taken so far: batches in SL, environment steps over all lanes in RL."""

    @abstractmethod
    def log(self, values: Loss | Mapping[str, float]) -> None:
        """Send values to the run's loggers, at the current training step."""

    @abstractmethod
    def log_image(self, name: str, image: Tensor) -> None:
        """Send an image, channels first and from 0 to 1, to the run's directory and its loggers."""

    def as_gymnasium(self, lane: int = 0) -> gym.Env[Any, Any]:
        """One lane of an RL `train_env`. A step past the budget raises `BudgetExhausted`.

        `info["task_label"]` has the task, where the setting shows it.
        """
        raise ProtocolError("Only the train_env of an RL setting has a Gymnasium view.")

    def split(self, count: int) -> list["Environment"]:
        """Picklable handles, each on an equal part of the lanes of an RL `train_env`.

        Any process on this machine can step one. All draw on the one budget and schedule.
        """
        raise ProtocolError("Only the train_env of an RL setting can be split.")

    def demonstrations(self, steps: int) -> Trajectories | None:
        """What task 0's scripted controller does, if it has one. They cost none of the budget."""
        return None

    @property
    def lock(self) -> Any:
        """While a method holds it, no handle steps and no evaluation starts."""
        raise ProtocolError("Only an environment that can be split has a lock.")

    def allow_checkpoint(self) -> None:
        """Say that the method's state is whole. Iterating says so too; handles and views do not."""

    def __bool__(self) -> bool:
        return True
