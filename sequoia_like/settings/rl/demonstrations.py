"""Recording an environment's scripted controller, through the setting's wrappers."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from sequoia_like.core.batch import Trajectories
from sequoia_like.core.errors import UserError
from sequoia_like.settings.rl.observations import as_inputs
from sequoia_like.settings.rl.tasks import TaskSet


def _steps(env: Any, seed: int) -> Iterator[tuple[Any, Any, bool]]:
    """Observations, the actions on them, and whether they start an episode."""
    for episode in itertools.count():
        observation, _ = env.reset(seed=None if episode else seed, options={"wander": True})
        is_first = True
        for action in env.unwrapped.demonstrator():
            yield observation, action, is_first
            observation, _, terminated, truncated, _ = env.step(action)
            is_first = False
            if terminated or truncated:
                break
        if is_first:
            raise UserError("The environment's demonstrator gave no action.")


def demonstrate(tasks: TaskSet, steps: int, seed: int) -> Trajectories | None:
    """It needs `demonstrator()`, which gives an episode's actions, and the option `wander`."""
    with closing(tasks.factories[0]()) as env:
        bare: Any = env.unwrapped
        if not hasattr(bare, "demonstrator"):
            return None
        if env.action_space != bare.action_space:
            raise UserError("A wrapper changes the actions, so the scripted controller cannot act.")
        if parameters := tasks.parameters[0]:
            tasks.physics.apply(bare, parameters)
        x = {key: np.zeros((steps, *box.shape), np.float32) for key, box in tasks.boxes.items()}
        actions, starts = [], []
        for step, (observation, action, is_first) in zip(
            range(steps), _steps(env, seed), strict=False
        ):
            tasks.codecs[0].write(observation, x, step)
            actions.append(np.array(action))
            starts.append(is_first)
    dtype = torch.float32 if isinstance(tasks.action_space, gym.spaces.Box) else torch.long
    return Trajectories(
        as_inputs(x), torch.tensor(np.stack(actions), dtype=dtype), torch.tensor(starts)
    )
