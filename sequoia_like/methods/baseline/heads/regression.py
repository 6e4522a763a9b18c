"""Mean squared error."""

from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor

from sequoia_like.core.batch import Actions, ForwardPass, Observations, Rewards
from sequoia_like.core.distributions import Normal, Prediction
from sequoia_like.core.loss import Loss
from sequoia_like.core.metrics import RegressionMetrics
from sequoia_like.methods.baseline.heads.base import HeadSpec, OutputHead


class RegressionHead(OutputHead):
    """A unit-variance Normal over targets scaled to [-1, 1], so that their unit does not matter.

    The loss is on that scale; predictions and metrics are in the targets' own units.
    """

    action_spaces = (Box,)

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        self.network = self.make_network(len(self.centre))

    def forward(self, observations: Observations, representations: Tensor) -> Prediction:
        mean = self.network(representations).float()
        return Prediction(self.to_environment(mean), Normal(mean, torch.zeros_like(mean)))

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        prediction = forward_pass.actions
        assert isinstance(prediction, Prediction)
        loss = (prediction.distribution.mode() - self.from_environment(rewards.y)).square().mean()
        return Loss(
            "regression",
            loss,
            metrics=RegressionMetrics.from_predictions(prediction.y_pred, rewards.y),
        )
