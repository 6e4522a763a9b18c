"""Encoding an observation that is a dict of images and vectors."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium.spaces import Dict, Space
from torch import Tensor, nn

from sequoia_like.methods.networks.layers import FlattenInputs


class ByPart(nn.Module):
    """For a dict of images and vectors: an encoder for each image, beside the plain vectors."""

    def __init__(self, space: Dict, make: Callable[[Space[Any]], nn.Module]) -> None:
        super().__init__()
        self._keys = sorted(space.spaces)
        parts = (space[key] for key in self._keys)
        self.parts = nn.ModuleList(make(p) if is_image(p) else FlattenInputs() for p in parts)

    def forward(self, x: dict[str, Tensor]) -> Tensor:
        pairs = zip(self._keys, self.parts, strict=True)
        return torch.cat([encode(x[key]).flatten(1) for key, encode in pairs], 1)


def is_image(space: Space[Any]) -> bool:
    return len(space.shape or ()) == 3
