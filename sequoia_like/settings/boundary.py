"""The one boundary between a method and its data."""

import copy
import threading
from collections.abc import Callable
from typing import Any, Protocol

from gymnasium.spaces import Space

from sequoia_like.core.batch import Observations, Rewards
from sequoia_like.core.config import Config
from sequoia_like.core.errors import BudgetExhausted, ProtocolError
from sequoia_like.core.profile import timed
from sequoia_like.core.seeding import derive_seed
from sequoia_like.core.state import Stateful
from sequoia_like.core.view import SettingView
from sequoia_like.runs.runtime import resolve_device
from sequoia_like.settings.actions import checked_actions
from sequoia_like.settings.definition import Definition
from sequoia_like.settings.source import LaneStream, Repeatable, Stream, TaskSource


def shown(observations: Observations, with_task_labels: bool) -> Observations:
    if with_task_labels:
        return observations
    own = observations
    return Observations(own.x, None, own.done, action_mask=own.action_mask)


def private_copy(space: Space[Any], seed: int) -> Space[Any]:
    """Spaces have a generator, which must be seeded and not shared by training and evaluation."""
    space = copy.deepcopy(space)
    space.seed(seed)
    return space


def make_view(setting: Definition, source: TaskSource, config: Config) -> SettingView:
    assumptions, seed = setting.assumptions, derive_seed(config.seed, "method")
    return SettingView(
        name=setting.name,
        assumptions=assumptions,
        observation_space=private_copy(source.observation_space, seed),
        action_space=private_copy(source.action_space, seed),
        nb_tasks=source.nb_tasks,
        nb_fits=source.nb_fits or (len(source.visits) if assumptions.fit_per_task else 1),
        batch_size=source.batch_size,
        budget=source.budget,
        task_classes=source.task_classes if assumptions.train_task_labels else None,
        has_validation=source.has_validation and assumptions.boundaries_told,
        seed=seed,
        device=resolve_device(config.device),
        has_byte_images=source.has_byte_images,
        normalisation=source.normalisation,
    )


class Server(Protocol):
    """What steps a gate's lanes for other processes."""

    failure: BaseException | None

    def close(self) -> None: ...


class Gate(Stateful):
    """The protocol's side: it holds the stream, hides task labels and enforces taking turns."""

    saved = ("stream", "_action_generator")

    def __init__(
        self,
        stream: Stream,
        source: TaskSource,
        with_task_labels: bool,
        seed: int,
        log: Callable[..., None],
    ) -> None:
        self.stream = stream
        self.is_open = True
        self.log = log
        # It is told whether the method's state is whole, so that a checkpoint can be taken.
        self.before_request: Callable[[bool], None] = lambda is_whole: None
        self.seed = seed
        self.lock = threading.RLock()
        self.server: Server | None = None
        # Steps for which handles have been given observations, and which they have yet to take.
        self._promised = 0
        # The method's own copies.
        self.spaces = [
            private_copy(space, seed) for space in (source.observation_space, source.action_space)
        ]
        self._action_generator = self.spaces[1].np_random
        self._action_space = source.action_space
        self._with_task_labels = with_task_labels
        self._latest: Observations | None = None
        self._answer_due = False
        # After a resume, the passes to go by before a new one may start.
        self._passes_to_repeat = 0

    def resume(self, state: dict[str, Any], repeat_passes: bool) -> None:
        self.load_state_dict(state)
        self._passes_to_repeat = self.stream.passes if repeat_passes else 0

    def pass_is_done_already(self) -> bool:
        """A resumed `fit` starts its loop over epochs again, and finds the finished ones empty."""
        if self._passes_to_repeat > 1:
            self._passes_to_repeat -= 1
            return True
        return False

    def begin_pass(self) -> tuple[Observations, None] | None:
        """Returns the batch that still waits for its answer, if the stream has to go on from it."""
        if self._answer_due and self._latest is not None and self.stream.budget is not None:
            return self._latest, None
        self._latest, self._answer_due = None, False
        if not self._passes_to_repeat:
            self.stream.begin_pass()
        self._passes_to_repeat = 0
        return None

    def next_batch(self) -> tuple[Observations, Rewards | None] | None:
        if self._answer_due:
            raise ProtocolError("Call send(actions) before asking for the next observations.")
        if self.stream.exhausted:
            return None
        if isinstance(self.stream, LaneStream) and not self._has_room(self.stream.batch_size):
            return None
        self.before_request(True)
        with timed("data"):
            observations, rewards = self.stream.request()
        self._latest = shown(observations, self._with_task_labels)
        self._answer_due = rewards is None
        return self._latest, rewards

    @property
    def _repeatable(self) -> Repeatable:
        if not isinstance(self.stream, Repeatable):
            raise ProtocolError("A stream that passes once gives its samples batch by batch only.")
        return self.stream

    def all_samples(self) -> tuple[Observations, Rewards]:
        with timed("data"):
            observations, rewards = self._repeatable.all_samples()
        return shown(observations, self._with_task_labels), rewards

    def skip_batch(self) -> bool:
        stream = self._repeatable
        if self.stream.exhausted:
            return False
        self.before_request(True)
        stream.skip()
        return True

    def send(self, actions: Any) -> Rewards:
        if self._latest is None:
            if self.stream.budget is not None and self.stream.exhausted:
                raise BudgetExhausted(f"The budget of {self.stream.budget} steps is spent.")
            raise ProtocolError("send(actions) answers one batch: get the next observations first.")
        checked = checked_actions(actions, self._latest.batch_size, self._action_space)
        self._latest, self._answer_due = None, False
        with timed("data"):
            return self.stream.respond(checked)

    @property
    def lanes(self) -> LaneStream:
        if not isinstance(self.stream, LaneStream):
            raise ProtocolError("Only the train_env of an RL setting has lanes to step apart.")
        return self.stream

    def _has_room(self, steps: int) -> bool:
        return self.stream.steps + self._promised + steps <= self.lanes.budget

    def observe(self, lanes: slice) -> Observations:
        return shown(self.lanes.request()[0], self._with_task_labels)[lanes]

    def promise(self, steps: int) -> bool:
        """Set steps aside for `step`, if the budget has them."""
        if not self._has_room(steps):
            return False
        self.before_request(False)
        self._promised += steps
        return True

    def take_back(self, steps: int) -> None:
        self._promised -= steps

    def step(self, lanes: slice, actions: Any) -> Rewards:
        count = lanes.stop - lanes.start
        self.take_back(count)
        # Other handles may have reached a boundary since these steps were promised.
        self.before_request(False)
        return self.lanes.respond_in(lanes, checked_actions(actions, count, self._action_space))

    def raise_failure(self) -> None:
        """What went wrong while a handle was served belongs to the run."""
        if self.server is not None and self.server.failure is not None:
            raise self.server.failure

    def close(self) -> None:
        # A handle's step, or the evaluation that it brought on, may be under way.
        with self.lock:
            self.is_open = False
        if self.server is not None:
            self.server.close()
        self.stream.close()
