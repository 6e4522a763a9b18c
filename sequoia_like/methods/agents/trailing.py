"""Target networks and average policies: weights that follow the learner's at a distance."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import ForwardPass
from sequoia_like.core.distributions import distribution_of
from sequoia_like.methods.baseline.model import BaselineModel
from sequoia_like.methods.driver.rows import Rows

T = TypeVar("T")


class TrailingModel(BaselineModel):
    """The copies are buffers, so they are saved, moved and restored with the weights."""

    def start_trailing(self) -> None:
        """Call this when the strategies have added their modules."""
        self._followed = [p for p in self.parameters() if p.requires_grad]
        places = {parameter: place for place, parameter in enumerate(self._followed)}
        # Found once, since `with_weights` would search all modules in each update.
        self._slots: list[tuple[dict[str, Any], str, int]] = [
            (module._parameters, name, places[parameter])
            for module in self.modules()
            for name, parameter in module._parameters.items()
            if parameter in places
        ]
        self.trailing = nn.Module()
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                self.trailing.register_buffer(name.replace(".", "/"), parameter.detach().clone())

    @property
    def _copies(self) -> list[Any]:
        return [*self.trailing._buffers.values()]

    @torch.no_grad()
    def catch_up(self, share: float) -> None:
        """θ̄ ← θ̄ + share·(θ − θ̄)."""
        torch._foreach_lerp_(self._copies, [*self._followed], share)

    def _use(self, weights: Sequence[Tensor]) -> None:
        for parameters, name, place in self._slots:
            parameters[name] = weights[place]

    def as_trailing(self, function: Callable[[], T]) -> T:
        """Call `function` with the copies in place of the parameters."""
        self._use(self._copies)
        try:
            return function()
        finally:
            self._use(self._followed)

    def diagnose(self, forward_pass: ForwardPass, rows: Rows) -> dict[str, Any]:
        target = distribution_of(self.as_trailing(lambda: self(rows.observations)))
        divergence = target.kl(distribution_of(forward_pass)).mean()
        return super().diagnose(forward_pass, rows) | {"kl_to_target": divergence}
