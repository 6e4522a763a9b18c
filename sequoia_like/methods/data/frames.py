"""A replay buffer that holds each frame once, however many stacks and successors have it."""

import hashlib
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.batch import tensors_of
from sequoia_like.core.lasting import lasting
from sequoia_like.core.transfers import to_device
from sequoia_like.methods.data.pixels import as_bytes, as_floats
from sequoia_like.methods.data.replay_buffer import ReplayBuffer
from sequoia_like.methods.data.rows import Rows

CHUNK = 1024
# A new frame is looked for in this many of the latest chunks. Older ones can then be let go.
_RECENT_CHUNKS = 3


def _sealed(numbers: np.ndarray, frames: Tensor) -> dict[str, Any]:
    name = hashlib.sha256(frames.numpy().data).hexdigest()[:32]
    return {"numbers": torch.from_numpy(numbers), "frames": lasting(name, frames)}


class Frames:
    """Frames by their numbers. A full chunk never changes, so checkpoints can share it."""

    def __init__(self, sides: tuple[int, ...]) -> None:
        self.sides, self._count = sides, 0
        self._chunks: dict[int, dict[str, Any]] = {}
        self._open = torch.zeros(CHUNK, *sides, dtype=torch.uint8)
        # For each of the buffer's slots, the numbers of its frames.
        self._of_slot = np.zeros((0, 0), np.int64)
        self._index()

    def _index(self) -> None:
        self._by_number: dict[int, np.ndarray] = {}
        self._by_checksum: dict[int, int] = {}
        for chunk in self._chunks.values():
            self._note(chunk["numbers"].tolist(), chunk["frames"]["value"])
        self._note(range(self._count - self._count % CHUNK, self._count), self._open)
        for number in range(self._first_recent, self._count):
            self._by_checksum[zlib.crc32(self._by_number[number].data)] = number

    def _note(self, numbers: Any, frames: Tensor) -> None:
        self._by_number.update(zip(numbers, frames.numpy(), strict=False))

    @property
    def _first_recent(self) -> int:
        return max(0, self._count // CHUNK - _RECENT_CHUNKS) * CHUNK

    def _number_of(self, frame: np.ndarray) -> int:
        known = self._by_checksum.get(checksum := zlib.crc32(frame.data))
        if known is not None and np.array_equal(self._by_number[known], frame):
            return known
        number, self._count = self._count, self._count + 1
        self._by_number[number] = place = self._open.numpy()[number % CHUNK]
        place[:], self._by_checksum[checksum] = frame, number
        if self._count % CHUNK == 0:
            numbers = np.arange(self._count - CHUNK, self._count)
            self._chunks[number // CHUNK] = _sealed(numbers, self._open)
            self._open, first = torch.zeros_like(self._open), self._first_recent
            self._by_checksum = {key: n for key, n in self._by_checksum.items() if n >= first}
        return number

    def put(self, slots: np.ndarray, frames: np.ndarray) -> None:
        """`frames` is [slot, frame, height, width]."""
        chunks = self._count // CHUNK
        if (size := slots.max() + 1) > len(self._of_slot):
            grown = np.full((2 * size, frames.shape[1]), -1)
            grown[: len(self._of_slot), : self._of_slot.shape[1]] = self._of_slot
            self._of_slot = grown
        self._of_slot[slots] = [[self._number_of(frame) for frame in own] for own in frames]
        if self._count // CHUNK > chunks:
            self._let_go()

    def _let_go(self) -> None:
        """A chunk is made anew once half of it is unused, as happens in a reservoir."""
        lowest = min(self._chunks) * CHUNK
        is_used = np.zeros(self._count - lowest, dtype=bool)
        is_used[self._of_slot[self._of_slot >= 0] - lowest] = True
        for key in [key for key in self._chunks if key * CHUNK < self._first_recent]:
            numbers = self._chunks[key]["numbers"].numpy()
            if 2 * (kept := is_used[numbers - lowest]).sum() > len(kept):
                continue
            frames = self._chunks.pop(key)["frames"]["value"][kept]
            for number in numbers.tolist():
                del self._by_number[number]
            if kept.any():
                self._chunks[key] = _sealed(numbers[kept], frames)
                self._note(numbers[kept].tolist(), frames)

    def get(self, slots: np.ndarray) -> Tensor:
        numbers = self._of_slot[slots]
        frames = np.stack([self._by_number[number] for number in numbers.ravel().tolist()])
        return torch.from_numpy(frames).unflatten(0, numbers.shape)

    @property
    def nbytes(self) -> int:
        size = len(self._by_number) * int(np.prod(self.sides))
        return size + int((self._of_slot >= 0).sum()) * self._of_slot.itemsize

    def state_dict(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "chunks": dict(self._chunks),
            "open": self._open[: self._count % CHUNK].clone(),
            "of_slot": torch.from_numpy(self._of_slot),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._of_slot = state["count"], state["of_slot"].cpu().numpy().copy()
        self._open = torch.zeros_like(self._open)
        self._open[: len(state["open"])] = state["open"]
        self._chunks = {
            key: {
                "numbers": chunk["numbers"].cpu(),
                "frames": chunk["frames"] | {"value": chunk["frames"]["value"].cpu()},
            }
            for key, chunk in state["chunks"].items()
        }
        self._index()


class FrameBuffer(ReplayBuffer):
    """Its rows have empty images. Their frames are on the CPU, whatever the device.

    It becomes a plain buffer if it meets an image that is not made of bytes.
    """

    def __init__(self, sides: tuple[int, ...], *arguments: Any) -> None:
        self._sides = sides
        super().__init__(*arguments)

    def clear(self) -> None:
        super().clear()
        self._frames: Frames | None = Frames(self._sides)

    def _is_image(self, tensor: Tensor) -> bool:
        return tensor.ndim >= 4 and tuple(tensor.shape[-2:]) in (self._sides, (0, 0))

    def _with_images(self, rows: Rows, image: Callable[[Tensor], Tensor]) -> Rows:
        return rows.map(lambda tensor: image(tensor) if self._is_image(tensor) else tensor)

    def _store(self, place: Any, rows: Rows, is_known: bool) -> None:
        if self._frames is None:
            return super()._store(place, rows, is_known)
        if (packed := as_bytes(rows)) is rows:
            self._storage = None if self._storage is None else self._filled(self._kept_slots)
            self._frames = None
            return super()._store(place, rows, is_known)
        images = [image.flatten(1, -3) for image in tensors_of(packed) if self._is_image(image)]
        slots = np.arange(place.start, place.stop) if isinstance(place, slice) else place.numpy()
        self._frames.put(slots, torch.cat(images, 1).cpu().numpy())
        return super()._store(place, self._with_images(packed, lambda x: x[..., :0, :0]), False)

    @property
    def _kept_slots(self) -> Tensor:
        assert self._frames is not None
        return torch.from_numpy((self._frames._of_slot >= 0).any(1)).nonzero()[:, 0]

    def _filled(self, slots: Tensor) -> Rows:
        assert self._frames is not None
        frames, start = self._frames.get(slots.numpy()), 0

        def image(empty: Tensor) -> Tensor:
            nonlocal start
            first, start = start, start + empty.shape[1:-2].numel()
            own = frames[:, first:start].reshape(*empty.shape[:-2], *self._sides)
            return to_device(own, empty.device)

        return as_floats(self._with_images(self._stored.take(slots), image))

    def take(self, slots: Tensor) -> Rows:
        return super().take(slots) if self._frames is None else self._filled(slots)

    @property
    def rows(self) -> Rows:
        return super().rows if self._frames is None else self.take(torch.arange(len(self)))

    @property
    def nbytes(self) -> int:
        return super().nbytes + (0 if self._frames is None else self._frames.nbytes)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"frames": self._frames and self._frames.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        # Release 0.1.0 had only plain buffers.
        is_plain = state.get("frames") is None
        self._frames = None if is_plain else Frames(self._sides)
        if self._frames is not None:
            self._frames.load_state_dict(state["frames"])
