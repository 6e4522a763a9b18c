"""SAC over skills, with −KL(π ‖ prior) in place of the entropy.

The actor's outputs are added to the prior's, and start at 0: the policy starts as the prior.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from sequoia_like.core.batch import Actions, ForwardPass, Inputs, Observations, Rewards
from sequoia_like.core.distributions import Distribution, Normal, Prediction, distribution_of
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Fraction, Index, NonNegative, Positive, Share
from sequoia_like.core.search import DISCOUNTS, tunable
from sequoia_like.methods.agents.sac import SoftHead
from sequoia_like.methods.agents.shared.off_policy import OffPolicyModel
from sequoia_like.methods.baseline.heads.base import HeadSpec
from sequoia_like.methods.hierarchy.base import HighLevelRoutine
from sequoia_like.methods.hierarchy.skills import SkillModel, state_of, unit_normal
from sequoia_like.methods.networks.learner import Learner

# The critics see a skill z as tanh(z / this), so that they never extrapolate far.
SKILL_RANGE = 3.0
_MOST_DIVERGENCE = 100.0


@dataclass(frozen=True, eq=False)
class Guided(Normal):
    prior: Normal


class GuidedHead(SoftHead):
    @dataclass
    class HParams(SoftHead.HParams):
        # The discount factor, applied once for each skill.
        gamma: Fraction = tunable(0.99, choices=DISCOUNTS)
        # The number of gradient updates for each environment step (update-to-data ratio).
        updates_per_step: Positive = 0.1
        # The number of initial steps that use skills from the prior and make no updates. This
        # starts again at each known task boundary. Unset: 1000, or a fifth of the step budget if
        # that is less.
        warmup_steps: Index | None = None
        # The initial temperature, alpha: the weight of the KL divergence from the skill prior.
        temperature: Positive = 0.1
        # The divergence from the skill prior that the temperature aims for, delta.
        target_divergence: NonNegative = tunable(1.0, low=0.1, high=10, log=True)
        # The initial probability that a skill is drawn from the prior during training.
        omega: Fraction = 1.0
        # The final probability that a skill is drawn from the prior. It is annealed linearly from
        # omega.
        final_omega: Fraction = 0.0
        # The fraction of training over which omega is annealed. This starts again at each known
        # task boundary.
        omega_share: Share = 0.2
        common_names = {"omega_share": "exploration_share"}
        # The number of initial updates in which the actor minimises only its divergence from the
        # prior. This starts again at each known task boundary.
        delay: Index = 100

    action_spaces = (Box,)
    loss_name = "spirl"
    is_delayed = False

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        self.target_entropy = -self.hparams.target_divergence
        for parameter in self.actor[-1].parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        unused = super().unused_options(hparams, multihead)
        if not hparams.learn_temperature:
            unused["target_divergence"] = "without learn_temperature"
        if hparams.omega == hparams.final_omega:
            unused["omega_share"] = "where omega stays the same"
        return unused

    def squash(self, sample: Tensor) -> Tensor:
        return (sample / SKILL_RANGE).tanh()

    def to_environment(self, sample: Tensor) -> Tensor:
        return sample

    def entropy_at(self, policy: Guided, u: Tensor) -> Tensor:
        return -policy.kl(policy.prior).clamp(max=_MOST_DIVERGENCE)  # type: ignore[arg-type]

    def uniform(self, policy: Any, generator: torch.Generator) -> Tensor:
        return policy.prior.sample(generator)

    def explore(self, policy: Guided, generator: torch.Generator, learner: Learner) -> Tensor:
        options = self.hparams
        moved = min(learner.progress.in_fit / options.omega_share, 1)
        omega = options.omega + moved * (options.final_omega - options.omega)
        by_prior = torch.rand(policy.batch_size, 1, generator=generator) < omega
        return torch.where(by_prior, policy.prior.sample(generator), policy.sample(generator))

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        loss, policy = (
            super().get_loss(forward_pass, actions, rewards),
            distribution_of(forward_pass),
        )
        divergence = policy.kl(policy.prior).mean()  # type: ignore[attr-defined]
        if self.is_delayed:
            loss = Loss.of_terms(
                loss.name, {"critic": loss.losses["critic"].loss, "actor": divergence}
            )
        return loss + Loss(loss.name, metrics={"divergence": divergence})


class GuidedModel(OffPolicyModel):
    """It holds the skills, frozen. They see raw states, which they standardise themselves."""

    skills: SkillModel
    has_learned_prior: bool

    def _guided(self, offsets: Any, x: Inputs) -> Guided:
        if self.has_learned_prior:
            prior = self.skills.prior(state_of(x))
        else:
            prior = unit_normal(offsets.mean)
        return Guided(prior.mean + offsets.mean, prior.log_std + offsets.log_std, prior)

    def forward(self, observations: Observations) -> ForwardPass:
        forward_pass = super().forward(observations)
        policy = self._guided(distribution_of(forward_pass), observations.x)
        return replace(forward_pass, actions=Prediction(self.to_environment(policy.mean), policy))

    def distribution(self, x: Inputs, task: int) -> Distribution:
        return self._guided(super().distribution(x, task), x)

    def head_distribution(self, forward_pass: ForwardPass, task: int) -> Distribution:
        offsets = super().head_distribution(forward_pass, task)
        return self._guided(offsets, forward_pass.observations.x)


class SkillRoutine(HighLevelRoutine):
    def update(self) -> Loss:
        heads: Any = self.learner.heads
        # Only for this update: a strategy's phase at the task's end trains on the whole loss.
        for head in heads:
            head.is_delayed = self.updates <= self.options.delay
        loss = super().update()
        for head in heads:
            head.is_delayed = False
        return loss
