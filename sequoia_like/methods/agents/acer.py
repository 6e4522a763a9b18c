"""Actor-critic with experience replay (Wang et al., 2017), for discrete actions.

With ρ = π/μ and V = Σ πQ, Retrace gives Q_ret. The critic minimises ½(Q_ret − Q)². The policy's
gradient is min(c, ρ)(Q_ret − V)∇log π(a) + Σ_b π(b)[1 − c/ρ(b)]₊(Q(b) − V)∇log π(b). Taken with
respect to the probabilities as g, it becomes g − max(0, (k·g − δ)/‖k‖²)k, k = ∇KL(π_avg ‖ π).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Discrete
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.batch import Actions, ForwardPass, Observations, Rewards
from sequoia_like.core.distributions import Categorical, Prediction, categorical_of
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Index, NonNegative, Positive, Share
from sequoia_like.core.search import tunable
from sequoia_like.methods.agents.shared.actor import ActorHead
from sequoia_like.methods.agents.shared.critics import Critic, of_actions
from sequoia_like.methods.agents.shared.replay import Replay, ReplayOptions
from sequoia_like.methods.agents.shared.target_networks import TargetNetworkModel
from sequoia_like.methods.baseline.heads.base import HeadSpec
from sequoia_like.methods.baseline.method import BaselineMethod
from sequoia_like.methods.baseline.multihead import by_task
from sequoia_like.methods.data.feeds import Portion
from sequoia_like.methods.data.rows import Rollout, Rows
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.rollouts.cuts import Cut, FixedLength
from sequoia_like.methods.rollouts.returns import discounted_sums
from sequoia_like.settings import ContinualRLSetting

_LEAST_PROBABILITY = 1e-8


@dataclass(frozen=True, eq=False)
class RetraceTargets(Rewards):
    """`y` is Q_ret."""

    average_policy: Tensor | None = None


def retrace(rollout: Rollout, q: Tensor, ratios: Tensor, gamma: float) -> Tensor:
    """Q_ret − Q is a discounted sum of the errors r + γ(1 − d)V(s′) − Q, cut at episode ends."""
    assert rollout.next_values is not None and rollout.rewards.terminated is not None
    future = gamma * rollout.next_values.masked_fill(rollout.rewards.terminated, 0)
    next_traces = ratios.clamp(max=1).roll(-1, 0)
    return q + discounted_sums(rollout.rewards.y + future - q, gamma * next_traces * ~rollout.ended)


def trusted(gradient: Tensor, policy: Tensor, average: Tensor, bound: float) -> Tensor:
    k = -average / policy
    excess = ((k * gradient).sum(-1, keepdim=True) - bound).clamp(min=0)
    return gradient - excess / k.square().sum(-1, keepdim=True) * k


class ACERModel(TargetNetworkModel):
    def targets(self, rollout: Rollout) -> Rewards:
        def q_of(task: int, seen: Observations) -> Tensor:
            return self.heads[task].critic(seen.x)  # type: ignore[operator]

        def policy_and_q(observations: Observations) -> tuple[Tensor, Tensor]:
            groups = self.heads.groups(observations)
            q = by_task(groups, q_of, self.normalised(observations))
            return categorical_of(self(observations)).logits.softmax(-1).cpu(), q.cpu()

        shape, taken = rollout.used.shape, rollout.actions.map(lambda part: part.flatten(0, 1))
        now, after = (
            each.map(lambda part: part.flatten(0, 1).to(self.device))
            for each in (rollout.observations, rollout.successors)
        )
        (policy, q), (next_policy, next_q) = policy_and_q(now), policy_and_q(after)
        average = (
            categorical_of(self.with_target_weights(lambda: self(now))).logits.softmax(-1).cpu()
        )
        assert isinstance(taken, Prediction)
        ratios = of_actions(policy, taken.y_pred) / taken.distribution.log_prob(taken.y_pred).exp()
        returns = retrace(
            replace(rollout, next_values=(next_policy * next_q).sum(-1).view(shape)),
            of_actions(q, taken.y_pred).view(shape),
            ratios.view(shape),
            self.heads[0].hparams.gamma,
        )
        return RetraceTargets(returns, average_policy=average.view(*shape, -1))


class SegmentReplay(Replay):
    """An entry of the buffer is one lane's part of a rollout."""

    @property
    def steps_per_entry(self) -> int:
        return self.options.rollout_length

    def learn(self, portion: Portion, most: int) -> Iterator[Loss]:
        rollout = portion.rollout
        assert rollout is not None
        yield self._update(portion.rows, is_new=True)
        # The budget's last rollout can be shorter.
        if len(rollout.used) == self.steps_per_entry:
            steps = Rows(rollout.observations, rollout.rewards, rollout.actions)
            self.buffer.add(steps.map(lambda part: part.transpose(0, 1)))
        for _ in range(self.options.replay_ratio if len(self.buffer) else 0):
            drawn = self.buffer.draw(self.setting.batch_size).map(lambda part: part.transpose(0, 1))
            assert drawn.actions is not None
            used = torch.ones_like(drawn.rewards.y, dtype=torch.bool)
            replayed = Rollout(drawn.observations, drawn.actions, drawn.rewards, used)
            with evaluating(self.learner), torch.no_grad():
                rows, _ = replayed.as_rows(self.learner.targets(replayed))
            yield self._update(rows.to(self.learner.device), is_new=False)

    def _update(self, rows: Rows, is_new: bool) -> Loss:
        loss = self.updater.update(rows, is_new=is_new)
        self.learner.polyak_update(self.options.tau)
        return loss


class ACERHead(ActorHead):
    @dataclass
    class HParams(ReplayOptions, ActorHead.HParams):
        # The capacity of the replay buffer, in transitions.
        buffer_size: Count | None = 20_000
        # The weight of the entropy bonus.
        entropy_loss_coef: NonNegative = tunable(0.01, low=1e-4, high=0.1, log=True)
        # The number of steps that each parallel environment contributes to a rollout.
        rollout_length: Count = 20
        # The number of off-policy updates on replayed rollouts for each new rollout.
        replay_ratio: Index = 4
        # The threshold at which importance weights are truncated, c.
        truncation: Positive = 10.0
        # The trust region's bound, delta. It limits how fast an update may move away from the
        # average policy.
        trust_region: Positive = 1.0
        # The Polyak averaging coefficient: how far the average policy moves toward the current
        # policy in each update.
        tau: Share = 0.01

    action_spaces = (Discrete,)
    has_q_critics = True
    routine = SegmentReplay
    learner_defaults: ClassVar[dict[str, Any]] = ActorHead.learner_defaults | {
        "lr_schedule": "linear",
        "max_grad_norm": 10.0,
    }

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        self.critic = Critic(spec)

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        idle = () if hparams.replay_ratio else ("buffer", "buffer_size")
        own = dict.fromkeys(idle, "with replay_ratio 0")
        return super().unused_options(hparams, multihead) | own

    def make_cut(self, lanes: int) -> Cut:
        return FixedLength(lanes, self.hparams.rollout_length)

    def _gradient(self, policy: Tensor, q: Tensor, actions: Prediction, returns: Tensor) -> Tensor:
        """With respect to the probabilities, so that ∇log π(b) is 1/π(b) at b."""
        assert isinstance(actions.distribution, Categorical)
        ratios = policy / actions.distribution.logits.softmax(-1)
        most, value = self.hparams.truncation, (policy * q).sum(-1, keepdim=True)
        is_taken = F.one_hot(actions.y_pred, policy.shape[1])
        sampled = is_taken * ratios.clamp(max=most) * (returns[:, None] - value) / policy
        correction = (1 - most / ratios).clamp(min=0) * (q - value)
        return sampled + correction - self.hparams.entropy_loss_coef * (policy.log() + 1)

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        assert isinstance(actions, Prediction) and isinstance(rewards, RetraceTargets)
        assert rewards.average_policy is not None
        policy = categorical_of(forward_pass).logits.softmax(-1)
        q = self.critic(forward_pass.observations.x)
        with torch.no_grad():
            safe = policy.clamp(min=_LEAST_PROBABILITY)
            gradient = self._gradient(safe, q, actions, rewards.y)
            gradient = gradient.masked_fill(~categorical_of(forward_pass).active_outputs(), 0)
            gradient = trusted(gradient, safe, rewards.average_policy, self.hparams.trust_region)
        terms = {
            "actor": -(gradient * policy).sum(-1).mean(),
            "critic": (rewards.y - of_actions(q, actions.y_pred)).square().mean() / 2,
        }
        return Loss.of_terms("acer", terms)

    def critic_outputs(self, observations: Observations, representations: Tensor) -> list[Tensor]:
        return [self.critic(observations.x)]

    def diagnose(self, forward_pass: ForwardPass, actions: Actions | None) -> dict[str, Tensor]:
        assert actions is not None
        return {"q": of_actions(self.critic(forward_pass.observations.x), actions.y_pred)}


class ACER(BaselineMethod, target_setting=ContinualRLSetting):
    """Actor-critic with experience replay, Retrace and a trust region, for discrete actions."""

    action_spaces = (Discrete,)
    fixed_head = ACERHead
    model_class = ACERModel
