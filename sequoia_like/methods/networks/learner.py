"""What the driver and the strategies ask of a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from sequoia_like.core.batch import ForwardPass, Inputs, Observations, Rewards
from sequoia_like.core.distributions import Distribution
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.profile import timed
from sequoia_like.methods.data.rows import Rollout, Rows
from sequoia_like.methods.networks.modes import modes_of, restore_modes
from sequoia_like.methods.networks.runner import EncoderRunner

Encode = Callable[[Inputs], Tensor]
# In SL the actor is the whole network.
Network = Literal["actor", "critic", "both"]
_NO_BARE_TRAINER = "This model is trained through its method's fit, not by a bare Trainer."


@dataclass(frozen=True)
class Progress:
    """How far training has come at the current update."""

    # The fraction of the current `fit` that is done before this update.
    in_fit: float
    # 0 at an epoch's first batch, and 1 at its last.
    in_epoch: float
    # The number of batches in an epoch. None in RL.
    epoch_length: int | None


def _make_step(batch: Any) -> Any:
    if not callable(batch):
        raise RuntimeError(_NO_BARE_TRAINER)
    return batch()


class Learner(LightningModule, ABC):
    """A network that maps observations to a distribution over actions or labels, with a loss.

    The batch that Lightning's Trainer passes is a function, which fetches its own data and makes
    the step. If it were given the environment, Lightning would prefetch a batch, and `send` would
    then answer the wrong observations.
    """

    # The backbone, which maps inputs to the representations that all heads share.
    encoder: nn.Module
    # The size of a recurrent learner's state, which is also its representation; else 0.
    memory_size = 0
    # Whether training will augment its inputs, so that they do not repeat.
    is_augmented = False
    # What the current update trains. The other parameters count as idle.
    focus: Network = "both"
    # The ways in which its Fisher information can be estimated, the default first.
    fisher_estimates: tuple[str, ...] = ("exact", "sampled", "empirical")

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.strategy_modules = nn.ModuleDict()
        # Each is a `Strategy.wrap_encoder`.
        self.encoder_wrappers: list[Callable[[int, Inputs, Encode], Tensor]] = []
        # Each is a `Strategy.edit_logits`.
        self.logit_editors: list[Callable[[Tensor, Tensor], Tensor]] = []
        # `runner(network, x)` runs an encoder with the method's precision, compilation and graphs.
        self.runner = EncoderRunner()
        # The driver sets these three.
        self.optimizer: torch.optim.Optimizer | None = None
        self.augmentation: Callable[[Inputs], Inputs] | None = None
        self.progress = Progress(0.0, 0.0, None)

    @abstractmethod
    def forward(self, observations: Observations) -> ForwardPass:
        """Run the network on a batch. The `actions` of the result are a `Prediction`."""

    def forward_in_shards(self, observations: Observations) -> ForwardPass:
        """Like `forward`, with the work shared among the processes of a distributed run."""
        return self(observations)

    def forward_for_loss(self, observations: Observations) -> ForwardPass:
        """Like `forward`, but only for `get_loss`: it may skip what `focus` does not need."""
        return self.forward_in_shards(observations)

    @abstractmethod
    def get_loss(self, forward_pass: ForwardPass, rows: Rows) -> Loss:
        """Return the learner's own loss, averaged over the samples."""

    @abstractmethod
    def distribution(self, x: Inputs, task: int) -> Distribution:
        """The distribution on inputs that are all of one task. It must work under `vmap`."""

    @abstractmethod
    def represent(self, observations: Observations) -> Tensor:
        """Return a feature vector for each sample, from the encoder (backbone) and its wrappers."""

    @property
    @abstractmethod
    def representation_size(self) -> int: ...

    @property
    @abstractmethod
    def nb_heads(self) -> int:
        """The number of output heads: 1, or the number of tasks."""

    @abstractmethod
    def head_distribution(self, forward_pass: ForwardPass, task: int) -> Distribution:
        """What one task's head makes of the representations of a forward pass."""

    def stored_bytes(self) -> int:
        """Of the copies of its weights that it keeps for training."""
        return 0

    def forward_from(self, observations: Observations, representations: Tensor) -> ForwardPass:
        """Run the heads alone, on representations that you give."""
        raise NotImplementedError

    def get_classifier(self) -> nn.Module:
        """Return the one layer that maps representations to the logits of all classes.

        Its `weight` has a row for each class. A learner that has no such layer raises `UserError`.
        """
        raise UserError(f"{type(self).__name__} has no classifier layer.")

    def set_classifier(self, layer: nn.Module) -> None:
        """Replace that layer. It may read representations of another size, from a new `encoder`."""
        raise NotImplementedError

    @abstractmethod
    def every_output(self, observations: Observations) -> list[Tensor]:
        """The outputs of all heads and critics, whatever the rows' tasks."""

    @abstractmethod
    def parameters_of(
        self, network: Network, trained: bool = True, frozen: bool = False
    ) -> dict[str, nn.Parameter]:
        """The trainable parameters of a network. `trained` leaves out heads that are not."""

    def protected_parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters to protect from forgetting.

        They are the trained parameters that decide the output distribution: in RL, the actor's.
        """
        return self.parameters_of("actor")

    def mount(self, name: str, module: nn.Module | None) -> None:
        """Hold a strategy's module, to be trained and saved with the learner."""
        if module is not None:
            self.strategy_modules[name.replace(".", "_")] = module.to(self.device)

    def observe(self, rows: Rows) -> None:
        """See the incoming rows before they are trained on."""

    def normalised(self, observations: Observations) -> Observations:
        """What the encoder and the heads are given. Rows and forward passes stay raw."""
        return observations

    def around_step(self) -> AbstractContextManager[None]:
        """The optimiser steps within this."""
        return nullcontext()

    def as_tested(self, forward_pass: ForwardPass) -> ForwardPass:
        """What predictions are made from. Neither training nor validation sees it."""
        return forward_pass

    def after_learning(self, rows: Rows) -> None:
        """See the incoming rows when all updates on them have been made."""

    @contextmanager
    def focusing_on(self, network: Network) -> Iterator[None]:
        self.focus = network
        try:
            yield
        finally:
            self.focus = "both"

    def diagnose(self, forward_pass: ForwardPass, rows: Rows) -> dict[str, Tensor]:
        """What `diagnostics_every` logs of this learner in particular."""
        return {}

    def take_idle_parameters(self) -> list[nn.Parameter]:
        """The parameters of heads that have had no rows since the last call."""
        return []

    def on_parameters_changed(self, renamed: Mapping[str, str]) -> None:
        """A strategy has added, removed, frozen or thawed parameters, or given some new names."""

    def to_environment(self, sample: Tensor) -> Tensor:
        """A sample of the distribution, as an action in the environment's units."""
        return sample

    def answers(self, rows: Rows) -> Tensor:
        """Return the labels or, in RL, the actions taken, in the form that `log_prob` takes."""
        return rows.rewards.y if rows.actions is None else rows.actions.y_pred

    def targets(self, rollout: Rollout) -> Rewards:
        """In RL, what a rollout's rows get as rewards, such as returns and advantages."""
        raise NotImplementedError(f"{type(self).__name__} does not learn from rollouts.")

    def augmented(self, observations: Observations) -> Observations:
        if self.augmentation is None:
            return observations
        with timed("augmentation"):
            return replace(observations, x=self.augmentation(observations.x))

    def training_pass(self, observations: Observations) -> ForwardPass:
        """Make another forward pass within an update, with data augmentation as in the first."""
        return self(self.augmented(observations))

    def optimizer_state(self, parameter: Tensor) -> dict[str, Any]:
        return self.configure_optimizers().state.get(parameter, {})

    def forget_moments(self, parameter: Tensor, where: Tensor) -> None:
        """Zero the optimiser's state, such as Adam's moments, for some entries of a parameter.

        `where` is a mask of those entries, and is broadcast.
        """
        for moment in self.optimizer_state(parameter).values():
            if isinstance(moment, Tensor) and moment.shape == parameter.shape:
                moment.masked_fill_(where, 0)

    def __getstate__(self) -> dict[str, Any]:
        # A copy, such as a worker's, takes no part in training.
        return super().__getstate__() | {"optimizer": None, "augmentation": None}

    def use_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Also in the middle of a fit, when the Trainer has already asked for the old one."""
        self.optimizer = optimizer
        with suppress(RuntimeError):
            self.trainer.optimizers = [optimizer]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.optimizer is None:
            raise RuntimeError(_NO_BARE_TRAINER)
        return self.optimizer

    def training_step(self, batch: Callable[[], Any], batch_idx: int) -> Any:
        return _make_step(batch)

    def validation_step(self, batch: Callable[[], None], batch_idx: int) -> None:
        _make_step(batch)

    def on_validation_model_eval(self) -> None:
        self._modes = modes_of([self])
        self.eval()

    def on_validation_model_train(self) -> None:
        # Lightning itself would write the flags back, and call no module's `train`.
        restore_modes(self._modes)
