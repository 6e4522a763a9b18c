"""What DQN, DDPG, TD3 and SAC share: single steps from a buffer, and bootstrapped targets.

y = reward_scale·r + γ(1 − d)·V(s′), where each head has its own idea of V, and d is `terminated`.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from sequoia_like.core.batch import Actions, ForwardPass, Inputs, Observations, Rewards
from sequoia_like.core.distributions import Categorical, Distribution
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction, Index, Positive, Share
from sequoia_like.methods.agents.replay import Replay, ReplayOptions
from sequoia_like.methods.agents.trailing import TrailingModel
from sequoia_like.methods.baseline.heads.base import OutputHead
from sequoia_like.methods.baseline.multihead import by_task
from sequoia_like.methods.driver.cuts import Cut, FixedLength
from sequoia_like.methods.driver.feeds import Portion
from sequoia_like.methods.driver.modes import evaluating
from sequoia_like.methods.driver.rows import Rollout, Rows

T = TypeVar("T")
_WARMUP_STEPS = 1000


@dataclass(frozen=True)
class Successors:
    """The states s′ of one head's rows."""

    model: "OffPolicyModel"
    task: int
    raw_x: Inputs

    @property
    def x(self) -> Inputs:
        """As critics take them."""
        normaliser = self.model.normaliser
        return self.raw_x if normaliser is None else normaliser(self.raw_x, self.task)

    def policy(self) -> Any:
        return self.model.distribution(self.raw_x, self.task)

    def by_targets(self, function: Callable[[], T]) -> T:
        """Within `function`, `policy` and the critics are the target networks."""
        return self.model.as_trailing(function)


class OffPolicy(Replay):
    saved = ("steps", "_updates")

    def configure(self) -> None:
        super().configure()
        options, budget = self.options, self.setting.budget
        assert budget is not None
        if options.warmup_steps is None:
            options.warmup_steps = min(_WARMUP_STEPS, budget // 5)
        if (budget - options.warmup_steps) * options.updates_per_step < 1:
            raise UserError(
                f"With warmup_steps {options.warmup_steps} and updates_per_step "
                f"{options.updates_per_step}, {budget} steps would bring no update."
            )
        # Both count within one fit.
        self.steps = self._updates = 0

    def start_fit(self) -> None:
        super().start_fit()
        self.steps = self._updates = 0

    def explore(self, distribution: Distribution, generator: torch.Generator) -> Tensor:
        head: Any = self.learner.heads[0]
        if self.steps < self.options.warmup_steps:
            return head.uniform(distribution, generator)
        return head.explore(distribution, generator, self.learner.progress.in_fit)

    def learn(self, portion: Portion, most: int) -> Iterator[Loss]:
        options, rows = self.options, portion.rows
        assert rows.actions is not None
        # Only what an update reads, since each tensor costs time in every draw.
        kept = Rewards(rows.rewards.y, rows.rewards.terminated, next_x=rows.rewards.next_x)
        self.buffer.add(Rows(rows.observations, kept, Actions(rows.actions.y_pred)))
        self.steps += rows.batch_size
        delay = getattr(options, "policy_delay", 1)
        while self._updates + 1 <= (self.steps - options.warmup_steps) * options.updates_per_step:
            self._updates += 1
            with self.learner.focusing_on("critic" if self._updates % delay else "both"):
                loss = self.updater.update(self.buffer.draw(options.minibatch_size))
            if self._updates % (delay * options.target_update_every) == 0:
                self.learner.catch_up(options.tau)
            yield loss


class OffPolicyHead(OutputHead):
    @dataclass
    class HParams(ReplayOptions, OutputHead.HParams):
        # The discount factor.
        gamma: Fraction = 0.99
        # Rows in an update.
        minibatch_size: Count = 128
        # Updates for each environment step, whatever num_envs is.
        updates_per_step: Positive = 1.0
        # Each fit's first steps: random, without updates. Unset: 1000, or a fifth of the budget.
        warmup_steps: Index | None = None
        # How far the target networks move toward the learner's. 1 copies.
        tau: Share = 0.005
        # Updates of the policy between two such moves.
        target_update_every: Count = 1
        # The factor on the rewards.
        reward_scale: Positive = 1.0
        # Clip each target to plus or minus this.
        target_clip: Positive | None = None

    kind = "rl"
    routine = OffPolicy
    learner_defaults: ClassVar[dict[str, Any]] = {"hidden": (128, 128)}

    def make_cut(self, lanes: int) -> Cut:
        return FixedLength(lanes, 1)

    def uniform(self, policy: Distribution, generator: torch.Generator) -> Tensor:
        if isinstance(policy, Categorical):
            return torch.randint(policy.logits.shape[1], (policy.batch_size,), generator=generator)
        return 2 * torch.rand(policy.outputs().shape, generator=generator) - 1

    def explore(self, policy: Any, generator: torch.Generator, done: float) -> Tensor:
        """`done` is the share of this fit that lies behind."""
        return policy.sample(generator)

    @abstractmethod
    def next_value(self, successors: Successors) -> Tensor:
        """V(s′)."""


class OffPolicyModel(TrailingModel):
    """Rows keep their rewards, and get their targets when they are learned from."""

    def targets(self, rollout: Rollout) -> Rewards:
        return rollout.rewards

    def bootstrapped(self, rows: Rows) -> Tensor:
        def next_value(task: int, successors: Observations) -> Tensor:
            head: Any = self.heads[task]
            return head.next_value(Successors(self, task, successors.x))

        options, rewards = self.heads[0].hparams, rows.rewards
        assert rewards.terminated is not None
        # A successor is valued by the head of the task in which its step was played.
        groups = self.heads.groups(rows.observations)
        with evaluating(self), torch.no_grad():
            future = by_task(groups, next_value, Observations(rewards.next_x)).float()
        future = future.masked_fill(rewards.terminated, 0)
        y = options.reward_scale * rewards.y + options.gamma * future
        limit = options.target_clip
        return y if limit is None else y.clamp(-limit, limit)

    def get_loss(self, forward_pass: ForwardPass, rows: Rows) -> Loss:
        targets = Rewards(self.bootstrapped(rows))
        return super().get_loss(forward_pass, replace(rows, rewards=targets))
