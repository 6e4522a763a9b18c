"""DualPrompt (Wang et al., 2022): prefixes of keys and values, shared and for each task.

Training takes the current task's prefixes, which start from the previous task's. Loss:
L − λ·cos(query, the task's key). At test, each sample takes those of the task with the nearest key.
"""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Index, NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.encoders.transformer.adapted import Transformer
from sequoia_like.methods.encoders.transformer.branches import uniform
from sequoia_like.methods.encoders.transformer.prompts import Prompts
from sequoia_like.methods.strategies.base import Step, Strategy


class DualPrefixes(nn.Module):
    """Prefixes have the shape [blocks, key or value, length, width]."""

    def __init__(self, options: "DualPrompt.HParams", encoder: Transformer, generator: Generator):
        super().__init__()
        self.blocks, self.key_size = (
            (*options.shared_blocks, *options.blocks),
            encoder.query_size,
        )
        shared = (len(options.shared_blocks), 2, options.shared_length, encoder.width)
        own = (len(options.blocks), 2, options.length, encoder.width)
        self.shared = nn.Parameter(uniform(shared, 1, generator))
        self.of_task = nn.ParameterList([uniform(own, 1, generator)])
        self.keys = nn.ParameterList([uniform((self.key_size,), 1, generator)])

    def add_task(self, generator: Generator) -> None:
        self.of_task.requires_grad_(False).append(self.of_task[-1].detach().clone())
        self.keys.requires_grad_(False).append(uniform((self.key_size,), 1, generator))

    def forward(self, query: Tensor) -> Prompts:
        cosines = F.normalize(query) @ F.normalize(torch.stack(list(self.keys))).T
        tasks = cosines.argmax(1)
        if self.training:
            tasks = torch.full_like(tasks, len(self.keys) - 1)
        shared = self.shared.expand(query.shape[0], *self.shared.shape)
        by_block = [*shared.unbind(1), *torch.stack(list(self.of_task))[tasks].unbind(1)]
        prefixes = {b: (own[:, 0], own[:, 1]) for b, own in zip(self.blocks, by_block, strict=True)}
        return Prompts(prefixes=prefixes, extras={"dualprompt": cosines[:, -1]})


class DualPrompt(Strategy, name="dualprompt"):
    """DualPrompt: a shared prefix in the first blocks, and one for each task in the next."""

    @dataclass
    class HParams:
        # The blocks, from 0, that have the shared prefix (G-prompt).
        shared_blocks: tuple[Index, ...] = (0, 1)
        # The blocks that have each task's own prefix (E-prompt).
        blocks: tuple[Index, ...] = (2, 3, 4)
        # The number of keys, and of values, in a shared prefix.
        shared_length: Count = 5
        # The number of keys, and of values, in a task's prefix.
        length: Count = 5
        # The weight of the loss that pulls a task's key toward its queries, lambda.
        coefficient: NonNegative = tunable(0.1, low=0.05, high=1)

    needs = Needs("sl", boundaries=True, transformer=True)
    role = "adapts"
    masks_logits = True
    saved = ("has_begun",)

    def configure(self, setting: SettingView) -> None:
        blocks = (*self.hparams.shared_blocks, *self.hparams.blocks)
        if not self.hparams.blocks or len(set(blocks)) < len(blocks):
            raise UserError(f"{self.name} needs blocks, and each block may have one prefix.")
        encoder, self.has_begun = self.open_transformer(), False
        self.prefixes = encoder.add_prompts(DualPrefixes(self.hparams, encoder, self.generator))

    def on_task_start(self, task_id: int) -> None:
        if self.has_begun:
            self.prefixes.add_task(self.generator)
        self.has_begun = True

    def extra_loss(self, step: Step) -> Loss:
        similarity = step.forward_pass.extra("dualprompt").mean()
        return Loss(self.name, -self.hparams.coefficient * similarity)
