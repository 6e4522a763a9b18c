"""Proximal policy optimisation (Schulman et al., 2017).

The actor maximises min(ρA, clip(ρ, 1 − ε, 1 + ε)·A), where ρ = π(a|s) / π_old(a|s), in several
epochs of minibatches over each rollout.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from sequoia_like.core.batch import Actions
from sequoia_like.core.distributions import Distribution, Prediction
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction, Positive
from sequoia_like.core.search import DISCOUNTS, GAE_LAMBDAS, tunable
from sequoia_like.methods.agents.shared.actor_critic import ActorCriticHead
from sequoia_like.methods.baseline.method import BaselineMethod
from sequoia_like.methods.data.feeds import Portion
from sequoia_like.methods.data.minibatches import minibatches
from sequoia_like.methods.driver.routine import Routine
from sequoia_like.methods.rollouts.cuts import Cut, FixedLength
from sequoia_like.settings import ContinualRLSetting


def probability_ratio(policy: Distribution, actions: Actions) -> Tensor:
    """π(a|s) over the probability that the action had when it was taken."""
    assert isinstance(actions, Prediction)
    return (policy.log_prob(actions.y_pred) - actions.distribution.log_prob(actions.y_pred)).exp()


class Epochs(Routine):
    def learn(self, portion: Portion, most: int) -> Iterator[Loss]:
        options = self.options
        length = getattr(options, "sequence_length", 1)
        for left in reversed(range(options.epochs)):
            for rows in minibatches(portion, options.minibatch_size, length, self.generator):
                yield self.updater.update(rows, is_new=not left)


class PPOHead(ActorCriticHead):
    @dataclass
    class HParams(ActorCriticHead.HParams):
        # The discount factor.
        gamma: Fraction = tunable(0.98, choices=DISCOUNTS)
        # The number of steps that each parallel environment contributes to a rollout.
        rollout_length: Count = 128
        # The number of epochs of training on each rollout.
        epochs: Count = 10
        # The number of transitions in each minibatch.
        minibatch_size: Count = 256
        # The clipping range, epsilon: how far the probability ratio may move from 1 before the
        # surrogate objective clips it.
        clip_range: Positive = tunable(0.2, low=0.1, high=0.4)
        # The lambda of generalised advantage estimation (GAE). 1 gives plain n-step returns, and
        # lower values rely more on the critic.
        gae_lambda: Fraction = tunable(0.9, choices=GAE_LAMBDAS)
        # Standardise the advantages of each rollout.
        normalize_advantages: bool = True
        # For a recurrent policy, the maximum number of steps of backpropagation through time.
        sequence_length: Count = 16

    loss_name = "ppo"
    routine = Epochs
    learner_defaults: ClassVar[dict[str, Any]] = ActorCriticHead.learner_defaults | {
        "learning_rate": 2e-3,
        "lr_schedule": "linear",
    }

    def make_cut(self, lanes: int) -> Cut:
        return FixedLength(lanes, self.hparams.rollout_length)

    def objective(self, policy: Distribution, actions: Actions, advantages: Tensor) -> Tensor:
        ratio, margin = probability_ratio(policy, actions), self.hparams.clip_range
        return torch.minimum(ratio * advantages, ratio.clamp(1 - margin, 1 + margin) * advantages)


class PPO(BaselineMethod, target_setting=ContinualRLSetting):
    """Proximal policy optimisation (PPO): the baseline with a PPO head."""

    fixed_head = "ppo"
