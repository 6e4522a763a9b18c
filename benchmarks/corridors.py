"""Two tasks with opposite controls, which the observation's last entry tells apart."""

import gymnasium as gym
import numpy as np

import sequoia_like.envs  # noqa: F401


def _corridor(sign: int) -> gym.Env:
    env = gym.make("sequoia_like/UMazeDense-v0", layout="G.S..", max_episode_steps=40)
    space = gym.spaces.Box(-4, 4, (5,))
    env = gym.wrappers.TransformObservation(
        env, lambda x: np.append(x["observation"], np.float32(sign)), space
    )
    return gym.wrappers.TransformAction(env, lambda action: sign * action, env.action_space)


def usual() -> gym.Env:
    return _corridor(1)


def mirrored() -> gym.Env:
    return _corridor(-1)
