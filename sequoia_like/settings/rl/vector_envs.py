"""Vectorised environments. The general one gives each lane a Gymnasium environment."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from sequoia_like.core.errors import UserError
from sequoia_like.settings.rl.inspection import MASK
from sequoia_like.settings.rl.observations import Arrays
from sequoia_like.settings.rl.tasks import TaskSet
from sequoia_like.settings.rl.wrapped_env import WrappedEnv


class Outcomes(NamedTuple):
    """An entry for each lane, which is 0 or false where the lane was not stepped."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    # Whether it was a success, for the lanes whose environment said.
    verdicts: Mapping[int, bool]


class VectorEnv(ABC):
    def __init__(self, tasks: TaskSet, count: int, is_training: bool) -> None:
        self.tasks, self.count, self.is_training = tasks, count, is_training
        # The lanes' observations, which each reset and step overwrites.
        self.x: Arrays = {
            key: np.zeros((count, *box.shape), np.float32) for key, box in tasks.boxes.items()
        }
        # Likewise, which of their environments' own actions are legal.
        self.masks: np.ndarray | None = None
        if tasks.has_masks:
            self.masks = np.ones((count, tasks.native_actions.shape[1]), dtype=bool)

    @abstractmethod
    def choose(self, lane: int, task: int) -> None:
        """Take up the task's environment. Its parameters and a reset follow."""

    @abstractmethod
    def set_parameters(self, lane: int, parameters: Mapping[str, float]) -> None: ...

    @abstractmethod
    def reset(self, lane: int, seed: int) -> None: ...

    @abstractmethod
    def step(self, actions: np.ndarray, lanes: Sequence[int]) -> Outcomes:
        """`actions` has a row for every lane, as the environment takes it."""

    def reading(self, lane: int) -> tuple[float, bool]:
        """Of a lane's `Meter`: what has been earned, and whether the episode is under way."""
        raise NotImplementedError

    def clear_reading(self, lane: int) -> None:
        raise NotImplementedError

    def next_life(self, lane: int) -> bool:
        """Whether the environment's episode goes on, now that a wrapper has ended its own."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the environments."""


class GymnasiumVectorEnv(VectorEnv):
    def __init__(self, tasks: TaskSet, count: int, is_training: bool) -> None:
        super().__init__(tasks, count, is_training)
        self._envs: list[Any] = [None] * count
        self._codecs = [tasks.codecs[0]] * count
        self._made: dict[tuple[int, int], WrappedEnv] = {}

    def _env(self, lane: int, index: int) -> WrappedEnv:
        if (lane, index) not in self._made:
            self._made[lane, index] = WrappedEnv(self.tasks, index, self.is_training)
        return self._made[lane, index]

    def choose(self, lane: int, task: int) -> None:
        index = self.tasks.factory_index(task)
        self._envs[lane], self._codecs[lane] = self._env(lane, index), self.tasks.codecs[index]

    def set_parameters(self, lane: int, parameters: Mapping[str, float]) -> None:
        self._envs[lane].set_parameters(parameters)

    def _note_mask(self, lane: int, info: Mapping[str, Any], has_ended: bool = False) -> None:
        if self.masks is None or not self.tasks.reads_masks:
            return
        count = int(self._envs[lane].action_space.n)
        mask = np.asarray((info or {}).get(MASK, np.ones(count)), dtype=bool)
        if mask.shape != (count,) or not (mask.any() or has_ended):
            raise UserError(
                f"info[{MASK!r}] must have an entry for each of the {count} actions, and allow one "
                f"until the episode ends, but it is {info[MASK]}. To ignore it, set "
                "action_masks to false."
            )
        self.masks[lane, :count] = mask if mask.any() else True

    def reset(self, lane: int, seed: int) -> None:
        observation, info = self._envs[lane].reset(seed)
        self._note_mask(lane, info)
        for array in self.x.values():
            array[lane] = 0
        self._codecs[lane].write(observation, self.x, lane)

    def step(self, actions: np.ndarray, lanes: Sequence[int]) -> Outcomes:
        given = actions.tolist() if isinstance(self.tasks.action_space, Discrete) else actions
        rewards, verdicts = np.zeros(self.count), {}
        terminated, truncated = np.zeros((2, self.count), dtype=bool)
        for lane in lanes:
            observation, reward, is_terminal, is_cut, info = self._envs[lane].step(given[lane])
            self._codecs[lane].write(observation, self.x, lane)
            rewards[lane], terminated[lane], truncated[lane] = reward, is_terminal, is_cut
            if self.masks is not None:
                self._note_mask(lane, info, is_terminal or is_cut)
            if info and (verdict := info.get("is_success", info.get("success"))) is not None:
                verdicts[lane] = bool(verdict)
        return Outcomes(rewards, terminated, truncated, verdicts)

    def reading(self, lane: int) -> tuple[float, bool]:
        meter = self._envs[lane].meter
        return meter.earned, meter.is_under_way

    def clear_reading(self, lane: int) -> None:
        self._envs[lane].meter.take()

    def next_life(self, lane: int) -> bool:
        if (observation := self._envs[lane].next_life()) is not None:
            self._note_mask(lane, self._envs[lane].meter.reset_info)
            self._codecs[lane].write(observation, self.x, lane)
        return observation is not None

    def wrapper_state(self) -> dict[str, Any]:
        envs = {place: env.state() for place, env in self._made.items()}
        return {"statistics": self.tasks.statistics.values(), "envs": envs}

    @contextmanager
    def replaying(self, state: Mapping[str, Any]) -> Iterator[None]:
        """Within this, wrappers see the statistics that they saw then, and teach them nothing."""
        for place, saved in state["envs"].items():
            self._env(*place).script = saved["recent"]
        yield
        for place, saved in state["envs"].items():
            self._env(*place).restore(saved)
        self.tasks.statistics.assign(state["statistics"])

    def close(self) -> None:
        while self._made:
            self._made.popitem()[1].close()
