"""Deterministic preprocessing, applied to whole batches in training and at test."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sequoia_like.core.errors import UserError
from sequoia_like.core.normalisation import Normalisation, are_pixels
from sequoia_like.core.seeding import global_fingerprint
from sequoia_like.core.transfers import Constant
from sequoia_like.core.user_code import look_up


def _three_channels(x: Tensor) -> Tensor:
    return x.expand(-1, 3, -1, -1).contiguous()


TRANSFORMS = {"flatten": lambda x: x.flatten(1), "three_channels": _three_channels}
# Each channel's mean and deviation, as the papers' code has them. The first three are Mammoth's.
STATISTICS: dict[str, Mapping[str, Sequence[float]]] = {
    "cifar10": {"mean": (0.4914, 0.4822, 0.4465), "std": (0.2470, 0.2435, 0.2615)},
    "cifar100": {"mean": (0.5071, 0.4867, 0.4408), "std": (0.2675, 0.2565, 0.2761)},
    "tiny_imagenet": {"mean": (0.4802, 0.4480, 0.3975), "std": (0.2770, 0.2691, 0.2821)},
    "imagenet": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "mnist": {"mean": (0.1307,), "std": (0.3081,)},
    "fashion_mnist": {"mean": (0.2860,), "std": (0.3530,)},
}
Transform = Callable[[Tensor], Tensor]


def transformed(transforms: Sequence[Transform], x: Tensor) -> Tensor:
    for transform in transforms:
        x = transform(x).float()
    return x


def _standardised(mean: Constant, std: Constant, x: Tensor) -> Tensor:
    return (x - mean.on(x.device)) / std.on(x.device)


def with_normalisation(
    transforms: Sequence[Transform], normalize: str | Mapping[str, Sequence[float]], probe: Tensor
) -> list[Transform]:
    """It comes after those that give images, such as `three_channels`, and before `flatten`."""
    stages = [transformed(transforms[:n], probe.clone()) for n in range(len(transforms) + 1)]
    if not (with_images := [n for n, x in enumerate(stages) if x.ndim == 4]):
        raise UserError(f"normalize needs images, but a sample has shape {tuple(probe.shape[1:])}.")
    place = with_images[-1]
    before, images = transforms[:place], stages[place]
    is_rescaled = Normalisation.measured(partial(transformed, before), probe) is not None
    if is_rescaled or not all(map(are_pixels, stages[place:])):
        culprit = "transforms have rescaled them" if are_pixels(probe) else "the data has others"
        raise UserError(f"normalize needs pixels from 0 to 1, but {culprit}. Leave normalize out.")
    given = STATISTICS[normalize] if isinstance(normalize, str) else normalize
    mean, std = (torch.tensor(given[name]).view(-1, 1, 1) for name in ("mean", "std"))
    if not len(mean) == len(std) == images.shape[1]:
        raise UserError(
            f"normalize needs a mean and a std for each channel. The images have "
            f"{images.shape[1]}, but it has {len(mean)} and {len(std)}."
        )
    if not are_pixels(mean):
        raise UserError("normalize is for pixels from 0 to 1: divide its mean and std by 255.")
    return [*before, partial(_standardised, Constant(mean), Constant(std)), *transforms[place:]]


def checked_transforms(transforms: Sequence[Any], probe: Tensor) -> list[Transform]:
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
