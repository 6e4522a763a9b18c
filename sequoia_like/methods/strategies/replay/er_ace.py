"""Experience replay with asymmetric cross-entropy (Caccia et al., 2022).

Loss: CE(incoming rows, among the classes in their batch) + CE(replayed rows, among all classes
seen). New classes thus push no old ones down until they are replayed.
"""

from dataclasses import replace

import torch
from torch import Tensor

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.batch import Actions, ForwardPass
from sequoia_like.core.distributions import Prediction, categorical_of
from sequoia_like.core.loss import Loss
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.strategies.base import AddedRows, Step
from sequoia_like.methods.strategies.replay.base import ReplayStrategy


def _among(forward_pass: ForwardPass, classes: Tensor) -> ForwardPass:
    distribution = categorical_of(forward_pass).among(classes)
    return replace(forward_pass, actions=Prediction(distribution.mode(), distribution))


class ERACE(ReplayStrategy, name="er_ace"):
    """Experience replay with an asymmetric loss: new samples use only their batch's classes."""

    needs = Needs("sl", classes=True)
    saved = ("seen",)

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        self.seen = setting.no_classes()

    def add_rows(self, rows: Rows) -> list[AddedRows]:
        self.seen.index_fill_(0, rows.rewards.y, True)
        return [AddedRows(self.name, self.draw())] if len(self.buffer) else []

    def replace_loss(self, step: Step) -> Loss:
        in_batch = torch.zeros_like(self.seen).index_fill(0, step.rows.rewards.y, True)
        return self.learner.get_loss(_among(step.forward_pass, in_batch), step.rows)

    def extra_loss(self, step: Step) -> Loss | None:
        if self.name not in step.added:
            return None
        rows, forward_pass = step.added[self.name]
        loss = self.learner.get_loss(_among(forward_pass, self.seen), rows)
        return Loss(self.name, loss.loss, metrics=loss.metrics)

    def replace_prediction(self, forward_pass: ForwardPass) -> Actions:
        # No loss has ever reached the other outputs.
        return _among(forward_pass, self.seen).actions

    def heads_choice(self, forward_pass: ForwardPass) -> Tensor:
        return self.replace_prediction(forward_pass).y_pred
