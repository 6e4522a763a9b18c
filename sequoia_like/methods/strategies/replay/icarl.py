"""Incremental classifier and representation learning (Rebuffi et al., 2017).

Loss: binary cross-entropy, summed over the classes met so far, on the task's rows and the
exemplars. The target is the label for the task's own classes, and the previous network's sigmoid
for older ones. Prediction: the nearest mean of a class's exemplars, in normalised features.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.absence import AS_CONFIGURED
from sequoia_like.core.batch import Actions, ForwardPass
from sequoia_like.core.distributions import Categorical, categorical_of
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Positive
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.maths.distillation import distillation_loss
from sequoia_like.methods.strategies.maths.teacher import Teacher
from sequoia_like.methods.strategies.replay.base import ExemplarStrategy


class ICaRL(ExemplarStrategy, name="icarl"):
    """iCaRL: knowledge distillation, herded exemplars and a nearest class mean classifier."""

    @dataclass
    class HParams(ExemplarStrategy.HParams):
        # The number of exemplars replayed in each update. Unset: enough for an epoch to replay each
        # exemplar about once.
        replay_batch_size: Count | None = None
        # The knowledge distillation temperature. In the binary loss it divides only the logits of
        # the previous network (the teacher).
        temperature: Positive = tunable(1.0, low=1, high=4)
        # The loss: binary is the paper's. softmax is PyCIL's, the cross-entropy plus knowledge
        # distillation among the old classes.
        loss: Literal["binary", "softmax"] = "binary"

        when_absent = {"loss": "binary"}

    saved = ("teacher", "task", "current", "taught")
    when_absent = {"buffer": AS_CONFIGURED}
    scores_means = True

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        idle = ("temperature", "replay_batch_size") if setting.nb_fits == 1 else ()
        return super().unused_options(setting) | dict.fromkeys(idle, "with a single task")

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        self.teacher = Teacher(self.learner)
        # The task in training, its classes, and those that the teacher knows.
        self.task, self.current, self.taught = 0, setting.no_classes(), setting.no_classes()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Release 0.1.0 called the buffer `exemplars`.
        super().load_state_dict({"buffer": state.get("exemplars")} | state)

    def settle_batch_size(self) -> None:
        """Unset, it follows the length of each task."""

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        self.teacher.follow(renamed)

    def on_task_start(self, task_id: int) -> None:
        is_mixed = not self.setting.assumptions.fit_per_task
        self.current = self.setting.classes_by_task()[task_id].to(self.setting.device) | is_mixed
        self.task = task_id

    def draw(self) -> Rows:
        held, batches = len(self.buffer), self.learner.progress.epoch_length
        count = self.hparams.replay_batch_size or -(-held // (batches or 1))
        return self.buffer.take(torch.randperm(held, generator=self.generator)[:count])

    def replace_loss(self, step: Step) -> Loss:
        rows, forward_pass = self.with_replayed(step)
        now, then = categorical_of(forward_pass), None
        if self.teacher:
            then = categorical_of(self.teacher(forward_pass.observations))
        if self.hparams.loss == "binary":
            return Loss(self.name, self._binary_loss(rows, now, then))
        logits = now.among(self.taught | self.current).logits
        terms = {"classification": F.cross_entropy(logits, rows.rewards.y)}
        if then is not None:
            temperature = self.hparams.temperature
            terms["distillation"] = distillation_loss(now, then, self.taught, temperature)
        return Loss.of_terms(self.name, terms)

    def _binary_loss(self, rows: Rows, now: Categorical, then: Categorical | None) -> Tensor:
        targets = F.one_hot(rows.rewards.y, len(self.current)).float()
        if then is not None:
            distilled = (then.logits / self.hparams.temperature).sigmoid()
            # Where tasks share their labels, an output is old on the rows of other tasks.
            tasks = rows.observations.task_labels
            assert tasks is not None
            is_old = ~self.current | (tasks != self.task)[:, None]
            targets = torch.where(self.taught & is_old, distilled, targets)
        losses: Tensor = F.binary_cross_entropy_with_logits(now.logits, targets, reduction="none")
        counted = (self.taught | self.current) & now.active_outputs()
        return (losses * counted).sum(1).mean()

    def on_task_end(self, sample: Rows | None) -> None:
        self.remember(sample)
        self.teacher.freeze()
        self.taught |= self.current

    def replace_prediction(self, forward_pass: ForwardPass) -> Actions | None:
        return self.nearest_mean(forward_pass)

    def heads_choice(self, forward_pass: ForwardPass) -> Tensor:
        return categorical_of(forward_pass).among(self.taught | self.current).mode()
