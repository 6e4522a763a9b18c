"""Recording an environment's scripted controller, through the setting's wrappers."""

from contextlib import closing
from typing import Any

import numpy as np
import torch

from sequoia_like.core.batch import Trajectories
from sequoia_like.core.errors import UserError
from sequoia_like.settings.rl.observations import as_inputs
from sequoia_like.settings.rl.tasks import TaskSet


def demonstrate(tasks: TaskSet, steps: int, seed: int) -> Trajectories | None:
    """It needs `demonstrator()`, which gives an episode's actions, and the option `wander`."""
    with closing(tasks.factories[0]()) as env:
        bare: Any = env.unwrapped
        if not hasattr(bare, "demonstrator"):
            return None
        if env.action_space != bare.action_space:
            raise UserError("A wrapper changes the actions, so the scripted controller cannot act.")
        x = {key: np.zeros((steps, *box.shape), np.float32) for key, box in tasks.boxes.items()}
        actions, starts, has_ended = [], [], True
        for step in range(steps):
            starts.append(has_ended)
            if has_ended:
                observation, _ = env.reset(seed=None if step else seed, options={"wander": True})
                script = bare.demonstrator()
            tasks.codecs[0].write(observation, x, step)
            actions.append(next(script))
            observation, _, terminated, truncated, _ = env.step(actions[-1])
            has_ended = terminated or truncated
    return Trajectories(as_inputs(x), torch.from_numpy(np.stack(actions)), torch.tensor(starts))
