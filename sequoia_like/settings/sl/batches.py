"""Making batches of a data set: on the CPU or, for a method that takes them there, on a GPU."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from sequoia_like.core.batch import Observations, Rewards
from sequoia_like.core.normalisation import MADE_OF_BYTES, pixels_of
from sequoia_like.core.transfers import HOST_COPIES, on_host, to_device
from sequoia_like.settings.sl.data import CPU, LazyInputs, read_batches
from sequoia_like.settings.sl.fields import Fields
from sequoia_like.settings.sl.shifts import Rotate
from sequoia_like.settings.sl.stream import Picks
from sequoia_like.settings.sl.transforms import (
    Transform,
    checked_transforms,
    transformed,
    with_normalisation,
)

Labelled = tuple[Observations, Rewards]
# Of a GPU's free memory. The rest is for the network, its activations and the replay buffers.
_MOST_FOR_DATA = 0.25


def _prefetched(inputs: Iterator[Tensor], device: torch.device) -> Iterator[Tensor]:
    """Each batch is copied while the GPU works on the one before it."""
    copying, ready = torch.cuda.Stream(device), list[Tensor]()
    for x in inputs:
        with torch.cuda.stream(copying):
            moved = HOST_COPIES.put(to_device(x, device), x)
        yield from ready
        working = torch.cuda.current_stream(device)
        working.wait_stream(copying)
        moved.record_stream(working)
        ready = [moved]
    yield from ready


@dataclass
class Batches:
    """`x` and `y` are by the part's name."""

    x: Mapping[str, Tensor | LazyInputs]
    y: Mapping[str, Tensor]
    # The value of a full pixel, where the inputs are whole numbers.
    pixel_max: int | None
    shift: Callable[[Tensor, Tensor], Tensor] | None = None
    transforms: Sequence[Transform] = ()
    # A user's transforms may work only on the CPU.
    has_users_transforms: bool = False
    # Whether bytes that have been through all of that are normalised. None if they are lost.
    bytes_are_normalised: bool | None = None
    fields: Fields | None = None
    device: torch.device = CPU
    _resident: dict[str, Tensor | None] = field(default_factory=dict)

    def __call__(self, part: str, picks: Picks, batch_size: int) -> Iterator[Labelled]:
        samples, tasks = (torch.tensor(column) for column in picks.T)
        if self.device.type != "cpu":
            batches = self._on_device(part, samples, tasks, batch_size)
        else:
            batches = self._on_cpu(part, samples.split(batch_size), tasks.split(batch_size))
        if (fields := self.fields) is None:
            return batches
        return ((replace(seen, x=fields.apart(seen.x)), y) for seen, y in batches)

    def set_transforms(self, transforms: Sequence[Any], normalize: Any, probe: Tensor) -> None:
        """From the setting's options. They are tried on the samples `probe`."""
        self.transforms = checked_transforms(transforms, probe)
        if normalize is not None:
            self.transforms = with_normalisation(self.transforms, normalize, probe)
        self.has_users_transforms = not all(isinstance(t, str) and ":" not in t for t in transforms)

    def prepared(self, x: Tensor, tasks: Tensor) -> Tensor:
        if self.pixel_max is not None and not x.is_floating_point():
            x = pixels_of(x, self.pixel_max)
        if self.shift is not None:
            x = self.shift(x, tasks)
        return transformed(self.transforms, x)

    def _read(self, part: str, samples: Sequence[Tensor]) -> Iterator[Tensor]:
        return read_batches(self.x[part], [rows.numpy() for rows in samples])

    def _on_cpu(
        self, part: str, samples: Sequence[Tensor], tasks: Sequence[Tensor]
    ) -> Iterator[Labelled]:
        for x, rows, labels in zip(self._read(part, samples), samples, tasks, strict=True):
            # A view would let a method read the tasks of the whole pass.
            observations = Observations(self.prepared(x, labels), labels.clone())
            yield observations, Rewards(self.y[part].index_select(0, rows))

    def _kept_on_device(self, part: str) -> Tensor | None:
        if part not in self._resident:
            x, (free, _) = self.x[part], torch.cuda.mem_get_info(self.device)
            fits = isinstance(x, Tensor) and x.nbytes <= _MOST_FOR_DATA * free
            self._resident[part] = x.to(self.device) if isinstance(x, Tensor) and fits else None
        return self._resident[part]

    def _inputs(self, part: str, samples: Tensor, tasks: Tensor, size: int) -> Iterator[Tensor]:
        device, by_batch = self.device, samples.split(size)
        # A GPU has few kernels for 16-bit pixels.
        if self.has_users_transforms or self.x[part].dtype == torch.uint16:
            made = map(self.prepared, self._read(part, by_batch), tasks.split(size))
            return _prefetched(made, device)
        if (kept := self._kept_on_device(part)) is None:
            raw = _prefetched(self._read(part, by_batch), device)
        else:
            raw = (kept.index_select(0, rows) for rows in to_device(samples, device).split(size))
        return map(self.prepared, raw, to_device(tasks, device).split(size))

    def _on_device(
        self, part: str, samples: Tensor, tasks: Tensor, size: int
    ) -> Iterator[Labelled]:
        def in_batches(labels: Tensor) -> Iterator[Tensor]:
            pairs = zip(to_device(labels, self.device).split(size), labels.split(size), strict=True)
            return (HOST_COPIES.put(moved.clone(), own.clone()) for moved, own in pairs)

        inputs, y = self._inputs(part, samples, tasks, size), self.y[part][samples]
        for x, labels, answers in zip(inputs, in_batches(tasks), in_batches(y), strict=True):
            is_blended = isinstance(self.shift, Rotate) and on_host(labels).any()
            if self.bytes_are_normalised is not None and not is_blended:
                MADE_OF_BYTES.put(x, self.bytes_are_normalised)
            yield Observations(x, labels), Rewards(answers)
