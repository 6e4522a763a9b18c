"""The options of the driver, which every learner inherits."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

from sequoia_like.core.options import Count, NonNegative, Positive
from sequoia_like.core.search import tunable

DEFAULT_EPOCHS = 10
# The options for which the first task can have values of its own.
FIRST_TASK = {
    "max_epochs": "first_task_epochs",
    "learning_rate": "first_task_learning_rate",
    "lr_milestones": "first_task_milestones",
    "weight_decay": "first_task_weight_decay",
}
_BY_EPOCHS = ("lr_milestones", "lr_decay", "warmup_epochs")


@dataclass
class OptimiserOptions:
    # The learning rate of the optimiser.
    learning_rate: Positive = tunable(1e-3, low=1e-4, high=0.1, log=True)
    # The optimiser: adam, adamw, sgd, sgd_momentum, rmsprop, or module:callable.
    optimizer: str | Callable[..., Any] = "adam"
    # The optimiser's weight decay. Unset: its own default, which is 0.01 for adamw and otherwise 0.
    weight_decay: NonNegative | None = None
    # The learning rate schedule: constant, linear, cosine, step, or module:callable. Both linear
    # and cosine decay to 0, and step, which is for SL, decays at the lr_milestones.
    lr_schedule: str | Callable[..., Any] = "constant"
    # Reset the optimiser's state, such as Adam's moments, at each task boundary.
    reset_optimizer: bool = False
    # Restart the learning rate schedule at each task boundary. If false, it spans all tasks.
    reset_schedule: bool = True
    # Gradient clipping: the maximum global L2 norm of the gradient.
    max_grad_norm: Positive | None = None


@dataclass(kw_only=True)
class ScheduleOptions(OptimiserOptions):
    """For training that has epochs."""

    # What one step of your own lr_schedule counts: updates or epochs. Unset: updates, with a
    # warning if the schedule then ends within the first epoch.
    lr_schedule_unit: Literal["updates", "epochs"] | None = None
    # With lr_schedule step, the epochs of each task after which the learning rate decays.
    lr_milestones: tuple[Positive, ...] = ()
    # With lr_schedule step, the factor on the learning rate at each milestone.
    lr_decay: Positive = 0.1
    # Raise the learning rate linearly during each task's first epochs. It may be a fraction.
    warmup_epochs: NonNegative = 0.0

    when_absent: ClassVar[dict[str, Any]] = {
        "lr_schedule_unit": None,
        "lr_milestones": (),
        "lr_decay": 0.1,
        "warmup_epochs": 0.0,
    }


@dataclass
class DriverOptions(ScheduleOptions):
    # The number of epochs for each task. Unset: 10, or 1 in a single-pass setting, or as many as
    # max_steps takes if that is set.
    max_epochs: Count | None = None
    # The maximum number of gradient updates for each task.
    max_steps: Count | None = None
    # The number of gradient updates on each batch or rollout.
    updates_per_batch: Count = 1
    # Validate every this many batches or rollouts. Unset: after each epoch in SL, and never in RL.
    validate_every: Count | None = None
    # Early stopping: end a task after this many validations without improvement, and restore its
    # best weights.
    early_stopping_patience: Count | None = None
    # Data augmentation for training images, drawn at random for each sample: crop, flip,
    # resized_crop, color_jitter, grey, cutout, or module:callable. Give arguments as in
    # '{cutout: {size: 8}}'.
    augment: tuple[str | Mapping[str, Any] | Callable[..., Any], ...] = ()
    # Log entropy, values, gradient statistics and divergences every so many updates.
    diagnostics_every: Count | None = None
    # Arguments of Lightning's Trainer, such as '{devices: 2}'.
    trainer_options: Mapping[str, Any] | None = None
    _: KW_ONLY
    # The number of epochs for the first task. Unset: max_epochs.
    first_task_epochs: Count | None = None
    # The learning rate for the first task. Unset: learning_rate.
    first_task_learning_rate: Positive | None = None
    # With lr_schedule step, the milestones of the first task. Unset: lr_milestones.
    first_task_milestones: tuple[Positive, ...] | None = None
    # The weight decay for the first task. Unset: weight_decay.
    first_task_weight_decay: NonNegative | None = None

    when_absent = dict.fromkeys(FIRST_TASK.values())
    only_in: ClassVar[dict[str, str]] = dict.fromkeys(
        ("max_epochs", "augment", *_BY_EPOCHS, *FIRST_TASK.values()), "sl"
    )


def in_force(options: OptimiserOptions, name: str, is_first_task: bool) -> Any:
    """The value of one of the options in `FIRST_TASK`. None if the learner has no such option."""
    own = getattr(options, FIRST_TASK[name], None) if is_first_task else None
    return getattr(options, name, None) if own is None else own
