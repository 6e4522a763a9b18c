"""Facts about Gymnasium spaces that settings and methods both need."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space

from sequoia_like.core.text import is_text, rows_of_texts


def centre_and_radius(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The map from [-1, 1] to the bounds. It is the identity for a dimension without two bounds."""
    bounded = box.bounded_below & box.bounded_above & (box.high > box.low)
    low, high = np.where(bounded, box.low, -1), np.where(bounded, box.high, 1)
    return (low / 2 + high / 2).astype(np.float32), (high / 2 - low / 2).astype(np.float32)


def space_to_dict(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"parts": {key: space_to_dict(part) for key, part in space.spaces.items()}}
    if isinstance(space, Box):
        return {"low": space.low, "high": space.high}
    if isinstance(space, Discrete):
        return {"n": space.n}
    if isinstance(space, MultiDiscrete):
        return {"nvec": space.nvec, "start": space.start}
    return {"bits": space.shape}


def space_from_dict(stored: dict[str, Any]) -> Space[Any]:
    if "parts" in stored:
        return Dict({key: space_from_dict(part) for key, part in stored["parts"].items()})
    if "low" in stored:
        return Box(**stored, dtype=stored["low"].dtype)
    if "n" in stored:
        return Discrete(**stored)
    return MultiDiscrete(**stored) if "nvec" in stored else MultiBinary(stored["bits"])


def options_of_choices(space: MultiDiscrete | MultiBinary) -> np.ndarray:
    """For each part of an action, the number of its values."""
    return (
        space.nvec.flatten() if isinstance(space, MultiDiscrete) else np.full(flat_size(space), 2)
    )


def have_same_choices(first: Any, second: Any) -> bool:
    """A stored space has lost its type of integers, and whether its size was given as a shape."""
    if type(first) is not type(second) or not isinstance(first, MultiDiscrete | MultiBinary):
        return False
    start, other = (getattr(space, "start", 0) for space in (first, second))
    are_alike = np.array_equal(options_of_choices(first), options_of_choices(second))
    return are_alike and first.shape == second.shape and np.array_equal(start, other)


def zeros_in(space: Space[Any], rows: int) -> Any:
    """A batch of inputs of the space's shape."""
    if isinstance(space, Dict):
        return {key: zeros_in(part, rows) for key, part in space.spaces.items()}
    shape = space.shape or ()
    if is_text(space):
        # A model would not show how it attends to a single token.
        return rows_of_texts(["a b c"] * rows, shape[0])
    holds_ids = isinstance(space, Box) and space.dtype == np.int64
    # Ones, since an attention mask must leave something.
    return torch.ones(rows, *shape, dtype=torch.long) if holds_ids else torch.zeros(rows, *shape)


def parts_of(space: Space[Any]) -> dict[Any, Any]:
    """Those of a Dict by their keys. Any other space is its own one part, with the key None."""
    return dict(space.spaces) if isinstance(space, Dict) else {None: space}


def flat_size(space: Space[Any]) -> int:
    """The size of one sample."""
    return sum(math.prod(part.shape or ()) for part in parts_of(space).values())
