"""CODA-Prompt (Smith et al., 2023): a prefix is a weighted sum of components.

Prefix = Σ cos(query ⊙ A, K)·P, over the components of the tasks so far. Only the current task's
train. They start at random, and orthonormal to the earlier ones.
"""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.errors import UserError
from sequoia_like.core.options import Count, Index
from sequoia_like.core.view import SettingView
from sequoia_like.methods.encoders.transformer.prompts import Prompts
from sequoia_like.methods.strategies.base import Strategy


class Components(nn.Module):
    """Vectors of one size for each block, with a parameter for each task's."""

    def __init__(self, blocks: int, size: int) -> None:
        super().__init__()
        self.of_task = nn.ParameterList()
        self.register_buffer("none", torch.zeros(blocks, 0, size), persistent=False)

    def forward(self) -> Tensor:
        return torch.cat([self.none, *self.of_task], 1)  # type: ignore[list-item]

    def add_task(self, count: int, generator: Generator) -> None:
        old = self.requires_grad_(False)().cpu()
        drawn = torch.randn(len(old), count, old.shape[2], generator=generator)
        # Gram-Schmidt.
        basis = torch.linalg.qr(torch.cat([old, drawn], 1).mT).Q.mT
        self.of_task.append(basis[:, -count:].contiguous())


class WeightedPrefixes(nn.Module):
    def __init__(self, blocks: tuple[int, ...], length: int, width: int, query_size: int) -> None:
        super().__init__()
        self.blocks, self.shape = blocks, (2, length, width)
        self.prompts = Components(len(blocks), 2 * length * width)
        self.keys, self.attention = (Components(len(blocks), query_size) for _ in range(2))

    def forward(self, query: Tensor) -> Prompts:
        attended = query[:, None, None] * self.attention()
        weights = (F.normalize(attended, dim=-1) * F.normalize(self.keys(), dim=-1)).sum(-1)
        sums = torch.einsum("rbc,bcp->brp", weights, self.prompts()).unflatten(2, self.shape)
        pairs = zip(self.blocks, sums, strict=True)
        return Prompts(prefixes={block: (own[:, 0], own[:, 1]) for block, own in pairs})


class CODAPrompt(Strategy, name="coda_prompt"):
    """CODA-Prompt: prefixes that are sums of components, weighted by attention to the query."""

    @dataclass
    class HParams:
        # The number of components in each block. The tasks share them out equally.
        pool_size: Count = 100
        # The number of keys, and of values, in a prefix.
        length: Count = 4
        # The blocks, from 0, that have a prefix.
        blocks: tuple[Index, ...] = (0, 1, 2, 3, 4)

    needs = Needs("sl", boundaries=True, transformer=True)
    role = "adapts"
    masks_logits = True

    def configure(self, setting: SettingView) -> None:
        options, encoder = self.hparams, self.open_transformer()
        if not options.blocks or len(set(options.blocks)) < len(options.blocks):
            raise UserError(f"{self.name}.blocks must name some blocks, each once.")
        most = min(encoder.query_size, 2 * options.length * encoder.width)
        if not setting.nb_fits <= options.pool_size <= most:
            raise UserError(
                f"{self.name}.pool_size must be from {setting.nb_fits}, one component for each "
                f"task, to {most}, the most that can be orthogonal in this encoder."
            )
        prefixes = WeightedPrefixes(
            options.blocks, options.length, encoder.width, encoder.query_size
        )
        self.prefixes = encoder.add_prompts(prefixes)

    def on_extended(self, previous: SettingView) -> None:
        used = self.prefixes.keys().shape[1]
        if self.hparams.pool_size != (needed := used + used // previous.nb_fits):
            raise UserError(
                f"{self.name} has given its {used} components to the tasks that it knew of. For "
                f"another, set {self.name}.pool_size to {needed}."
            )

    def on_task_start(self, task_id: int) -> None:
        for components in (self.prefixes.prompts, self.prefixes.keys, self.prefixes.attention):
            components.add_task(self.hparams.pool_size // self.setting.nb_fits, self.generator)
