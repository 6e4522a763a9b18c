"""The replay buffer, for samples in SL and transitions in RL."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from sequoia_like.core.batch import map_tensors, tensors_of
from sequoia_like.core.normalisation import Normalisation
from sequoia_like.core.state import Stateful
from sequoia_like.core.transfers import HOST_COPIES, on_host, to_device
from sequoia_like.methods.data.pixels import as_bytes, as_floats, is_known_as_bytes
from sequoia_like.methods.data.rows import Rows


def _labels(rows: Rows) -> list[Tensor]:
    """Those of which the host keeps a copy. A buffer can also hold other batches than `Rows`."""
    is_labelled = isinstance(rows, Rows) and rows.rewards is not None
    both = (rows.observations.task_labels, rows.rewards.y) if is_labelled else ()
    return [labels for labels in both if labels is not None and labels.dtype == torch.long]


def _write(storage: Rows, place: slice | Tensor, rows: Rows) -> None:
    def write(stored: Tensor, new: Tensor) -> None:
        stored[place] = new.detach()

    if (device := next(tensors_of(storage)).device).type == "cpu":
        map_tensors(write, storage, rows)
        return
    copies = [on_host(labels) for labels in _labels(storage)]
    for copy, new in zip(copies, _labels(rows), strict=True):
        write(copy, on_host(new))
    place = to_device(place, device) if isinstance(place, Tensor) else place
    map_tensors(write, storage, rows)
    for labels, copy in zip(_labels(storage), copies, strict=True):
        HOST_COPIES.put(labels, copy)


class ReplayBuffer(Stateful):
    """A replay buffer that holds copies of samples, with their task labels and extras.

    A `capacity` of None means no limit. `policy` decides what a full buffer keeps. `reservoir` is
    reservoir sampling: every sample seen is kept with equal probability (Vitter, 1985). `balanced`
    keeps the classes equally large where it can, with reservoir sampling within each (Chrysakis and
    Moens, 2020); `per_class` then also limits each class. `latest` drops the oldest sample (first
    in, first out).
    """

    saved: ClassVar[tuple[str, ...]] = (
        "_storage",
        "_holds_bytes",
        "_size",
        "_seen",
        "_slots_of_class",
        "_seen_of_class",
        "_levels",
    )
    when_absent = {"_levels": None}

    def __init__(
        self,
        capacity: int | None,
        generator: torch.Generator,
        policy: Literal["reservoir", "balanced", "latest"] = "reservoir",
        per_class: int | None = None,
    ) -> None:
        if per_class is not None and policy != "balanced":
            raise ValueError("per_class needs the policy balanced.")
        self._per_class = per_class or sys.maxsize
        self.capacity = sys.maxsize if capacity is None else capacity
        self._generator = generator
        self._policy = policy
        self._normalisation: Normalisation | None = None
        self.clear()

    def expect(self, normalisation: Normalisation | None) -> None:
        """Say how the images to come are normalised, so that they too can be held as bytes."""
        if normalisation is not None and not self._size:
            self._normalisation = normalisation

    @property
    def _levels(self) -> Tensor | None:
        return None if self._normalisation is None else self._normalisation.levels

    @_levels.setter
    def _levels(self, levels: Tensor | None) -> None:
        self._normalisation = None if levels is None else Normalisation(levels)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for labels in () if self._storage is None else _labels(self._storage):
            on_host(labels)

    def clear(self) -> None:
        self._storage: Rows | None = None
        self._holds_bytes = False
        self._size = self._seen = 0
        self._slots_of_class: dict[tuple[int, int], list[int]] = {}
        self._seen_of_class: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return self._size

    @property
    def rows(self) -> Rows:
        """All stored samples. Except for images, they are views that a later `add` changes."""
        return self._as_given(self._stored[: self._size])

    @property
    def _stored(self) -> Rows:
        if self._storage is None:
            raise IndexError("The buffer is empty.")
        return self._storage

    def _as_given(self, rows: Rows) -> Rows:
        return as_floats(rows, self._normalisation) if self._holds_bytes else rows

    @property
    def nbytes(self) -> int:
        return self._stored[: self._size].nbytes if self._size else 0

    def change_extras(self, change: Callable[[dict[str, Tensor]], dict[str, Tensor]]) -> None:
        if self._storage is not None:
            self._storage = replace(self._storage, extras=change(self._storage.extras or {}))

    def sample(self, count: int) -> Rows:
        """Draw `count` samples without replacement, or all of them if there are fewer."""
        if count * 32 > self._size:
            return self.take(torch.randperm(self._size, generator=self._generator)[:count])
        # Shuffling a large buffer at each step would cost more than the step.
        chosen: dict[int, None] = {}
        while missing := count - len(chosen):
            chosen |= dict.fromkeys(
                torch.randint(self._size, (missing,), generator=self._generator).tolist()
            )
        return self.take(torch.tensor(list(chosen)))

    def draw(self, count: int, generator: torch.Generator | None = None) -> Rows:
        """Draw `count` samples with replacement, by the buffer's own generator or by this one."""
        generator = generator or self._generator
        return self.take(torch.randint(self._size, (count,), generator=generator))

    def take(self, slots: Tensor) -> Rows:
        """Return the samples at these indices of `rows`."""
        return self._as_given(self._stored.take(slots))

    def add(self, rows: Rows) -> None:
        choose_slots = {
            "reservoir": self._place_in_reservoir,
            "balanced": self._place_balanced,
            "latest": self._place_in_ring,
        }[self._policy]
        # Where two rows draw one slot, the later one wins, as if they had come one by one.
        row_of_slot = choose_slots(rows)
        self._seen += rows.batch_size
        if not row_of_slot:
            return
        self._size = max(self._size, max(row_of_slot) + 1)
        first = next(iter(row_of_slot))
        is_known = self._may_pack and is_known_as_bytes(rows, self._normalisation)
        place: Any = slice(first, first + rows.batch_size)
        if row_of_slot != {first + row: row for row in range(rows.batch_size)}:
            place, rows = (
                torch.tensor([*row_of_slot]),
                rows.take(torch.tensor([*row_of_slot.values()])),
            )
        self._store(place, rows, is_known)

    @property
    def _may_pack(self) -> bool:
        return self._storage is None or self._holds_bytes

    def _store(self, place: Any, rows: Rows, is_known: bool) -> None:
        if self._may_pack:
            rows = self._packed(rows, is_known)
        if self._storage is None or self._storage.batch_size < self._size:
            self._grow(rows)
        _write(self._stored, place, rows)

    def _packed(self, rows: Rows, is_known: bool) -> Rows:
        """Images are held as bytes until one comes that is not made of them."""
        packed = as_bytes(rows, self._normalisation, is_known)
        self._holds_bytes = packed is not rows
        if self._storage is not None and not self._holds_bytes:
            self._storage = as_floats(self._storage, self._normalisation)
        return packed

    def _grow(self, example: Rows) -> None:
        length = min(2 * self._size, self.capacity)
        grown = example.map(lambda tensor: tensor.new_zeros(length, *tensor.shape[1:]))
        for labels in _labels(grown):
            if not labels.is_cpu:
                HOST_COPIES.put(labels, torch.zeros(labels.shape, dtype=labels.dtype))
        if self._storage is not None:
            _write(grown, slice(self._storage.batch_size), self._storage)
        self._storage = grown

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, dtype=torch.float64)

    def _place_in_ring(self, rows: Rows) -> dict[int, int]:
        return {(self._seen + row) % self.capacity: row for row in range(rows.batch_size)}

    def _place_in_reservoir(self, rows: Rows) -> dict[int, int]:
        numbers = torch.arange(self._seen, self._seen + rows.batch_size)
        drawn = (self._uniform(len(numbers)) * (numbers + 1)).long()
        slots = torch.where(numbers < self.capacity, numbers, drawn)
        kept = (slots < self.capacity).nonzero()[:, 0]
        return dict(zip(slots[kept].tolist(), kept.tolist(), strict=True))

    def _place_balanced(self, rows: Rows) -> dict[int, int]:
        # Where tasks share their labels, a class is a label within a task.
        labels, tasks = on_host(rows.rewards.y), rows.observations.task_labels
        keys = zip(
            (torch.zeros_like(labels) if tasks is None else on_host(tasks)).tolist(),
            labels.tolist(),
            strict=True,
        )
        row_of_slot, size = {}, self._size
        for row, (key, (keep, pick)) in enumerate(
            zip(keys, self._uniform(len(labels), 2).tolist(), strict=True)
        ):
            own = self._slots_of_class.setdefault(key, [])
            seen = self._seen_of_class[key] = self._seen_of_class.get(key, 0) + 1
            largest = max(self._slots_of_class.values(), key=len)
            if size < self.capacity and len(own) < self._per_class:
                slot, size = size, size + 1
                own.append(slot)
            elif len(own) + 1 < len(largest):
                slot = largest.pop(int(pick * len(largest)))
                own.append(slot)
            elif keep * seen < len(own):
                slot = own[int(pick * len(own))]
            else:
                continue
            row_of_slot[slot] = row
        return row_of_slot
