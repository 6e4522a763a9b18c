"""Small networks to put beside a transformer's layers. Each starts by adding nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from sequoia_like.methods.encoders.transformer.anatomy import OnAttention

# A mask that is added to the attention's logits hides a token with less than this.
_CLOSED = -1e3


def uniform(shape: tuple[int, ...], bound: float, generator: Generator) -> Tensor:
    return torch.empty(shape).uniform_(-bound, bound, generator=generator)


class LowRank(nn.Module):
    """x ↦ scale · Σ B A x, over its pairs of matrices (LoRA; Hu et al., 2022)."""

    def __init__(self, inputs: int, outputs: int, scale: float = 1.0, dropout: float = 0.0) -> None:
        super().__init__()
        self.inputs, self.outputs, self.scale = inputs, outputs, scale
        self.dropout = nn.Dropout(dropout)
        # The matrices A and B.
        self.downs, self.ups = nn.ParameterList(), nn.ParameterList()

    def add_pair(self, rank: int, generator: Generator) -> None:
        """The earlier pairs are frozen. A starts like a linear layer's weight, and B at 0."""
        self.requires_grad_(False)
        self.downs.append(nn.Parameter(uniform((rank, self.inputs), self.inputs**-0.5, generator)))
        self.ups.append(nn.Parameter(torch.zeros(self.outputs, rank)))

    def forward(self, x: Tensor) -> Tensor:
        if not self.downs:
            return x.new_zeros(*x.shape[:-1], self.outputs)
        down, up = torch.cat(list(self.downs)), torch.cat(list(self.ups), 1)
        return F.linear(self.scale * F.linear(self.dropout(x), down), up)


class Bottleneck(nn.Module):
    """x ↦ scale · Up(dropout(ReLU(Down(x)))), the adapter of AdaptFormer (Chen et al., 2022)."""

    def __init__(
        self, width: int, size: int, generator: Generator, scale: float = 0.1, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.scale, self.dropout = scale, nn.Dropout(dropout)
        self.down = nn.Parameter(uniform((size, width), width**-0.5, generator))
        self.up = nn.Parameter(torch.zeros(width, size))
        self.down_bias, self.up_bias = (nn.Parameter(torch.zeros(n)) for n in (size, width))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.dropout(F.linear(x, self.down, self.down_bias).relu())
        return self.scale * F.linear(hidden, self.up, self.up_bias)


@contextmanager
def watching_tokens(
    branches: Sequence[nn.Module], see: Callable[[int, Tensor], None]
) -> Iterator[None]:
    """For branches beside projections: `see(number, tokens)` gets their inputs, without padding."""
    waiting: dict[int, Tensor] = {}

    def attend(query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Tensor:
        # Padding is what no token attends to, which only the attention that follows can tell.
        while waiting:
            number, tokens = waiting.popitem()
            if mask is not None:
                is_open = mask if mask.dtype == torch.bool else mask > _CLOSED
                is_real = is_open.flatten(1, -2).any(1)[:, : tokens.shape[1]]
                tokens = tokens[is_real.expand(tokens.shape[:2])]
            see(number, tokens.flatten(0, -2))
        return F.scaled_dot_product_attention(query, key, value, mask, **options)

    def note(number: int, branch: nn.Module, inputs: tuple[Tensor]) -> None:
        waiting[number] = inputs[0]

    with ExitStack() as hooks, OnAttention(attend):
        for number, branch in enumerate(branches):
            hooks.enter_context(branch.register_forward_pre_hook(partial(note, number)))
        yield
