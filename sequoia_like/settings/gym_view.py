"""One lane of a training stream, as a Gymnasium environment."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from sequoia_like.core.batch import Observations, map_tensors
from sequoia_like.core.errors import BudgetExhausted
from sequoia_like.core.seeding import numpy_generator
from sequoia_like.settings.boundary import Gate


def _sample(x: Any) -> Any:
    return map_tensors(lambda tensor: tensor[0].numpy(), x)


def _mask_info(masks: Any) -> dict[str, Any]:
    return {} if masks is None else {"action_mask": masks[0].numpy().astype(np.int8)}


class GymnasiumView(gym.Env[Any, Any]):
    """`reset` always starts a new episode, in the task that the schedule has reached."""

    def __init__(self, gate: Callable[[], Gate], lane: int) -> None:
        self._gate, self._lane = gate, slice(lane, lane + 1)
        self.observation_space, self.action_space = copy.deepcopy(gate().spaces)
        self.np_random = numpy_generator(gate().seed, "view", lane)
        self._label: dict[str, int] = {}
        self._is_over = True

    def _begin(self, observations: Observations) -> Any:
        labels, self._is_over = observations.task_labels, False
        self._label = {} if labels is None else {"task_label": int(labels[0])}
        return _sample(observations.x)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        gate = self._gate()
        gate.lanes.restart(self._lane.start, int(self.np_random.integers(2**62)))
        observations = gate.observe(self._lane)
        return self._begin(observations), self._label | _mask_info(observations.action_mask)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        gate = self._gate()
        if self._is_over:
            raise gym.error.ResetNeeded("No episode is under way. Call reset.")
        if not gate.promise(1):
            raise BudgetExhausted(f"The budget of {gate.lanes.budget} steps is spent.")
        rewards = gate.step(self._lane, np.asarray(action)[None])
        terminated, truncated = bool(rewards.terminated), bool(rewards.truncated)
        self._is_over = terminated or truncated
        info = (
            self._label
            | {"is_success": bool(rewards.success)}
            | _mask_info(rewards.next_action_mask)
        )
        return _sample(rewards.next_x), float(rewards.y), terminated, truncated, info
