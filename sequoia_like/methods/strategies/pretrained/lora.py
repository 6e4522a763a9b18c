"""Low-rank adaptation (Hu et al., 2022) of a frozen transformer.

A projection's weight W becomes W + (α/r)·BA, where A has r rows and B starts at 0. With a pair for
each task, the earlier pairs are frozen, and all are summed, so no task label is needed.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.errors import UserError
from sequoia_like.core.options import Count, Positive, ShareBelowOne
from sequoia_like.core.view import SettingView
from sequoia_like.methods.encoders.transformer.branches import LowRank
from sequoia_like.methods.strategies.base import Strategy


class LowRankStrategy(Strategy):
    """It has a branch, as yet without a pair, beside the chosen projections of every block."""

    @dataclass
    class HParams:
        # The rank of each pair of matrices, r.
        rank: Count = 8
        # The pairs' product is scaled by alpha / rank.
        alpha: Positive = 32.0
        # The dropout on the pairs' input.
        dropout: ShareBelowOne = 0.1
        # The projections of each block's attention that are adapted.
        layers: tuple[Literal["query", "key", "value"], ...] = ("query", "value")

    role = "adapts"

    def configure(self, setting: SettingView) -> None:
        options, transformer = self.hparams, self.open_transformer()
        if not options.layers or len(set(options.layers)) < len(options.layers):
            raise UserError(f"{self.name}.layers must name some projections, each once.")
        make = partial(LowRank, scale=options.alpha / options.rank, dropout=options.dropout)
        self.branches = [
            transformer.add_branch(block, place, make)
            for block in range(transformer.depth)
            for place in options.layers
        ]

    def add_pairs(self) -> None:
        for branch in self.branches:
            branch.add_pair(self.hparams.rank, self.generator)


class LoRA(LowRankStrategy, name="lora"):
    """Low-rank adaptation of a frozen transformer, with one pair or one for each task."""

    @dataclass
    class HParams(LowRankStrategy.HParams):
        # Train one pair through all tasks (shared), or a new one in each task (per_task).
        pairs: Literal["shared", "per_task"] = "shared"

    needs = Needs("sl", transformer=True)

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        if self.hparams.pairs == "shared":
            self.add_pairs()
        elif not setting.assumptions.fit_per_task:
            raise UserError(f"{self.name}.pairs per_task needs tasks that come one at a time.")

    def on_task_start(self, task_id: int) -> None:
        if self.hparams.pairs == "per_task":
            self.add_pairs()
