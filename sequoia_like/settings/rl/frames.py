"""Observing an environment's pictures, and several observations at once."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from PIL import Image

from sequoia_like.core.errors import UserError, require_missing_extra
from sequoia_like.settings.rl.images import ImageRule
from sequoia_like.settings.rl.observations import ObservationCodec, as_space


class Pictures(gym.ObservationWrapper[Any, Any, Any]):
    """Rendering to an array opens no window, so it needs no display."""

    def __init__(self, env: gym.Env[Any, Any], side: int) -> None:
        super().__init__(env)
        self._size = (side, side)
        if env.render_mode != "rgb_array":
            raise UserError(f"pixels needs an environment whose render_mode is rgb_array: {env}.")
        self.observation_space = Box(0, 255, self._size, np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        try:
            picture: Any = self.env.render()
        except Exception as error:
            require_missing_extra(error)
            raise UserError(
                f"The environment cannot render for pixels: {error}. Without a display, MuJoCo "
                "needs MUJOCO_GL."
            ) from error
        grey = Image.fromarray(picture).convert("L")
        return np.asarray(grey.resize(self._size, Image.Resampling.BOX))


class Stacked(gym.ObservationWrapper[Any, Any, Any]):
    """Joins the latest observations, oldest first, as channels or features.

    An episode starts with copies of its first.
    """

    def __init__(self, env: gym.Env[Any, Any], count: int, rule: ImageRule) -> None:
        super().__init__(env)
        self._codec, self._count = ObservationCodec(env.observation_space, rule), count
        self._frames: deque[dict[Any, np.ndarray]] = deque(maxlen=count)
        self.observation_space = as_space(
            {
                key: Box(np.concatenate([box.low] * count), np.concatenate([box.high] * count))
                for key, box in self._codec.boxes.items()
            }
        )

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._frames.clear()
        return super().reset(**arguments)

    def observation(self, observation: Any) -> Any:
        boxes = self._codec.boxes
        frame = {key: np.empty((1, *box.shape), np.float32) for key, box in boxes.items()}
        self._codec.write(observation, frame, 0)
        self._frames.extend([frame] * (1 if self._frames else self._count))
        joined = {key: np.concatenate([each[key][0] for each in self._frames]) for key in boxes}
        return joined.get(None, joined)
