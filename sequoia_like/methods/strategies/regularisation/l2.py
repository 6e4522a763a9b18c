"""Stay near the weights at the task's start: λ Σ over tensors of ‖θ − θ*‖_p."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from sequoia_like.core.loss import Loss
from sequoia_like.core.options import AtLeastOne, NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.weights import carried_over, renamed_keys
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.consolidating import ConsolidatingStrategy


class L2(ConsolidatingStrategy):
    """Regularisation that penalises the distance from the weights at the task's start."""

    @dataclass
    class HParams(ConsolidatingStrategy.HParams):
        # The regularisation strength, lambda.
        coefficient: NonNegative = tunable(0.1, low=1e-3, high=10, log=True)
        # The order of the norm, p. The norm is not squared.
        distance_norm: AtLeastOne = 2.0

    saved = ("anchors",)
    acts_on_weights = True

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        self.parameters = dict(self.learner.named_parameters())
        self.anchors: dict[str, Tensor] = {}

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        self.parameters = now = dict(self.learner.named_parameters())
        anchors = renamed_keys(self.anchors, renamed)
        self.anchors = carried_over(anchors, {name: now[name] for name in anchors if name in now})

    def on_task_end(self, sample: Rows | None) -> None:
        self.anchors = {
            name: p.detach().clone() for name, p in self.learner.protected_parameters().items()
        }

    def extra_loss(self, step: Step) -> Loss | None:
        if not self.anchors:
            return None
        # Unlike a root of a sum, torch's norm has the gradient 0 at θ = θ*.
        distances = [
            torch.linalg.vector_norm(self.parameters[name] - anchor, self.hparams.distance_norm)
            for name, anchor in self.anchors.items()
        ]
        return Loss(self.name, self.hparams.coefficient * torch.stack(distances).sum())
