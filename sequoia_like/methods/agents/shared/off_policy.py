"""What DQN, DDPG, TD3 and SAC share: single steps from a buffer, and bootstrapped targets.

y = reward_scale·r + γ(1 − d)·V(s′), where each head has its own idea of V, and d is `terminated`.
With `n_steps`, r is the discounted sum of up to n rewards, s′ the state after them, and γ is γⁿ.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.batch import Actions, ForwardPass, Inputs, Observations, Rewards
from sequoia_like.core.distributions import Categorical, Distribution
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction, Index, Positive, Share
from sequoia_like.core.search import DISCOUNTS, tunable
from sequoia_like.methods.agents.shared.graphed_update import graphed_update
from sequoia_like.methods.agents.shared.replay import Replay, ReplayOptions, settle_warmup
from sequoia_like.methods.agents.shared.target_networks import TargetNetworkModel
from sequoia_like.methods.baseline.heads.base import OutputHead
from sequoia_like.methods.baseline.multihead import by_task
from sequoia_like.methods.data.feeds import Portion
from sequoia_like.methods.data.rows import Rollout, Rows
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.rollouts.cuts import Cut, FixedLength

T = TypeVar("T")


@dataclass(frozen=True)
class Successors:
    """The states s′ of one head's rows."""

    model: "OffPolicyModel"
    task: int
    raw_x: Inputs
    action_mask: Tensor | None = None

    @property
    def x(self) -> Inputs:
        """As critics take them."""
        normaliser = self.model.normaliser
        return self.raw_x if normaliser is None else normaliser(self.raw_x, self.task)

    def policy(self) -> Any:
        policy: Any = self.model.distribution(self.raw_x, self.task)
        return policy if self.action_mask is None else policy.among(self.action_mask)

    def by_targets(self, function: Callable[[], T]) -> T:
        """Within `function`, `policy` and the critics are the target networks."""
        return self.model.with_target_weights(function)


@dataclass(frozen=True, eq=False)
class NStepRewards(Rewards):
    """An n-step transition: `y` is the discounted sum of its rewards, and `discounts` is γⁿ."""

    stored_as = "Stretches"

    discounts: Tensor | None = None


def n_step_rewards(rollout: Rollout, most: int, gamma: float) -> NStepRewards:
    """From each step on, `most` steps, or those up to the end of the episode or of the rollout."""
    rewards, (length, count) = rollout.rewards, rollout.used.shape
    lasts, lanes = torch.arange(length)[:, None].repeat(1, count), torch.arange(count)
    total, discounts = rewards.y, torch.full_like(rewards.y, gamma)
    for _ in range(most - 1):
        goes_on = ~rollout.ended[lasts, lanes] & (lasts < length - 1)
        lasts += goes_on
        total = total + goes_on * discounts * rewards.y[lasts, lanes]
        discounts = torch.where(goes_on, gamma * discounts, discounts)
    last = replace(rewards, truncated=None, success=None)[lasts, lanes]
    return NStepRewards(**vars(last) | {"y": total}, discounts=discounts)


class OffPolicy(Replay):
    saved = ("steps", "updates")

    def configure(self) -> None:
        super().configure()
        settle_warmup(self.options, self.setting)
        # Both count within one fit.
        self.steps = self.updates = 0

    def start_fit(self) -> None:
        super().start_fit()
        self.steps = self.updates = 0

    @property
    def _is_exploring(self) -> bool:
        return self.steps < self.options.warmup_steps

    def explore(self, distribution: Distribution, generator: torch.Generator) -> Tensor:
        head: Any = self.learner.heads[0]
        if self._is_exploring:
            return head.uniform(distribution, generator)
        return head.explore(distribution, generator, self.learner)

    def store(self, portion: Portion) -> int:
        """Returns the number of environment steps that the portion stands for."""
        rows = portion.rows
        assert rows.actions is not None
        # Only what an update reads, since each tensor costs time in every draw.
        kept = replace(rows.rewards, truncated=None, success=None)
        self.buffer.add(Rows(rows.observations, kept, Actions(rows.actions.y_pred), rows.extras))
        return rows.batch_size

    def update(self) -> Loss:
        rows, graphs = self.buffer.draw(self.options.minibatch_size), self.learner.runner.graphs
        loss = None if graphs is None else graphed_update(graphs, self.updater, rows)
        return self.updater.update(rows) if loss is None else loss

    def learn(self, portion: Portion, most: int) -> Iterator[Loss]:
        options = self.options
        self.steps += self.store(portion)
        delay = getattr(options, "policy_delay", 1)
        while self.updates + 1 <= (self.steps - options.warmup_steps) * options.updates_per_step:
            self.updates += 1
            with self.learner.focusing_on("critic" if self.updates % delay else "both"):
                loss = self.update()
            if self.updates % (delay * options.target_update_every) == 0:
                self.learner.polyak_update(options.tau)
            yield loss


class OffPolicyHead(OutputHead):
    @dataclass
    class HParams(ReplayOptions, OutputHead.HParams):
        # The discount factor.
        gamma: Fraction = tunable(0.99, choices=DISCOUNTS)
        # The n of the n-step return in the TD target. A larger n propagates rewards faster, but
        # includes the actions of an older policy.
        n_steps: Count = 1
        # The number of transitions in each minibatch.
        minibatch_size: Count = 128
        # The number of gradient updates for each environment step (update-to-data ratio). It does
        # not depend on num_envs.
        updates_per_step: Positive = 1.0
        # The number of initial steps that take random actions and make no updates. This starts
        # again at each known task boundary. Unset: 1000, or a fifth of the step budget if that is
        # less.
        warmup_steps: Index | None = None
        # The Polyak averaging coefficient: how far the target networks move toward the online
        # networks. 1 makes a hard copy.
        tau: Share = tunable(0.005, low=1e-3, high=0.05, log=True)
        # The number of policy updates between two updates of the target networks.
        target_update_every: Count = 1
        # Rewards are multiplied by this.
        reward_scale: Positive = 1.0
        # Clip each TD target to plus or minus this value.
        target_clip: Positive | None = None
        # The TD error beyond which the critic's Huber loss is linear. Unset: the squared error.
        huber_delta: Positive | None = None

    kind = "rl"
    routine = OffPolicy
    # Whether its loss depends only on tensors and options, as a CUDA graph needs. Not inherited.
    is_capturable: ClassVar[bool] = False
    learner_defaults: ClassVar[dict[str, Any]] = {"hidden": (128, 128)}

    def make_cut(self, lanes: int) -> Cut:
        return FixedLength(lanes, 1, lookahead=self.hparams.n_steps - 1)

    def uniform(self, policy: Distribution, generator: torch.Generator) -> Tensor:
        if isinstance(policy, Categorical):
            return policy.sample_uniformly(generator)
        return self.unsquash(2 * torch.rand(policy.outputs().shape, generator=generator) - 1)

    def explore(self, policy: Any, generator: torch.Generator, learner: Learner) -> Tensor:
        return policy.sample(generator)

    def critic_loss(self, q: Tensor, y: Tensor) -> Tensor:
        """The mean over rows, summed over the critics."""
        delta = self.hparams.huber_delta
        if delta is None:
            return (q - y).square().mean(-1).sum()
        return F.huber_loss(q, y.expand_as(q), reduction="none", delta=delta).mean(-1).sum()

    def squash(self, sample: Tensor) -> Tensor:
        """From a sample of the distribution to a continuous action from -1 to 1."""
        return sample

    def unsquash(self, action: Tensor) -> Tensor:
        return action

    def to_environment(self, sample: Tensor) -> Tensor:
        return super().to_environment(self.squash(sample))

    @abstractmethod
    def next_value(self, successors: Successors) -> Tensor:
        """V(s′)."""


class OffPolicyModel(TargetNetworkModel):
    """Rows keep their rewards, and get their targets when they are learned from."""

    def targets(self, rollout: Rollout) -> Rewards:
        options = self.heads[0].hparams
        if options.n_steps == 1:
            return rollout.rewards
        return n_step_rewards(rollout, options.n_steps, options.gamma)

    def bootstrapped(self, rows: Rows) -> Tensor:
        def next_value(task: int, successors: Observations) -> Tensor:
            head: Any = self.heads[task]
            return head.next_value(Successors(self, task, successors.x, successors.action_mask))

        options, rewards = self.heads[0].hparams, rows.rewards
        assert rewards.terminated is not None
        # A successor is valued by the head of the task in which its step was played.
        groups = self.heads.groups(rows.observations)
        successors = Observations(rewards.next_x, action_mask=rewards.next_action_mask)
        with evaluating(self), torch.no_grad():
            future = by_task(groups, next_value, successors).float()
        future = future.masked_fill(rewards.terminated, 0)
        discounts: Any = rewards.discounts if isinstance(rewards, NStepRewards) else options.gamma
        y = options.reward_scale * rewards.y + discounts * future
        limit = options.target_clip
        return y if limit is None else y.clamp(-limit, limit)

    def get_loss(self, forward_pass: ForwardPass, rows: Rows) -> Loss:
        targets = Rewards(self.bootstrapped(rows))
        return super().get_loss(forward_pass, replace(rows, rewards=targets))
