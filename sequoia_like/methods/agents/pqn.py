"""Parallelised Q-learning (Gallici et al., 2024): no replay, no target network, and layer norm.

Loss: ½(Q(s, a) − G)², in epochs of minibatches over each rollout. With m′ = max Q(s′, ·) by the
network that acted, G = r + γ(λG′ + (1 − λ)m′). Strategies see the softmax of Q.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from sequoia_like.core.batch import Actions, ForwardPass, Rewards
from sequoia_like.core.distributions import Distribution, categorical_of
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction
from sequoia_like.core.search import DISCOUNTS, tunable
from sequoia_like.methods.agents.ppo import Epochs
from sequoia_like.methods.agents.shared.q_values import EpsilonOptions, QHead
from sequoia_like.methods.baseline.heads.base import OutputHead
from sequoia_like.methods.baseline.method import BaselineMethod
from sequoia_like.methods.baseline.model import BaselineModel
from sequoia_like.methods.data.rows import Rollout, Targets
from sequoia_like.methods.rollouts.cuts import Cut, FixedLength
from sequoia_like.methods.rollouts.returns import lambda_returns
from sequoia_like.settings import ContinualRLSetting


class EpsilonGreedyEpochs(Epochs):
    def explore(self, distribution: Distribution, generator: torch.Generator) -> Tensor:
        head: Any = self.learner.heads[0]  # type: ignore[index]
        return head.explore(distribution, generator, self.learner)


class PQNModel(BaselineModel):
    def targets(self, rollout: Rollout) -> Rewards:
        options, acted = self.heads[0].hparams, rollout.actions
        values = acted.distribution.logits.amax(-1).roll(-1, 0)  # type: ignore[attr-defined]
        # The agent has acted in every other successor, and so has its values already.
        is_unvalued = rollout.ended.clone()
        is_unvalued[-1] = True
        successors = rollout.successors[is_unvalued].to(self.device)
        values[is_unvalued] = categorical_of(self(successors)).logits.amax(-1).cpu()
        valued = replace(rollout, next_values=values)
        return Targets(lambda_returns(valued, options.gamma, options.return_lambda))


class PQNHead(QHead):
    @dataclass
    class HParams(EpsilonOptions, OutputHead.HParams):
        # The discount factor.
        gamma: Fraction = tunable(0.99, choices=DISCOUNTS)
        # The lambda of the Q(lambda) return. 0 gives one-step Q-learning.
        return_lambda: Fraction = tunable(0.65, low=0.3, high=0.95)
        # The number of steps that each parallel environment contributes to a rollout.
        rollout_length: Count = 32
        # The number of epochs of training on each rollout.
        epochs: Count = 2
        # The number of transitions in each minibatch.
        minibatch_size: Count = 128

    routine = EpsilonGreedyEpochs
    learner_defaults: ClassVar[dict[str, Any]] = {
        "hidden": (128, 128),
        "layer_norm": True,
        "lr_schedule": "linear",
        "max_grad_norm": 10.0,
    }

    def make_cut(self, lanes: int) -> Cut:
        return FixedLength(lanes, self.hparams.rollout_length)

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        q = self.q_of(forward_pass, actions)
        return Loss("pqn", (q - rewards.y).square().mean() / 2)


class PQN(BaselineMethod, target_setting=ContinualRLSetting):
    """Parallelised Q-learning with Q(lambda) returns, without replay or a target network."""

    action_spaces = (Discrete,)
    fixed_head = PQNHead
    model_class = PQNModel
