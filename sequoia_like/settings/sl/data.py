"""A labelled data set in memory, checked once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.errors import UserError

_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class LabelledData:
    """Images are channels first, and stay in their own type until they are batched."""

    x_train: Tensor
    y_train: np.ndarray
    x_test: Tensor
    y_test: np.ndarray
    # The value of a full pixel, by which inputs are divided; None where they are used as they are.
    pixel_max: int | None

    @property
    def is_regression(self) -> bool:
        return self.y_train.dtype.kind == "f"

    @classmethod
    def from_arrays(
        cls, x_train: Any, y_train: Any, x_test: Any, y_test: Any, pixel_max: int = 255
    ) -> Self:
        """Float targets make a regression problem; any other labels are classes."""
        train, test = _inputs("x_train", x_train), _inputs("x_test", x_test)
        if train.shape[1:] != test.shape[1:] or train.dtype != test.dtype:
            raise UserError(
                f"x_train has {train.dtype} samples of shape {tuple(train.shape[1:])}, "
                f"but x_test has {test.dtype} samples of shape {tuple(test.shape[1:])}."
            )
        y_train, y_test = (
            _targets("y_train", y_train, len(train)),
            _targets("y_test", y_test, len(test)),
        )
        if (y_train.dtype.kind == "f") != (y_test.dtype.kind == "f"):
            raise UserError(
                "Only one of y_train and y_test holds floats. Make both floats for regression, "
                "or neither for classification."
            )
        if y_train.shape[1:] != y_test.shape[1:]:
            raise UserError(
                f"y_train has {y_train.shape[1]} columns, but y_test has {y_test.shape[1]}."
            )
        return cls(train, y_train, test, y_test, pixel_max if train.dtype == torch.uint8 else None)


def _as_array(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)
    except ValueError as error:
        raise UserError(f"{name} is not an array: {error}") from error
    if array.ndim == 0 or array.size == 0:
        raise UserError(f"{name} holds no samples.")
    return array


def _finite_floats(name: str, array: np.ndarray) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            floats = array.astype(np.float32, copy=False)
    except (ValueError, TypeError) as error:
        raise UserError(f"{name} must hold numbers: {error}.") from error
    finite_rows = np.isfinite(floats).reshape(len(floats), -1).all(axis=1)
    if not finite_rows.all():
        raise UserError(f"{name} has a NaN or infinite value in row {finite_rows.argmin()}.")
    return floats


def _inputs(name: str, values: Any) -> Tensor:
    array = _as_array(name, values)
    if not (array.dtype == np.uint8 and array.ndim >= 3):
        array = _finite_floats(name, array)
    if array.ndim in (1, 3):
        array = array[:, None]
    elif (
        array.ndim == 4
        and array.shape[1] not in _CHANNEL_COUNTS
        and array.shape[3] in _CHANNEL_COUNTS
    ):
        array = array.transpose(0, 3, 1, 2)
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _targets(name: str, values: Any, count: int) -> np.ndarray:
    array = _as_array(name, values)
    if len(array) != count:
        raise UserError(
            f"{name} has {len(array)} rows, but {name.replace('y', 'x', 1)} has {count}."
        )
    if array.dtype == object:
        missing = [
            row for row, label in enumerate(array.ravel()) if label is None or label != label
        ]
        if missing:
            raise UserError(f"{name} has no label in row {missing[0]}.")
        array = np.array(array.tolist())
    if array.dtype.kind == "f":
        return _finite_floats(name, array).reshape(count, -1)
    if array.size != count:
        raise UserError(
            f"{name} has shape {array.shape}. Give one class for each sample (not one-hot rows), "
            "or floats for regression."
        )
    return array.reshape(count).astype(str) if array.dtype.kind in "OS" else array.reshape(count)
