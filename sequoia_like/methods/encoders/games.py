"""The encoders that are usual in the benchmarks of RL."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from sequoia_like.core.errors import UserError
from sequoia_like.methods.networks.layers import FlattenInputs
from sequoia_like.methods.networks.torch_internals import Chain


class ChannelNorm(nn.Module):
    """Layer norm over the channels of each pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def convolutions(
    shape: Sequence[int], stages: Sequence[tuple[int, int, int]], features: int, layer_norm: bool
) -> nn.Module:
    """Each stage is the filters, the kernel and the stride of a convolution without padding."""
    (channels, *sides), layers = shape, list[nn.Module]()
    for filters, kernel, stride in stages:
        layers += [nn.Conv2d(channels, filters, kernel, stride)]
        layers += [*[ChannelNorm(filters)] * layer_norm, nn.ReLU()]
        channels, sides = filters, [(side - kernel) // stride + 1 for side in sides]
    if min(sides) < 1:
        raise UserError(f"Images of shape {tuple(shape)} are too small for this encoder. Use conv.")
    layers += [nn.Flatten(), nn.Linear(channels * sides[0] * sides[1], features)]
    layers += [*[nn.LayerNorm(features)] * layer_norm, nn.ReLU()]
    for layer in (layer for layer in layers if isinstance(layer, nn.Conv2d | nn.Linear)):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return Chain(*layers)


class ContinualWorldNetwork(nn.Module):
    """Wołczyk et al. (2021). A Q-critic has one of its own, on the observation and the action."""

    width = 256

    def __init__(self, inputs: int) -> None:
        super().__init__()
        layers = [
            FlattenInputs(),
            nn.Linear(inputs, self.width),
            nn.LayerNorm(self.width),
            nn.Tanh(),
        ]
        for _ in range(3):
            layers += [nn.Linear(self.width, self.width), nn.LeakyReLU(0.2)]
        self.layers = Chain(*layers)

    def forward(self, x: Any) -> Tensor:
        return self.layers(x)
