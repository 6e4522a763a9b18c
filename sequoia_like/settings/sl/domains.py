"""Several data sets as one, in which each is a task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.normalisation import are_pixels
from sequoia_like.settings.sl.data import (
    LabelledData,
    LazyInputs,
    Part,
    blocks,
    checksum_of,
    joined_names,
    read_batches,
)
from sequoia_like.settings.sl.options import SLOptions
from sequoia_like.settings.sl.sample_format import SampleFormat
from sequoia_like.settings.sl.texts import Texts


@dataclass(frozen=True)
class JoinedInputs:
    """The domains' inputs one after another, brought to one format as they are read."""

    inputs: Sequence[Tensor | LazyInputs]
    formats: Sequence[SampleFormat]
    common: SampleFormat
    # For each sample, its domain and its row there.
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, places=self.places[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.common.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.common.dtype

    @property
    def checksum(self) -> int:
        return checksum_of(self.inputs)

    def read_batches(self, batches: Sequence[np.ndarray]) -> Iterator[Tensor]:
        wanted = [self.places[rows].T for rows in batches]
        readers = [
            read_batches(x, [rows[domains == own] for domains, rows in wanted if own in domains])
            for own, x in enumerate(self.inputs)
        ]
        for domains, _ in wanted:
            batch = torch.empty(len(domains), *self.common.shape, dtype=self.dtype)
            for own in np.unique(domains):
                x = self.common.converted(next(readers[own]), self.formats[own])
                batch.numpy()[domains == own] = x.numpy()
            yield batch

    def in_memory(self) -> Tensor:
        whole = torch.empty(self.shape, dtype=self.dtype)
        runs = blocks(len(self), whole[0].nbytes)
        batches = self.read_batches([np.arange(run.start, run.stop) for run in runs])
        for run, batch in zip(runs, batches, strict=True):
            whole[run] = batch
        return whole


def _common_format(domains: Mapping[str, LabelledData], size: Sequence[int] | None) -> SampleFormat:
    formats = {name: SampleFormat.of(data) for name, data in domains.items()}
    shapes = {each.shape for each in formats.values()}
    found = "The domains' samples have the shapes " + ", ".join(
        f"{each.shape} in {name}" for name, each in formats.items()
    )
    if all(len(shape) == 3 for shape in shapes):
        channels = max(shape[0] for shape in shapes)
        if any(shape[0] not in (1, channels) for shape in shapes):
            raise UserError(f"{found}. Give them the same channels, or one.")
        if size is None and len({shape[1:] for shape in shapes}) > 1:
            raise UserError(f"{found}. Set image_size to bring them to one size.")
        shapes = {
            (channels, *(shape[1:] if size is None else (size[0], size[-1]))) for shape in shapes
        }
    if len(shapes) > 1:
        raise UserError(f"{found}. Give them the same inputs.")
    if len({each.dtype.is_floating_point for each in formats.values()}) > 1:
        for name in (name for name, each in formats.items() if each.dtype.is_floating_point):
            x = domains[name].train.x
            if not are_pixels(next(read_batches(x, [np.arange(min(len(x), 256))]))):
                raise UserError(
                    f"The domain {name} has floats outside 0 to 1, where the other domains' pixels "
                    "lie. Scale it, or give it as uint8."
                )
    # The finest of the scales, so that no domain loses levels.
    finest = max(formats.values(), key=lambda each: (each.dtype.is_floating_point, each.scale))
    return replace(finest, shape=shapes.pop())


def _check_alike(domains: Mapping[str, LabelledData], setting: SLOptions) -> None:
    (first_name, first), *_ = domains.items()
    for name, data in domains.items():
        if data.train.tasks is not None:
            raise UserError(f"The domain {name} has tasks of its own. Give it as dataset.")
        if setting.test_tasks and data.test is not None:
            raise UserError(f"test_tasks needs domains without a test split, but {name} has one.")
        if data.train.y.shape[1:] != first.train.y.shape[1:]:
            raise UserError(
                f"The domains {first_name} and {name} have different kinds of targets. Give all "
                "of them classes, or as many floats."
            )
        if (data.is_text, data.fields) != (first.is_text, first.fields):
            raise UserError(f"The domains {first_name} and {name} have different kinds of inputs.")
        if data.features != first.features:
            raise UserError(
                f"The domains {first_name} and {name} differ in their columns or categories. Join "
                "them in one table, and set task_column."
            )
    if setting.assumptions.shared_label_space and not first.is_regression:
        labels = [set(map(str, np.unique(data.train.y))) for data in domains.values()]
        if unmatched := sorted(set.union(*labels) - set.intersection(*labels)):
            warn(f"Labels are matched by name, and not every domain has {unmatched[:10]}.")


def join_domains(domains: Mapping[str, LabelledData], setting: SLOptions) -> LabelledData:
    """They have all been split for testing, or none has."""
    _check_alike(domains, setting)
    common, data = _common_format(domains, setting.image_size), list(domains.values())
    formats = [SampleFormat.of(each) for each in data]
    sides = [[each.train for each in data], [each.test for each in data if each.test is not None]]
    parts = [part for side in sides for part in side]
    size = sum(len(part.y) for part in parts) * int(np.prod(common.shape)) * common.dtype.itemsize
    fits = size <= setting.memory_limit_gb * 1e9 and all(isinstance(p.x, Tensor) for p in parts)

    def joined(side: list[Part]) -> Part:
        counts = [len(part.y) for part in side]
        owners = np.repeat(np.arange(len(side)), counts)
        places = np.stack([owners, np.concatenate([np.arange(n) for n in counts])], 1)
        x: Any = JoinedInputs([part.x for part in side], formats, common, places)
        if data[0].is_text:
            x = Texts(np.concatenate([own.strings for own in x.inputs]), common.shape[0])
        # A table is scaled in memory.
        elif fits or data[0].features is not None:
            x = x.in_memory()
        return Part(
            x,
            # Numbers among text become text, so that 3 and "3" are one class.
            np.concatenate([part.y for part in side]),
            np.array(list(domains))[owners],
            joined_names(side),
        )

    used = {option for each in data for option in each.options_used}
    return LabelledData(
        joined(sides[0]),
        joined(sides[1]) if sides[1] else None,
        pixel_max=common.scale,
        features=data[0].features,
        options_used=(*used, *(["image_size"] if len(common.shape) == 3 else [])),
        owns_inputs=True,
        task_order=list(domains),
        fields=data[0].fields,
    )
