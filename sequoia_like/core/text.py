"""Text as a setting gives it: a row of UTF-8 bytes for each sample, filled up with zeros.

Bytes suit any tokeniser, and are stored, replayed and cached like any other input.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Space
from torch import Tensor

from sequoia_like.core.transfers import on_host


def text_space(width: int) -> Box:
    return Box(0, 255, (width,), np.uint8)


def is_text(space: Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype == np.uint8 and len(space.shape) == 1


def takes_tokens(space: Space[Any]) -> bool:
    """Whether the inputs are text, or text that the user has tokenised."""
    return is_text(space) or (isinstance(space, Dict) and "input_ids" in space.spaces)


def rows_of_texts(texts: Sequence[str], width: int | None = None) -> Tensor:
    """Texts as a method takes them. Each is cut at `width` bytes, if that is given."""
    encoded = np.array([text.encode(errors="replace") for text in texts], f"S{width or ''}")
    return torch.from_numpy(encoded.view(np.uint8).reshape(len(texts), encoded.itemsize))


def texts_of(x: Tensor) -> list[str]:
    """The texts in a batch's `observations.x`."""
    # The last character may have been cut in two.
    return [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in on_host(x).numpy()]
