"""Fitting a method's saved state to a setting that has gained classes and a task."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def padded(tensor: Tensor, shape: tuple[int, ...], filling: Tensor | None = None) -> Tensor:
    """In the first places of a larger tensor: `filling` if it has that shape, or else zeros."""
    is_given = filling is not None and filling.shape == shape
    larger = (
        filling.to(tensor).clone() if is_given and filling is not None else tensor.new_zeros(shape)
    )
    larger[tuple(map(slice, tensor.shape))] = tensor
    return larger


def with_columns(tensor: Tensor, count: int) -> Tensor:
    """With zeros for the new classes, which come last."""
    return padded(tensor, (*tensor.shape[:-1], count))


def grown(trained: Any, before: Any, after: Any) -> Any:
    """`trained` with all that an untrained method has `after` the setting grew, but not `before`.

    That is how the parts that depend on the classes and the tasks are found, in any method.
    """
    states = (trained, before, after)
    if all(isinstance(state, Tensor) for state in states):
        if before.shape == after.shape or len({state.ndim for state in states}) > 1:
            return trained
        sizes = zip(trained.shape, before.shape, after.shape, strict=True)
        return padded(trained, tuple(own + max(0, new - old) for own, old, new in sizes), after)
    if all(isinstance(state, np.ndarray) for state in states):
        return grown(*map(torch.tensor, states)).numpy()
    if all(isinstance(state, dict) for state in states):
        added = {key: value for key, value in after.items() if key not in before}
        return added | {k: grown(own, before.get(k), after.get(k)) for k, own in trained.items()}
    if all(isinstance(state, list | tuple) for state in states) and len(trained) == len(before):
        return type(trained)([*map(grown, trained, before, after), *after[len(before) :]])
    return trained


def grow_moments(optimizer: torch.optim.Optimizer) -> None:
    """After its parameters have grown. Their new entries have no history."""
    for parameter, state in optimizer.state.items():
        for name, moment in state.items():
            if isinstance(moment, Tensor) and moment.ndim == parameter.ndim:
                state[name] = padded(moment, parameter.shape)
