"""Batches: frozen dataclasses of tensors, batch dimension first."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from sequoia_like.core.transfers import mirrored, to_device

Inputs = Tensor | dict[str, Tensor]


def map_tensors(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to corresponding tensors of batches or dicts that have one structure."""
    if isinstance(tree, Batch):
        # A frozen dataclass's constructor would take longer than most of the functions.
        mapped = object.__new__(type(tree))
        vars(mapped).update(_map_values(function, vars(tree), tuple(map(vars, others))))
        return mapped
    if isinstance(tree, dict):
        return _map_values(function, tree, others)
    return None if tree is None else function(tree, *others)


def _map_values(function: Callable[..., Any], values: dict, others: Sequence[Any]) -> dict:
    mapped = dict(values)
    for key, value in values.items():
        if value is not None:
            rest = [other[key] for other in others] if others else ()
            is_leaf = type(value) is Tensor
            mapped[key] = function(value, *rest) if is_leaf else map_tensors(function, value, *rest)
    return mapped


def is_finite(tensor: Tensor) -> bool:
    """For small tensors, where this is several times quicker than `isfinite`."""
    return math.isfinite(tensor.sum().item()) or bool(tensor.isfinite().all())


def tensors_of(tree: Any) -> Iterator[Tensor]:
    if isinstance(tree, (dict, Batch)):
        for value in (tree if isinstance(tree, dict) else vars(tree)).values():
            yield from tensors_of(value)
    elif tree is not None:
        yield tree


def _selected(batch: Any, rows: Any, select: Callable[[Tensor, Any], Tensor]) -> Any:
    """Rows that the host has chosen go to a GPU once, for all the batch's tensors."""
    placed: dict[torch.device, Tensor] = {}

    def by_numbers(tensor: Tensor) -> Tensor:
        if not tensor.is_cpu and tensor.device not in placed:
            numbers = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
            placed[tensor.device] = to_device(numbers, tensor.device)
        return select(tensor, placed.get(tensor.device, rows))

    def of_tensor(tensor: Tensor) -> Tensor:
        if not tensor.is_cpu and isinstance(rows, slice):
            return mirrored(lambda own: own[rows], tensor)
        if not tensor.is_cpu and isinstance(rows, Tensor) and rows.is_cpu and rows.ndim == 1:
            return mirrored(by_numbers, tensor)
        return select(tensor, rows)

    return map_tensors(of_tensor, batch)


def _joined(*tensors: Tensor) -> Tensor:
    if tensors[0].is_cpu:
        return torch.cat(tensors)
    return mirrored(lambda *own: torch.cat(own), *tensors)


@dataclass(frozen=True, eq=False)
class Batch:
    """Each field is a tensor, a dict of tensors, another batch, or None."""

    @property
    def batch_size(self) -> int:
        first = next(iter(vars(self).values()))
        if isinstance(first, Batch):
            return first.batch_size
        return (first if isinstance(first, Tensor) else next(tensors_of(self))).shape[0]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in tensors_of(self))

    def __getitem__(self, index: Any) -> Self:
        """Select rows. An integer gives a batch of one."""
        rows = [index] if isinstance(index, int) else index
        return _selected(self, rows, operator.getitem)

    def take(self, rows: Tensor) -> Self:
        """Select rows by their numbers, from 0: quicker than indexing where rows are wide."""
        return _selected(self, rows, lambda tensor, own: tensor.index_select(0, own))

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return map_tensors(function, self)

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda tensor: to_device(tensor, device))

    def detach(self) -> Self:
        return self.map(Tensor.detach)

    @classmethod
    def cat(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        return map_tensors(_joined, *batches)

    @classmethod
    def stack(cls, batches: Sequence[Self]) -> Self:
        return map_tensors(lambda *tensors: torch.stack(tensors), *batches)


@dataclass(frozen=True, eq=False)
class Observations(Batch):
    """What a learner sees. Images are float, channels first."""

    x: Any
    # None where the setting hides them.
    task_labels: Tensor | None = None
    # In RL, marks the first observation of each episode.
    done: Tensor | None = None
    # In RL, marks the discrete actions that may be taken, if some may not.
    action_mask: Tensor | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class Actions(Batch):
    """Predicted classes or values, or the actions of an agent."""

    y_pred: Tensor


@dataclass(frozen=True, eq=False)
class Rewards(Batch):
    """Labels in SL. In RL, rewards and how each step ended."""

    y: Tensor
    terminated: Tensor | None = None
    truncated: Tensor | None = None
    # False throughout in an environment that does not report success.
    success: Tensor | None = None
    # The true successor, even where the lane has since been reset.
    next_x: Any = None
    next_action_mask: Tensor | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class Trajectories(Batch):
    """Episodes without rewards, one after another, with a row for each step."""

    x: Any
    # In the environment's units.
    actions: Tensor
    episode_starts: Tensor


@dataclass(frozen=True, eq=False)
class ForwardPass(Batch):
    """What a model computed for a batch."""

    observations: Observations
    representations: Tensor
    actions: Actions
    # Further outputs of the encoder, by name: the `extras` of its prompts.
    extras: dict[str, Tensor] | None = None

    def extra(self, name: str) -> Tensor:
        """One of the `extras`, with a row for each sample."""
        return (self.extras or {})[name]
