"""Elastic weight consolidation (Kirkpatrick et al., 2017).

Penalty: (λ/2) Σ_tasks Σ F (θ − θ*)², with F = mean_x E_{a∼p(·|x)} [(∂ log p(a|x))²].
Online EWC (Schwarz et al., 2018) has F ← γF + F_new, and one θ*, from the last task's end.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction, NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.consolidating import ConsolidatingStrategy
from sequoia_like.methods.strategies.maths.fisher import (
    empirical_fisher,
    exact_fisher,
    sampled_fisher,
)
from sequoia_like.methods.strategies.maths.quadratic import QuadraticPenalty

DEFAULT_COEFFICIENTS = {"sl": 10_000.0, "rl": 100.0}


class EWC(ConsolidatingStrategy):
    """Elastic weight consolidation, with the exact Fisher information; also online EWC."""

    @dataclass
    class HParams(ConsolidatingStrategy.HParams):
        # The regularisation strength, lambda. Unset: 10000 in SL, and 100 in RL.
        coefficient: NonNegative | None = tunable(None, low=1, high=1e7, log=True)
        # The number of samples of each task used to estimate the Fisher information.
        samples: Count = 1000
        # How the Fisher information is estimated: exact weights all labels or actions by their
        # probability, sampled draws one from the model, and empirical uses those in the data.
        # With dreamer, the default is sampled.
        fisher: Literal["exact", "sampled", "empirical"] = "exact"
        # Set this for online EWC. It is the factor, gamma, by which the old Fisher information
        # decays. Unset: each task has its own penalty term.
        decay: Fraction | None = None

    saved = ("penalty",)
    acts_on_weights = True

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        if self.hparams.coefficient is None:
            self.hparams.coefficient = DEFAULT_COEFFICIENTS[setting.assumptions.kind]
        estimates = self.learner.fisher_estimates
        if self.hparams.fisher == "exact" and "fisher" not in self.given.keys() - self.optional:
            self.hparams.fisher = estimates[0]
        if self.hparams.fisher not in estimates:
            raise UserError(f"With this learner, {self.name}.fisher is {' or '.join(estimates)}.")
        self.sample_size = self.hparams.samples
        self.penalty = QuadraticPenalty(self.learner)

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        self.penalty.follow(renamed)

    def on_task_end(self, sample: Rows | None) -> None:
        assert sample is not None
        if self.hparams.fisher == "exact":
            fisher = exact_fisher(self.learner, sample.observations)
        elif self.hparams.fisher == "sampled":
            fisher = sampled_fisher(self.learner, sample.observations, self.generator)
        else:
            fisher = empirical_fisher(self.learner, sample)
        if self.hparams.decay is None:
            self.penalty.add(fisher)
        else:
            self.penalty.add_and_move(fisher, self.hparams.decay)

    def extra_loss(self, step: Step) -> Loss | None:
        return (
            Loss(self.name, self.hparams.coefficient / 2 * self.penalty()) if self.penalty else None
        )
