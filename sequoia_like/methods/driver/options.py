"""The options of the driver, which every learner inherits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sequoia_like.core.options import Count, NonNegative, Positive
from sequoia_like.core.search import tunable

DEFAULT_EPOCHS = 10


@dataclass
class OptimiserOptions:
    # The optimiser's step size.
    learning_rate: Positive = tunable(1e-3, low=1e-4, high=0.1, log=True)
    # adam, adamw, sgd, sgd_momentum, rmsprop, or module:callable.
    optimizer: str | Callable[..., Any] = "adam"
    # Passed to the optimiser. Unset: its own default, which is 0.01 in adamw and else 0.
    weight_decay: NonNegative | None = None
    # constant, linear or cosine (both decay to 0), or module:callable.
    lr_schedule: str | Callable[..., Any] = "constant"
    # Forget the optimiser's moments at each task boundary.
    reset_optimizer: bool = False
    # Start the schedule again at each task boundary. If false, it spans all tasks.
    reset_schedule: bool = True
    # Clip the gradient to this global L2 norm.
    max_grad_norm: Positive | None = None


@dataclass
class DriverOptions(OptimiserOptions):
    # Passes over each task. Unset: 10, or as many as max_steps takes.
    max_epochs: Count | None = None
    # The most updates for each task.
    max_steps: Count | None = None
    # Updates on each batch or rollout.
    updates_per_batch: Count = 1
    # Batches or rollouts between validations. Unset: each epoch in SL, never in RL.
    validate_every: Count | None = None
    # End a task after this many validations without gain, and restore its best weights.
    early_stopping_patience: Count | None = None
    # Random changes to training images, drawn per sample: crop, flip, or module:callable.
    augment: tuple[str | Callable[..., Any], ...] = ()
    # Log entropy, values, gradient statistics and divergences every so many updates.
    diagnostics_every: Count | None = None
    # Arguments of Lightning's Trainer, such as '{precision: bf16-mixed}'.
    trainer_options: Mapping[str, Any] | None = None
