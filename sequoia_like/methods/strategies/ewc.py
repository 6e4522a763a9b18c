"""Elastic weight consolidation (Kirkpatrick et al., 2017).

Penalty: (λ/2) Σ_tasks Σ F (θ − θ*)², with F = mean_x E_{a∼p(·|x)} [(∂ log p(a|x))²].
"""

from dataclasses import dataclass

from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, NonNegative
from sequoia_like.core.view import SettingView
from sequoia_like.methods.driver.rows import Rows
from sequoia_like.methods.driver.strategy import Step
from sequoia_like.methods.strategies.consolidating import Consolidating
from sequoia_like.methods.strategies.fisher import exact_fisher
from sequoia_like.methods.strategies.quadratic import QuadraticPenalty

DEFAULT_COEFFICIENTS = {"sl": 10_000.0, "rl": 100.0}


class EWC(Consolidating):
    """Elastic weight consolidation, with the exact Fisher."""

    @dataclass
    class HParams(Consolidating.HParams):
        # The strength, lambda. Unset: 10000 in SL, 100 in RL.
        coefficient: NonNegative | None = None
        # Rows of each task that the Fisher is averaged over.
        fisher_samples: Count = 1000

    saved = ("penalty",)

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        if self.hparams.coefficient is None:
            self.hparams.coefficient = DEFAULT_COEFFICIENTS[setting.assumptions.kind]
        self.sample_size = self.hparams.fisher_samples
        self.penalty = QuadraticPenalty(self.learner)

    def on_task_end(self, sample: Rows | None) -> None:
        assert sample is not None
        self.penalty.add(exact_fisher(self.learner, sample.observations))

    def extra_loss(self, step: Step) -> Loss | None:
        return (
            Loss(self.name, self.hparams.coefficient / 2 * self.penalty()) if self.penalty else None
        )
