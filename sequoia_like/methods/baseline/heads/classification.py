"""Cross-entropy over the active classes."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from sequoia_like.core.options import Positive
from sequoia_like.methods.baseline.heads.base import HeadSpec, OutputHead
from sequoia_like.methods.networks.layers import CosineLayer


class ClassificationHead(OutputHead):
    """Its logits always cover all classes; those that are not active are masked."""

    @dataclass
    class HParams(OutputHead.HParams):
        # The classes that a single head chooses among: all, or those seen so far. With current it
        # predicts among those seen, but its loss covers only the current task's classes or, where
        # boundaries are hidden, the batch's.
        active_classes: Literal["all", "seen", "current"] = "all"
        # With active_classes all, the classes that a single head chooses among outside training.
        test_classes: Literal["all", "seen"] = "all"

        when_absent = {"test_classes": "all"}

    action_spaces = (Discrete,)
    classes: Tensor
    seen: Tensor
    current: Tensor

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        assert isinstance(spec.action_space, Discrete)
        self.n_classes = int(spec.action_space.n)
        self.register_buffer("classes", torch.tensor(spec.classes or range(self.n_classes)))
        self.register_buffer("seen", torch.zeros(self.n_classes, dtype=torch.bool))
        if self.hparams.active_classes == "current":
            self.register_buffer("current", self.seen.clone())
        self.network = self.make_network(len(self.classes))

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        own = {}
        if multihead:
            reason = "with multihead, where each head has its task's classes"
            own = dict.fromkeys(("active_classes", "test_classes"), reason)
        elif hparams.active_classes != "all":
            own = {"test_classes": "unless active_classes is all"}
        return super().unused_options(hparams, multihead) | own

    def on_task_start(self, classes: tuple[int, ...] | None) -> None:
        if self.hparams.active_classes == "current":
            self.current.fill_(False)[list(classes or ())] = True

    @property
    def masks_by_task(self) -> bool:
        return self.hparams.active_classes == "current" and self.spec.boundaries_told

    @contextmanager
    def sparing_other_classes(self) -> Iterator[None]:
        """Weight decay and momentum would move the rows to which the mask leaves no gradient."""
        own = (p for p in self.network[-1].parameters() if p.shape[:1] == self.current.shape)
        before = {parameter: parameter.detach().clone() for parameter in own}
        yield
        for parameter, values in before.items():
            if parameter.grad is not None:
                moves = self.current | parameter.grad.reshape(len(values), -1).any(1)
                moves = moves.view(-1, *[1] * (values.ndim - 1))
                parameter.detach().copy_(parameter.detach().where(moves, values))

    def observe(self, rewards: Rewards) -> None:
        self.seen.index_fill_(0, rewards.y, True)
        if self.hparams.active_classes == "current" and not self.spec.boundaries_told:
            self.current.fill_(False).index_fill_(0, rewards.y, True)

    def forward(self, observations: Observations, representations: Tensor) -> Prediction:
        logits = self.network(representations).float()
        if len(self.classes) < self.n_classes:
            logits = logits.new_full((logits.shape[0], self.n_classes), MASKED).index_copy(
                1, self.classes, logits
            )
        if self.hparams.active_classes != "all":
            logits = logits.masked_fill(~self.seen & self.seen.any(), MASKED)
        return Prediction(logits.argmax(-1), Categorical(logits))

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        prediction = forward_pass.actions
        assert isinstance(prediction, Prediction) and isinstance(
            prediction.distribution, Categorical
        )
        logits = prediction.distribution.logits
        if self.hparams.active_classes == "current":
            # A replayed row of another class keeps all that have been seen.
            logits = logits.masked_fill(~self.current & self.current[rewards.y, None], MASKED)
        loss = F.cross_entropy(logits, rewards.y)
        return Loss(
            "classification",
            loss,
            metrics=ClassificationMetrics.from_predictions(prediction.y_pred, rewards.y),
        )


class CosineHead(ClassificationHead):
    """A class's logit is the scaled cosine between the representation and that class's weights."""

    @dataclass
    class HParams(ClassificationHead.HParams):
        # The cosine head's factor on its cosines.
        cosine_scale: Positive = 10.0
        # Train the cosine head's factor, starting from cosine_scale.
        learn_scale: bool = False

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        options, linear = self.hparams, self.network[-1]
        self.network[-1] = CosineLayer(linear, options.cosine_scale, options.learn_scale)
