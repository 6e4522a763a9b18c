"""What an off-policy agent's earlier heads can give a new task's (Wołczyk et al., 2022)."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sequoia_like.core.absence import AS_CONFIGURED
from sequoia_like.core.batch import Observations
from sequoia_like.core.errors import UserError
from sequoia_like.core.state import Stateful
from sequoia_like.methods.agents.shared.off_policy import OffPolicy
from sequoia_like.methods.data.feeds import Portion
from sequoia_like.methods.data.rows import Rollout
from sequoia_like.methods.networks.learner import Learner


def carry_critics(old: Any, new: Any) -> None:
    """All but their last layers, as if the tasks shared those."""
    for theirs, own in zip(old.critics, new.critics, strict=True):
        last = [name for name, part in own.named_modules() if isinstance(part, nn.Linear)][-1]
        weights = {n: w for n, w in theirs.state_dict().items() if not n.startswith(f"{last}.")}
        own.load_state_dict(weights, strict=False)


class BestHead(Stateful):
    """Each earlier head plays an episode, and from then on the one with the best mean return."""

    saved = ("heads", "_begun", "_ended", "_totals", "_of_lane", "_returns")

    def __init__(self, heads: Sequence[int], lanes: int) -> None:
        self.heads = list(heads)
        self._begun, self._ended, self._totals = np.zeros((3, len(heads)))
        # The place in `heads` of the one that each lane follows, and its return so far.
        self._of_lane, self._returns = np.zeros(lanes, dtype=int), np.zeros(lanes)

    def _choose(self) -> int:
        # Until each has ended an episode, further lanes are shared out evenly.
        if not self._ended.all():
            return int(np.where(self._ended, np.inf, self._begun).argmin())
        return int((self._totals / self._ended).argmax())

    def act(self, learner: Learner, observations: Observations, generator: Any) -> Tensor:
        assert observations.done is not None
        for lane in observations.done.nonzero()[:, 0].tolist():
            self._of_lane[lane], self._returns[lane] = self._choose(), 0
            self._begun[self._of_lane[lane]] += 1
        places, of_lane = np.unique(self._of_lane, return_inverse=True)
        samples = []
        for place in places:
            policy: Any = learner.distribution(observations.x, self.heads[place])
            if observations.action_mask is not None:
                policy = policy.among(observations.action_mask)
            samples.append(policy.map(Tensor.cpu).sample(generator))
        return torch.stack(samples)[of_lane, np.arange(len(of_lane))]

    def note(self, step: Rollout) -> None:
        self._returns += step.rewards.y[0].numpy()
        for lane in step.ended[0].nonzero()[:, 0].tolist():
            self._ended[self._of_lane[lane]] += 1
            self._totals[self._of_lane[lane]] += self._returns[lane]


class FromEarlierHeads(OffPolicy):
    """With its options unset, it is the plain routine."""

    saved = ("task", "_best_head")
    when_absent: ClassVar[dict[str, Any]] = {"task": None, "_best_head": AS_CONFIGURED}

    def configure(self) -> None:
        super().configure()
        options, setting = self.options, self.setting
        self.task: int | None = None
        self._best_head = BestHead([], setting.batch_size)
        if (options.exploration_steps or math.inf) < options.warmup_steps:
            raise UserError("exploration_steps includes the warmup_steps, so it cannot be fewer.")
        if options.exploration == "best_head" and options.n_steps > 1:
            raise UserError("exploration best_head needs n_steps 1.")
        has_turns = setting.assumptions.fit_per_task
        if (options.exploration == "best_head" or options.carry_critics) and not has_turns:
            raise UserError("exploration best_head and carry_critics need tasks one at a time.")

    def start_task(self, task: int) -> None:
        heads: Any = self.learner.heads
        earlier = [each for each in heads.trained.nonzero()[:, 0].tolist() if each != task]
        is_asked = self.options.exploration == "best_head"
        self._best_head = BestHead(earlier if is_asked else [], self.setting.batch_size)
        if self.options.carry_critics and self.task not in (None, task):
            carry_critics(heads[self.task], heads[task])
        self.task = task

    @property
    def _is_exploring(self) -> bool:
        return self.steps < (self.options.exploration_steps or self.options.warmup_steps)

    def act_otherwise(
        self, observations: Observations, generator: torch.Generator
    ) -> Tensor | None:
        if self._best_head.heads and self._is_exploring:
            return self._best_head.act(self.learner, observations, generator)
        return None

    def store(self, portion: Portion) -> int:
        if self._best_head.heads and self._is_exploring and portion.rollout is not None:
            self._best_head.note(portion.rollout)
        return super().store(portion)
