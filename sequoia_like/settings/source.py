"""What the protocol asks of SL data and of RL tasks. Nothing here hides anything."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from gymnasium.spaces import Space
from torch import Tensor

from sequoia_like.core.batch import Actions, Observations, Rewards, Trajectories
from sequoia_like.core.metrics import Metrics
from sequoia_like.core.normalisation import Normalisation
from sequoia_like.core.state import Stateful


@dataclass(frozen=True, eq=False)
class Answers(Actions):
    """Checked actions on the CPU."""

    # For each further accuracy, the classes that it accepts: [rows, guesses], with -1 for none.
    guesses: dict[str, Tensor] = field(default_factory=dict)
    # In classification, the probability that it gave each answer, or NaN.
    confidence: Tensor | None = None


class Predictor(Protocol):
    def __call__(self, observations: Observations, labels: Rewards | None = None) -> Answers:
        """The observations have their true task labels. Only probes are shown the `labels`."""


@dataclass(frozen=True)
class Outcomes:
    """In classification, the samples met so far and what they were taken for."""

    classes: np.ndarray
    answers: np.ndarray
    # See `Results.analysis`.
    analysis: dict[str, float]


@dataclass(frozen=True)
class Moment:
    """How far training has come."""

    # The row of the transfer matrix that is being trained; -1 before training.
    row: int
    # None at the end of that row.
    step: int | None = None


@dataclass(frozen=True)
class Evaluation:
    # None for a task that was skipped.
    by_task: list[Metrics | None]
    # In classification, the accuracies over all the samples met so far. It takes the row of the
    # transfer matrix that is being trained, and the step, or None for the end of that row.
    pooled: Callable[[int, int | None], dict[str, float]] = lambda row, step: {}
    # For the end of a row.
    outcomes: Callable[[int], Outcomes | None] = lambda row: None
    # In SL, the columns of a table with a row for each sample.
    predictions: Callable[[], dict[str, Any]] = dict

    def of_tasks(self, tasks: Collection[int]) -> "Evaluation":
        """With the other tasks skipped."""
        kept = [each if task in tasks else None for task, each in enumerate(self.by_task)]
        return replace(self, by_task=kept)


class Stream(Stateful, ABC):
    """A cursor over training or validation data."""

    saved: ClassVar[tuple[str, ...]] = ("steps", "passes", "position", "online")

    batch_size: int
    # Batches in SL, environment steps in RL.
    steps = 0
    passes = 0
    # Batches done in this pass.
    position = 0
    # The most steps that the stream will give, if it has a limit.
    budget: int | None = None
    # The score of the actions sent, where it is monitored.
    online: Metrics | None = None
    # Set where a checkpoint's unfinished episodes could not be brought back.
    episodes_restarted = False

    @abstractmethod
    def __len__(self) -> int:
        """Batches in a pass."""

    def begin_pass(self) -> None:
        """A stream with a budget passes once, and ignores this."""

    @property
    def exhausted(self) -> bool:
        return self.position >= len(self)

    def boundaries_passed(self) -> int:
        """How many hidden boundaries lie before the end of the next batch."""
        return 0

    @abstractmethod
    def request(self) -> tuple[Observations, Rewards | None]:
        """The next batch. Its rewards are None where they have to be earned with `respond`."""

    @abstractmethod
    def respond(self, actions: Tensor) -> Rewards:
        """Take the actions for the latest batch."""

    def demonstrations(self, steps: int, seed: int) -> Trajectories | None:
        return None

    def close(self) -> None:
        """Release what the stream holds."""


class Repeatable(ABC):
    """A stream that a method may pass over as often as it likes, and so may also hold whole."""

    @abstractmethod
    def all_samples(self) -> tuple[Observations, Rewards]: ...

    @abstractmethod
    def skip(self) -> None:
        """Count the next batch as given."""


class LaneStream(Stream):
    """A stream whose rows are lanes that can also be stepped apart."""

    budget: int

    @abstractmethod
    def respond_in(self, lanes: slice, actions: Tensor) -> Rewards:
        """Like `respond`, with actions and rewards for these lanes alone."""

    @abstractmethod
    def restart(self, lane: int, seed: int) -> None:
        """Give up the lane's episode for one that follows from `seed` and the schedule."""


class TaskSource(ABC):
    """The tasks of one run."""

    observation_space: Space[Any]
    action_space: Space[Any]
    nb_tasks: int
    batch_size: int
    # See `Setting.visits`.
    visits: list[int | None]
    # Steps in one fit; see `SettingView.budget`.
    budget: int | None
    has_validation: bool
    # How many times `fit` is called, in all. None: once for each visit, or once for the stream.
    nb_fits: int | None = None
    task_classes: tuple[tuple[int, ...], ...] | None = None
    normalisation: Normalisation | None = None
    labels: list[Any] | None = None
    features: list[dict[str, Any]] | None = None
    # The worst and the best score, where the setting has been told them.
    score_bounds: tuple[float, ...] | None = None
    # Whether observations are normalised by statistics that all tasks go on changing.
    has_running_inputs = False
    # What its scores are, if their metrics' own name would mislead.
    objective_name: str | None = None
    # The values chosen for the setting's fields that were left unset.
    resolved_options: dict[str, Any]
    # The setting's fields for which every value gives the same run.
    moot_options: tuple[str, ...] = ()
    # See `SettingView.has_byte_images`.
    has_byte_images = False

    @abstractmethod
    def train_stream(self, fit: int) -> Stream:
        """The data of the `fit`-th call of `Method.fit`."""

    @abstractmethod
    def valid_stream(self, fit: int) -> Stream:
        """Held-out data of the same task or tasks."""

    @abstractmethod
    def evaluate(
        self, predict: Predictor, subset: int | None, until: Moment | None = None
    ) -> Evaluation:
        """Score every task, on all its evaluation data or on a fixed `subset` of it.

        With `until`, skip the tasks that have not begun by then. At least one has.
        """

    def sample_of(
        self, task: int, size: int, for_training: bool
    ) -> Iterator[tuple[Observations, Rewards]]:
        """In SL, for probes: a fixed choice of up to `size` of a task's samples."""
        raise NotImplementedError

    def begun(self, row: int) -> set[int]:
        """The tasks of the visits up to this row's, as the metrics count them."""
        visits = self.visits[: row + 1]
        mixed = set(range(self.nb_tasks)) - set(self.visits) if None in visits else set()
        return mixed | {task for task in visits if task is not None}

    @abstractmethod
    def describe_tasks(self) -> list[dict[str, Any]]:
        """What sets each task apart, for the results."""

    def statistics(self, count_cut: Callable[[list[str]], int | None]) -> dict[str, float]:
        """Counts for the results. The argument is `Method.count_cut_texts`."""
        return {}

    def deliver_to(self, device: torch.device) -> None:
        """Give batches on this device from now on, if that is quicker than moving them there."""

    def unproven_tasks(self) -> list[int]:
        """In an extension, the earlier tasks whose test data no checksum has confirmed."""
        return []

    def stop_scoring(self, task: int) -> None:
        raise NotImplementedError

    def only(self, task: int) -> "TaskSource":
        """The same tasks, of which only this one is trained, once. It needs `score_bounds`."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """What the source has learned in training, and keeps from one fit to the next."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The state is empty if the checkpoint has none."""

    def checksum(self) -> int | None:
        """Changes if the data does, so that a run is not resumed on other data."""
        return None

    def close(self) -> None:
        """Release what the source holds."""
