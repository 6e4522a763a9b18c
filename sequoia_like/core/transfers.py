"""Giving tensors to a GPU, and knowing what it holds, without waiting for it.

The host runs ahead of a GPU, and loses that lead whenever it reads a value or makes a blocking
copy. Labels decide which heads run and which rows are stored, so the host keeps its copy of them.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

T = TypeVar("T")


class Notes(Generic[T]):
    """What is known of some tensors. A note lapses when its tensor is changed in place."""

    def __init__(self) -> None:
        self._notes = WeakIdKeyDictionary()

    def put(self, tensor: Tensor, note: T) -> Tensor:
        # Torch does not count the changes to a tensor from inference mode.
        if not tensor.is_inference():
            self._notes[tensor] = tensor._version, note
        return tensor

    def get(self, tensor: Tensor) -> T | None:
        version, note = self._notes.get(tensor, (None, None))
        return note if note is not None and version == tensor._version else None


HOST_COPIES = Notes[Tensor]()


def _may_be_labels(tensor: Tensor) -> bool:
    return tensor.dtype == torch.long and tensor.ndim == 1


def to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Like `Tensor.to`, but a copy to a GPU goes through pinned memory and does not block."""
    if not tensor.is_cpu or torch.device(device).type != "cuda" or tensor.requires_grad:
        return tensor.to(device)
    # The caller may overwrite its own pinned memory before the GPU has read it.
    private = tensor.clone() if tensor.is_pinned() else tensor.contiguous()
    moved = private.pin_memory().to(device, non_blocking=True)
    return HOST_COPIES.put(moved, tensor.clone()) if _may_be_labels(tensor) else moved


class Constant:
    """A tensor that is copied only once to each device that uses it."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._placed = tensor, {tensor.device: tensor}

    def on(self, device: torch.device) -> Tensor:
        if device not in self._placed:
            with torch.inference_mode(False):
                self._placed[device] = to_device(self.tensor, device)
        return self._placed[device]


def on_host(tensor: Tensor) -> Tensor:
    """The values on the CPU, not to be changed. It waits only if the host has no copy."""
    if tensor.is_cpu:
        return tensor
    if (copy := HOST_COPIES.get(tensor)) is None:
        HOST_COPIES.put(tensor, copy := tensor.detach().cpu())
    return copy


def mirrored(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """`function` of tensors on a GPU. The host applies it to its copies too, if it has them."""
    result = function(*tensors)
    if _may_be_labels(result):
        copies = [HOST_COPIES.get(tensor) for tensor in tensors]
        if all(copy is not None for copy in copies):
            HOST_COPIES.put(result, function(*copies))
    return result
