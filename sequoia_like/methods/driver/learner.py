"""What the driver and the strategies ask of a network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from sequoia_like.core.batch import ForwardPass, Inputs, Observations
from sequoia_like.core.distributions import Distribution
from sequoia_like.core.loss import Loss
from sequoia_like.methods.driver.rows import Rollout, Rows, Targets

if TYPE_CHECKING:
    from sequoia_like.methods.driver.fitting import Fitting

Encode = Callable[[Inputs], Tensor]


class Learner(LightningModule, ABC):
    """A distribution over actions given observations, with a loss.

    The Trainer iterates a counter, and each Lightning step pulls its own data. Given the
    environment itself, Lightning would read a batch ahead and answer the wrong `send`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.strategy_modules = nn.ModuleDict()
        # Each is a `Strategy.wrap_encoder`.
        self.encoder_wrappers: list[Callable[[int, Inputs, Encode], Tensor]] = []
        self.fitting: Fitting | None = None

    @abstractmethod
    def forward(self, observations: Observations) -> ForwardPass:
        """Its `actions` are a `Prediction`."""

    @abstractmethod
    def get_loss(self, forward_pass: ForwardPass, rows: Rows) -> Loss:
        """The learner's own loss, as a mean over rows."""

    @abstractmethod
    def distribution(self, x: Inputs, task: int) -> Distribution:
        """The distribution on inputs that are all of one task. It must work under `vmap`."""

    @abstractmethod
    def protected_parameters(self) -> dict[str, nn.Parameter]:
        """The trained parameters that decide the distribution: in RL, the actor's."""

    def observe(self, rows: Rows) -> None:
        """See the incoming rows before they are trained on."""

    def take_idle_parameters(self) -> list[nn.Parameter]:
        """The parameters of heads that have had no rows since the last call."""
        return []

    def to_environment(self, sample: Tensor) -> Tensor:
        """A sample of the distribution, as an action in the environment's units."""
        return sample

    def targets(self, rollout: Rollout) -> Targets:
        """In RL, returns and advantages for the used steps of a rollout."""
        raise NotImplementedError(f"{type(self).__name__} does not learn from rollouts.")

    @property
    def _fitting(self) -> Fitting:
        if self.fitting is None:
            raise RuntimeError(
                "This model is trained through its method's fit, not by a bare Trainer."
            )
        return self.fitting

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._fitting.updater.optimisation.optimizer

    def training_step(self, batch: int, batch_idx: int) -> Any:
        return self._fitting.training_step()

    def validation_step(self, batch: int, batch_idx: int) -> None:
        self._fitting.validation_step()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Lightning has undone any loss scaling by now.
        self._fitting.updater.finish_gradients()
