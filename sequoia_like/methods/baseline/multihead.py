"""Sending each row of a batch to its task's head, in SL and in RL."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import Actions, ForwardPass, Observations, Rewards, map_tensors
from sequoia_like.core.distributions import MASKED, Categorical, Prediction
from sequoia_like.core.loss import Loss
from sequoia_like.core.tracing import TRACED_TASK
from sequoia_like.core.transfers import on_host, to_device
from sequoia_like.methods.baseline.heads.base import OutputHead
from sequoia_like.methods.data.rows import Rollout, Targets
from sequoia_like.methods.networks.learner import Network

T = TypeVar("T")


def task_groups(labels: Tensor) -> list[tuple[int, Tensor | None]]:
    """Each task that is present, with its rows; None stands for all rows."""
    if (traced := TRACED_TASK.get()) is not None:
        return [(traced, None)]
    known = on_host(labels)
    tasks = sorted(set(known.tolist()))
    if len(tasks) == 1:
        return [(tasks[0], None)]
    return [(task, to_device((known == task).nonzero()[:, 0], labels.device)) for task in tasks]


def select(batch: T, rows: Tensor | None) -> T:
    return batch if rows is None else map_tensors(lambda tensor: tensor[rows], batch)


def by_task(groups: list[tuple[int, Tensor | None]], compute: Callable[..., T], *batches: Any) -> T:
    """`compute(task, *parts)` for each task's part of the batches, merged in the original order."""
    if len(groups) == 1:
        return compute(groups[0][0], *batches)
    outputs = [compute(task, *(select(batch, rows) for batch in batches)) for task, rows in groups]
    order = torch.cat([rows for _, rows in groups if rows is not None]).argsort()
    return map_tensors(lambda *parts: torch.cat(parts)[order], *outputs)


class MultiHead(nn.Module):
    """One head for each task, or one head for all."""

    trained: Tensor

    def __init__(self, heads: Sequence[OutputHead], logit_editors: Sequence[Any] = ()) -> None:
        super().__init__()
        self._logit_editors = logit_editors
        self.heads = nn.ModuleList(heads)
        self.register_buffer("trained", torch.zeros(len(heads), dtype=torch.bool))
        self._busy: set[int] = set()
        # Looking these up in the modules would take a share of each update.
        self.find_parameters()

    def find_parameters(self) -> None:
        self._heads: tuple[Any, ...] = tuple(self.heads)
        self._parameters_of_head = [list(head.parameters()) for head in self]

    def __len__(self) -> int:
        return len(self._heads)

    def __iter__(self) -> Iterator[OutputHead]:
        return iter(self._heads)

    def __getitem__(self, task: int) -> OutputHead:
        return self._heads[task if len(self._heads) > 1 else 0]

    def groups(self, observations: Observations) -> list[tuple[int, Tensor | None]]:
        if len(self._heads) == 1:
            return [(0, None)]
        assert observations.task_labels is not None
        return task_groups(observations.task_labels)

    def run_head(
        self, task: int, observations: Observations, representations: Tensor
    ) -> Prediction:
        if torch.is_grad_enabled():
            self._busy.add(task if len(self._heads) > 1 else 0)
        prediction = self[task](observations, representations)
        for edit in self._logit_editors:
            own = prediction.distribution
            logits = edit(own.outputs(), representations).masked_fill(~own.active_outputs(), MASKED)
            prediction = Prediction(logits.argmax(-1), Categorical(logits))
        allowed, policy = observations.action_mask, prediction.distribution
        if allowed is None or not isinstance(policy, Categorical):
            return prediction
        policy = policy.among(allowed)
        return Prediction(policy.mode(), policy)

    def forward(self, observations: Observations, representations: Tensor) -> Prediction:
        return by_task(self.groups(observations), self.run_head, observations, representations)

    def mark_busy(self, observations: Observations) -> None:
        self._busy.update(task for task, _ in self.groups(observations))

    def observe(self, observations: Observations, rewards: Rewards) -> None:
        for task, rows in self.groups(observations):
            self.trained[task].fill_(True)
            self[task].observe(select(rewards, rows))

    def get_loss(
        self,
        forward_pass: ForwardPass,
        actions: Actions | None,
        rewards: Rewards,
        focus: Network = "both",
    ) -> Loss:
        """Each head's loss, weighted by its share of the rows."""
        losses = []
        for task, rows in self.groups(forward_pass.observations):
            parts = select(forward_pass, rows), select(actions, rows), select(rewards, rows)
            loss = (
                self[task].get_loss(*parts)
                if focus == "both"
                else self[task].loss_of(focus, *parts)
            )
            losses.append(loss if rows is None else loss * (len(rows) / forward_pass.batch_size))
        return sum(losses[1:], losses[0])

    def values(self, observations: Observations, representations: Tensor) -> Tensor:
        def value(task: int, *inputs: Any) -> Tensor:
            return self[task].value(*inputs)

        return by_task(self.groups(observations), value, observations, representations)

    def targets(self, rollout: Rollout) -> Targets:
        """A step belongs to the task of its own observation, whatever the lane plays next."""
        labels = rollout.observations.task_labels
        if len(self._heads) == 1 or labels is None:
            return self[0].targets(rollout)
        merged = None
        for task in labels[rollout.used].unique().tolist():
            own = labels == task
            targets = self[task].targets(replace(rollout, own=own))
            merged = targets if merged is None else map_tensors(own_rows(own), targets, merged)
        assert merged is not None
        return merged

    def take_idle_parameters(self) -> list[nn.Parameter]:
        busy, self._busy = self._busy, set()
        idle = (own for task, own in enumerate(self._parameters_of_head) if task not in busy)
        return list(itertools.chain.from_iterable(idle))


def own_rows(mask: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda own, other: torch.where(mask.view(*mask.shape, *[1] * (own.ndim - 2)), own, other)
