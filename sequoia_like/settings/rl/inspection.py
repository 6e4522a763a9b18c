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


def legal_sample(space: gym.Space[Any], info: Any) -> Any:
    mask = np.asarray((info or {}).get(MASK, ()), bool).astype(np.int8)
    return (
        space.sample(mask)
        if mask.shape == (space.n if isinstance(space, Discrete) else -1,)
        else space.sample()
    )


def habits_of(env: gym.Env[Any, Any], counts_steps: bool) -> Habits:
    if not (counts_steps or isinstance(env.action_space, Discrete)):
        return Habits(False, False)
    bare: Any = env.unwrapped
    calls, own_step = [], bare.step

    def counting(action: Any) -> Any:
        calls.append(action)
        return own_step(action)

    with seeded_globals(0, torch.device("cpu")):
        info = env.reset(seed=0)[1] or {}
        if counts_steps:
            bare.step = counting
            env.action_space.seed(0)
            env.step(legal_sample(env.action_space, info))
            del bare.step
    return Habits(isinstance(env.action_space, Discrete) and MASK in info, len(calls) > 1)
