"""Orthogonal low-rank adaptation (O-LoRA; Wang et al., 2023).

Each task has a new pair B, A, as in `lora`. Penalty: λ Σ over layers of Σ |A_old Aᵀ|, entry by
entry, where A_old stacks the earlier tasks' A. That is the form in the authors' code.
"""

from dataclasses import dataclass

import torch

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.pretrained.lora import LowRankStrategy


class OLoRA(LowRankStrategy, name="olora"):
    """O-LoRA: a low-rank pair for each task, kept orthogonal to the earlier tasks' pairs."""

    @dataclass
    class HParams(LowRankStrategy.HParams):
        # The weight of the orthogonality loss, lambda. The loss is a sum, so it grows with the
        # network's depth and the rank.
        coefficient: NonNegative = tunable(0.5, low=0.01, high=5, log=True)

    needs = Needs("sl", boundaries=True, transformer=True)

    def on_task_start(self, task_id: int) -> None:
        self.add_pairs()

    def extra_loss(self, step: Step) -> Loss | None:
        overlaps = [
            (torch.cat(old) @ new.T).abs().sum()
            for *old, new in (branch.downs for branch in self.branches)
            if old
        ]
        return Loss(self.name, self.hparams.coefficient * sum(overlaps)) if overlaps else None
