"""Learning a unified classifier incrementally via rebalancing (Hou et al., 2019).

Logits: η·cos(f, w_c). Loss: CE + λ·√(old classes / new classes)·(1 − cos(f, the teacher's f)) + on
samples of old classes, the mean of max(0, m − cos_true + cos_new) over the K highest new cosines.
The old classes' weights are frozen, and a new class's start from its mean feature.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Index, NonNegative, Positive
from sequoia_like.core.search import tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.layers import CosineLayer
from sequoia_like.methods.strategies.base import Step
from sequoia_like.methods.strategies.class_incremental.base import TaughtStrategy
from sequoia_like.methods.strategies.phase import Phase
from sequoia_like.methods.strategies.replay.exemplars import unit_features


class LUCIR(TaughtStrategy):
    """LUCIR: a cosine head, distillation of the features, and a margin to the new classes."""

    @dataclass
    class HParams(TaughtStrategy.HParams):
        # The weight of the distillation of features (the less-forget constraint), lambda.
        coefficient: NonNegative = tunable(5.0, low=0.5, high=20, log=True)
        # By how much an old sample's cosine to its class must exceed those to new classes, m.
        margin: NonNegative = 0.5
        # The number of new classes that the margin is taken to, K.
        negatives: Count = 2
        # After each task but the first, train the head alone on the exemplars for so many epochs.
        epochs: Index = 0
        # The constant learning rate of those epochs.
        learning_rate: Positive = 0.01

    saved = ("fixed",)

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        idle = () if self.hparams.epochs else ("learning_rate",)
        return super().unused_options(setting) | dict.fromkeys(idle, "without epochs")

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        layer = self.learner.get_classifier()
        self.head = layer if isinstance(layer, CosineLayer) else CosineLayer(layer, 1.0, True)
        self.learner.set_classifier(self.head)
        # The head's weights at the task's start.
        self.fixed = self.head.weight.detach().clone()

    @torch.no_grad()
    def prepare_task(self, rows: Rows) -> Rows | None:
        if self.nb_old:
            weight, features = self.head.weight, unit_features(self.learner, rows)
            sums = torch.zeros_like(weight).index_add_(0, rows.rewards.y, features)
            weight[self.new] = F.normalize(sums[self.new]) * weight[self.old].norm(dim=1).mean()
            self.fixed = weight.clone()
        return super().prepare_task(rows)

    def _margin_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        cosines, is_old = self.head.cosines(features), self.old[labels]
        count = min(self.hparams.negatives, self.nb_new)
        nearest_new = cosines.masked_fill(~self.new, -1).topk(count).values
        hinges = F.relu(self.hparams.margin - cosines.gather(1, labels[:, None]) + nearest_new)
        return (hinges.mean(1) * is_old).sum() / is_old.sum().clamp(min=1)

    def replace_loss(self, step: Step) -> Loss:
        rows, now = self.with_replayed(step)
        own, features = self.learner.get_loss(now, rows), now.representations
        if not self.nb_old:
            return own
        drift = (
            1 - F.cosine_similarity(features, self.teacher(now.observations).representations).mean()
        )
        terms = {
            "classification": own.loss,
            "features": self.hparams.coefficient * math.sqrt(self.nb_old / self.nb_new) * drift,
            "margin": self._margin_loss(features, rows.rewards.y),
        }
        return Loss.of_terms(self.name, terms)

    def edit_gradients(self, step: Step) -> None:
        if (gradient := self.head.weight.grad) is not None:
            gradient.masked_fill_(self.old[:, None], 0)

    @torch.no_grad()
    def after_step(self, step: Step) -> None:
        super().after_step(step)
        # Weight decay and momentum move a row that has no gradient.
        self.head.weight.copy_(torch.where(self.old[:, None], self.fixed, self.head.weight))

    def on_task_end(self, sample: Rows | None) -> Iterator[Phase]:
        self.remember(sample)
        if self.nb_old:
            rate = self.hparams.learning_rate
            yield Phase(
                self.buffer.rows,
                epochs=self.hparams.epochs,
                parameters=[p for p in self.head.parameters() if p.requires_grad],
                optimizer={"learning_rate": rate, "lr_schedule": "constant", "warmup_epochs": 0},
            )
        self.teacher.freeze()
