"""Synaptic intelligence (Zenke et al., 2017).

After each step ω += −g·Δθ, with Δθ the optimiser's real step. At a task's end
Ω += max(ω, 0) / ((θ_end − θ_start)² + ξ). Penalty: c Σ Ω (θ − θ*)², θ* from the last task's end.
A negative Ω would reward leaving θ* without bound.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from sequoia_like.core.loss import Loss
from sequoia_like.core.options import NonNegative, Positive
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.weights import carried_over, keep_shadows, renamed_keys
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.consolidating import ConsolidatingStrategy
from sequoia_like.methods.strategies.maths.quadratic import QuadraticPenalty


class SI(ConsolidatingStrategy):
    """Synaptic intelligence: protect the weights that lowered the loss."""

    @dataclass
    class HParams(ConsolidatingStrategy.HParams):
        # The regularisation strength, c.
        coefficient: NonNegative = tunable(1.0, low=0.01, high=1e4, log=True)
        # The damping term, xi. It keeps the importance finite for weights that hardly moved.
        damping: Positive = 0.1
        # The gradient in the path integral: task leaves out SI's own penalty, and total includes
        # it.
        gradient: Literal["task", "total"] = "task"

    saved = ("penalty", "start")
    goes_first = True
    acts_on_weights = True

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        self.parameters = self.learner.parameters_of("actor", trained=False)
        self.penalty = QuadraticPenalty(self.learner)
        # In a module, so that early stopping takes ω back together with the weights.
        self.paths = nn.Module()
        self.start: dict[str, Tensor] = {}
        self._begin_path()

    def modules(self) -> nn.Module:
        return self.paths

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        actor = self.learner.parameters_of("actor", trained=False, frozen=True)
        self.parameters = keep_shadows(self.paths, actor, renamed, torch.zeros_like)
        self.start = carried_over(renamed_keys(self.start, renamed), self.parameters)
        self.penalty.follow(renamed)

    def _path(self, name: str) -> Tensor:
        return self.paths.get_buffer(name.replace(".", "/"))

    def _begin_path(self) -> None:
        for name, parameter in self.parameters.items():
            self.paths.register_buffer(name.replace(".", "/"), torch.zeros_like(parameter))
        self.start = {name: p.detach().clone() for name, p in self.parameters.items()}

    def extra_loss(self, step: Step) -> Loss | None:
        return Loss(self.name, self.hparams.coefficient * self.penalty()) if self.penalty else None

    def edit_gradients(self, step: Step) -> None:
        self._before: dict[str, tuple[Tensor, Tensor]] = {}
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                gradient = parameter.grad.clone()
                if self.hparams.gradient == "task" and name in self.penalty.weights:
                    gradient -= self.hparams.coefficient * self.penalty.gradient(name)
                self._before[name] = (parameter.detach().clone(), gradient)

    def after_step(self, step: Step) -> None:
        for name, (before, gradient) in self._before.items():
            # With loss scaling, a step whose gradient overflows is skipped.
            gradient.nan_to_num_(0, 0, 0)
            self._path(name).addcmul_(gradient, before.sub_(self.parameters[name].detach()))

    def on_task_end(self, sample: Rows | None) -> None:
        importance = {}
        for name, parameter in self.learner.protected_parameters().items():
            moved = (parameter.detach() - self.start[name]).square()
            importance[name] = self._path(name).clamp(min=0) / (moved + self.hparams.damping)
        self.penalty.add_and_move(importance)
        self._begin_path()
