"""Which of the driver's options have no effect in a setting, and why."""

from collections.abc import Mapping
from typing import Any

from sequoia_like.core.view import SettingView
from sequoia_like.methods.driver.optimisation import is_plain_name, options_left_to_factory
from sequoia_like.methods.driver.options import FIRST_TASK, DriverOptions, OptimiserOptions

_ABOUT_THE_STREAM = (
    "max_epochs",
    "max_steps",
    "updates_per_batch",
    "validate_every",
    "early_stopping_patience",
    "reset_optimizer",
    "reset_schedule",
    "first_task_epochs",
)
_OF_STEPS = ("lr_milestones", "lr_decay", "first_task_milestones")


def unused_optimiser_options(
    options: OptimiserOptions, given: Mapping[str, Any], setting: SettingView
) -> dict[str, str]:
    unused = dict.fromkeys(
        options_left_to_factory(options.optimizer, given),
        "because the optimizer factory does not take it",
    )
    if not setting.assumptions.fit_per_task:
        reason = f"in {setting.name}, which tells no boundaries"
        unused["reset_optimizer"] = unused["reset_schedule"] = reason
    elif options.lr_schedule == "constant":
        unused["reset_schedule"] = "with a constant lr_schedule"
    return unused


def _unused_schedule_options(
    options: DriverOptions, setting: SettingView, unused: Mapping[str, str]
) -> dict[str, str]:
    """`unused` are the optimiser's."""
    if setting.assumptions.kind == "rl":
        return dict.fromkeys(DriverOptions.only_in, "in RL")
    own = {
        first: f"while {option} is left to the optimizer factory"
        for option, first in FIRST_TASK.items()
        if option in unused
    }
    if options.lr_schedule != "step":
        own |= dict.fromkeys(_OF_STEPS, "unless lr_schedule is step")
    if not is_plain_name(options.lr_schedule):
        own["warmup_epochs"] = "with your own lr_schedule"
    if setting.nb_fits == 1:
        own |= dict.fromkeys(FIRST_TASK.values(), "where all the data is trained on in one go")
    return own


def unused_driver_options(
    options: DriverOptions, given: Mapping[str, Any], setting: SettingView, diverter: str | None
) -> dict[str, str]:
    """`diverter` names the strategy that takes the stream's rows, if one does."""
    is_rl, where = setting.assumptions.kind == "rl", f"in {setting.name}"
    unused = unused_optimiser_options(options, given, setting)
    unused |= _unused_schedule_options(options, setting, unused)
    if is_rl:
        unused["max_epochs"] = "in RL, where train_steps_per_task sets the length of training"
    if not setting.assumptions.boundaries_told:
        unused["max_steps"] = f"{where}, which tells no tasks apart"
        if options.max_epochs not in (None, 1):
            unused.setdefault("max_epochs", f"{where}, whose stream passes once")
    if is_plain_name(options.lr_schedule):
        unused["lr_schedule_unit"] = "with a built-in lr_schedule"
    elif options.lr_schedule_unit == "epochs" and (is_rl or setting.budget is not None):
        unused["lr_schedule_unit"] = f"as epochs {where}, which has none"
    has_one_epoch = options.max_epochs == 1 and options.first_task_epochs in (None, 1)
    if not setting.has_validation:
        reason = (
            "with val_fraction 0"
            if setting.assumptions.boundaries_told
            else f"{where}, which has no validation"
        )
        unused["validate_every"] = unused["early_stopping_patience"] = reason
    elif is_rl and options.validate_every is None:
        unused["early_stopping_patience"] = "in RL without validate_every"
    elif has_one_epoch and options.validate_every is None:
        unused["early_stopping_patience"] = "with one epoch and no validate_every"
    if diverter is not None:
        unused |= dict.fromkeys(_ABOUT_THE_STREAM, f"with {diverter}, which trains on its own rows")
    return unused
