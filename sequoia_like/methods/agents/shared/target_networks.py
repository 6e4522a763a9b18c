"""Target networks and average policies: copies of the weights that follow by Polyak averaging."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import ForwardPass
from sequoia_like.core.distributions import distribution_of
from sequoia_like.methods.baseline.model import BaselineModel
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.torch_internals import lerp_each
from sequoia_like.methods.networks.weights import WeightSwap, keep_shadows

T = TypeVar("T")


class TargetNetworkModel(BaselineModel):
    """The copies are buffers, so they are saved, moved and restored with the weights."""

    def make_target_networks(self) -> None:
        """Call this when the strategies have added their modules."""
        # Checkpoints know the copies by this attribute's name.
        self.trailing = nn.Module()
        self._follow({})

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        super().on_parameters_changed(renamed)
        self._follow(renamed)

    def _follow(self, renamed: Mapping[str, str]) -> None:
        followed = keep_shadows(self.trailing, dict(self.named_parameters()), renamed, Tensor.clone)
        self._followed: list[Tensor] = list(followed.values())
        self._swap = WeightSwap(self, followed)

    def stored_bytes(self) -> int:
        return sum(copy.nbytes for copy in self.trailing.buffers())

    @torch.no_grad()
    def polyak_update(self, tau: float) -> None:
        """θ̄ ← θ̄ + τ·(θ − θ̄)."""
        lerp_each(list(self.trailing.buffers()), self._followed, tau)

    def with_target_weights(self, function: Callable[[], T]) -> T:
        """Call `function` with the copies in place of the parameters."""
        return self._swap.call(list(self.trailing.buffers()), function)

    def diagnose(self, forward_pass: ForwardPass, rows: Rows) -> dict[str, Any]:
        target = distribution_of(self.with_target_weights(lambda: self(rows.observations)))
        divergence = target.kl(distribution_of(forward_pass)).mean()
        return super().diagnose(forward_pass, rows) | {"kl_to_target": divergence}
