"""The built-in learning rate schedules, and the warm-up before them."""

import math
from collections.abc import Callable, Sequence

from sequoia_like.core.errors import UserError, warn
from sequoia_like.methods.driver.options import DriverOptions, in_force

# The factor on the learning rate, given the share of training that is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    # It is constant between its milestones.
    "step": lambda done: 1.0,
}


def warmed_up(
    schedule: Callable[[float], float], done: float, batches: int, warmup_batches: float
) -> float:
    """The factor after `batches`. The schedule runs its course in what the warm-up leaves."""
    if batches < warmup_batches:
        return min(1.0, (batches + 1) / warmup_batches)
    warm = done * warmup_batches / batches if warmup_batches else 0.0
    return schedule((done - warm) / (1 - warm))


def milestones_passed(milestones: Sequence[float], batches: int, epoch_length: int) -> int:
    return sum(milestone <= batches / epoch_length for milestone in milestones)


def check_epochs(options: DriverOptions) -> None:
    """The options that count epochs, against the epochs that a task has."""
    if not options.reset_schedule and (options.lr_schedule == "step" or options.warmup_epochs):
        raise UserError(
            "Milestones and warm-up count a task's epochs, so they need reset_schedule."
        )
    for is_first in (True, False):
        epochs = in_force(options, "max_epochs", is_first)
        milestones = in_force(options, "lr_milestones", is_first)
        if epochs is None:
            continue
        if options.warmup_epochs > epochs:
            raise UserError(f"warmup_epochs is longer than a task of {epochs} epochs.")
        if late := [f"{milestone:g}" for milestone in milestones if milestone >= epochs]:
            is_own = is_first and options.first_task_milestones is not None
            warn(
                f"A task ends after epoch {epochs}, before the milestones {', '.join(late)}. To "
                f"let the rate drop, set {'first_task' if is_own else 'lr'}_milestones."
            )
