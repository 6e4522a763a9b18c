"""Feature boosting and compression (Wang et al., 2022).

Class weights: w_c ∝ (1 − β)/(1 − β^n_c), with mean 1, for a class with n_c samples in the pool.
Boosting freezes the model and adds a copy of its encoder. Loss: CE(z / w) + CE of a head on the new
encoder alone + KD from the frozen model. Compression then trains a student with one encoder, from
the old model's weights, on the boosted model's softmax times w, renormalised.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.distributions import Categorical, categorical_of
from sequoia_like.core.errors import warn
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Positive, ShareBelowOne
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.copying import copy_of_module
from sequoia_like.methods.networks.modes import evaluating, sparing_batch_norm
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.class_incremental.expanding import ExpandingStrategy
from sequoia_like.methods.strategies.maths.distillation import distillation_loss
from sequoia_like.methods.strategies.phase import Phase

# Between two classes' weights. On CIFAR-100 with 20 exemplars a class, the ratio is under 2.
_MOST_IMBALANCE = 5


class FOSTER(ExpandingStrategy):
    """FOSTER: boost the model with a second encoder, and compress the two into one."""

    @dataclass
    class HParams(ExpandingStrategy.HParams):
        # The beta of the class weights in boosting. With 0 all classes weigh the same.
        boosting_beta: ShareBelowOne = tunable(0.96, low=0.9, high=0.99)
        # The beta of the class weights in compression.
        compression_beta: ShareBelowOne = tunable(0.97, low=0.9, high=0.99)
        # The number of epochs of compression. Unset: as many as a task has.
        epochs: Count | None = None
        # The distillation temperature, in both stages.
        temperature: Positive = 2.0
        # Compression needs a task's samples at its end, so they become exemplars only then.
        fill: Literal["task_end"] = "task_end"
        # The model that is scored after a task: the student with one encoder, or the boosted one
        # with two (FOSTER B4).
        scored: Literal["student", "boosted"] = "student"

    saved = ("counts",)

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        # The frozen model's head, the new encoder's own, and the student until it takes over.
        self.parts: Any = nn.ModuleDict()
        self.counts = setting.no_classes().long()

    def modules(self) -> nn.Module:
        return self.parts

    def on_task_start(self, task_id: int) -> None:
        super().on_task_start(task_id)
        if "student" in self.parts:
            self._hand_over()
        if self.nb_old:
            self.parts["frozen"] = self.linear_classifier().requires_grad_(False)
            self.parts["auxiliary"] = self.new_layer(self.branch_size, len(self.old))
            self.expand()

    def prepare_task(self, rows: Rows) -> Rows | None:
        pool = self.with_exemplars(rows)
        self.counts = pool.rewards.y.bincount(minlength=len(self.old))
        weights = self._class_weights(self.hparams.boosting_beta)[self.old | self.new]
        if self.nb_old and weights.max() > _MOST_IMBALANCE * weights.min():
            warn(
                f"{self.name} gives a very small class so much weight that it may take most "
                f"predictions. Lower {self.name}.boosting_beta and compression_beta."
            )
        return pool if self.is_pooled else None

    def _class_weights(self, beta: float) -> Tensor:
        seen, weights = self.old | self.new, (1 - beta) / (1 - beta ** self.counts.clamp(min=1))
        return torch.where(seen, weights * seen.sum() / (weights * seen).sum(), 1)

    def replace_loss(self, step: Step) -> Loss:
        rows, now = self.with_replayed(step)
        if not self.nb_old:
            return self.learner.get_loss(now, rows)
        own, features, y = categorical_of(now), now.representations, rows.rewards.y
        frozen = Categorical(self.parts.frozen(features[:, : self.branch_size].detach()).float())
        alone = self.edit_logits(
            self.parts.auxiliary(self.newest_features(features)).float(), features
        )
        weights = self._class_weights(self.hparams.boosting_beta)
        terms = {
            "classification": F.cross_entropy(own.logits / weights, y),
            "auxiliary": F.cross_entropy(alone, y),
            "distillation": distillation_loss(own, frozen, self.old, self.hparams.temperature),
        }
        return Loss.of_terms(self.name, terms)

    def _compression_loss(self, rows: Rows) -> Tensor:
        observations, temperature = (
            self.learner.augmented(rows.observations),
            self.hparams.temperature,
        )
        with evaluating(self.learner), torch.no_grad():
            boosted = categorical_of(self.learner(observations)).logits
        boosted = boosted + temperature * self._class_weights(self.hparams.compression_beta).log()
        with sparing_batch_norm(self.parts.student, observations.x):
            features = self.learner.runner(self.parts.student, observations.x).flatten(1)
        logits = self.parts.student_head(features)
        seen = self.old | self.new
        return distillation_loss(Categorical(logits), Categorical(boosted), seen, temperature)

    def on_task_end(self, sample: Rows | None) -> Iterator[Phase]:
        assert sample is not None
        if self.nb_old:
            # The old encoder's weights, trainable like the new one's.
            self.parts["student"] = copy_of_module(self.branches[1])
            self.parts.student.load_state_dict(self.branches[0].state_dict())
            self.parts["student_head"] = self.classifier_for(1, self.parts.frozen)
            student = [*self.parts.student.parameters(), *self.parts.student_head.parameters()]
            yield Phase(
                self.with_exemplars(sample),
                epochs=self.hparams.epochs,
                parameters=[p for p in student if p.requires_grad],
                loss=self._compression_loss,
                optimizer={"weight_decay": 0},
            )
        self.remember(sample)
        if self.nb_old and self.hparams.scored == "student":
            self._hand_over()

    def statistics(self) -> dict[str, float]:
        scored = {*self.learner.parameters()} - {*self.parts.parameters()}
        return super().statistics() | {"parameters": sum(p.numel() for p in scored)}

    def _hand_over(self) -> None:
        del self.branches[:]
        self.branches.append(self.parts.student)
        self.learner.set_classifier(self.parts.student_head)
        self.parts.clear()
