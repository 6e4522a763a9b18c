"""Standardising observations by their running mean and deviation."""

from typing import Any

import torch
from gymnasium.spaces import Dict, Space
from torch import Tensor, nn

from sequoia_like.core.batch import Inputs, Observations
from sequoia_like.core.spaces import parts_of
from sequoia_like.core.transfers import on_host
from sequoia_like.methods.data.recurrent_state import INPUT, has_memory, without_memory

# A feature that had been constant would otherwise become huge at its first change.
_MOST_DEVIATIONS = 10.0


class _Moments(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...], copies: int) -> None:
        super().__init__()
        self._is_image = len(shape) == 3
        self.register_buffer("count", torch.zeros(copies, dtype=torch.long))
        self.register_buffer("mean", torch.zeros(copies, *shape))
        self.register_buffer("variance", torch.ones(copies, *shape))

    def _scale(self, copy: Tensor | int) -> Tensor:
        if not self._is_image:
            return (self.variance[copy] + 1e-8).rsqrt()
        # One for all pixels, or those that seldom change would outweigh the rest.
        return (self.variance[copy].mean((-3, -2, -1), keepdim=True) + 1e-4).rsqrt()

    def forward(self, x: Tensor, copy: Tensor | int) -> Tensor:
        standardised = (x - self.mean[copy]) * self._scale(copy)
        if self._is_image:
            return standardised
        return standardised.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def restore(self, standardised: Tensor, copy: int) -> Tensor:
        return self.mean[copy] + standardised / self._scale(copy)

    def add(self, x: Tensor, copy: int) -> None:
        self.count[copy] += len(x)
        share = len(x) / self.count[copy]
        variance, mean = torch.var_mean(x, 0, correction=0)
        between = share * (1 - share) * (mean - self.mean[copy]).square()
        self.variance[copy].lerp_(variance, share).add_(between)
        self.mean[copy].lerp_(mean, share)


class Normaliser(nn.Module):
    """It changes only in `add`. With several copies, each task has its own statistics."""

    def __init__(self, space: Space[Any], copies: int) -> None:
        super().__init__()
        self._keys = list(space.spaces) if isinstance(space, Dict) else None
        parts = parts_of(space).values()
        self.moments = nn.ModuleList(_Moments(part.shape or (), copies) for part in parts)
        self._is_shared = copies == 1

    def forward(self, x: Any, tasks: Tensor | int | None) -> Inputs:
        if has_memory(x):
            return x | {INPUT: self(x[INPUT], tasks)}
        copy = 0 if self._is_shared else tasks
        if self._keys is None:
            return self.moments[0](x, copy)
        return {key: own(x[key], copy) for key, own in zip(self._keys, self.moments, strict=True)}

    def restore(self, x: Any, task: int) -> Inputs:
        """The inverse, but for the clipping."""
        moments: Any = self.moments
        if self._keys is None:
            return moments[0].restore(x, task)
        return {
            key: own.restore(x[key], task) for key, own in zip(self._keys, moments, strict=True)
        }

    def add(self, observations: Observations) -> None:
        labels = None if self._is_shared else observations.task_labels
        labels = None if labels is None else on_host(labels)
        for task in [0] if labels is None else labels.unique().tolist():
            x = without_memory((observations if labels is None else observations[labels == task]).x)
            parts = [x] if self._keys is None else [x[key] for key in self._keys]
            for own, part in zip(self.moments, parts, strict=True):
                own.add(part, task)  # type: ignore[operator]
