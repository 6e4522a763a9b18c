"""Rotation prediction (Gidaris et al., 2018).

Each incoming image is turned by a random multiple of 90°. Loss: λ · the cross-entropy of a linear
classifier that tells the turn from the representation.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.errors import NotApplicable
from sequoia_like.core.loss import Loss
from sequoia_like.core.metrics import ClassificationMetrics
from sequoia_like.core.options import NonNegative
from sequoia_like.core.search import tunable
from sequoia_like.core.transfers import to_device
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.recurrent_state import without_memory
from sequoia_like.methods.networks.weights import with_weights
from sequoia_like.methods.strategies.base import Step, Strategy


class Rotation(Strategy):
    """A self-supervised auxiliary loss: predict how an image was rotated."""

    @dataclass
    class HParams:
        # The weight of the rotation prediction loss, lambda.
        coefficient: NonNegative = tunable(1.0, low=0.01, high=10, log=True)

    needs = Needs(images=True)
    role = "auxiliary"

    def configure(self, setting: SettingView) -> None:
        self.require_trainable_encoder()
        _, height, width = setting.observation_space.shape or ()
        if height != width:
            raise NotApplicable(f"{self.name} needs square images, not {height} by {width}.")
        self.classifier = nn.Linear(self.learner.representation_size, 4)

    def modules(self) -> nn.Module:
        return self.classifier

    def extra_loss(self, step: Step) -> Loss:
        observations = step.forward_pass.observations
        x = without_memory(observations.x)
        turns = to_device(torch.randint(4, (len(x),), generator=self.generator), x.device)
        turned = torch.stack([x.rot90(k, (2, 3)) for k in range(4)])[turns, torch.arange(len(x))]
        represent = partial(self.learner.represent, replace(observations, x=turned))
        # Batch norm's running statistics are for upright images, so this pass updates copies.
        buffers = {name: buffer.clone() for name, buffer in self.learner.named_buffers()}
        logits = self.classifier(with_weights(self.learner, buffers, represent))
        return Loss(
            self.name,
            self.hparams.coefficient * F.cross_entropy(logits, turns),
            metrics=ClassificationMetrics.from_predictions(logits.argmax(1), turns),
        )
