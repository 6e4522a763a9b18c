"""Stable-Baselines3's agents, trained on the environment's Gymnasium view.

They have one network for all tasks, empty their replay buffer at each boundary, and are
checkpointed between tasks only.
"""

import inspect
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, Space

from sequoia_like.core.batch import Observations, map_tensors
from sequoia_like.core.environment import Environment
from sequoia_like.core.errors import BudgetExhausted, UserError, require_extra, warn
from sequoia_like.core.method import Method
from sequoia_like.core.options import Positive, refuse_unknown
from sequoia_like.core.search import tunable
from sequoia_like.core.seeding import derive_seed
from sequoia_like.core.view import SettingView
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.settings import ContinualRLSetting

_SET_ELSEWHERE = ("env", "policy", "learning_rate", "seed", "device")
# What SB3 carries from one task to the next outside its networks and optimisers.
_COUNTERS = ("_n_updates", "_n_calls")


def _sb3(name: str) -> Any:
    return pkgutil.resolve_name(f"stable_baselines3:{name}")


class _Spaces(gym.Env[Any, Any]):
    """SB3 reads the spaces from an environment, and there is none before `fit`."""

    def __init__(self, setting: SettingView) -> None:
        self.observation_space, self.action_space = setting.observation_space, setting.action_space


class SB3Method(Method, target_setting=ContinualRLSetting):
    @dataclass
    class HParams:
        # The learning rate. Unset: Stable-Baselines3's own default.
        learning_rate: Positive | None = tunable(None, low=1e-5, high=1e-2, log=True)
        # The policy class: MlpPolicy, CnnPolicy or MultiInputPolicy. Unset: the one that suits the
        # observations.
        policy: str | None = None
        # Further hyperparameters for the agent's constructor, such as '{gamma: 0.98}'.
        arguments: Mapping[str, Any] | None = None

    algorithm: ClassVar[str]
    resumes_within_fit = False

    def configure(self, setting: SettingView) -> None:
        require_extra("stable_baselines3")
        agent_class = _sb3(self.algorithm)
        options, space = self.hparams, setting.observation_space
        arguments = dict(options.arguments or {})
        known = inspect.signature(agent_class).parameters
        refuse_unknown(arguments, known, f"SB3's {self.algorithm}")
        for name in arguments.keys() & _SET_ELSEWHERE:
            raise UserError(f"arguments cannot set {name}, which the run's own options decide.")
        if options.learning_rate is not None:
            arguments["learning_rate"] = options.learning_rate
        if "buffer_size" in known:
            # It is allocated at once, and never holds more than one fit's steps.
            assert setting.budget is not None
            arguments.setdefault("buffer_size", min(known["buffer_size"].default, setting.budget))
        is_image = len(space.shape or ()) == 3 and min(space.shape[1:]) >= 36  # type: ignore[index]
        usual = "CnnPolicy" if is_image else "MlpPolicy"
        policy = options.policy or ("MultiInputPolicy" if isinstance(space, Dict) else usual)
        # Images arrive as floats from 0 to 1.
        arguments["policy_kwargs"] = {
            "normalize_images": False,
            **arguments.get("policy_kwargs", {}),
        }
        lanes = _sb3("common.vec_env.DummyVecEnv")([partial(_Spaces, setting)] * setting.batch_size)
        try:
            self.agent = agent_class(policy, lanes, device=setting.device, **arguments)
        except (AssertionError, MemoryError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(
                f"SB3's {self.algorithm} cannot be built for this setting: {error}"
            ) from error
        self.agent.set_logger(_sb3("common.logger.Logger")(None, []))
        self._seed, self._fits = setting.seed, 0

    def from_scratch(self) -> Method:
        return type(self)(self.hparams)

    def fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        agent, lanes = self.agent, range(train_env.batch_size)
        agent.set_env(
            _sb3("common.vec_env.DummyVecEnv")(
                [partial(train_env.as_gymnasium, lane) for lane in lanes]
            )
        )
        agent.action_space.seed(derive_seed(self._seed, "warm-up", self._fits))
        self._fits += 1
        if getattr(agent, "replay_buffer", None) is not None:
            agent.replay_buffer.reset()
        # SB3 plays whole rollouts, so its last one may run into the end of the budget.
        with suppress(BudgetExhausted):
            agent.learn(len(train_env) * train_env.batch_size)
        if not agent._n_updates:
            warn(f"{self.name} has made no update: the budget ended before its first one.")

    def get_actions(self, observations: Observations, action_space: Space[Any]) -> Any:
        policy = self.agent.policy
        # An evaluation can come in the middle of training.
        with evaluating(policy):
            x = map_tensors(torch.Tensor.numpy, observations.x)
            return policy.predict(x, deterministic=True)[0]

    def statistics(self) -> dict[str, float]:
        stored = (
            vars(self.agent.replay_buffer).values() if hasattr(self.agent, "replay_buffer") else ()
        )
        arrays = (a for each in stored for a in (each.values() if type(each) is dict else [each]))
        size = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
        return {"updates": self.agent._n_updates, "buffer_bytes": size, "stored_bytes": size}

    def state_dict(self) -> dict[str, Any]:
        agent = self.agent
        return {
            "parameters": agent.get_parameters(),
            "temperature": getattr(agent, "log_ent_coef", None),
            "counters": {name: getattr(agent, name) for name in _COUNTERS if hasattr(agent, name)},
            "fits": self._fits,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.agent.set_parameters(state["parameters"])
        if state["temperature"] is not None:
            self.agent.log_ent_coef.data.copy_(state["temperature"])
        vars(self.agent).update(state["counters"])
        self._fits = state["fits"]


class SB3PPO(SB3Method, name="sb3.ppo"):
    """Stable-Baselines3's PPO."""

    algorithm = "PPO"


class SB3A2C(SB3Method, name="sb3.a2c"):
    """Stable-Baselines3's A2C."""

    algorithm = "A2C"


class SB3DQN(SB3Method, name="sb3.dqn"):
    """Stable-Baselines3's DQN."""

    algorithm = "DQN"
    action_spaces = (Discrete,)


class SB3SAC(SB3Method, name="sb3.sac"):
    """Stable-Baselines3's SAC."""

    algorithm = "SAC"
    action_spaces = (Box,)


class SB3TD3(SB3Method, name="sb3.td3"):
    """Stable-Baselines3's TD3."""

    algorithm = "TD3"
    action_spaces = (Box,)
