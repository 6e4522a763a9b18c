"""Reading demonstrations from a NumPy archive, and holding them against a setting's spaces."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete

from sequoia_like.core.arrays import read_arrays
from sequoia_like.core.batch import Trajectories
from sequoia_like.core.errors import UserError
from sequoia_like.core.spaces import centre_and_radius
from sequoia_like.settings.rl.images import as_image

_NAMES = ("observations", "actions", "episode_starts")


def load_trajectories(path: Path, state_space: Any, action_space: Any) -> Trajectories:
    arrays = read_arrays(path, only=_NAMES)
    if missing := [name for name in _NAMES if name not in arrays]:
        raise UserError(f"{path} lacks {' and '.join(missing)}. It needs {', '.join(_NAMES)}.")
    try:
        for name in _NAMES:
            if arrays[name].dtype.kind not in "biuf" or not np.isfinite(arrays[name]).all():
                raise UserError(f"{name} must be numbers, with none NaN or infinite.")
        lengths = {name: len(np.atleast_1d(arrays[name])) for name in _NAMES}
        if len(set(lengths.values())) > 1 or lengths["actions"] < 2:
            raise UserError(f"each array needs a row for every step, but they have {lengths}.")
        parts = (
            _states(arrays["observations"], state_space),
            _actions(arrays["actions"], action_space),
            _starts(arrays["episode_starts"]),
        )
    except UserError as error:
        raise UserError(f"In {path}, {error}") from error
    return Trajectories(*map(torch.from_numpy, parts))


def _in_shape(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Dimensions of size 1 do not matter."""
    if [side for side in values.shape[1:] if side != 1] != [side for side in shape if side != 1]:
        raise UserError(f"a row of {name} has shape {values.shape[1:]}, but must have {shape}.")
    return values.reshape(len(values), *shape)


def _states(values: np.ndarray, space: Any) -> np.ndarray:
    # A setting shows bytes from 0 to 255 as an image from 0 to 1, and other arrays as they are.
    if len(space.shape) == 3 and space.high.max() == 1 and values.max() > 1:
        if values.dtype != np.uint8 or values.ndim not in (3, 4, 5):
            raise UserError("observations must be images of uint8, or floats up to 1.")
        is_last = values.ndim > 3 and values.shape[-3:-1] == space.shape[1:]
        is_last &= values.shape[-2:] != space.shape[1:] or values.shape[-1] <= 4
        values = np.stack([as_image(x, is_last, is_bytes=True).astype(np.float32) for x in values])
    return _in_shape("observations", values, space.shape).astype(np.float32)


def _actions(values: np.ndarray, space: Any) -> np.ndarray:
    values = _in_shape("actions", values, space.shape)
    if isinstance(space, Discrete):
        fits = np.isin(values, np.arange(space.n))
    else:
        centre, radius = centre_and_radius(space)
        fits = np.abs(values - centre) <= radius * (1 + 1e-3)
    if not fits.all():
        row = np.argwhere(~fits)[0, 0]
        raise UserError(f"row {row} of actions is {values[row]}, which is outside {space}.")
    return values.astype(np.int64 if isinstance(space, Discrete) else np.float32)


def _starts(values: np.ndarray) -> np.ndarray:
    values = _in_shape("episode_starts", values, ())
    if not np.isin(values, (0, 1)).all() or not values[0]:
        raise UserError("episode_starts must be true at each episode's first row, and else false.")
    return values.astype(bool)
