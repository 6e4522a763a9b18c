"""Q-functions with networks of their own, so that strategies can protect the actor alone."""

from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from sequoia_like.core.batch import Inputs
from sequoia_like.core.errors import UserError
from sequoia_like.core.spaces import flat_size
from sequoia_like.methods.baseline.heads.base import HeadSpec
from sequoia_like.methods.encoders.games import ContinualWorldNetwork
from sequoia_like.methods.networks.copying import copy_of_module
from sequoia_like.methods.networks.layers import FlattenInputs, perceptron

_HIDDEN_AFTER_ENCODER = (256,)


def bounded_size(space: Any) -> int:
    """The number of action dimensions, for an actor that ends in a tanh."""
    assert isinstance(space, Box)
    if not space.is_bounded():
        raise UserError(f"This agent needs bounds on its actions, which {space} lacks.")
    return flat_size(space)


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    """From values whose last two dimensions are [row, action], those of each row's action."""
    return values[..., torch.arange(len(actions), device=values.device), actions]


class Critic(nn.Module):
    """Q(s, a) of a continuous action, or Q(s, ·) of every discrete one."""

    def __init__(self, spec: HeadSpec) -> None:
        super().__init__()
        space: Any = spec.action_space
        inputs, outputs = (flat_size(space), 1) if isinstance(space, Box) else (0, int(space.n))
        self.encoder: nn.Module
        if isinstance(spec.encoder, ContinualWorldNetwork):
            trunk = ContinualWorldNetwork(flat_size(spec.observation_space) + inputs)
            self.encoder = FlattenInputs()
            self.network = nn.Sequential(trunk, nn.Linear(trunk.width, outputs))
            return
        if spec.mlp_hidden is None and spec.encoder is not None:
            self.encoder = copy_of_module(spec.encoder)
            sizes = [spec.input_size + inputs, *_HIDDEN_AFTER_ENCODER]
        else:
            self.encoder = FlattenInputs()
            sizes = [flat_size(spec.observation_space) + inputs, *(spec.mlp_hidden or ())]
        self.network = perceptron(sizes[0], sizes[1:], outputs, spec.activation)

    def forward(self, x: Inputs, actions: Tensor | None = None) -> Tensor:
        features = self.encoder(x).flatten(1)
        if actions is None:
            return self.network(features).float()
        return self.network(torch.cat([features, actions], 1))[:, 0].float()


class Critics(nn.ModuleList):
    def __init__(self, spec: HeadSpec, count: int) -> None:
        super().__init__(Critic(spec) for _ in range(count))

    def forward(self, x: Inputs, actions: Tensor | None = None) -> Tensor:
        """The first dimension is the critic."""
        return torch.stack([critic(x, actions) for critic in self])
