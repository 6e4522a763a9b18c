"""Anything that gives `(x, y)` or `(x, y, task)` by index: read into memory, or streamed."""

from __future__ import annotations

import os
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.seeding import global_fingerprint, kept_globals, seeded_globals
from sequoia_like.settings.sl.data import (
    CPU,
    LabelledData,
    Part,
    blocks,
    check_memory,
    checked_inputs,
)
from sequoia_like.settings.sl.options import SLOptions
from sequoia_like.settings.sl.readers.folders import ImageFolder
from sequoia_like.settings.sl.readers.images import DECODING_ERRORS, ImageFormat
from sequoia_like.settings.sl.readers.workers import WorkerContext

_CHUNK = 256
_STREAMING_WORKERS = 2
_TRIES_FOR_RANDOMNESS = 500


class _Broken(UserError):
    """A sample whose file is missing, cut short or no image."""


def _name(dataset: Any, index: int) -> str:
    paths = getattr(dataset, "paths", None)
    path = None if paths is None else paths[index]
    is_path = isinstance(path, str | bytes | os.PathLike)
    return os.fsdecode(path) if path is not None and is_path else f"item {index} of the dataset"


def _unreadable(dataset: Any, index: int, error: Exception) -> UserError:
    kind = UserError if isinstance(error, UserError) else _Broken
    return kind(f"Cannot read the image {_name(dataset, index)}: {error}.")


class _Without:
    """A dataset without some of its items."""

    def __init__(self, dataset: Any, left_out: Collection[int]) -> None:
        self.whole = dataset
        self._kept = [index for index in range(len(dataset)) if index not in left_out]
        self.paths = [_name(dataset, index) for index in self._kept]

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, index: int) -> Any:
        return self.whole[self._kept[index]]


def _is_folder(dataset: Any) -> bool:
    return isinstance(dataset.whole if isinstance(dataset, _Without) else dataset, ImageFolder)


def item_at(dataset: Any, index: int) -> Sequence[Any]:
    # A ValueError from a user's own code is more likely a fault in that code.
    errors = DECODING_ERRORS if _is_folder(dataset) else (OSError, Image.DecompressionBombError)
    try:
        item = dataset[index]
    except errors as error:
        raise _unreadable(dataset, index, error) from error
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise UserError(
            f"A dataset's items must be (x, y), (x, y, task) or dicts, not {type(item).__name__}."
        )
    return item


class _Batches(Dataset[Any]):
    """Indexed by an array of indices, so that a worker hands over one array for each batch."""

    def __init__(self, dataset: Any, images: ImageFormat | None) -> None:
        self._dataset, self._images = dataset, images

    def _input(self, x: Any, index: int) -> np.ndarray:
        if self._images is None or not isinstance(x, Image.Image):
            return np.asarray(x)
        try:
            return self._images.pixels(x)
        except DECODING_ERRORS as error:
            raise _unreadable(self._dataset, index, error) from error

    def fault_in(self, index: int) -> str | None:
        try:
            with kept_globals(CPU):
                self._input(item_at(self._dataset, index)[0], index)
        except _Broken as error:
            return str(error)
        return None

    def read(self, indices: Any) -> tuple[np.ndarray, list[list[Any]]]:
        """The inputs, and the other fields of each item."""
        inputs, rest, x = [], [], None
        for index in map(int, indices):
            x, *others = item_at(self._dataset, index)
            inputs.append(self._input(x, index))
            rest.append([np.asarray(value).tolist() for value in others])
            if inputs[-1].shape != inputs[0].shape:
                raise UserError(
                    f"{_name(self._dataset, index)} has shape {inputs[-1].shape}, but others have "
                    f"{inputs[0].shape}."
                )
        if self._images is not None and isinstance(x, Image.Image):
            return np.array(inputs, order="C"), rest
        return checked_inputs("The dataset", np.stack(inputs), indices).numpy(), rest

    def __getitem__(self, indices: Any) -> Any:
        try:
            # Whatever the dataset draws is the same in any worker, and not missed in training.
            with seeded_globals(int(indices[0]), CPU):
                return self.read(indices)
        except UserError as error:
            # Raised in a worker, it would arrive wrapped in a traceback.
            return error

    def read_all(self, batches: Sequence[np.ndarray], workers: int) -> Iterator[Any]:
        # With a generator of its own, the loader leaves the global one alone.
        loader = DataLoader(
            self,
            None,
            sampler=batches,
            num_workers=workers,
            multiprocessing_context=WorkerContext() if workers else None,
            collate_fn=_as_it_is,
            generator=torch.Generator(),
        )
        for answer in loader:
            if isinstance(answer, UserError):
                raise answer
            yield answer


def _as_it_is(answer: Any) -> Any:
    return answer


@dataclass(frozen=True)
class StreamedInputs:
    """Stands in for a tensor of inputs that is too large for memory."""

    batches: _Batches
    indices: np.ndarray
    example: Tensor
    workers: int
    checksum: int

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, indices=self.indices[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.example.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.example.dtype

    def read_batches(self, batches: Sequence[np.ndarray]) -> Iterator[Tensor]:
        wanted = [self.indices[rows] for rows in batches]
        for x, _ in self.batches.read_all(wanted, self.workers if len(wanted) > 1 else 0):
            yield torch.from_numpy(x)


def _image_format(dataset: Any, size: Sequence[int] | None) -> ImageFormat | None:
    if not isinstance(item_at(dataset, 0)[0], Image.Image):
        return None
    # A folder's files are only opened; another dataset would decode each one.
    stride = 1 if _is_folder(dataset) else max(1, len(dataset) // _CHUNK)
    images = (item_at(dataset, index)[0] for index in range(0, len(dataset), stride))
    try:
        return ImageFormat.suiting(images, size)
    except UserError:
        raise
    except DECODING_ERRORS as error:
        raise _Broken(f"Cannot read an image of the dataset: {error}.") from error


def _first_sample(batches: _Batches) -> Tensor:
    with kept_globals(CPU):
        before = global_fingerprint()
        first = batches.read([0])[0]
        # A fixed rotation may draw its one possible angle, so drawing alone proves nothing.
        tries = 1 if before == global_fingerprint() else _TRIES_FOR_RANDOMNESS
        if not all(np.array_equal(first, batches.read([0])[0]) for _ in range(tries)):
            raise UserError(
                "The dataset's transform is random, and would apply at test too. Give it to the "
                "method as augment."
            )
    return torch.from_numpy(first[0])


def _read_part(
    batches: _Batches, count: int, example: Tensor, streams: bool, workers: int
) -> tuple[Part, int]:
    """With its largest value, if it has images of 16 bits.

    Even a streamed part is read through once, so that a bad sample is found before training.
    """
    dtype = example.numpy().dtype
    x = None if streams else torch.from_numpy(np.empty((count, *example.shape), dtype))
    chunks = [np.arange(rows.start, rows.stop) for rows in blocks(count, example.nbytes, _CHUNK)]
    rest, checksum, brightest = [], 0, 0
    for indices, (inputs, others) in zip(chunks, batches.read_all(chunks, workers), strict=True):
        if (inputs.shape[1:], inputs.dtype) != (example.shape, dtype):
            raise UserError(
                f"Item {indices[0]} of the dataset differs from item 0 in shape or type."
            )
        if x is None:
            checksum = zlib.crc32(inputs.data, checksum)
        else:
            x.numpy()[indices] = inputs
        if inputs.dtype == np.uint16:
            brightest = max(brightest, int(inputs.max()))
        rest += others
    y, *tasks = zip(*rest, strict=True)
    inputs = (
        StreamedInputs(batches, np.arange(count), example, workers, checksum) if x is None else x
    )
    return Part.labelled("", inputs, list(y), *map(list, tasks)), brightest


def indexable(dataset: Any, limit_gb: float) -> Any:
    if isinstance(dataset, IterableDataset):
        items, size = [], 0
        for item in dataset:
            items.append(item)
            parts = item.values() if isinstance(item, Mapping) else item_at(items, -1)[:1]
            size += sum(np.asarray(part).nbytes for part in parts)
            check_memory("An IterableDataset cannot be streamed, and this one", size, limit_gb)
        dataset = items
    return dataset


def load_samples(datasets: Sequence[Any], setting: SLOptions) -> LabelledData:
    """One dataset, or a training and a test dataset."""
    try:
        return _load(datasets, setting)
    except _Broken:
        pass
    return _load(_without_broken(datasets, setting.skip_broken_images), setting)


def _without_broken(datasets: Sequence[Any], may_skip: bool) -> list[Any]:
    """What is left gives the same run as if the broken images had never been there."""
    faults = []
    for dataset in datasets:
        reader = _Batches(dataset, ImageFormat(False, 1, 1))
        faults.append({i: fault for i in range(len(dataset)) if (fault := reader.fault_in(i))})
    if not (listed := "\n".join(fault for found in faults for fault in found.values())):
        return list(datasets)
    if not may_skip:
        raise UserError(f"{listed}\nRepair or remove each, or set skip_broken_images.")
    for dataset, found in zip(datasets, faults, strict=True):
        group = dataset.names if isinstance(dataset, ImageFolder) else lambda index: ()
        left = {group(index) for index in range(len(dataset)) if index not in found}
        if emptied := [index for index in found if group(index) not in left]:
            raise UserError(f"{found[emptied[0]]} Nor can any other of its class be read.")
    warn(f"Skipping {sum(map(len, faults))} broken images.\n{listed}")
    return list(map(_Without, datasets, faults))


def _named(part: Part, dataset: Any) -> Part:
    if _is_folder(dataset):
        return replace(part, names=np.array(dataset.paths, object))
    return replace(part, names=np.array(dataset._kept)) if isinstance(dataset, _Without) else part


def _load(datasets: Sequence[Any], setting: SLOptions) -> LabelledData:
    images = _image_format(datasets[0], setting.image_size)
    readers = [_Batches(dataset, images) for dataset in datasets]
    examples = [_first_sample(reader) for reader in readers]
    streams = examples[0].nbytes * sum(map(len, datasets)) > setting.memory_limit_gb * 1e9
    workers = (
        (_STREAMING_WORKERS if streams else 0)
        if setting.num_workers is None
        else setting.num_workers
    )
    (train, *test), brightest = zip(
        *(
            _read_part(reader, len(dataset), example, streams, workers)
            for reader, dataset, example in zip(readers, datasets, examples, strict=True)
        ),
        strict=True,
    )
    train, *test = map(_named, (train, *test), datasets)
    return LabelledData(
        train,
        test[0] if test else None,
        pixel_max=255 if images is None else images.pixel_max(max(brightest)),
        options_used=("num_workers", "skip_broken_images", *(["image_size"] if images else [])),
        owns_inputs=True,
    )
