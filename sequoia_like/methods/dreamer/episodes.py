"""A reservoir of episodes, as in Continual-Dreamer (Kessler et al., 2023).

Each finished episode draws a random priority, and the lowest makes room when the buffer is full.
Those that stay are thus a uniform sample of all episodes so far, however old.
"""

import heapq
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sequoia_like.methods.data.replay_buffer import ReplayBuffer
from sequoia_like.methods.dreamer.sequences import Sequences

_NONE, _FREE = -1, -2


class EpisodeReservoir(ReplayBuffer):
    """Holds up to `capacity` steps, those of running episodes included. It draws sequences."""

    saved = ("_following", "_free", "_finished", "_firsts", "_lasts")

    def __init__(self, capacity: int, generator: torch.Generator, lanes: int, length: int) -> None:
        self._lanes, self._length = lanes, length
        super().__init__(capacity, generator)

    def clear(self) -> None:
        super().clear()
        # For each slot, that of the episode's next step.
        self._following = np.full(self.capacity, _FREE, np.int32)
        self._free: list[int] = []
        # A heap of each finished episode's priority and first slot.
        self._finished: list[tuple[float, int]] = []
        # The slots at the two ends of each lane's running episode.
        self._firsts, self._lasts = np.full((2, self._lanes), _NONE)

    def use_lanes(self, count: int) -> None:
        """The running episodes end here."""
        self._finish(np.arange(len(self._firsts)))
        self._lanes = count
        self._firsts, self._lasts = np.full((2, count), _NONE)

    def add_steps(self, steps: Sequences, lanes: Tensor) -> None:
        """`steps` has a row for every lane, of which those of `lanes` are taken."""
        steps, own = steps[lanes], lanes.numpy()
        self._finish(own[steps.is_first.cpu().numpy()])
        slots = self._make_room(len(own))
        goes_on = self._lasts[own] != _NONE
        self._following[self._lasts[own[goes_on]]] = slots[goes_on]
        self._firsts[own[~goes_on]] = slots[~goes_on]
        self._following[slots], self._lasts[own] = _NONE, slots
        rows: Any = replace(steps, is_first=torch.from_numpy(~goes_on).to(steps.is_first.device))
        self._store(torch.from_numpy(slots), rows, is_known=False)

    def _finish(self, lanes: np.ndarray) -> None:
        for first in self._firsts[lanes].tolist():
            if first != _NONE:
                heapq.heappush(self._finished, (self._uniform().item(), first))
        self._firsts[lanes] = self._lasts[lanes] = _NONE

    def _make_room(self, count: int) -> np.ndarray:
        grown = min(self._size + count, self.capacity)
        self._free += range(self._size, grown)
        self._size = grown
        while len(self._free) < count:
            if not self._finished:
                # The running episodes alone fill the buffer, so their parts count as episodes.
                self._finish(np.arange(self._lanes))
            _, slot = heapq.heappop(self._finished)
            while slot != _NONE:
                self._free.append(slot)
                self._following[slot], slot = _FREE, int(self._following[slot])
        return np.array([self._free.pop() for _ in range(count)])

    def draw(self, count: int, generator: torch.Generator | None = None) -> Any:
        """A sequence starts at any step, and runs on from an episode's end into a random episode.

        Every step that is held is then equally likely at every place of a sequence.
        """

        def below(limit: int, size: int) -> np.ndarray:
            return torch.randint(limit, (size,), generator=generator or self._generator).numpy()

        slots = below(self._size, count)
        while (are_free := self._following[slots] == _FREE).any():
            slots[are_free] = below(self._size, int(are_free.sum()))
        running, finished, path = self._firsts[self._firsts != _NONE], self._finished, [slots]
        for _ in range(self._length - 1):
            slots = self._following[slots].astype(np.int64)
            ended = (slots == _NONE).nonzero()[0]
            for row, n in zip(ended, below(len(finished) + len(running), len(ended)), strict=True):
                slots[row] = finished[n][1] if n < len(finished) else running[n - len(finished)]
            path.append(slots)
        steps = self.take(torch.from_numpy(np.stack(path, 1)).flatten())
        return steps.map(lambda part: part.unflatten(0, (count, self._length)))
