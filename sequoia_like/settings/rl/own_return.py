"""Measuring an environment's own return, underneath its wrappers."""

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import NormalizeReward, TimeLimit

from sequoia_like.core.user_code import is_built_in
from sequoia_like.settings.rl.making import layers


def _may_change_the_return(wrapper: Any) -> bool:
    if isinstance(wrapper, gym.RewardWrapper | NormalizeReward):
        return True
    # Gymnasium's other wrappers pass rewards on, or sum them over the steps that they repeat.
    is_gymnasiums = getattr(wrapper.step, "__module__", "").startswith("gymnasium.")
    return not is_gymnasiums or bool(getattr(wrapper, "terminal_on_life_loss", False))


def shaping_wrappers(env: gym.Env[Any, Any]) -> list[str]:
    """The names of the wrappers that may change rewards, or end episodes early."""
    return [type(each).__name__ for each in layers(env)[:-1] if _may_change_the_return(each)]


def has_only_our_shaping(env: gym.Env[Any, Any]) -> bool:
    """A built-in benchmark means its scores to be the environment's own, and needs no warning."""
    shaping = filter(_may_change_the_return, layers(env)[:-1])
    return all(map(is_built_in, shaping))


class Meter:
    """Takes over the innermost environment's `step` and `reset`.

    One more wrapper would not do: it would hide the environment's attributes from the wrapper next
    to it, and miss the calls that go through `unwrapped`.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env = env
        *wrappers, bare = layers(env)
        self._limits: list[Any] = [each for each in wrappers if isinstance(each, TimeLimit)]
        self._own_step, self._own_reset = bare.step, bare.reset
        bare.step, bare.reset = self._step, self._reset
        # The innermost environment's latest observation and info.
        self.latest: tuple[Any, Any] = (None, {})
        self.is_under_way = False
        # What the outermost wrapper gave at its latest reset.
        self.reset_info: dict[str, Any] = {}
        self.earned = 0.0
        # What had been earned when a reset last got through the wrappers.
        self._earned_at_reset: float | None = None
        self._holds_resets_back = False
        # An environment may call itself, as LunarLander steps in its `reset`.
        self._is_inside = False

    def _call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        was_inside, self._is_inside = self._is_inside, True
        try:
            return function(*arguments, **keywords)
        finally:
            self._is_inside = was_inside

    def _step(self, *arguments: Any, **keywords: Any) -> Any:
        outcome = self._call(self._own_step, *arguments, **keywords)
        if not self._is_inside:
            observation, reward, terminated, truncated, info = outcome
            self.earned += float(reward)
            self.latest, self.is_under_way = (observation, info), not (terminated or truncated)
        return outcome

    def _reset(self, *arguments: Any, **kwargs: Any) -> Any:
        # Gymnasium's checker warns unless it finds the name kwargs.
        if self._is_inside:
            return self._own_reset(*arguments, **kwargs)
        if not (self._holds_resets_back and self.is_under_way):
            self._earned_at_reset, self.is_under_way = self.earned, False
            self.latest = self._call(self._own_reset, *arguments, **kwargs)
        return self.latest

    def take(self) -> float:
        """The environment's own rewards since the last call."""
        earned, self.earned = self.earned, 0.0
        return earned

    def start(self, seed: int) -> Any:
        """The first observation, or None if a wrapper goes on with the unfinished episode."""
        was_under_way, self._earned_at_reset = self.is_under_way, None
        observation, self.reset_info = self._env.reset(seed=seed)
        # The return counts from the agent's first observation.
        self.earned = 0.0
        return None if was_under_way and self._earned_at_reset is None else observation

    def next_life(self, insist: bool) -> Any:
        """Reset the wrappers, one of which has ended an episode that the environment has not.

        Returns the observation if the environment's episode goes on, and otherwise None. With
        `insist`, it goes on even if the wrappers would start a new one.
        """
        elapsed = [limit._elapsed_steps for limit in self._limits]
        self._earned_at_reset, self._holds_resets_back = None, insist
        observation, self.reset_info = self._env.reset()
        self._holds_resets_back = False
        if self._earned_at_reset is not None:
            self.earned = self._earned_at_reset
            return None
        for limit, steps in zip(self._limits, elapsed, strict=True):
            limit._elapsed_steps = max(limit._elapsed_steps, steps)
        return observation if self.is_under_way else None
