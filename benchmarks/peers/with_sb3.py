"""Agents of Stable-Baselines3. As a script: python -m peers.with_sb3 AGENT STEPS SEED."""

import math
import sys
import time

import gymnasium as gym
import numpy as np
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from peers.timing import Stopwatch, Timing, Window

EPISODES = 10


def _breakout() -> gym.Env:
    from minatar.gym import BaseEnv

    space = gym.spaces.Box(0, 1, (4, 10, 10), bool)
    env = gym.wrappers.TimeLimit(BaseEnv("breakout"), 5000)
    return gym.wrappers.TransformObservation(env, lambda x: np.moveaxis(x, 2, 0), space)


class _MinAtarNetwork(BaseFeaturesExtractor):
    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 128)
        layers = [nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


_MINATAR = {"policy_kwargs": {"features_extractor_class": _MinAtarNetwork, "net_arch": []}}
_OFF_POLICY = {"learning_rate": 1e-3, "learning_starts": 200, "batch_size": 256}
# The class, the environment, its lanes, and the arguments.
AGENTS = {
    "a2c": (A2C, "CartPole-v1", 8, {}),
    "a2c_64": (A2C, "CartPole-v1", 64, {}),
    "tuned_ppo": (
        PPO,
        "CartPole-v1",
        8,
        {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    # With our default options.
    "ppo": (
        PPO,
        "CartPole-v1",
        8,
        {"n_steps": 128, "batch_size": 256, "n_epochs": 10, "gamma": 0.98, "gae_lambda": 0.9}
        | {"learning_rate": lambda left: 2e-3 * left},
    ),
    "minatar_ppo": (
        PPO,
        _breakout,
        8,
        _MINATAR
        | {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "gamma": 0.98, "gae_lambda": 0.9}
        | {"learning_rate": lambda left: 2e-3 * left},
    ),
    "minatar_dqn": (
        DQN,
        _breakout,
        8,
        _MINATAR
        | {"batch_size": 32, "train_freq": 1, "gradient_steps": 2, "learning_starts": 1000}
        | {"target_update_interval": 400, "exploration_fraction": 0.2, "exploration_final_eps": 0.1}
        | {"learning_rate": lambda left: 2e-3 * left, "buffer_size": 100_000},
    ),
    "sac": (SAC, "Pendulum-v1", 1, _OFF_POLICY),
    "td3": (
        TD3,
        "Pendulum-v1",
        1,
        _OFF_POLICY
        | {"gamma": 0.98, "policy_kwargs": {"net_arch": [256, 256]}}
        | {"action_noise": NormalActionNoise([0.0], [0.1])},
    ),
}


def _make(agent: str, seed: int, device: str = "cpu") -> BaseAlgorithm:
    kind, environment, lanes, arguments = AGENTS[agent]
    env = make_vec_env(environment, lanes, seed)
    return kind("MlpPolicy", env, seed=seed, device=device, **arguments)


def _mean_return(agent: str, model: BaseAlgorithm) -> float:
    env = make_vec_env(AGENTS[agent][1], EPISODES, 1000)
    return float(evaluate_policy(model, env, EPISODES)[0])


def train(agent: str, steps: int, seed: int) -> tuple[float, float]:
    """The seconds of training, and the return after it."""
    model = _make(agent, seed)
    start = time.perf_counter()
    model.learn(steps)
    return time.perf_counter() - start, _mean_return(agent, model)


def time_agent(agent: str, window: Window, device: str) -> Timing:
    watch = Stopwatch(window, device)

    class Counting(BaseCallback):
        def _on_step(self) -> bool:
            watch.count()
            return True

    model = _make(agent, 0, device).learn(window.total, Counting())
    return watch.timing(_mean_return(agent, model))


def reach(agent: str, target: float, budget: int, every: int, seed: int) -> tuple[float, float]:
    """The seconds and the steps until an evaluation has the target."""

    class Watching(BaseCallback):
        reached = (math.inf, math.inf)

        def _on_rollout_start(self) -> None:
            steps = self.model.num_timesteps
            if steps % every == 0 and _mean_return(agent, self.model) >= target:
                self.reached = (time.perf_counter() - start, steps)

        def _on_step(self) -> bool:
            return math.isinf(self.reached[0])

    start, watching = time.perf_counter(), Watching()
    _make(agent, seed).learn(budget, watching)
    return watching.reached


if __name__ == "__main__":
    print(train(sys.argv[1], *map(int, sys.argv[2:]))[1])
