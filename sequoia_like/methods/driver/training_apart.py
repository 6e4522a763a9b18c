"""A phase with its own parameters, loss or optimiser."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from sequoia_like.core import ranks
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import build, option_types
from sequoia_like.core.profile import timed
from sequoia_like.methods.data.pools import DrawnFeed
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.driver.optimisation import Optimisation, options_left_to_factory
from sequoia_like.methods.driver.options import ScheduleOptions
from sequoia_like.methods.driver.update import check_finite
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import evaluating, without_autocast
from sequoia_like.methods.strategies.phase import Phase

_LOG_INTERVAL = 50


def _optimisation(
    phase: Phase, parameters: list[nn.Parameter], options: ScheduleOptions, unused: Collection[str]
) -> Optimisation:
    if callable(phase.optimizer):
        changes = {"optimizer": phase.optimizer, "lr_schedule": "constant", "warmup_epochs": 0}
    else:
        changes = dict(phase.optimizer or {})
    values = {name: getattr(options, name) for name in option_types(ScheduleOptions)}
    if "lr_schedule" in changes:
        values["lr_schedule_unit"] = None
    own = build(ScheduleOptions, values | {"reset_schedule": True} | changes, "A Phase's optimizer")
    inherited = () if "optimizer" in changes else values.keys() - unused
    return Optimisation(
        parameters, own, options_left_to_factory(own.optimizer, {*changes, *inherited})
    )


@contextmanager
def _training_only(learner: Learner, parameters: Sequence[nn.Parameter]) -> Iterator[None]:
    trained = set(parameters)
    flags = {p: p.requires_grad for p in (*learner.parameters(), *parameters)}
    idle = [
        module
        for module in learner.modules()
        if (held := {*module.parameters()}) and trained.isdisjoint(held)
    ]
    try:
        for parameter in flags:
            parameter.requires_grad_(parameter in trained)
        with evaluating(*idle), torch.enable_grad(), without_autocast(learner.device):
            yield
    finally:
        for parameter, flag in flags.items():
            parameter.requires_grad_(flag)


def _learners_loss(learner: Learner, rows: Rows) -> Loss:
    return learner.get_loss(learner.training_pass(rows.observations), rows)


def train_apart(
    phase: Phase,
    feed: DrawnFeed,
    learner: Learner,
    options: ScheduleOptions,
    unused: Collection[str],
    log: Callable[[dict[str, float]], None],
) -> int:
    """Returns the number of updates. In a distributed run, each process makes them all."""
    trainable = (parameter for parameter in learner.parameters() if parameter.requires_grad)
    parameters = list(trainable if phase.parameters is None else phase.parameters)
    if not parameters:
        raise UserError("A Phase has no parameters to train.")
    loss_of, updates = phase.loss or partial(_learners_loss, learner), 0
    with _training_only(learner, parameters):
        optimisation = _optimisation(phase, parameters, options, unused)
        while feed.done < 1:
            optimisation.before_update(feed.done, updates, feed.pass_length)
            with timed("forward"), learner.runner.updating():
                own = loss_of(feed.next_portion().rows.to(learner.device))
            loss = (
                Loss("phase", losses={own.name: own})
                if isinstance(own, Loss)
                else Loss("phase", own)
            )
            check_finite(loss.detach(), updates, learner.device)
            if not loss.loss.requires_grad:
                raise UserError("A Phase's loss does not depend on any of its parameters.")
            optimisation.minimise(loss.loss)
            updates += 1
            if feed.has_ended_pass:
                optimisation.after_epoch()
            if updates % _LOG_INTERVAL == 0 or feed.done >= 1:
                log(loss.to_log_dict())
        optimisation.optimizer.zero_grad()
    # GPUs do not repeat one another to the bit.
    ranks.copy_from_first(parameter.detach() for parameter in parameters)
    return updates
