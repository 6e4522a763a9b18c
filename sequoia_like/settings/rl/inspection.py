"""What only a reset and a step can tell of an environment. It must be thrown away afterwards."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Discrete

from sequoia_like.core.seeding import seeded_globals

MASK = "action_mask"


@dataclass(frozen=True)
class Habits:
    gives_masks: bool
    # Whether its wrappers make several of the innermost environment's steps of one.
    repeats_actions: bool


def habits_of(env: gym.Env[Any, Any], counts_steps: bool) -> Habits:
    if not (counts_steps or isinstance(env.action_space, Discrete)):
        return Habits(False, False)
    bare: Any = env.unwrapped
    calls, own_step = [], bare.step

    def counting(action: Any) -> Any:
        calls.append(action)
        return own_step(action)

    with seeded_globals(0, torch.device("cpu")):
        outcome = env.reset(seed=0)
        mask = outcome[1].get(MASK) if isinstance(env.action_space, Discrete) else None
        if counts_steps:
            bare.step = counting
            env.action_space.seed(0)
            env.step(env.action_space.sample(*([] if mask is None else [np.asarray(mask, "i1")])))
            del bare.step
    return Habits(mask is not None, len(calls) > 1)
