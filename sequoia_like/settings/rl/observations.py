"""From an environment's observations to float arrays with images channels first."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from sequoia_like.core.batch import Inputs
from sequoia_like.core.errors import UserError
from sequoia_like.core.spaces import parts_of
from sequoia_like.settings.rl.images import ImageRule, as_image, holds_bytes

# One entry for each key of a Dict observation; any other observation has the one key None.
Arrays = dict[str | None, np.ndarray]


def _is_flattenable(space: spaces.Space[Any]) -> bool:
    try:
        return space.is_np_flattenable and not isinstance(space, spaces.Text)
    except NotImplementedError:
        # A library's own space, such as MiniGrid's mission.
        return False


def has_stacked_frames(space: spaces.Space[Any]) -> bool:
    """Whether it has several images in one array, each with its own channels."""
    joining = ImageRule("auto", joins_frames=True)
    return any(joining.is_image(p) and len(p.shape) > 3 for p in parts_of(space).values())


def has_byte_images(space: spaces.Space[Any], rule: ImageRule) -> bool:
    """Whether it has images of bytes or of bits, and beside them nothing but vectors."""
    arrays = [p for p in parts_of(space).values() if isinstance(p, spaces.Box) and len(p.shape) > 1]
    are_bytes = (rule.is_image(p) and (holds_bytes(p) or p.dtype == bool) for p in arrays)
    return bool(arrays) and all(are_bytes)


def _converter(
    space: spaces.Space[Any], rule: ImageRule
) -> tuple[Callable[[Any], Any], spaces.Box]:
    if isinstance(space, spaces.Box) and space.shape:
        convert: Callable[[Any], Any] = np.asarray
        if rule.is_image(space):
            is_last, is_bytes = rule.has_channels_last(space), holds_bytes(space)
            convert = partial(as_image, has_channels_last=is_last, is_bytes=is_bytes)
    elif _is_flattenable(space):
        # Discrete parts become one-hot.
        convert, flattened = partial(spaces.flatten, space), spaces.flatten_space(space)
        assert isinstance(flattened, spaces.Box)
        return convert, spaces.Box(flattened.low.astype("f4"), flattened.high.astype("f4"))
    else:
        raise UserError(
            f"Observations in {space} cannot be made into tensors. Wrap the environment."
        )
    with np.errstate(over="ignore"):
        low, high = (convert(bound).astype("f4") for bound in (space.low, space.high))
        return convert, spaces.Box(low, high)


class ObservationCodec:
    def __init__(self, space: spaces.Space[Any], rule: ImageRule) -> None:
        converted = {key: _converter(part, rule) for key, part in parts_of(space).items()}
        self._converters = {key: convert for key, (convert, _) in converted.items()}
        self.boxes = {key: box for key, (_, box) in converted.items()}
        self._lengths = {key: box.shape[0] for key, box in self.boxes.items()}

    def misfit(self, observation: Any) -> str | None:
        """What is wrong with an observation, if anything is."""
        for key, convert in self._converters.items():
            try:
                shape = np.shape(convert(observation if key is None else observation[key]))
            except (IndexError, KeyError, TypeError, ValueError) as error:
                return repr(error)
            wanted = self.boxes[key].shape
            # It may lack first axes of size 1, as `write` still takes it whole.
            if not shape or (1,) * (len(wanted) - len(shape)) + shape != wanted:
                return f"{'it' if key is None else key} has shape {shape}"
        return None

    def write(self, observation: Any, arrays: Arrays, row: int) -> None:
        for key, convert in self._converters.items():
            value = convert(observation if key is None else observation[key])
            arrays[key][row, : self._lengths[key]] = value


def hull(boxes: Sequence[spaces.Box]) -> spaces.Box:
    """Boxes with fewer channels count as padded with zeros."""
    shape = max(box.shape for box in boxes)
    bounds = np.zeros((2, len(boxes), *shape), np.float32)
    for index, box in enumerate(boxes):
        bounds[:, index, : box.shape[0]] = box.low, box.high
    return spaces.Box(bounds[0].min(0), bounds[1].max(0))


def as_space(boxes: dict[Any, spaces.Box]) -> spaces.Space[Any]:
    return boxes[None] if None in boxes else spaces.Dict(dict(boxes))


def as_inputs(arrays: Arrays) -> Inputs:
    tensors: dict[Any, torch.Tensor] = {
        key: torch.from_numpy(array) for key, array in arrays.items()
    }
    return tensors.get(None, tensors)
