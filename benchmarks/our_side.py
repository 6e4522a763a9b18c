"""Our side of each speed comparison, as a user would call it. Each gives seconds and a result."""

import math
import time
from typing import Any

from peers import fashion
from pytorch_lightning.loggers.logger import DummyLogger
from torch import Tensor

from sequoia_like import Config, Observations
from sequoia_like.experiments import make_experiment
from sequoia_like.methods import BaselineMethod, make_method
from sequoia_like.methods.strategies.maths.fisher import exact_fisher
from sequoia_like.settings import IncrementalSLSetting

SPLIT = {"nb_tasks": fashion.TASKS, "batch_size": fashion.BATCH_SIZE, "val_fraction": 0}
LEARNER = {"hidden": [fashion.HIDDEN] * 2, "max_epochs": 1}
_STRATEGIES = {
    "baseline": {},
    "er": {"er": {"buffer_size": fashion.BUFFER_SIZE}},
    # Every row of a task, as Avalanche takes.
    "ewc": {"ewc": {"samples": 12_000, "decay": 1.0}},
}
ONE_TASK = {"setting": "traditional_rl", "nb_tasks": 1}
_OFF_POLICY = {"dataset": "Pendulum-v1", "num_envs": 1, "hidden": [256, 256]} | {
    "minibatch_size": 256,
    "warmup_steps": 200,
}
_MINATAR = {"dataset": "MinAtar/Breakout-v0", "max_episode_steps": 5000, "encoder": "minatar"}
# The counterparts of those in peers/with_sb3.py.
AGENTS = {
    "a2c": {"method": "a2c", "num_envs": 8},
    "a2c_64": {"method": "a2c", "num_envs": 64},
    "tuned_ppo": {"method": "ppo", "num_envs": 8, "rollout_length": 32, "epochs": 20}
    | {"gae_lambda": 0.8, "learning_rate": 1e-3},
    "ppo": {"method": "ppo", "num_envs": 8},
    "minatar_ppo": {"method": "ppo", "num_envs": 8, "epochs": 4, **_MINATAR},
    "minatar_dqn": {"method": "dqn", "num_envs": 8, "minibatch_size": 32, **_MINATAR}
    | {
        "n_steps": 1,
        "gamma": 0.99,
        "huber_delta": 1,
        "final_epsilon": 0.1,
        "warmup_steps": 1000,
        "buffer_size": 100_000,
    },
    "sac": {"method": "sac", **_OFF_POLICY},
    "td3": {"method": "td3", **_OFF_POLICY},
}


def train_supervised(data: fashion.Data, name: str, seed: int) -> tuple[float, float]:
    start = time.perf_counter()
    method = make_method(name, **LEARNER, **_STRATEGIES[name])
    results = IncrementalSLSetting(dataset=data, **SPLIT).apply(method, Config(seed=seed))
    return time.perf_counter() - start, results.objective


def trained_on_a_sample(data: fashion.Data, seed: int) -> BaselineMethod:
    method = make_method("baseline", **LEARNER)
    setting = IncrementalSLSetting(dataset=tuple(part[:2000] for part in data), **SPLIT)
    setting.apply(method, Config(seed=seed))
    return method


def fisher(method: BaselineMethod, x: Tensor) -> tuple[float, float]:
    start = time.perf_counter()
    diagonal = exact_fisher(method.model, Observations(x))
    return time.perf_counter() - start, sum(part.sum().item() for part in diagonal.values())


def train_agent(agent: str, steps: int, seed: int) -> tuple[float, float]:
    options = ONE_TASK | AGENTS[agent] | {"train_steps_per_task": steps, "seed": seed}
    results = make_experiment(**options).run()
    return results.seconds["train"], results.objective


class _Reached(BaseException):
    """A run would drop a logger that raised an `Exception`, and go on."""


def reach(agent: str, target: float, budget: int, every: int, seed: int) -> tuple[float, float]:
    """The seconds and the steps until an evaluation has the target."""

    class Watching(DummyLogger):
        def log_metrics(self, metrics: dict[str, Any], step: int) -> None:
            if metrics.get("curve/mean", -math.inf) >= target:
                raise _Reached(step)

    start = time.perf_counter()
    schedule = {"train_steps_per_task": budget, "eval_every": every, "loggers": [Watching()]}
    try:
        make_experiment(**ONE_TASK, **AGENTS[agent], **schedule, seed=seed).run()
    except _Reached as reached:
        return time.perf_counter() - start, reached.args[0]
    return math.inf, math.inf
