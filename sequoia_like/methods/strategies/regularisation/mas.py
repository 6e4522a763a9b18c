"""Memory aware synapses (Aljundi et al., 2018).

At a task's end Ω += mean_x |∂‖f(x)‖² / ∂θ|, with f the active logits, or a Normal's mean.
Penalty: λ Σ Ω (θ − θ*)², θ* from the last task's end.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from sequoia_like.core.distributions import Distribution
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.consolidating import ConsolidatingStrategy
from sequoia_like.methods.strategies.maths.per_example import Measure, mean_gradient_sizes
from sequoia_like.methods.strategies.maths.quadratic import QuadraticPenalty


def _squared_norm(distribution: Distribution, answers: Tensor) -> Tensor:
    return distribution.outputs().square().sum(-1, keepdim=True)


SENSITIVITY = Measure(_squared_norm, size=Tensor.abs)


class MAS(ConsolidatingStrategy):
    """Memory aware synapses: protect the weights that the outputs are sensitive to."""

    @dataclass
    class HParams(ConsolidatingStrategy.HParams):
        # The regularisation strength, lambda.
        coefficient: NonNegative = tunable(1.0, low=1e-3, high=100, log=True)
        # The number of samples of each task used to estimate the importance of the weights.
        samples: Count = 1000

    saved = ("penalty",)
    acts_on_weights = True

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        self.sample_size = self.hparams.samples
        self.penalty = QuadraticPenalty(self.learner)

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        self.penalty.follow(renamed)

    def on_task_end(self, sample: Rows | None) -> None:
        assert sample is not None
        self.penalty.add_and_move(
            mean_gradient_sizes(self.learner, sample.observations, SENSITIVITY)
        )

    def extra_loss(self, step: Step) -> Loss | None:
        return Loss(self.name, self.hparams.coefficient * self.penalty()) if self.penalty else None
