"""Which of an environment's arrays are images, and on which side their channels lie."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from sequoia_like.envs.packages import LAYOUT

# Grey, colour, or colour with opacity.
_MOST_COLOURS = 4


def holds_bytes(space: Any) -> bool:
    return isinstance(space, Box) and space.dtype == np.uint8 and space.high.max() == 255


def _ends_in_channels(shape: tuple[int, ...]) -> bool | None:
    """None if the shape cannot tell."""
    first, middle, last = shape[-3:]
    if (first == middle) != (middle == last):
        return first == middle
    if (first <= _MOST_COLOURS) != (last <= _MOST_COLOURS):
        return last <= _MOST_COLOURS
    return None


@dataclass(frozen=True)
class ImageRule:
    """See the setting's `image_layout` and `join_frames`."""

    layout: str
    joins_frames: bool
    # What the environment's metadata says.
    declared: str | None = None

    def for_env(self, env: gym.Env[Any, Any]) -> "ImageRule":
        return ImageRule(self.layout, self.joins_frames, env.metadata.get(LAYOUT))

    def is_image(self, space: Any) -> bool:
        if not isinstance(space, Box) or not (holds_bytes(space) or self.layout != "bytes_only"):
            return False
        axes = len(space.shape)
        if axes > 3:
            return self.joins_frames and (holds_bytes(space) or space.dtype == bool)
        return axes == 3 or (axes == 2 and holds_bytes(space))

    def is_ambiguous(self, space: Any) -> bool:
        is_open = self.layout == "auto" and self.declared is None
        has_channels = self.is_image(space) and len(space.shape) > 2
        return is_open and has_channels and _ends_in_channels(space.shape) is None

    def has_channels_last(self, space: Any) -> bool:
        if not self.is_image(space) or len(space.shape) < 3:
            return False
        if self.layout.startswith("channels"):
            return self.layout == "channels_last"
        if self.layout == "auto" and (found := _ends_in_channels(space.shape)) is not None:
            return found
        if self.layout == "auto" and self.declared is not None:
            return self.declared == "channels_last"
        return holds_bytes(space) and space.shape[-1] <= _MOST_COLOURS

    def effect_on(self, space: Any) -> tuple[bool, bool]:
        """Whether it moves the channels, and whether it joins frames."""
        return self.has_channels_last(space), self.is_image(space) and len(space.shape) > 3


def as_image(array: Any, has_channels_last: bool, is_bytes: bool) -> np.ndarray:
    """As a method sees it. A stack of frames has their channels in turn."""
    image = np.asarray(array)
    if has_channels_last:
        image = image.swapaxes(-1, -2).swapaxes(-2, -3)
    if image.ndim != 3:
        image = image.reshape(-1, *image.shape[-2:])
    return image / 255 if is_bytes else image
