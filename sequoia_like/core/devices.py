"""Moving a method's saved state to another device.

There is one rule: the tensors that were on the method's device go to the new one. A run on a GPU
keeps some on the CPU, such as unfinished rollouts, and those stay there.
"""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from sequoia_like.core.batch import Batch

_MOST_GPUS = 64


def load_onto(device: torch.device, file: Path | BinaryIO) -> Any:
    """Read a file whose GPU this machine may lack. Tensors saved from the CPU stay there."""
    places = {f"cuda:{gpu}": str(device) for gpu in range(_MOST_GPUS)}
    return torch.load(file, map_location=places, weights_only=True)


def map_state(function: Callable[[Tensor], Any], state: Any) -> Any:
    if isinstance(state, dict):
        mapped = copy.copy(state)
        mapped.update({key: map_state(function, value) for key, value in state.items()})
        return mapped
    if isinstance(state, list | tuple):
        return type(state)(map_state(function, value) for value in state)
    if isinstance(state, Batch):
        return state.map(function)
    return function(state) if isinstance(state, Tensor) else state


def moved_to(device: torch.device, state: Any) -> Any:
    """For a `Stateful`, which takes its generators and arrays back to the CPU by itself."""
    found: set[str] = set()
    map_state(lambda tensor: found.add(tensor.device.type), state)
    origin = next(iter(found - {"cpu"}), "cpu")
    if origin == device.type == "cpu":
        return state
    return map_state(lambda t: t.to(device) if t.device.type == origin else t, state)
