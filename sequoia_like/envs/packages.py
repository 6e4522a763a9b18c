"""What the benchmarks' packages need before they behave as Gymnasium asks."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pickle import PicklingError
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from sequoia_like.core.errors import require_extra
from sequoia_like.envs.robot_arm import meta_world

# The key in an environment's `metadata` that settles an image whose shape is ambiguous.
LAYOUT = "image_layout"
# These register their ids whenever they are imported.
_SELF_REGISTERING = ("gymnasium.", "ale_py.", "minigrid.")


class _SeededMinAtar(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        # Seaquest has 10 × 10 × 10.
        self.metadata = env.metadata | {LAYOUT: "channels_last"}

    def reset(self, **arguments: Any) -> Any:
        # A sticky step would repeat the last action of the episode before.
        self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return super().reset(**arguments)


class _SeededMetaWorld(gym.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        # Its own `reset` ignores the seed.
        if seed is not None:
            self.unwrapped.seed(seed)  # type: ignore[attr-defined]
        return super().reset(seed=seed, options=options)


def maker_of(name: str) -> str | Callable[..., gym.Env[Any, Any]]:
    """A function for the environments that are built here, and otherwise the id, now registered."""
    family, _, own = name.partition("/")
    if family == "atari" and name not in gym.registry:
        require_extra("ale_py")
        return partial(import_module("sequoia_like.envs.atari").atari, own)
    if family == "metaworld" and name not in gym.registry:
        require_extra("metaworld")
        return partial(meta_world, own)
    if family == "Meta-World" and name not in gym.registry:
        require_extra("metaworld")
        import_module("metaworld")
    if family == "MinAtar" and not any(key.startswith("MinAtar/") for key in gym.registry):
        require_extra("minatar")
        import_module("minatar.gym").register_envs()
    if (family == "ALE" or "NoFrameskip-v" in name) and name not in gym.registry:
        require_extra("ale_py")
        import_module("ale_py")
    return name


def specs_for(makers: Iterable[Any]) -> list[EnvSpec]:
    """The registered ids that these may ask for. A worker has not run the user's script."""
    makers = list(makers)
    has_function = not all(isinstance(maker, str) for maker in makers)
    specs = [
        spec
        for name, spec in gym.registry.items()
        if name in makers
        or (has_function and not str(spec.entry_point).startswith(_SELF_REGISTERING))
    ]
    # One that is not named may have nothing to do with the run.
    return [spec for spec in map(_with_its_class, specs) if spec.id in makers or _can_travel(spec)]


def _with_its_class(spec: EnvSpec) -> EnvSpec:
    """A script's own class then travels whole, and a module is imported before its id arrives."""
    module, _, name = str(spec.entry_point).partition(":")
    found = (
        None if module.startswith("gymnasium.") else getattr(sys.modules.get(module), name, None)
    )
    return spec if found is None else replace(spec, entry_point=found)


def _can_travel(spec: EnvSpec) -> bool:
    try:
        cloudpickle.dumps(spec)
    except (PicklingError, TypeError):
        return False
    return True


def to_make(name: Any) -> Any:
    """Given the id, Gymnasium would call MinAtar's -v0 out of date. It only has more actions."""
    return gym.registry.get(name, name) if name.startswith("MinAtar/") else name


def repaired(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """So that a seed alone decides an episode."""
    package = type(env.unwrapped).__module__.partition(".")[0]
    repair = {"minatar": _SeededMinAtar, "metaworld": _SeededMetaWorld}.get(package)
    return env if repair is None else repair(env)


def is_of_a_benchmark(env: gym.Env[Any, Any]) -> bool:
    packages = (*_SELF_REGISTERING, "minatar.", "metaworld.", "sequoia_like.")
    return type(env.unwrapped).__module__.startswith(packages)


def is_a_game(env: gym.Env[Any, Any]) -> bool:
    """Of a package in which each game has scores of its own size."""
    module = type(env.unwrapped).__module__
    return module.startswith(("minatar.", "ale_py.", "sequoia_like.envs.atari"))
