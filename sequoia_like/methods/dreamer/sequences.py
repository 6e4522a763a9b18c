"""Cutting each lane's steps into the sequences that the world model learns from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sequoia_like.core.batch import Batch, Observations, Rewards, map_tensors
from sequoia_like.core.state import Stateful


@dataclass(frozen=True, eq=False)
class Sequences(Batch):
    """Observations, each with the action that led to it and with what that action brought.

    An episode of n steps has n + 1. Its first has no action and no reward, and they stand as 0.
    """

    stored_as = "Arrivals"

    x: Any
    actions: Tensor
    rewards: Tensor
    is_first: Tensor
    terminated: Tensor


def arrivals_of(
    observations: Observations, actions: Tensor, rewards: Rewards
) -> Iterator[tuple[Sequences, Tensor]]:
    """What a step of all lanes brings, each with a row for every lane and the lanes that count."""
    assert observations.done is not None and rewards.terminated is not None
    no, everyone = torch.zeros_like(observations.done), torch.arange(len(actions))
    if observations.done.any():
        firsts = Sequences(observations.x, 0 * actions, 0 * rewards.y, ~no, no)
        yield firsts, everyone[observations.done]
    yield Sequences(rewards.next_x, actions, rewards.y, no, rewards.terminated), everyone


class Sequencer(Stateful):
    """A sequence runs on from one episode into the next, so that short ones are not lost."""

    saved = ("_pending", "_filled")

    def __init__(self, lanes: int, length: int) -> None:
        self._length = length
        self._pending: Sequences | None = None
        self._filled = torch.zeros(lanes, dtype=torch.long)

    def clear(self) -> None:
        self._filled.zero_()

    def add(self, observations: Observations, actions: Tensor, rewards: Rewards) -> list[Sequences]:
        """Take a step of all lanes. Returns the sequences that it completes, as [row, time]."""
        steps = arrivals_of(observations, actions, rewards)
        return [sequences for step in steps for sequences in self._write(*step)]

    def _write(self, arrivals: Sequences, lanes: Tensor) -> list[Sequences]:
        if self._pending is None:
            self._pending = arrivals.map(
                lambda part: part.new_zeros(len(part), self._length, *part.shape[1:])
            )
        place = lanes, self._filled[lanes]
        map_tensors(lambda held, new: held.index_put_(place, new[lanes]), self._pending, arrivals)
        self._filled[lanes] += 1
        if not (is_full := self._filled == self._length).any():
            return []
        self._filled[is_full] = 0
        return [self._pending[is_full]]
