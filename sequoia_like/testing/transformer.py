"""A tiny transformer with random weights, on which to check strategies that need one."""

from typing import Any

import torch
from gymnasium.spaces import Space
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.spaces import flat_size
from sequoia_like.methods.networks.layers import FlattenInputs

_TOKENS, _WIDTH, _HEADS = 2, 16, 2


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.qkv, self.mlp = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(x)).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)
        return x + self.mlp(self.norm2(x).relu()) / 2


class TinyTransformer(nn.Module):
    """It takes samples of any shape."""

    def __init__(self, space: Space[Any], depth: int = 6) -> None:
        super().__init__()
        self.embedding = nn.Sequential(
            FlattenInputs(), nn.Linear(flat_size(space), _TOKENS * _WIDTH)
        )
        self.blocks = nn.Sequential(*(_Block() for _ in range(depth)))
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        tokens = torch.unflatten(self.embedding(x), 1, (_TOKENS, _WIDTH))
        return self.norm(self.blocks(tokens))[:, 0]
