"""Choosing a head for each sample when there are no task labels."""

from typing import Any

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import Observations
from sequoia_like.core.errors import UserError
from sequoia_like.core.user_code import look_up
from sequoia_like.methods.baseline.multihead import MultiHead, select

# A prototype is the mean of about this many of its task's latest representations.
_PROTOTYPE_MEMORY = 1000


class TaskInference(nn.Module):
    """The built-in rules choose among the heads that have been trained.

    `confidence`: the head whose most likely action has the highest probability.
    `prototype`: the task whose mean representation, recorded while it trained, is nearest.
    `last`: the task trained last.
    A callable maps `(observations, representations)` to a task for each row.
    """

    prototypes: Tensor
    counts: Tensor
    last: Tensor

    def __init__(self, rule: Any, nb_tasks: int, size: int) -> None:
        super().__init__()
        self._rule = look_up(
            "task_inference", rule, {name: name for name in ("confidence", "prototype", "last")}
        )
        self.register_buffer("prototypes", torch.zeros(nb_tasks, size))
        self.register_buffer("counts", torch.zeros(nb_tasks))
        self.register_buffer("last", torch.tensor(0))

    def record(self, groups: list[tuple[int, Tensor | None]], representations: Tensor) -> None:
        if self._rule != "prototype":
            return
        for task, rows in groups:
            own = select(representations.detach(), rows).float()
            self.counts[task] = (self.counts[task] + len(own)).clamp(
                max=max(_PROTOTYPE_MEMORY, len(own))
            )
            self.prototypes[task].lerp_(own.mean(0), len(own) / self.counts[task])

    @torch.no_grad()
    def forward(
        self, heads: MultiHead, observations: Observations, representations: Tensor
    ) -> Tensor:
        rows = len(representations)
        if callable(self._rule):
            tasks = torch.as_tensor(
                self._rule(observations, representations), device=self.last.device
            )
            if (
                tasks.shape != (rows,)
                or tasks.is_floating_point()
                or tasks.min() < 0
                or tasks.max() >= len(heads)
            ):
                raise UserError(
                    f"task_inference must return a task from 0 to {len(heads) - 1} for each row."
                )
            return tasks.long()
        candidates = heads.trained.nonzero()[:, 0]
        if self._rule == "last" or not len(candidates):
            return self.last.repeat(rows)
        if self._rule == "prototype":
            return candidates[
                torch.cdist(representations.float(), self.prototypes[candidates]).argmin(1)
            ]
        distributions: list[Any] = [
            heads[task](observations, representations).distribution for task in candidates.tolist()
        ]
        if (allowed := observations.action_mask) is not None:
            distributions = [each.among(allowed) for each in distributions]
        return candidates[torch.stack([d.log_prob(d.mode()) for d in distributions]).argmax(0)]
