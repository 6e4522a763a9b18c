"""Making an environment from an id or a function."""

import weakref
from typing import Any

import gymnasium as gym

from sequoia_like.core.errors import UserError


class EnvironmentFactory:
    def __init__(self, maker: Any, max_episode_steps: int | None) -> None:
        self.name = (
            maker if isinstance(maker, str) else getattr(maker, "__name__", type(maker).__name__)
        )
        self._maker = maker
        self._limit = max_episode_steps
        self._made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __call__(self) -> gym.Env[Any, Any]:
        if isinstance(self._maker, str):
            try:
                return gym.make(
                    self._maker, max_episode_steps=self._limit, disable_env_checker=True
                )
            except (gym.error.Error, ImportError) as error:
                raise UserError(f"Cannot make the environment {self._maker!r}: {error}") from error
        env = self._maker()
        if not isinstance(env, gym.Env):
            raise UserError(
                f"The dataset function {self.name} must return a Gymnasium environment, not "
                f"{env!r}."
            )
        if id(env.unwrapped) in self._made:
            raise UserError(
                f"The dataset function {self.name} must make a new environment on each call."
            )
        self._made[id(env.unwrapped)] = env.unwrapped
        if self._limit is None:
            return env
        own_limit = time_limit(env)
        if own_limit is not None and own_limit < self._limit:
            raise UserError(
                f"max_episode_steps {self._limit} has no effect: {self.name} sets a limit of "
                f"{own_limit} itself."
            )
        return gym.wrappers.TimeLimit(env, self._limit)


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    has_limit = env.has_wrapper_attr("_max_episode_steps")
    return env.get_wrapper_attr("_max_episode_steps") if has_limit else None
