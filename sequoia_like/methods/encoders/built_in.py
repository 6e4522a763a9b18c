"""The encoders that have a name."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from gymnasium.spaces import Space
from torch import Tensor, nn

from sequoia_like.core.errors import UserError
from sequoia_like.core.spaces import flat_size
from sequoia_like.methods.encoders.games import ContinualWorldNetwork, convolutions
from sequoia_like.methods.encoders.layout import channels_last
from sequoia_like.methods.encoders.resnet32 import resnet32_for
from sequoia_like.methods.networks.layers import FlattenInputs, dense_layers
from sequoia_like.methods.networks.torch_internals import Chain

# Up to this side, a ResNet keeps the full resolution in its first layers, as is usual for CIFAR.
_SMALL_IMAGE = 64
_GRID_CODES = 16
WITH_LAYER_NORM = ("mlp", "minatar", "nature")


def image_shape(name: str, space: Space[Any]) -> tuple[int, ...]:
    if space.shape is None or len(space.shape) != 3:
        raise UserError(
            f"The encoder {name} needs images, but a sample has shape {space.shape}. Use mlp."
        )
    return space.shape


def mlp(
    space: Space[Any], hidden: Sequence[int], activation: str, layer_norm: bool = False
) -> nn.Module:
    return Chain(
        FlattenInputs(), *dense_layers([flat_size(space), *hidden], activation, layer_norm)
    )


def conv(space: Space[Any]) -> nn.Module:
    channels, height, width = image_shape("conv", space)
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


class _OneHotCells(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # Like any image of bytes, a grid arrives divided by 255.
        cells, codes = (255 * x).round(), torch.arange(_GRID_CODES, device=x.device)
        # Not in a pass with gradients, where the check would keep `vmap` from the Fisher.
        if not torch.is_grad_enabled() and cells.max() >= _GRID_CODES:
            raise UserError(
                f"The encoder grid takes codes below {_GRID_CODES}. Use conv for pictures."
            )
        return (cells[:, :, None] == codes.view(-1, 1, 1)).flatten(1, 2).float()


def grid(space: Space[Any]) -> nn.Module:
    """For small grids whose channels hold codes from 0 to 15, such as MiniGrid's view."""
    channels, height, width = image_shape("grid", space)
    return nn.Sequential(
        _OneHotCells(),
        *(nn.Conv2d(channels * _GRID_CODES, 8, 1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(8 * height * width, 64), nn.ReLU()),
    )


def minatar(space: Space[Any], layer_norm: bool = False) -> nn.Module:
    """Young and Tian (2019)."""
    network = convolutions(image_shape("minatar", space), [(16, 3, 1)], 128, layer_norm)
    # For one small convolution, that layout pays only where the norm needs it anyway.
    return channels_last(network) if layer_norm else network


def nature(space: Space[Any], layer_norm: bool = False) -> nn.Module:
    """Mnih et al. (2015)."""
    stages = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
    return channels_last(convolutions(image_shape("nature", space), stages, 512, layer_norm))


def resnet18(space: Space[Any]) -> nn.Module:
    from torchvision import models

    channels, *sides = image_shape("resnet18", space)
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

    channels = image_shape("slim_resnet18", space)[0]
    layers = [nn.Conv2d(channels, 20, 3, 1, 1, bias=False), nn.BatchNorm2d(20), nn.ReLU()]
    layers += [BasicBlock(20, 20), BasicBlock(20, 20)]
    for width in (40, 80, 160):
        shortcut = nn.Sequential(
            nn.Conv2d(width // 2, width, 1, 2, bias=False), nn.BatchNorm2d(width)
        )
        layers += [BasicBlock(width // 2, width, 2, shortcut), BasicBlock(width, width)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def resnet32(space: Space[Any]) -> nn.Module:
    return resnet32_for(image_shape("resnet32", space)[0], has_final_relu=True)


def cosine_resnet32(space: Space[Any]) -> nn.Module:
    """Its features take both signs, for a cosine head (Hou et al., 2019)."""
    return resnet32_for(image_shape("cosine_resnet32", space)[0], has_final_relu=False)


def _channels_last(make: Callable[[Space[Any]], nn.Module], space: Space[Any]) -> nn.Module:
    return channels_last(make(space))


ENCODERS: dict[str, Callable[..., nn.Module]] = {
    "flatten": lambda space: FlattenInputs(),
    "mlp": mlp,
    "continual_world": lambda space: ContinualWorldNetwork(flat_size(space)),
    "grid": grid,
    "minatar": minatar,
    "nature": nature,
    **{
        make.__name__: partial(_channels_last, make)
        for make in (conv, resnet18, slim_resnet18, resnet32, cosine_resnet32)
    },
}
