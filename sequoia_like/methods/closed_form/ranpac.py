"""RanPAC's classifier (McDonnell et al., 2023): ridge regression on h = ReLU(f·R), R random.

W = (Σhhᵀ + λI)⁻¹ Σhyᵀ on centred h and y, so that the intercept is free. λ is `ridge` times h's
mean variance, which makes it independent of the features' scale. The paper's search sets λ itself:
after each task, to the power of ten that best predicts a fifth of that task from the rest.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from sequoia_like.core.environment import Environment
from sequoia_like.core.errors import NotApplicable
from sequoia_like.core.options import Count, Positive
from sequoia_like.core.search import tunable
from sequoia_like.core.seeding import torch_generator
from sequoia_like.core.view import SettingView
from sequoia_like.methods.closed_form.base import ClosedFormMethod, Sums

_PENALTIES = [10.0**power for power in range(-8, 9)]


def best_penalty(h: Tensor, y: Tensor) -> float:
    """The λ with the least squared error on the last fifth of the rows, if fitted on the others."""
    count = int(0.8 * len(h))
    h, y = h - h[:count].mean(0), y - y[:count].mean(0)
    # One decomposition serves every λ.
    left, values, right = torch.linalg.svd(h[:count], full_matrices=False)
    held_out, fitted = h[count:] @ right.T, left.T @ y[:count]

    def error(penalty: float) -> float:
        return float(
            (held_out * (values / (values**2 + penalty)) @ fitted - y[count:]).square().sum()
        )

    return min(_PENALTIES, key=error)


class RanPAC(ClosedFormMethod, name="ranpac"):
    """Ridge regression on a random projection of frozen features."""

    @dataclass
    class HParams(ClosedFormMethod.HParams):
        # The dimension of the random projection. Memory use grows with its square.
        projection_size: Count = 3000
        # The regularisation strength of the ridge regression.
        ridge: Positive = tunable(100.0, low=0.01, high=1e6, log=True)
        # Choose the regularisation strength after each task, on a held-out fifth of its samples.
        search_ridge: bool = False

        when_absent = {"search_ridge": False}

    action_spaces = (Discrete, Box)
    saved = ("projection", "penalty", "_of_task")
    when_absent: ClassVar[dict[str, Any]] = {"penalty": None, "_of_task": []}

    def unused_options(self, options: Any) -> dict[str, str]:
        return {"ridge": "with search_ridge, which chooses it"} if options.search_ridge else {}

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        shape = (self.feature_size, self.hparams.projection_size)
        generator = torch_generator(setting.seed, "projection")
        self.projection = torch.randn(shape, generator=generator).double().to(setting.device)
        if self.hparams.search_ridge and not setting.assumptions.boundaries_told:
            raise NotApplicable("search_ridge does not apply here: it needs the task boundaries.")
        # The λ that the latest search chose, and the features and targets for the next one.
        self.penalty: float | None = None
        self._of_task: list[tuple[Tensor, Tensor]] = []

    def take(self, features: Tensor, y: Tensor) -> None:
        super().take(features, y)
        self._of_task += [(features, y)] if self.hparams.search_ridge else []

    def fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        super().fit(train_env, valid_env)
        if self._of_task:
            # The stream has shuffled them.
            features, y = map(torch.cat, zip(*self._of_task, strict=True))
            self.penalty = best_penalty(self.lift(features), y) if len(y) > 2 else self.penalty
            self._of_task, self._solution = [], None

    def lift(self, features: Tensor) -> Tensor:
        return (features @ self.projection).relu_()

    def further_sums(self, h: Tensor) -> Sums:
        return {"h": h.sum(0), "hh": h.T @ h}

    def solve(self, sums: Sums) -> tuple[Tensor, Tensor]:
        mean_h, mean_y = sums["h"] / sums["rows"], sums["y"] / sums["rows"]
        scatter = sums["hh"].addr(sums["h"], mean_h, alpha=-1)
        variance = scatter.diagonal().mean() / sums["rows"]
        # After a single row there is no variance, and only the intercept to fit.
        variance = variance.clamp(min=1e-10 * mean_h.square().mean() + 1e-100)
        scatter.diagonal().add_(self.penalty or self.hparams.ridge * variance)
        weights = torch.linalg.solve(scatter, sums["hy"].addr(sums["h"], mean_y, alpha=-1))
        return weights, mean_y - mean_h @ weights
