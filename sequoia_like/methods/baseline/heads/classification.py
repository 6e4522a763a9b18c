"""Cross-entropy over the active classes."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from gymnasium.spaces import Discrete
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.batch import Actions, ForwardPass, Observations, Rewards
from sequoia_like.core.distributions import MASKED, Categorical, Prediction
from sequoia_like.core.loss import Loss
from sequoia_like.core.metrics import ClassificationMetrics
from sequoia_like.methods.baseline.heads.base import HeadSpec, OutputHead


class ClassificationHead(OutputHead):
    """Its logits always cover all classes; those that are not active are masked."""

    @dataclass
    class HParams(OutputHead.HParams):
        # The classes that a single head chooses among: all, or those seen so far.
        active_classes: Literal["all", "seen"] = "all"

    action_spaces = (Discrete,)
    classes: Tensor
    seen: Tensor

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        assert isinstance(spec.action_space, Discrete)
        self.n_classes = int(spec.action_space.n)
        self.register_buffer("classes", torch.tensor(spec.classes or range(self.n_classes)))
        self.register_buffer("seen", torch.zeros(self.n_classes, dtype=torch.bool))
        self.network = self.make_network(len(self.classes))

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        own = (
            {"active_classes": "with multihead, where each head has its task's classes"}
            if multihead
            else {}
        )
        return super().unused_options(hparams, multihead) | own

    def observe(self, rewards: Rewards) -> None:
        self.seen[rewards.y] = True

    def forward(self, observations: Observations, representations: Tensor) -> Prediction:
        logits = self.network(representations).float()
        if len(self.classes) < self.n_classes:
            logits = logits.new_full((len(logits), self.n_classes), MASKED).index_copy(
                1, self.classes, logits
            )
        if self.hparams.active_classes == "seen":
            logits = logits.masked_fill(~self.seen & self.seen.any(), MASKED)
        return Prediction(logits.argmax(-1), Categorical(logits))

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        prediction = forward_pass.actions
        assert isinstance(prediction, Prediction) and isinstance(
            prediction.distribution, Categorical
        )
        loss = F.cross_entropy(prediction.distribution.logits, rewards.y)
        return Loss(
            "classification",
            loss,
            metrics=ClassificationMetrics.from_predictions(prediction.y_pred, rewards.y),
        )
