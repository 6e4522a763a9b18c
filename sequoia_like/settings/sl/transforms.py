"""Deterministic preprocessing, applied to whole batches in training and at test."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sequoia_like.core.errors import UserError
from sequoia_like.core.seeding import global_fingerprint
from sequoia_like.core.user_code import look_up


def _three_channels(x: Tensor) -> Tensor:
    return x.expand(-1, 3, -1, -1).contiguous()


TRANSFORMS = {"flatten": lambda x: x.flatten(1), "three_channels": _three_channels}


def checked_transforms(
    transforms: Sequence[Any], probe: Tensor
) -> list[Callable[[Tensor], Tensor]]:
    """Resolve names, and try each transform on a few samples."""
    functions = [look_up("transform", transform, TRANSFORMS) for transform in transforms]
    for transform, function in zip(transforms, functions, strict=True):
        states = global_fingerprint()
        try:
            result, again, alone = (function(x.clone()) for x in (probe, probe, probe[:1]))
        except Exception as error:
            raise UserError(
                f"The transform {transform!r} fails on a float batch of shape "
                f"{tuple(probe.shape)}: {error}"
            ) from error
        if not isinstance(result, Tensor) or result.shape[:1] != probe.shape[:1]:
            raise UserError(
                f"The transform {transform!r} must return a tensor with a row for each sample."
            )
        if not result.isfinite().all():
            raise UserError(f"The transform {transform!r} gives NaN or infinite values.")
        if states != global_fingerprint() or not torch.equal(result, again):
            raise UserError(
                f"The transform {transform!r} is random, and transforms apply at test too. "
                "Give it to the method as augment."
            )
        if alone.shape != result[:1].shape or not torch.allclose(alone, result[:1], 1e-3, 1e-4):
            raise UserError(
                f"The transform {transform!r} makes a sample depend on the rest of its batch."
            )
        probe = result.float()
    return functions
