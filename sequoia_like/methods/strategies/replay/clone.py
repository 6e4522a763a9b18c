"""Behavioural cloning of old policies, as in CLEAR (Rolnick et al., 2019) and ClonEx (Wołczyk et
al., 2022).

At a task's end, a sample of its observations is offered to a reservoir, with the policy on them.
Penalty: λ·KL(stored policy ‖ policy), on a draw from the reservoir.
"""

from dataclasses import dataclass

import torch

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.batch import Observations, Rewards, map_tensors
from sequoia_like.core.distributions import Prediction, distribution_of
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.transfers import on_host
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.replay_buffer import ReplayBuffer
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.modes import in_batches
from sequoia_like.methods.strategies.base import AddedRows, Step
from sequoia_like.methods.strategies.consolidating import ConsolidatingStrategy


class Clone(ConsolidatingStrategy):
    """Behavioural cloning of the earlier policy, on stored observations of old tasks."""

    @dataclass
    class HParams(ConsolidatingStrategy.HParams):
        # The weight of the behavioural cloning loss, lambda.
        coefficient: NonNegative = tunable(1.0, low=0.1, high=100, log=True)
        # The capacity of the replay buffer, in observations. It is filled by reservoir sampling.
        buffer_size: Count = 10_000
        # The number of observations replayed in each update.
        replay_batch_size: Count = 128

    needs = Needs("rl")
    saved = ("buffer", "task")

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        self.sample_size = self.hparams.buffer_size
        self.buffer = ReplayBuffer(self.hparams.buffer_size, self.generator)
        # Its own rows, from an earlier visit, must not hold back the task in training.
        self.task = -1

    def on_task_start(self, task_id: int) -> None:
        self.task = task_id

    def _policy_on(self, observations: Observations) -> Prediction:
        policy = in_batches(self.learner, lambda part: self.learner(part).actions, observations)
        assert isinstance(policy, Prediction)
        return policy

    def on_task_end(self, sample: Rows | None) -> None:
        assert sample is not None
        labels = self.buffer.rows.observations.task_labels if len(self.buffer) else None
        if labels is not None and (own := labels == self.task).any():
            held = self.buffer.rows
            now = self._policy_on(held.observations[own])
            map_tensors(lambda old, new: old.index_put_((own,), new), held.actions, now)
        no_rewards = Rewards(torch.zeros_like(sample.rewards.y))
        self.buffer.add(Rows(sample.observations, no_rewards, self._policy_on(sample.observations)))

    def add_rows(self, rows: Rows) -> list[AddedRows]:
        # Even at strength 0, running the old heads would let momentum move them.
        if not len(self.buffer) or not self.hparams.coefficient or self.learner.focus == "critic":
            return []
        drawn = self.buffer.draw(self.hparams.replay_batch_size)
        if (labels := drawn.observations.task_labels) is not None:
            drawn = drawn[on_host(labels) != self.task]
        return [AddedRows(self.name, drawn)] if drawn.batch_size else []

    def extra_loss(self, step: Step) -> Loss | None:
        if self.name not in step.added:
            return None
        rows, now = step.added[self.name]
        assert isinstance(rows.actions, Prediction)
        divergence = rows.actions.distribution.kl(distribution_of(now))
        return Loss(self.name, self.hparams.coefficient * divergence.mean())

    def statistics(self) -> dict[str, float]:
        return {"buffer_bytes": self.buffer.nbytes}
