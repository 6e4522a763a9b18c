"""Each setting at a tiny size, on data that needs no download."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box

from sequoia_like.core.batch import Observations
from sequoia_like.core.config import Config
from sequoia_like.methods.factory import Recipe
from sequoia_like.settings import SETTINGS, Setting
from sequoia_like.settings.boundary import private_copy, shown
from sequoia_like.settings.source import Answers

# What a strategy gathers in the second task has an effect only in a third.
NB_TASKS = 3
_CLASSES = 2 * NB_TASKS
_IMAGE = (3, 8, 8)
_STEPS_ASKED = 7


class _AsImage(gym.ObservationWrapper[Any, Any, Any]):
    """A vector, repeated to fill a small image. Rendering would take far longer."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = Box(0, 1, _IMAGE)

    def observation(self, observation: Any) -> Any:
        return np.resize((1 + np.tanh(observation)) / 2, _IMAGE)


def _samples(shape: tuple[int, ...], has_classes: bool) -> dict[str, Any]:
    """The classes overlap, so that a small change to a model changes some of its predictions."""
    generator = np.random.default_rng(0)
    centres, slopes = generator.normal(size=(_CLASSES, *shape)), generator.normal(size=shape)

    def part(count: int) -> tuple[Any, Any]:
        y = np.repeat(np.arange(_CLASSES), count)
        x = centres[y] + generator.normal(size=(len(y), *shape))
        if not has_classes:
            return x[::NB_TASKS], x[::NB_TASKS] @ slopes
        return (x if len(shape) == 1 else (127.5 * (1 + np.tanh(x / 2))).astype(np.uint8)), y

    return {"dataset": (*part(20), *part(12)), "batch_size": 8, "val_fraction": 0.2}


def _episodes(environment: str, **options: Any) -> dict[str, Any]:
    sizes = {"num_envs": 4, "train_steps_per_task": 64, "test_episodes_per_task": 2}
    return {"dataset": environment, "max_episode_steps": 11} | sizes | options


def _data(kind: str) -> dict[str, dict[str, Any]]:
    if kind == "sl":
        return {
            "classes": _samples((8,), has_classes=True),
            "regression": _samples((8,), has_classes=False),
            "images": _samples(_IMAGE, has_classes=True),
        }
    return {
        "discrete actions": _episodes("CartPole-v1", shift="permute"),
        "continuous actions": _episodes("Pendulum-v1", shift="permute"),
        "images": _episodes("CartPole-v1", shift="permute", wrappers=[_AsImage]),
        "images, continuous actions": _episodes(
            "Pendulum-v1", shift="permute", wrappers=[_AsImage]
        ),
        "goals": _episodes("sequoia_like/UMazeDense-v0"),
    }


# In SL and in RL: hidden boundaries, known ones, task labels at test time, and mixed tasks.
_USUAL = (
    *("continual_sl", "incremental_sl", "domain_incremental_sl", "task_incremental_sl"),
    *("multi_task_sl", "continual_rl", "incremental_rl", "task_incremental_rl", "multi_task_rl"),
)
# These take the second kind of data first, so that a method which suits both meets both.
_CONTINUOUS = ("domain_incremental_sl", "discrete_task_agnostic_rl", "task_incremental_rl")


def usual_settings(recipe: Recipe) -> list[str]:
    """One of each kind, and any other that is the most general to which the method applies."""
    applicable = [cls for cls in SETTINGS.values() if not recipe.why_not_applicable(cls)]
    return [
        name
        for name, cls in SETTINGS.items()
        if name in _USUAL or [other for other in applicable if issubclass(cls, other)] == [cls]
    ]


@dataclass(frozen=True)
class Problem:
    setting: Setting
    data: str

    def test_batches(self) -> list[Observations]:
        """Observations as an evaluation shows them. In RL they are successive steps."""
        batches: list[Observations] = []
        with closing(self.setting.make_source(Config())) as source:
            space = private_copy(source.action_space, seed=0)

            def note(observations: Observations, labels: Any = None) -> Answers:
                seen = shown(observations, self.setting.assumptions.test_task_labels)
                batches.append(seen.map(torch.clone))
                actions = np.stack([space.sample() for _ in range(seen.batch_size)])
                return Answers(torch.as_tensor(actions))

            source.evaluate(note, None)
        if self.data == "discrete actions":
            return _with_far_lanes(batches[:_STEPS_ASKED], source.observation_space)
        return batches[:_STEPS_ASKED]


def _with_far_lanes(batches: list[Observations], space: Any) -> list[Observations]:
    """CartPole's first states are so alike that a young policy gives them all one action."""
    generator, widened = torch.Generator().manual_seed(0), []
    for batch in batches:
        far = Observations.cat([batch] * 4)
        x = 2 * torch.randn(far.x.shape, generator=generator)
        x = x.clamp(torch.from_numpy(space.low), torch.from_numpy(space.high))
        widened.append(Observations.cat([batch, replace(far, x=x)]))
    return widened


def problems(name: str) -> Iterator[Problem]:
    """One setting with each kind of data, in the order in which to try them."""
    data = _data(SETTINGS[name].assumptions.kind)
    first, second, *others = data
    for each in (*((second, first) if name in _CONTINUOUS else (first, second)), *others):
        yield Problem(SETTINGS[name](nb_tasks=NB_TASKS, **data[each]), each)
