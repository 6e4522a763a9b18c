"""Meta-World's tasks as Continual World has them (Wołczyk et al., 2021)."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from sequoia_like.core.errors import UserError, suggest

_STEPS = 200


class MetaWorldTask(gym.Env[Any, Any]):
    """The objects and the goal are placed anew in each episode, and the goal is observed."""

    def __init__(self, name: str) -> None:
        import metaworld

        known = {
            key.removesuffix("-v3"): kind for key, kind in metaworld.ALL_V3_ENVIRONMENTS.items()
        }
        if name not in known:
            raise UserError(f"Meta-World has no task {name!r}. {suggest(name, known)}")
        self._env = env = known[name]()
        # The package's own way gives one of 50 fixed goals. These names are why it is pinned.
        env._set_task_called = env.seeded_rand_vec = True
        env._freeze_rand_vec = env._partially_observable = False
        # It was cached while the goal was hidden, and `step` would clip the goal to it.
        del env.sawyer_observation_space
        self.observation_space = Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
        self.action_space = env.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._env.seed(int(self.np_random.integers(2**31)))
        return self._env.reset()[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        return observation, float(reward), terminated, truncated, {"success": bool(info["success"])}

    def close(self) -> None:
        self._env.close()


def meta_world(name: str) -> gym.Env[Any, Any]:
    return gym.wrappers.TimeLimit(MetaWorldTask(name), _STEPS)
