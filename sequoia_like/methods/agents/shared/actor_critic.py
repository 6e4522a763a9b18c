"""What the on-policy heads with a state-value critic share."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.batch import Actions, ForwardPass, Observations, Rewards
from sequoia_like.core.distributions import Distribution, distribution_of
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import NonNegative
from sequoia_like.core.spaces import flat_size
from sequoia_like.methods.agents.shared.actor import ActorHead, MemoryOptions
from sequoia_like.methods.baseline.heads.base import HeadSpec
from sequoia_like.methods.data.recurrent_state import STATE, has_memory, without_memory
from sequoia_like.methods.data.rows import Rollout, Targets
from sequoia_like.methods.networks.layers import (
    FlattenInputs,
    dense_layers,
    initialise_orthogonally,
)
from sequoia_like.methods.networks.learner import Network
from sequoia_like.methods.networks.torch_internals import Chain
from sequoia_like.methods.rollouts.returns import advantages, standardised


class ActorCriticHead(ActorHead):
    """Loss: −(the subclass's objective) + c_critic·(R − V)² − c_entropy·H, where R = A + V.

    A subclass has the options `gae_lambda` and `normalize_advantages`.
    """

    @dataclass
    class HParams(MemoryOptions, ActorHead.HParams):
        # The weight of the value loss, which is the critic's squared error.
        critic_loss_coef: NonNegative = 0.5
        # Whether the critic shares the actor's encoder, or has a separate MLP. Unset: separate with
        # the mlp encoder, and otherwise shared.
        critic: Literal["shared", "separate"] | None = None

    has_critic = True
    loss_name = "a2c"

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        self.hparams.critic = self.hparams.critic or (
            "shared" if spec.mlp_hidden is None else "separate"
        )
        if self.hparams.critic == "shared":
            self.critic = self.make_network(1)
        else:
            hidden = spec.mlp_hidden or ActorHead.learner_defaults["hidden"]
            sizes = [flat_size(spec.observation_space) + spec.memory_size, *hidden]
            layers = dense_layers(sizes, spec.activation)
            self.critic = Chain(FlattenInputs(), *layers, nn.Linear(hidden[-1], 1))
        initialise_orthogonally(self.critic, output_gain=1)

    @classmethod
    def uses_activation(cls, hparams: Any) -> bool:
        return super().uses_activation(hparams) or hparams.critic == "separate"

    def value(self, observations: Observations, representations: Tensor) -> Tensor:
        x: Any = representations if self.hparams.critic == "shared" else observations.x
        if self.hparams.critic == "separate" and self.spec.memory_size:
            # It reads the state that the actor had before this step, and cannot change it.
            state = x[STATE] if has_memory(x) else torch.zeros_like(representations)
            x = torch.cat([FlattenInputs()(without_memory(x)), state], 1)
        return self.critic(x).squeeze(1).float()

    @property
    def critic_reads_encoder(self) -> bool:
        return self.hparams.critic == "shared" or bool(self.spec.memory_size)

    def horizon(self) -> int | None:
        """The most steps that an advantage looks ahead. None: to the rollout's end."""
        return None

    def targets(self, rollout: Rollout) -> Targets:
        options = self.hparams
        assert rollout.values is not None
        estimates = advantages(rollout, options.gamma, options.gae_lambda, self.horizon())
        signal = (
            standardised(estimates, rollout.own_used) if options.normalize_advantages else estimates
        )
        return Targets(estimates + rollout.values, advantages=signal)

    def objective(self, policy: Distribution, actions: Actions, advantages: Tensor) -> Tensor:
        """What the actor maximises, for each row."""
        return advantages * policy.log_prob(actions.y_pred)

    def loss_of(
        self, network: Network, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        assert isinstance(rewards, Targets) and actions is not None
        assert rewards.advantages is not None
        options, weights, terms = self.hparams, rewards.weights, {}

        def mean(values: Tensor) -> Tensor:
            return (values if weights is None else weights * values).mean()

        if network != "critic":
            policy = distribution_of(forward_pass)
            terms["actor"] = -mean(self.objective(policy, actions, rewards.advantages))
            if options.entropy_loss_coef:
                terms["entropy"] = -options.entropy_loss_coef * mean(policy.entropy())
        if network != "actor":
            values = self.value(forward_pass.observations, forward_pass.representations)
            error = (
                F.mse_loss(values, rewards.y)
                if weights is None
                else mean((rewards.y - values).square())
            )
            terms["critic"] = options.critic_loss_coef * error
        return Loss.of_terms(self.loss_name, terms)

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        return self.loss_of("both", forward_pass, actions, rewards)
