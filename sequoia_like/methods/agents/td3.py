"""DDPG (Lillicrap et al., 2016) and TD3 (Fujimoto et al., 2018).

DDPG: V(s′) = Q̄(s′, π̄(s′)). Loss: (Q(s, a) − y)² − Q(s, π(s)), the last term for the actor alone.
TD3 has two critics and V(s′) = min Q̄(s′, clip(π̄(s′) + clip(noise))). Its actor and its targets
move only every `policy_delay` updates. Strategies see a Normal of deviation 1 around π(s).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from sequoia_like.core.batch import Actions, ForwardPass, Observations, Rewards
from sequoia_like.core.distributions import Normal, Prediction, distribution_of
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction, NonNegative
from sequoia_like.core.search import DISCOUNTS, tunable
from sequoia_like.methods.agents.shared.critics import Critics, bounded_size
from sequoia_like.methods.agents.shared.off_policy import OffPolicyHead, OffPolicyModel, Successors
from sequoia_like.methods.baseline.heads.base import HeadSpec
from sequoia_like.methods.baseline.method import BaselineMethod
from sequoia_like.methods.networks.learner import Learner, Network
from sequoia_like.methods.networks.modes import FreezeParameters
from sequoia_like.settings import ContinualRLSetting


class DDPGHead(OffPolicyHead):
    @dataclass
    class HParams(OffPolicyHead.HParams):
        # The discount factor.
        gamma: Fraction = tunable(0.98, choices=DISCOUNTS)
        # The standard deviation of the exploration noise on actions, which range from -1 to 1.
        exploration_noise: NonNegative = tunable(0.1, low=0.05, high=0.5)

    action_spaces = (Box,)
    loss_name = "ddpg"
    is_capturable = True
    has_q_critics = True
    nb_critics: ClassVar[int] = 1

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        self.actor = self.make_network(bounded_size(spec.action_space))
        self.critics = Critics(spec, self.nb_critics)

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        own = {"deterministic_evaluation": "with a deterministic actor"}
        return super().unused_options(hparams, multihead) | own

    def forward(self, observations: Observations, representations: Tensor) -> Prediction:
        mean = self.actor(representations).float().tanh()
        return Prediction(self.to_environment(mean), Normal(mean, torch.zeros_like(mean)))

    def explore(self, policy: Normal, generator: torch.Generator, learner: Learner) -> Tensor:
        noise = torch.randn(policy.mean.shape, generator=generator)
        return (policy.mean + self.hparams.exploration_noise * noise).clamp(-1, 1)

    @property
    def critic_reads_encoder(self) -> bool:
        return False

    def smoothed(self, actions: Tensor) -> Tensor:
        return actions

    def next_value(self, successors: Successors) -> Tensor:
        return successors.by_targets(
            lambda: self.critics(successors.x, self.smoothed(successors.policy().mean))
        ).amin(0)

    def loss_of(
        self, network: Network, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        assert actions is not None
        x = forward_pass.observations.x
        terms = {"critic": self.critic_loss(self.critics(x, actions.y_pred), rewards.y)}
        if network != "critic":
            with FreezeParameters([judge := self.critics[0]]):
                terms["actor"] = -judge(x, distribution_of(forward_pass).mode()).mean()
        return Loss.of_terms(self.loss_name, terms)

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        return self.loss_of("both", forward_pass, actions, rewards)

    def actor_parameters(self) -> Iterator[nn.Parameter]:
        return self.actor.parameters()

    def critic_outputs(self, observations: Observations, representations: Tensor) -> list[Tensor]:
        chosen = self(observations, representations).distribution.mode()
        return [self.critics(observations.x, chosen.detach())]

    def diagnose(self, forward_pass: ForwardPass, actions: Actions | None) -> dict[str, Tensor]:
        assert actions is not None
        return {"q": self.critics(forward_pass.observations.x, actions.y_pred).mean(0)}


class TD3Head(DDPGHead):
    @dataclass
    class HParams(DDPGHead.HParams):
        # The standard deviation of the noise on the target action (target policy smoothing).
        target_noise: NonNegative = 0.2
        # The target policy smoothing noise is clipped to plus or minus this value.
        target_noise_clip: NonNegative = 0.5
        # The number of critic updates for each actor update (delayed policy updates).
        policy_delay: Count = 2

    loss_name = "td3"
    is_capturable = True
    nb_critics = 2

    def smoothed(self, actions: Tensor) -> Tensor:
        noise, most = (
            self.hparams.target_noise * torch.randn_like(actions),
            self.hparams.target_noise_clip,
        )
        return (actions + noise.clamp(-most, most)).clamp(-1, 1)


class DDPG(BaselineMethod, target_setting=ContinualRLSetting):
    """Deep deterministic policy gradient, for continuous actions."""

    action_spaces = (Box,)
    fixed_head: ClassVar[type[DDPGHead]] = DDPGHead
    model_class = OffPolicyModel


class TD3(DDPG, name="td3"):
    """Twin delayed DDPG: twin critics, target policy smoothing and delayed actor updates."""

    fixed_head = TD3Head
