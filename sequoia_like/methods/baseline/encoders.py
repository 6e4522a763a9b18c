"""Encoders: from a batch of inputs to one vector for each sample."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from gymnasium.spaces import Dict, Space
from torch import Tensor, nn

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import call_factory, look_up
from sequoia_like.methods.baseline.layers import FlattenInputs, dense_layers, flat_size
from sequoia_like.methods.driver.modes import evaluating

# Up to this side, a ResNet keeps the full resolution in its first layers, as is usual for CIFAR.
_SMALL_IMAGE = 64


def _image_shape(name: str, space: Space[Any]) -> tuple[int, ...]:
    if space.shape is None or len(space.shape) != 3:
        raise UserError(
            f"The encoder {name} needs images, but a sample has shape {space.shape}. Use mlp."
        )
    return space.shape


def mlp(space: Space[Any], hidden: Sequence[int], activation: str) -> nn.Module:
    return nn.Sequential(FlattenInputs(), *dense_layers([flat_size(space), *hidden], activation))


def conv(space: Space[Any]) -> nn.Module:
    channels, height, width = _image_shape("conv", space)
    layers: list[nn.Module] = []
    for filters in (16, 32, 64):
        layers += [
            nn.Conv2d(channels, filters, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2, ceil_mode=True),
        ]
        channels, height, width = filters, -(-height // 2), -(-width // 2)
    if max(height, width) > 4:
        height, width = min(height, 4), min(width, 4)
        layers.append(nn.AdaptiveAvgPool2d((height, width)))
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(channels * height * width, 128), nn.ReLU()
    )


def resnet18(space: Space[Any]) -> nn.Module:
    from torchvision import models

    channels, *sides = _image_shape("resnet18", space)
    network = models.resnet18()
    network.fc = nn.Identity()
    if max(sides) <= _SMALL_IMAGE:
        network.conv1, network.maxpool = nn.Conv2d(channels, 64, 3, 1, 1, bias=False), nn.Identity()
    elif channels != 3:
        network.conv1 = nn.Conv2d(channels, 64, 7, 2, 3, bias=False)
    return network


def slim_resnet18(space: Space[Any]) -> nn.Module:
    """ResNet-18 with 20 filters in place of 64 (Lopez-Paz and Ranzato, 2017)."""
    from torchvision.models.resnet import BasicBlock

    channels = _image_shape("slim_resnet18", space)[0]
    layers = [nn.Conv2d(channels, 20, 3, 1, 1, bias=False), nn.BatchNorm2d(20), nn.ReLU()]
    layers += [BasicBlock(20, 20), BasicBlock(20, 20)]
    for width in (40, 80, 160):
        shortcut = nn.Sequential(
            nn.Conv2d(width // 2, width, 1, 2, bias=False), nn.BatchNorm2d(width)
        )
        layers += [BasicBlock(width // 2, width, 2, shortcut), BasicBlock(width, width)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


ENCODERS: dict[str, Callable[..., nn.Module]] = {
    "mlp": mlp,
    "conv": conv,
    "resnet18": resnet18,
    "slim_resnet18": slim_resnet18,
}


def make_encoder(
    encoder: Any, space: Space[Any], hidden: Sequence[int], activation: str
) -> nn.Module:
    """A factory that has a required argument is given the observation space."""
    found = look_up("encoder", encoder, ENCODERS)
    if found is mlp:
        return mlp(space, hidden, activation)
    if isinstance(found, nn.Module):
        # Training the user's own object would leak one run's weights into the next.
        return copy.deepcopy(found)
    if not callable(found):
        raise UserError(f"encoder must be a name, an nn.Module or a factory, not {found!r}.")
    try:
        inspect.signature(found).bind()
    except TypeError:
        made = call_factory("encoder", found, space)
    else:
        made = found()
    if not isinstance(made, nn.Module):
        raise UserError(f"The encoder factory must return an nn.Module, not {made!r}.")
    return made


def output_size(encoder: nn.Module, space: Space[Any]) -> int:
    def zeros(part: Space[Any]) -> Tensor:
        return torch.zeros(2, *(part.shape or ()))

    x = (
        {key: zeros(part) for key, part in space.spaces.items()}
        if isinstance(space, Dict)
        else zeros(space)
    )
    try:
        with evaluating(encoder), torch.no_grad():
            output = encoder(x)
    except (RuntimeError, ValueError, TypeError) as error:
        raise UserError(
            f"The encoder fails on samples of shape {space.shape or space}: {error}"
        ) from error
    if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != 2:
        raise UserError("The encoder must return a tensor with a row for each sample.")
    return output[0].numel()
