"""Interference-free low-rank adaptation (InfLoRA; Liang and Li, 2024).

Each block keeps an orthonormal basis M of the old tasks' inputs to its attention. With C the mean
of xxᵀ over a task's tokens, the task's A is the top r left singular vectors of (I − MMᵀ)C, over √3.
A is frozen, and only B trains, on the keys and the values. Afterwards M grows until it holds a
share ε = ε₀ + (1 − ε₀)(t − 1)/T of C's squared singular values.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.options import Count, ShareBelowOne
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.encoders.transformer.branches import LowRank, watching_tokens
from sequoia_like.methods.networks.modes import in_batches
from sequoia_like.methods.strategies.base import Strategy


def free_directions(moment: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """The left singular vectors of (I − MMᵀ)C, as columns, and their singular values."""
    vectors, values, _ = torch.linalg.svd(moment - basis @ (basis.T @ moment))
    # The others are arbitrary, and may lie within M.
    is_real = values > 1e-10 * moment.norm()
    return vectors[:, is_real], values[is_real]


def grown_basis(moment: Tensor, basis: Tensor, share: float) -> Tensor:
    vectors, values = free_directions(moment, basis)
    left_out = values.square().flip(0).cumsum(0).flip(0)
    return torch.cat([basis, vectors[:, left_out > (1 - share) * moment.square().sum()]], 1)


class InfLoRA(Strategy, name="inflora"):
    """InfLoRA: low-rank pairs that read only directions which the old tasks' inputs lack."""

    @dataclass
    class HParams:
        # The rank of each task's pair of matrices, r.
        rank: Count = 10
        # The share of the first task's input energy that is protected, epsilon. It rises toward 1.
        threshold: ShareBelowOne = 0.95

    needs = Needs("sl", boundaries=True, transformer=True)
    role = "adapts"
    masks_logits = True
    saved = ("bases",)
    sample_size = None

    def configure(self, setting: SettingView) -> None:
        transformer = self.open_transformer()
        if self.hparams.rank > transformer.width:
            raise UserError(f"{self.name}.rank is above the encoder's width, {transformer.width}.")
        self.keys, self.values = (
            [transformer.add_branch(block, place, LowRank) for block in range(transformer.depth)]
            for place in ("key", "value")
        )
        empty = torch.zeros(transformer.width, 0, dtype=torch.float64, device=setting.device)
        self.bases = [empty] * transformer.depth

    def _moments(self, rows: Rows) -> list[Tensor]:
        """Each block's Σ xxᵀ. Its scale plays no part."""
        sums = [basis.new_zeros(len(basis), len(basis)) for basis in self.bases]

        def add(block: int, tokens: Tensor) -> None:
            sums[block].addmm_(tokens.double().T, tokens.double())

        with watching_tokens(self.keys, add):
            in_batches(self.learner, self.learner.represent, rows.observations)
        return sums

    def prepare_task(self, rows: Rows) -> None:
        rank, moments = self.hparams.rank, self._moments(rows)
        for moment, basis, *pair in zip(moments, self.bases, self.keys, self.values, strict=True):
            down = free_directions(moment, basis)[0][:, :rank].T / 3**0.5
            if not len(down):
                warn(f"{self.name} has no free direction left in a block. Lower its threshold.")
            for branch in pair:
                branch.add_pair(rank, self.generator)
                branch.downs[-1].requires_grad_(False).zero_()[: len(down)].copy_(down)

    def on_task_end(self, sample: Rows | None) -> None:
        assert sample is not None
        first, ended = self.hparams.threshold, len(self.keys[0].downs) - 1
        grow = partial(grown_basis, share=first + (1 - first) * ended / self.setting.nb_fits)
        self.bases = list(map(grow, self._moments(sample), self.bases))
