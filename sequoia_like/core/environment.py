"""The interface through which a method gets its data, in SL and in RL."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from gymnasium.spaces import Space

from sequoia_like.core.batch import Observations, Rewards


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

    def __bool__(self) -> bool:
        return True
