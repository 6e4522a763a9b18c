"""REINFORCE (Williams, 1992): −Σ_t [G_t log π(a_t|s_t) + βH(π(·|s_t))], averaged over episodes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from sequoia_like.core.batch import Actions, ForwardPass, Rewards
from sequoia_like.core.distributions import Prediction
from sequoia_like.core.loss import Loss
from sequoia_like.methods.agents.shared.actor import ActorHead, EpisodeOptions, MemoryOptions
from sequoia_like.methods.baseline.method import BaselineMethod
from sequoia_like.methods.data.rows import Rollout, Targets
from sequoia_like.methods.rollouts.cuts import Cut
from sequoia_like.methods.rollouts.returns import episode_returns, standardised
from sequoia_like.settings import ContinualRLSetting


class PolicyHead(ActorHead):
    @dataclass
    class HParams(MemoryOptions, EpisodeOptions, ActorHead.HParams):
        # Standardise the returns of each update, which serves as a baseline.
        normalize_returns: bool = True
        common_names = {"normalize_returns": "normalize_advantages"}

    learner_defaults: ClassVar[dict[str, Any]] = ActorHead.learner_defaults | {
        "learning_rate": 3e-3
    }

    def make_cut(self, lanes: int) -> Cut:
        return self.hparams.whole_episodes(lanes)

    def targets(self, rollout: Rollout) -> Targets:
        returns = episode_returns(rollout, self.hparams.gamma)
        signal = (
            standardised(returns, rollout.own_used) if self.hparams.normalize_returns else returns
        )
        # With this weight, a mean over rows is a sum over steps and a mean over episodes.
        steps_per_episode = float(rollout.used.sum() / rollout.episode_starts().sum())
        return Targets(
            returns, advantages=signal, weights=torch.full_like(returns, steps_per_episode)
        )

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        assert (
            isinstance(forward_pass.actions, Prediction)
            and isinstance(rewards, Targets)
            and actions is not None
        )
        assert rewards.advantages is not None and rewards.weights is not None
        policy = forward_pass.actions.distribution
        actor = -(rewards.weights * rewards.advantages * policy.log_prob(actions.y_pred)).mean()
        entropy = -self.hparams.entropy_loss_coef * (rewards.weights * policy.entropy()).mean()
        return Loss.of_terms("policy", {"actor": actor, "entropy": entropy})


class Reinforce(BaselineMethod, target_setting=ContinualRLSetting):
    """REINFORCE: the baseline with a Monte Carlo policy gradient head."""

    fixed_head = "policy"
