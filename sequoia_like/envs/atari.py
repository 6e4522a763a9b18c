"""Atari games with the usual preprocessing (Mnih et al., 2015), as CORA has it.

There are no sticky actions, and every game has all 18 actions.
"""

import re
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from gymnasium.spaces import Box, Discrete
from PIL import Image

from sequoia_like.core.errors import UserError, suggest

_SIDE, _REPEATS, _MOST_NOOPS, _MOST_STEPS = 84, 4, 30, 10_000
_NOOP, _FIRE, _UP = 0, 1, 2


class AtariGame(gym.Env[Any, Any]):
    """A whole game with its own score, in grey frames. An action lasts four of the emulator's."""

    def __init__(self, name: str) -> None:
        known = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
        if (key := re.sub("[-_]", "", name.lower())) not in known:
            raise UserError(f"There is no Atari game {name!r}. {suggest(key, known, listed=False)}")
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ale = ALEInterface()
        ale.setFloat("repeat_action_probability", 0.0)
        ale.setInt("random_seed", 0)
        ale.loadROM(str(roms.get_rom_path(known[key])))
        # To seed the emulator again would load the game anew, which takes a tenth of a second.
        self._start, self._actions = ale.cloneState(include_rng=True), ale.getLegalActionSet()
        self._frames = np.zeros((2, *ale.getScreenDims()), np.uint8)
        self.observation_space = Box(0, 255, (_SIDE, _SIDE), np.uint8)
        self.action_space = Discrete(len(self._actions))

    def _play(self, action: int, frames: int) -> tuple[np.ndarray, float]:
        reward = 0.0
        for left in reversed(range(frames)):
            reward += self.ale.act(self._actions[action])
            if left < 2:
                self.ale.getScreenGrayscale(self._frames[left])
        # Some objects are drawn only in every other frame.
        picture = Image.fromarray(self._frames[:frames].max(0))
        return np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BOX)), reward

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.ale.restoreState(self._start)
        # Some games, such as Qbert, keep counts that are no part of a saved state.
        self.ale.reset_game()
        self.ale.restoreState(self._start)
        return self._play(_NOOP, int(self.np_random.integers(1, _MOST_NOOPS + 1)))[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return *self._play(action, _REPEATS), self.ale.game_over(), False, {}


class LivesAndClippedRewards(gym.Wrapper[Any, Any, Any, Any]):
    """What the learner is given. A lost life ends its episode, and each life begins with fire."""

    _lives = 0
    _is_over = True

    def _step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        self._is_over = outcome[2] or outcome[3]
        return outcome

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self._is_over or seed is not None:
            self.env.reset(seed=seed)
        for action in (_FIRE, _UP):
            observation = self._step(action)[0]
            if self._is_over:
                observation = self.env.reset()[0]
        self._lives, self._is_over = self.unwrapped.ale.lives(), False  # type: ignore[attr-defined]
        return observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._step(action)
        lives = self.unwrapped.ale.lives()  # type: ignore[attr-defined]
        # Some games go on for a few frames with no life left.
        has_lost_one, self._lives = 0 < lives < self._lives, lives
        return observation, max(-1.0, min(1.0, reward)), terminated or has_lost_one, truncated, info


def atari(name: str) -> gym.Env[Any, Any]:
    return LivesAndClippedRewards(gym.wrappers.TimeLimit(AtariGame(name), _MOST_STEPS))
