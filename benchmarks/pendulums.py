"""Two tasks that conflict but can be told apart: each shows in its own half of the observation."""

import gymnasium as gym
import numpy as np


def _pendulum(half: int, torque: int) -> gym.Env:
    env = gym.make("Pendulum-v1")
    high, own = np.tile(env.observation_space.high, 2), np.arange(6) // 3 == half
    env = gym.wrappers.TransformObservation(
        env, lambda x: np.tile(x, 2) * own, gym.spaces.Box(-high, high)
    )
    return gym.wrappers.TransformAction(env, lambda action: torque * action, env.action_space)


def forward() -> gym.Env:
    return _pendulum(0, 1)


def reversed_torque() -> gym.Env:
    return _pendulum(1, -1)
