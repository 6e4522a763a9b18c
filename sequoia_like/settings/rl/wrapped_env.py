"""One lane's Gymnasium environment, with what its wrappers need for scoring and resuming."""

from collections.abc import Mapping
from typing import Any

from gymnasium.wrappers import NormalizeReward

from sequoia_like.settings.rl.making import layers
from sequoia_like.settings.rl.own_return import Meter
from sequoia_like.settings.rl.statistics import Values, places
from sequoia_like.settings.rl.tasks import TaskSet

# Wrappers may hold this many earlier observations, each normalised as the statistics then stood.
_REMEMBERED_CALLS = 16


class WrappedEnv:
    def __init__(self, tasks: TaskSet, index: int, is_training: bool) -> None:
        self._tasks, self._factory, self._is_training = tasks, tasks.factories[index], is_training
        self._statistics = tasks.statistics
        self._learns = is_training and bool(self._statistics)
        self._parameters: Mapping[str, float] = {}
        # The statistics before each of the episode's latest calls, by the call's number.
        self._recent: dict[int, Values] = {}
        self._calls = 0
        # The same from a checkpoint, while its episode is played again.
        self.script: Mapping[int, Values] = {}
        self._make()

    def _make(self) -> None:
        self._env = env = self._factory()
        self.action_space = env.action_space
        self._meter = Meter(env) if self._tasks.is_metered else None
        self._places = places(env) if self._statistics else {}
        self._scalers = [each for each in layers(env) if isinstance(each, NormalizeReward)]
        self._statistics.lend(self._places, frozen=not self._is_training)

    def _note_statistics(self) -> None:
        if not self._learns:
            return
        self._calls += 1
        self._statistics.assign(self.script.get(self._calls, {}))
        self._recent[self._calls] = self._statistics.values()
        self._recent.pop(self._calls - _REMEMBERED_CALLS - self._tasks.frames, None)

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        self._parameters = parameters
        self._tasks.physics.apply(self._env.unwrapped, parameters)

    def reset(self, seed: int) -> tuple[Any, dict[str, Any]]:
        if not self._is_training:
            # Training has moved on since a validation lane's last episode.
            self._statistics.lend(self._places, frozen=True)
        self._recent, self._calls = {}, 0
        self._note_statistics()
        if self._meter is None:
            return self._env.reset(seed=seed)
        if (observation := self._meter.start(seed)) is not None:
            return observation, self._meter.reset_info
        # A wrapper that counts lives cannot be made to give up its game.
        self.close()
        self._make()
        if self._parameters:
            self.set_parameters(self._parameters)
        self._statistics.assign(self._recent.get(1, {}))
        return self.reset(seed)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._note_statistics()
        return self._env.step(action)

    @property
    def meter(self) -> Meter:
        assert self._meter is not None
        return self._meter

    def next_life(self) -> Any:
        """In training it is for the wrappers to say whether the environment's episode goes on."""
        self._note_statistics()
        return self.meter.next_life(insist=not self._is_training)

    def state(self) -> dict[str, Any]:
        """What playing the episode again would not bring back."""
        return {"recent": self._recent, "sums": [each.discounted_reward for each in self._scalers]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.script = {}
        for scaler, total in zip(self._scalers, state["sums"], strict=True):
            scaler.discounted_reward = total

    def close(self) -> None:
        self._env.close()
