"""A labelled data set, checked once."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl.fields import Fields
from sequoia_like.settings.sl.texts import Texts

CPU = torch.device("cpu")
_CHANNEL_COUNTS = (1, 3, 4)
_BLOCK_BYTES = 2**22


def blocks(count: int, row_bytes: int, most_rows: int | None = None) -> list[slice]:
    """Runs of rows that are small enough to copy without a thought for memory."""
    step = max(1, min(_BLOCK_BYTES // max(row_bytes, 1), most_rows or count))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


class LazyInputs(Protocol):
    """Inputs that are read batch by batch, since they are too large for memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> torch.dtype: ...

    @property
    def checksum(self) -> int: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray | slice) -> Self: ...

    def read_batches(self, batches: Sequence[np.ndarray]) -> Iterator[Tensor]: ...


def read_batches(x: Tensor | LazyInputs, batches: Sequence[np.ndarray]) -> Iterator[Tensor]:
    if isinstance(x, Tensor):
        return (x.index_select(0, torch.from_numpy(rows)) for rows in batches)
    return x.read_batches(batches)


def checksum_of(arrays: Iterable[Tensor | LazyInputs | np.ndarray], total: int = 0) -> int:
    for each in arrays:
        array = each if isinstance(each, Tensor | np.ndarray) else np.array(each.checksum)
        total = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, total)
    return total


def row_checksums(x: Tensor | LazyInputs, y: np.ndarray) -> np.ndarray:
    """Their sum tells a set of labelled samples, in whatever order."""
    size = int(np.prod(x.shape[1:])) * x.dtype.itemsize
    batches = read_batches(x, [np.arange(run.start, run.stop) for run in blocks(len(x), size)])
    rows = (row for batch in batches for row in batch.contiguous().numpy())
    pairs = zip(rows, y, strict=True)
    return np.array([zlib.crc32(row.tobytes() + label.tobytes()) for row, label in pairs], int)


@dataclass(frozen=True)
class Part:
    """Training or test samples. Images are channels first, and keep their type until batched."""

    x: Tensor | LazyInputs
    y: np.ndarray
    # Each sample's task, where the data itself says.
    tasks: np.ndarray | None = None
    # What the user knows each by: its file, or its row.
    names: np.ndarray | None = None

    @classmethod
    def checked(cls, suffix: str, x: Any, y: Any, tasks: Any = None, owned: bool = False) -> Self:
        """Messages call the arrays x, y and task, followed by `suffix`."""
        x = x if hasattr(x, "read_batches") else checked_inputs(f"x{suffix}", x, owned=owned)
        return cls.labelled(suffix, x, y, tasks)

    @classmethod
    def labelled(cls, suffix: str, x: Tensor | LazyInputs, y: Any, tasks: Any = None) -> Self:
        """For inputs that have been checked already."""
        if tasks is not None:
            tasks = _labels("task", suffix, tasks, len(x)).reshape(len(x))
        return cls(x, _labels("y", suffix, y, len(x)), tasks, np.arange(len(x)))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self._with_labels_of(rows), x=self.x[rows])

    def _with_labels_of(self, rows: np.ndarray | slice) -> Self:
        tasks, names = (None if each is None else each[rows] for each in (self.tasks, self.names))
        return replace(self, y=self.y[rows], tasks=tasks, names=names)

    def split(self, is_second: np.ndarray, in_place: bool) -> tuple[Self, Self]:
        """`in_place` needs no second copy of the inputs, but leaves this part unusable."""
        order, count = np.argsort(is_second, kind="stable"), int((~is_second).sum())
        if not (in_place and isinstance(self.x, Tensor)):
            return self[order[:count]], self[order[count:]]
        _reorder(self.x.numpy(), order)
        whole = self._with_labels_of(order)
        return whole[:count], whole[count:]


def _reorder(array: np.ndarray, order: np.ndarray) -> None:
    """`array[:] = array[order]`, a block at a time."""
    position_of, row_at = np.arange(len(array)), np.arange(len(array))
    for block in blocks(len(array), array[0].nbytes):
        sources = position_of[order[block]]
        wanted = array[sources]
        # The rows that are in the way take the places that this block's rows leave.
        vacated = sources[sources >= block.stop]
        in_the_way = np.setdiff1d(np.arange(block.start, block.stop), sources, assume_unique=True)
        array[vacated], row_at[vacated] = array[in_the_way], row_at[in_the_way]
        position_of[row_at[vacated]] = vacated
        array[block] = wanted


def joined_names(parts: Iterable[Any]) -> np.ndarray:
    return np.concatenate([part.names for part in parts], dtype=object)


@dataclass(frozen=True)
class LabelledData:
    """Float targets make a regression problem; any other labels are classes."""

    train: Part
    # None until a test split has been made.
    test: Part | None = None
    # The value of a full pixel in images of uint8 or uint16.
    pixel_max: int = 255
    # For a table, the column of each input and, if it is one-hot, its category.
    features: list[dict[str, Any]] | None = None
    # The setting's options that the reader took into account.
    options_used: tuple[str, ...] = ()
    # Whether the reader made the inputs, so that nobody else would see them change.
    owns_inputs: bool = False
    # The tasks' names in their order, where the user gave one.
    task_order: list[str] | None = None
    # How a row of inputs becomes a dict, if it does.
    fields: Fields | None = None
    # Of items that are dicts, the one key that is the input.
    input_key: str | None = None

    @classmethod
    def from_arrays(
        cls, x_train: Any, y_train: Any, x_test: Any, y_test: Any, pixel_max: int = 255
    ) -> Self:
        return cls(
            Part.checked("_train", x_train, y_train),
            Part.checked("_test", x_test, y_test),
            pixel_max,
        )

    def __post_init__(self) -> None:
        train, test = self.train, self.test
        if test is None:
            return
        if isinstance(test.x, Texts) != self.is_text:
            raise UserError("Only one of x_train and x_test holds text.")
        if train.x.shape[1:] != test.x.shape[1:] or train.x.dtype != test.x.dtype:
            raise UserError(
                f"x_train has {train.x.dtype} samples of shape {tuple(train.x.shape[1:])}, "
                f"but x_test has {test.x.dtype} samples of shape {tuple(test.x.shape[1:])}."
            )
        if self.is_regression != (test.y.dtype.kind == "f"):
            raise UserError(
                "Only one of y_train and y_test holds floats. Make both floats for regression, "
                "or neither for classification."
            )
        if train.y.shape[1:] != test.y.shape[1:]:
            raise UserError(
                f"y_train has {train.y.shape[1]} columns, but y_test has {test.y.shape[1]}."
            )

    @property
    def is_text(self) -> bool:
        return isinstance(self.train.x, Texts)

    @property
    def is_regression(self) -> bool:
        return self.train.y.dtype.kind == "f"


def check_memory(what: object, size: int, limit_gb: float) -> None:
    if size > limit_gb * 1e9:
        raise UserError(
            f"{what} needs {size / 1e9:.3g} GB in memory, but memory_limit_gb is {limit_gb:g}."
        )


def to_array(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)
    except ValueError as error:
        raise UserError(f"{name} is not an array: {error}") from error


def _as_array(name: str, values: Any) -> np.ndarray:
    array = to_array(name, values)
    if array.ndim == 0 or array.size == 0:
        raise UserError(f"{name} holds no samples.")
    return array


def _finite_floats(name: str, array: np.ndarray, row_numbers: Any = None) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            floats = array.astype(np.float32, copy=False)
    except (ValueError, TypeError) as error:
        raise UserError(f"{name} must hold numbers: {error}.") from error
    others = tuple(range(1, floats.ndim))
    finite_rows = np.concatenate(
        [np.isfinite(floats[rows]).all(others) for rows in blocks(len(floats), floats[0].nbytes)]
    )
    if not finite_rows.all():
        row = finite_rows.argmin() if row_numbers is None else row_numbers[finite_rows.argmin()]
        raise UserError(f"{name} has a NaN or infinite value in row {row}.")
    return floats


def _channels_first(images: np.ndarray, in_place: bool) -> np.ndarray:
    turned = images.transpose(0, 3, 1, 2)
    if not (in_place and images.flags.c_contiguous):
        return turned
    result = images.reshape(turned.shape)
    for rows in blocks(len(images), images[0].nbytes):
        result[rows] = turned[rows].copy()
    return result


def checked_inputs(name: str, values: Any, row_numbers: Any = None, owned: bool = False) -> Tensor:
    """Values that are `owned` may be overwritten."""
    array = _as_array(name, values)
    if not (array.dtype == np.uint8 and array.ndim >= 3):
        array = _finite_floats(name, array, row_numbers)
    if array.ndim in (1, 3):
        array = array[:, None]
    elif (
        array.ndim == 4
        and array.shape[1] not in _CHANNEL_COUNTS
        and array.shape[3] in _CHANNEL_COUNTS
    ):
        array = _channels_first(array, owned)
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _labels(stem: str, suffix: str, values: Any, count: int) -> np.ndarray:
    name = stem + suffix
    array = _as_array(name, values)
    if len(array) != count:
        raise UserError(f"{name} has {len(array)} rows, but x{suffix} has {count}.")
    if array.dtype == object:
        missing = [
            row for row, label in enumerate(array.ravel()) if label is None or label != label
        ]
        if missing:
            raise UserError(f"{name} has no label in row {missing[0]}.")
        array = np.array(array.tolist())
    if array.dtype.kind == "f":
        floats = _finite_floats(name, array)
        # Task ids, such as dates, can need more digits than single precision has.
        if stem == "y":
            return floats.reshape(count, -1)
    if array.size != count:
        raise UserError(
            f"{name} has shape {array.shape}. Give one class for each sample (not one-hot rows), "
            "or floats for regression."
        )
    if array.dtype.kind == "S":
        try:
            array = np.strings.decode(array, "utf-8").astype(f"U{array.itemsize}")
        except UnicodeDecodeError as error:
            raise UserError(f"{name} holds bytes that are not UTF-8. Give it as text.") from error
    return array.reshape(count).astype(str) if array.dtype.kind == "O" else array.reshape(count)
