"""The built-in environments. Importing this registers the mazes with Gymnasium."""

import gymnasium as gym

from sequoia_like.envs.layouts import LAYOUTS
from sequoia_like.envs.maze import PointMaze

__all__ = ["PointMaze"]

for _name, (_, _limit) in LAYOUTS.items():
    for _suffix, _reward in (("", "sparse"), ("Dense", "dense")):
        gym.register(
            f"sequoia_like/{_name.title()}Maze{_suffix}-v0",
            "sequoia_like.envs:PointMaze",
            max_episode_steps=_limit,
            kwargs={"layout": _name, "reward": _reward},
        )
