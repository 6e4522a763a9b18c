"""The one boundary between a method and its data."""

import copy
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from gymnasium.spaces import Space

from sequoia_like.core.batch import Observations, Rewards
from sequoia_like.core.config import Config
from sequoia_like.core.environment import Environment
from sequoia_like.core.errors import BudgetExhausted, ProtocolError
from sequoia_like.core.seeding import derive_seed
from sequoia_like.core.view import SettingView
from sequoia_like.runs.runtime import resolve_device
from sequoia_like.settings.actions import checked_actions
from sequoia_like.settings.base import Setting
from sequoia_like.settings.source import Stream, TaskSource


def shown(observations: Observations, with_task_labels: bool) -> Observations:
    return (
        observations if with_task_labels else Observations(observations.x, None, observations.done)
    )


def private_copy(space: Space[Any], seed: int) -> Space[Any]:
    """Spaces have a generator, which must be seeded and not shared by training and evaluation."""
    space = copy.deepcopy(space)
    space.seed(seed)
    return space


def make_view(setting: Setting, source: TaskSource, config: Config) -> SettingView:
    assumptions, seed = setting.assumptions, derive_seed(config.seed, "method")
    return SettingView(
        name=setting.name,
        assumptions=assumptions,
        observation_space=private_copy(source.observation_space, seed),
        action_space=private_copy(source.action_space, seed),
        nb_tasks=source.nb_tasks,
        nb_fits=len(source.visits) if assumptions.fit_per_task else 1,
        batch_size=source.batch_size,
        budget=source.budget,
        task_classes=source.task_classes if assumptions.train_task_labels else None,
        has_validation=source.has_validation and assumptions.boundaries_told,
        seed=seed,
        device=resolve_device(config.device),
    )


class Gate:
    """The protocol's side: it holds the stream, hides task labels and enforces taking turns."""

    def __init__(
        self,
        stream: Stream,
        action_space: Space[Any],
        with_task_labels: bool,
        before_request: Callable[[], None] = lambda: None,
    ) -> None:
        self.stream = stream
        self.is_open = True
        self._action_space = action_space
        self._with_task_labels = with_task_labels
        self._before_request = before_request
        self._latest: Observations | None = None
        self._answer_due = False

    def begin_pass(self) -> tuple[Observations, None] | None:
        """Returns the batch that still waits for its answer, if the stream has to go on from it."""
        if self._answer_due and self._latest is not None and self.stream.budget is not None:
            return self._latest, None
        self._latest, self._answer_due = None, False
        self.stream.begin_pass()
        return None

    def next_batch(self) -> tuple[Observations, Rewards | None] | None:
        if self._answer_due:
            raise ProtocolError("Call send(actions) before asking for the next observations.")
        if self.stream.exhausted:
            return None
        self._before_request()
        observations, rewards = self.stream.request()
        self._latest = shown(observations, self._with_task_labels)
        self._answer_due = rewards is None
        return self._latest, rewards

    def send(self, actions: Any) -> Rewards:
        if self._latest is None:
            if self.stream.budget is not None and self.stream.exhausted:
                raise BudgetExhausted(f"The budget of {self.stream.budget} steps is spent.")
            raise ProtocolError("send(actions) answers one batch: get the next observations first.")
        checked = checked_actions(actions, self._latest.batch_size, self._action_space)
        self._latest, self._answer_due = None, False
        return self.stream.respond(checked)

    def close(self) -> None:
        self.is_open = False
        self.stream.close()


class GuardedEnvironment(Environment):
    """The method's side. It refers to its gate weakly, so it holds no data and no schedule."""

    def __init__(self, gate: Gate, source: TaskSource, seed: int) -> None:
        self.observation_space = private_copy(source.observation_space, seed)
        self.action_space = private_copy(source.action_space, seed)
        self.batch_size = gate.stream.batch_size
        self._gate_reference = weakref.ref(gate)

    def _gate(self) -> Gate:
        gate = self._gate_reference()
        if gate is None or not gate.is_open:
            raise ProtocolError("This environment was closed when its fit returned.")
        return gate

    def __iter__(self) -> Iterator[tuple[Observations, Rewards | None]]:
        batch = self._gate().begin_pass() or self._gate().next_batch()
        while batch is not None:
            yield batch
            batch = self._gate().next_batch()

    def __len__(self) -> int:
        return len(self._gate().stream)

    def send(self, actions: Any) -> Rewards:
        return self._gate().send(actions)

    @property
    def steps(self) -> int:
        return self._gate().stream.steps
