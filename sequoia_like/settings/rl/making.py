"""Making an environment from an id or a function, and wrapping it."""

import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from sequoia_like.core.errors import UserError, require_missing_extra
from sequoia_like.core.user_code import call_factory, look_up
from sequoia_like.envs.packages import maker_of, repaired, specs_for, to_make
from sequoia_like.settings.rl.frames import Pictures, Stacked
from sequoia_like.settings.rl.images import ImageRule


def _with_arguments(option: str, maker: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(maker, Mapping):
        return maker, {}
    if len(maker) != 1 or not isinstance(arguments := next(iter(maker.values())), Mapping):
        raise UserError(
            f"A {option} with arguments is written {{name: {{argument: value}}}}, not {maker}."
        )
    return next(iter(maker)), {name: _as_meant(value) for name, value in arguments.items()}


def _as_meant(value: Any) -> Any:
    # YAML has no tuples, and Gymnasium's wrappers insist on them for shapes.
    is_shape = isinstance(value, list) and all(isinstance(item, int) for item in value)
    return tuple(value) if is_shape else value


class EnvironmentFactory:
    def __init__(
        self,
        maker: Any,
        wrappers: Sequence[Any],
        max_episode_steps: int | None,
        image_size: int | None,
        frames: int,
        images: ImageRule,
    ) -> None:
        maker, self._arguments = _with_arguments("dataset", maker)
        self.given_arguments = self._arguments
        self.name = (
            maker if isinstance(maker, str) else getattr(maker, "__name__", type(maker).__name__)
        )
        # After the colon stands a function, or an id that the module registers: Env-v0.
        is_function = (
            isinstance(maker, str) and maker.partition(":")[2].replace(".", "").isidentifier()
        )
        self._maker = look_up("dataset", maker, {}) if is_function else maker
        if isinstance(self._maker, str):
            self._maker = maker_of(self._maker)
        self._wrappers = [
            (look_up("wrapper", wrapper, _gymnasium_wrappers()), arguments)
            for wrapper, arguments in (_with_arguments("wrapper", wrapper) for wrapper in wrappers)
        ]
        self._limit, self._image_size, self._frames = max_episode_steps, image_size, frames
        self.images = images
        # Whether the time limit lies around the wrappers, and so counts the agent's steps.
        self.limits_outside = False
        if image_size and isinstance(self._maker, str):
            self._arguments = {"render_mode": "rgb_array"} | self._arguments
        self._made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": specs_for([self._maker])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for spec in state["_made"]:
            gym.registry[spec.id] = spec
        vars(self).update(state, _made=weakref.WeakValueDictionary())

    def __call__(self) -> gym.Env[Any, Any]:
        return self.wrapped(self.bare())

    @property
    def has_pixels(self) -> bool:
        return bool(self._image_size)

    def bare(self) -> gym.Env[Any, Any]:
        """As `dataset` gives it, without the setting's wrappers."""
        return repaired(self._from_id() if isinstance(self._maker, str) else self._from_function())

    @property
    def may_repeat_within_limit(self) -> bool:
        return self._limit is not None and bool(self._wrappers)

    def wrapped(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        env = Pictures(env, self._image_size) if self._image_size else env
        for wrapper, arguments in self._wrappers:
            try:
                env = call_factory("wrapper", wrapper, env, **arguments)
            except (AssertionError, AttributeError, KeyError, TypeError) as error:
                if not self._image_size:
                    raise
                raise UserError(
                    f"With pixels, wrappers are given pictures, and {wrapper!r} fails: {error!r}."
                ) from error
            if not isinstance(env, gym.Env):
                raise UserError(f"The wrapper {wrapper!r} must return an environment, not {env!r}.")
        if self.limits_outside and self._limit is not None:
            env = gym.wrappers.TimeLimit(env, self._limit)
        return Stacked(env, self._frames, self.images.for_env(env)) if self._frames > 1 else env

    def adds_nothing_to(self, env: gym.Env[Any, Any]) -> bool:
        """Whether `env`, which this has made, is one of Gymnasium's own, unchanged."""
        spec = env.unwrapped.spec
        if not isinstance(self._maker, str) or spec is None or spec.kwargs or self._wrappers:
            return False
        while isinstance(env, gym.wrappers.TimeLimit | gym.wrappers.OrderEnforcing):
            env = env.env
        return env is env.unwrapped and str(spec.entry_point).startswith("gymnasium.")

    def _from_id(self) -> gym.Env[Any, Any]:
        # With -1 it has no limit, not even its own.
        limit = -1 if self.limits_outside else self._limit
        try:
            return gym.make(
                to_make(self._maker), limit, disable_env_checker=True, **self._arguments
            )
        except (gym.error.Error, ImportError, TypeError) as error:
            require_missing_extra(error)
            hint = f" If your own module registers it, write MODULE:{self._maker}."
            is_unknown = isinstance(error, gym.error.UnregisteredEnv) and ":" not in str(
                self._maker
            )
            raise UserError(
                f"Cannot make the environment {self._maker!r}: {error}{hint * is_unknown}"
            ) from error

    def _from_function(self) -> gym.Env[Any, Any]:
        env = call_factory("dataset", self._maker, **self._arguments)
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
        if self.limits_outside:
            for inner in (each for each in layers(env) if isinstance(each, gym.wrappers.TimeLimit)):
                inner._max_episode_steps = sys.maxsize
            return env
        own_limit = time_limit(env)
        if own_limit is not None and own_limit < self._limit:
            raise UserError(
                f"max_episode_steps {self._limit} has no effect: {self.name} sets a limit of "
                f"{own_limit} itself."
            )
        return gym.wrappers.TimeLimit(env, self._limit)


def _gymnasium_wrappers() -> dict[str, Any]:
    return {name: value for name, value in vars(gym.wrappers).items() if isinstance(value, type)}


def layers(env: Any) -> list[Any]:
    """The wrappers, outermost first, and then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def has_action_wrapper(env: gym.Env[Any, Any]) -> bool:
    return any(isinstance(each, gym.ActionWrapper) for each in layers(env))


def users_wrappers(env: gym.Env[Any, Any]) -> list[str]:
    """The names of the wrappers that run code other than Gymnasium's and ours."""
    kinds = [type(wrapper) for wrapper in layers(env)[:-1]]
    return [
        kind.__name__
        for kind in kinds
        if not kind.__module__.startswith(("gymnasium.", "sequoia_like."))
        or kind.__name__.startswith("Transform")
    ]


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    has_limit = env.has_wrapper_attr("_max_episode_steps")
    return env.get_wrapper_attr("_max_episode_steps") if has_limit else None
