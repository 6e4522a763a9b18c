"""Adding tokens, and prefixes of keys and values, to one pass through a transformer."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.batch import Inputs
from sequoia_like.methods.encoders.transformer.anatomy import Anatomy, OnAttention, hidden_states


@dataclass(frozen=True)
class Prompts:
    """What a prompt module makes of a batch's queries. Each tensor has a row for each sample."""

    # Further input tokens, of shape [rows, count, width]. They get no position embedding.
    tokens: Tensor | None = None
    # By a block's number, from 0: further keys and values of its attention, each of shape
    # [rows, count, width].
    prefixes: Mapping[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    # Let the mean of the further tokens' outputs be the representation.
    read_tokens: bool = False
    # Values that come back as the `extras` of the forward pass, such as a key's similarity.
    extras: Mapping[str, Tensor] = field(default_factory=dict)


def with_states(values: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A block's output, or its arguments, with the hidden states changed."""
    if isinstance(values, Tensor):
        return change(values)
    states = hidden_states(values)
    assert states is not None
    return tuple(change(value) if value is states else value for value in values)


class PromptedPass:
    """Further tokens go last, and are taken off after the last block, so the network's own pooling
    never meets them. Attention does not depend on the tokens' order.
    """

    def __init__(self, network: nn.Module, anatomy: Anatomy, prompts: Sequence[Prompts]) -> None:
        self._network, self._anatomy, self._prompts = network, anatomy, prompts
        tokens = [each.tokens for each in prompts if each.tokens is not None]
        self._tokens = torch.cat(tokens, 1) if tokens else None
        self._block: int | None = None

    def _enter(self, number: int, block: nn.Module, args: Any, kwargs: Any) -> Any:
        self._block, tokens = number, self._tokens
        if number or tokens is None:
            return None
        given = [*args, *kwargs.values()]
        values = with_states(given, lambda states: torch.cat([states, tokens.to(states.dtype)], 1))
        return values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))

    def _leave(self, number: int, block: nn.Module, args: Any, output: Any) -> Any:
        self._block = None
        if self._tokens is None or number < len(self._anatomy.blocks) - 1:
            return None
        count = self._tokens.shape[1]

        def take_off(states: Tensor) -> Tensor:
            self._outputs = states[:, -count:]
            return states[:, :-count]

        return with_states(output, take_off)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Any:
        if self._block is None:
            return F.scaled_dot_product_attention(query, key, value, mask, **options)
        for each in self._prompts:
            if (prefix := each.prefixes.get(self._block)) is not None:
                key, value = map(_with_prefix, (key, value), prefix)
        if mask is not None:
            # It marks padding, alike for all queries. What is added is never padding.
            added = key.shape[-2] - mask.shape[-1]
            mask = F.pad(mask[..., :1, :], (0, added), value=mask.dtype == torch.bool)
        return F.scaled_dot_product_attention(query, key, value, mask, **options)

    def _mean_of_tokens(self) -> Tensor:
        norm, outputs = self._anatomy.final_norm, self._outputs
        outputs = outputs if norm is None else self._network.get_submodule(norm)(outputs)
        given = [each for each in self._prompts if each.tokens is not None]
        parts = outputs.split([each.tokens.shape[1] for each in given], 1)  # type: ignore[union-attr]
        pairs = zip(parts, given, strict=True)
        return torch.cat([part for part, each in pairs if each.read_tokens], 1).mean(1)

    def __call__(self, x: Inputs) -> Tensor:
        with ExitStack() as hooks, OnAttention(self._attend):
            for number, block in enumerate(map(self._network.get_submodule, self._anatomy.blocks)):
                enter, leave = partial(self._enter, number), partial(self._leave, number)
                hooks.enter_context(block.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.enter_context(block.register_forward_hook(leave))
            output = self._network(x)
        reads_tokens = any(each.read_tokens for each in self._prompts)
        return self._mean_of_tokens() if reads_tokens else output.flatten(1)


def _with_prefix(own: Tensor, prefix: Tensor) -> Tensor:
    """`own` is [rows, heads, tokens, size]. A prefix is split among the heads as a token is."""
    return torch.cat(
        [own, prefix.unflatten(2, (own.shape[1], -1)).transpose(1, 2).to(own.dtype)], 2
    )
