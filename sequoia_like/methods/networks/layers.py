"""Small networks that encoders and heads are made of."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.batch import Inputs
from sequoia_like.methods.networks.torch_internals import Chain

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "elu": nn.ELU,
}


class FlattenInputs(nn.Module):
    """One vector for each sample; the parts of a dict are joined in the order of their keys."""

    def forward(self, x: Inputs) -> Tensor:
        if isinstance(x, dict):
            joined = torch.cat([x[key].reshape(len(x[key]), -1) for key in sorted(x)], 1)
            return joined if joined.is_floating_point() else joined.float()
        return x.flatten(1) if x.ndim > 1 else x[:, None]


class CosineLayer(nn.Module):
    """scale · cos(input, each row of `weight`). It starts from a linear layer's weights."""

    def __init__(self, linear: Any, scale: float, learns_scale: bool) -> None:
        super().__init__()
        self.weight: nn.Parameter = linear.weight
        self.scale = nn.Parameter(torch.tensor(scale), requires_grad=learns_scale)

    def cosines(self, x: Tensor) -> Tensor:
        return F.linear(F.normalize(x, dim=-1), F.normalize(self.weight))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * self.cosines(x)


def dense_layers(
    sizes: Sequence[int], activation: str, layer_norm: bool = False
) -> list[nn.Module]:
    """A linear layer and an activation between each two sizes."""
    pairs = itertools.pairwise(sizes)
    return [
        layer
        for inputs, outputs in pairs
        for layer in (
            nn.Linear(inputs, outputs),
            *([nn.LayerNorm(outputs)] if layer_norm else []),
            ACTIVATIONS[activation](),
        )
    ]


def perceptron(inputs: int, hidden: Sequence[int], outputs: int, activation: str) -> nn.Sequential:
    """Hidden layers, and a linear output."""
    sizes = [inputs, *hidden]
    return Chain(*dense_layers(sizes, activation), nn.Linear(sizes[-1], outputs))


def initialise_orthogonally(network: nn.Module, output_gain: float = math.sqrt(2)) -> None:
    """The usual start for policy-gradient networks."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)
