"""The running statistics of wrappers such as NormalizeObservation: one set for a whole run."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from sequoia_like.core.errors import UserError, warn
from sequoia_like.settings.rl.making import layers

# For each running statistic, its attributes.
Values = dict[str, dict[str, Any]]
# The end of the key of a statistic of single numbers, as rewards are.
_OF_NUMBERS = " ()"


def _is_running_statistic(value: Any) -> bool:
    """Gymnasium's RunningMeanStd, and the copies of it in other libraries."""
    fields = getattr(value, "__dict__", {})
    return (
        {"mean", "var", "count"} <= fields.keys()
        and hasattr(value, "update")
        and all(isinstance(field, np.ndarray | Real) for field in fields.values())
    )


def places(env: gym.Env[Any, Any]) -> dict[str, tuple[Any, str]]:
    """The wrapper and the attribute of each statistic, under a key that other tasks share."""

    def found() -> Iterator[tuple[str, tuple[Any, str]]]:
        seen: Counter[str] = Counter()
        for wrapper in layers(env)[:-1]:
            for name, value in vars(wrapper).items():
                # A wrapper that its owner has frozen keeps what it was given.
                if _is_running_statistic(value) and getattr(wrapper, "update_running_mean", True):
                    seen[kind := f"{type(wrapper).__name__}.{name}"] += 1
                    yield f"{kind} {seen[kind]} {np.shape(value.mean)}", (wrapper, name)

    return dict(found())


def _learn_nothing(*_: Any, **__: Any) -> None:
    pass


class Statistics:
    """Training lanes all update these objects. Other environments get frozen copies."""

    def __init__(self, envs: list[gym.Env[Any, Any]]) -> None:
        self._shared: dict[str, Any] = {}
        for env in envs:
            for key, place in places(env).items():
                self._shared.setdefault(key, copy.deepcopy(getattr(*place)))
        self.scale_rewards = any(key.endswith(_OF_NUMBERS) for key in self._shared)
        self.scale_observations = not all(key.endswith(_OF_NUMBERS) for key in self._shared)

    def __bool__(self) -> bool:
        return bool(self._shared)

    def joined_with(self, other: "Statistics") -> "Statistics":
        """Itself, now also with those that only `other` has."""
        self._shared = other._shared | self._shared
        return self

    def lend(self, to: Mapping[str, tuple[Any, str]], frozen: bool) -> None:
        for key in to.keys() & self._shared.keys():
            statistic = self._shared[key]
            if frozen:
                statistic = copy.deepcopy(statistic)
                statistic.update = statistic.update_from_moments = _learn_nothing
            setattr(*to[key], statistic)

    def values(self) -> Values:
        # A checkpoint would turn NumPy's scalars into Python's, which round differently.
        return {
            key: {
                name: np.array(field) if isinstance(field, np.ndarray | np.generic) else field
                for name, field in vars(statistic).items()
            }
            for key, statistic in self._shared.items()
        }

    def assign(self, values: Values) -> None:
        for key in values.keys() & self._shared.keys():
            vars(self._shared[key]).update(copy.deepcopy(values[key]))


def hand_over(values: Values, env: gym.Env[Any, Any] | None) -> None:
    """Give a stored run's statistics, frozen, to an environment in which its method will act."""
    needed = [key for key in values if not key.endswith(_OF_NUMBERS)]
    names = ", ".join(sorted({key.partition(".")[0] for key in needed}))
    if env is None:
        if needed:
            warn(
                f"The method saw observations through {names}, and needs the statistics of "
                "training. Pass its environment to load_method as `env`, to be given them."
            )
        return
    own = places(env)
    if needed and not own.keys() & set(needed):
        raise UserError(f"The method saw observations through {names}. Wrap `env` in the same way.")
    if not values and own:
        warn("The run saved no statistics, so the wrappers of `env` start from their own.")
    statistics = Statistics([env])
    statistics.assign(values)
    statistics.lend({key: own[key] for key in own.keys() & values.keys()}, frozen=True)
