"""Advantage actor-critic (Mnih et al., 2016), with generalised advantages (Schulman et al., 2016).

Loss: c_actor·(−sg(A) log π) + c_critic·(R − V)² − c_entropy·H, where R = A + V.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from sequoia_like.core.batch import Actions, ForwardPass, Observations, Rewards
from sequoia_like.core.distributions import Prediction
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction, NonNegative
from sequoia_like.methods.baseline.heads.actor import EPISODE_OPTIONS, ActorHead
from sequoia_like.methods.baseline.heads.base import HeadSpec
from sequoia_like.methods.baseline.heads.returns import advantages, standardised
from sequoia_like.methods.driver.cuts import Cut, FixedLength
from sequoia_like.methods.driver.rows import Rollout, Targets
from sequoia_like.methods.encoders.built_in import mlp
from sequoia_like.methods.encoders.layers import initialise_orthogonally


class A2CHead(ActorHead):
    @dataclass
    class HParams(ActorHead.HParams):
        # How steps are cut: n_step, whole episodes, or a window that gives full N-step returns.
        rollout_mode: Literal["n_step", "episodes", "window"] = "n_step"
        # Steps of each lane in an update.
        rollout_length: Count = 5
        # 1 gives plain n-step returns; less leans more on the critic.
        gae_lambda: Fraction = 1.0
        # The weight of the policy gradient.
        actor_loss_coef: NonNegative = 1.0
        # The weight of the critic's squared error.
        critic_loss_coef: NonNegative = 0.5
        # Standardise the advantages of each update.
        normalize_advantages: bool = False
        # The critic reads the encoder's output, or has an MLP of its own. Unset: separate with mlp.
        critic: Literal["shared", "separate"] | None = None

    has_critic = True
    learner_defaults: ClassVar[dict[str, Any]] = ActorHead.learner_defaults | {
        "optimizer": "rmsprop",
        "learning_rate": 7e-4,
    }

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        self.hparams.critic = self.hparams.critic or (
            "shared" if spec.mlp_hidden is None else "separate"
        )
        if self.hparams.critic == "shared":
            self.critic = self.make_network(1)
        else:
            hidden = spec.mlp_hidden or ActorHead.learner_defaults["hidden"]
            self.critic = nn.Sequential(
                mlp(spec.observation_space, hidden, spec.activation), nn.Linear(hidden[-1], 1)
            )
        initialise_orthogonally(self.critic, output_gain=1)

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        names = ("rollout_length",) if hparams.rollout_mode == "episodes" else EPISODE_OPTIONS
        return super().unused_options(hparams, multihead) | dict.fromkeys(
            names, f"with rollout_mode {hparams.rollout_mode}"
        )

    def value(self, observations: Observations, representations: Tensor) -> Tensor:
        return self.critic(representations if self.hparams.critic == "shared" else observations.x)[
            :, 0
        ].float()

    def make_cut(self, lanes: int) -> Cut:
        mode, length = self.hparams.rollout_mode, self.hparams.rollout_length
        if mode == "episodes":
            return super().make_cut(lanes)
        return FixedLength(lanes, length, lookahead=length if mode == "window" else 0)

    def targets(self, rollout: Rollout) -> Targets:
        options = self.hparams
        assert rollout.values is not None
        horizon = options.rollout_length if options.rollout_mode == "window" else None
        estimates = advantages(rollout, options.gamma, options.gae_lambda, horizon)
        signal = (
            standardised(estimates, rollout.own_used) if options.normalize_advantages else estimates
        )
        return Targets(estimates + rollout.values, advantages=signal)

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        assert (
            isinstance(forward_pass.actions, Prediction)
            and isinstance(rewards, Targets)
            and actions is not None
        )
        assert rewards.advantages is not None
        options, policy = self.hparams, forward_pass.actions.distribution
        values = self.value(forward_pass.observations, forward_pass.representations)
        terms = {
            "actor": -options.actor_loss_coef
            * (rewards.advantages * policy.log_prob(actions.y_pred)).mean(),
            "critic": options.critic_loss_coef * (rewards.y - values).square().mean(),
            "entropy": -options.entropy_loss_coef * policy.entropy().mean(),
        }
        return Loss("a2c", losses={name: Loss(name, term) for name, term in terms.items()})
