"""The optimiser and its schedule, which outlive each `fit`."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sequoia_like.core.errors import UserError
from sequoia_like.core.growing import grow_moments
from sequoia_like.core.options import refuse_unknown
from sequoia_like.core.profile import timed
from sequoia_like.core.state import Stateful
from sequoia_like.core.user_code import call_factory, look_up
from sequoia_like.methods.driver.options import OptimiserOptions, in_force
from sequoia_like.methods.driver.schedules import SCHEDULES, milestones_passed, warmed_up
from sequoia_like.methods.networks import torch_internals

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
    "sgd_momentum": partial(torch.optim.SGD, momentum=0.9),
    "rmsprop": partial(torch.optim.RMSprop, alpha=0.99, eps=1e-5, foreach=True),
}
_ON_CPU = OPTIMIZERS | {
    "adam": torch_internals.Adam,
    "adamw": torch_internals.AdamW,
    "rmsprop": partial(torch_internals.RMSprop, alpha=0.99, eps=1e-5, foreach=True),
}
# A moment that loses a tenth in each update takes over 150 to go from this to a denormal.
_TINY = 1e-30
_ARGUMENT_OF_OPTION = {"learning_rate": "lr", "weight_decay": "weight_decay"}


def is_plain_name(optimizer: Any) -> bool:
    return isinstance(optimizer, str) and ":" not in optimizer


def options_left_to_factory(optimizer: Any, given: Any) -> list[str]:
    """A user's factory is passed only the values that the user set, or that it requires."""
    if is_plain_name(optimizer):
        return []
    parameters = inspect.signature(look_up("optimizer", optimizer, {})).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    def is_passed(option: str, argument: str) -> bool:
        if argument not in parameters:
            return takes_any and option in given
        return option in given or parameters[argument].default is inspect.Parameter.empty

    return [
        option
        for option, argument in _ARGUMENT_OF_OPTION.items()
        if not is_passed(option, argument)
    ]


def clip_gradients(parameters: Sequence[nn.Parameter], most: float) -> None:
    """Scale the gradients down to a global L2 norm of `most`."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if not gradients or not gradients[0].is_cpu or any(part.is_sparse for part in gradients):
        # Reading the norm would make a GPU wait.
        nn.utils.clip_grad_norm_(parameters, most)
        return
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    if (factor := most / (flat.dot(flat).item() ** 0.5 + 1e-6)) < 1:
        scale = torch.tensor(factor)
        for gradient in gradients:
            gradient.mul_(scale)


def _set_apart(optimizer: torch.optim.Optimizer, own_groups: Sequence[Mapping[str, Any]]) -> None:
    """Move parameters into groups of their own. What those do not set stays as it was."""
    for own in own_groups:
        refuse_unknown(own, optimizer.param_groups[0], "A parameter group")
        wanted = set(own["params"])
        for group in list(optimizer.param_groups):
            if moved := [parameter for parameter in group["params"] if parameter in wanted]:
                group["params"] = [p for p in group["params"] if p not in wanted]
                optimizer.param_groups.append({**group, **own, "params": moved})


class Optimisation(Stateful):
    saved = ("optimizer", "scheduler", "_fits_started")

    def __init__(
        self,
        parameters: list[nn.Parameter],
        options: OptimiserOptions,
        unused: Any = (),
        nb_fits: int = 1,
        scales_loss: bool = False,
    ) -> None:
        self._options, self._nb_fits, self._fits_started = options, nb_fits, 0
        self._unused, self._scales_loss = unused, scales_loss
        self._counts_epochs = getattr(options, "lr_schedule_unit", None) == "epochs"
        self._warmup_epochs = getattr(options, "warmup_epochs", 0)
        if options.lr_schedule == "step" and not getattr(options, "lr_milestones", ()):
            raise UserError("lr_schedule step needs lr_milestones, which supervised settings have.")
        self.optimizer = self._make_optimizer(parameters, ())
        self._schedule = look_up("lr_schedule", options.lr_schedule, SCHEDULES)
        self.scheduler: Any = (
            None
            if is_plain_name(options.lr_schedule)
            else call_factory("lr_schedule", self._schedule, self.optimizer)
        )

    def in_force(self, option: str) -> Any:
        """An option's value in this fit: the first may have its own."""
        return in_force(self._options, option, self._fits_started <= 1)

    def _enter_fit(self, number: int) -> None:
        before = list(map(self.in_force, _ARGUMENT_OF_OPTION))
        self._fits_started = number
        if before != list(map(self.in_force, _ARGUMENT_OF_OPTION)):
            self.rearrange(self._parameters, self._own_groups)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._enter_fit(state["_fits_started"])
        super().load_state_dict(state)

    def _make_optimizer(
        self, parameters: list[nn.Parameter], own_groups: Sequence[Mapping[str, Any]]
    ) -> torch.optim.Optimizer:
        options, self._parameters, self._own_groups = self._options, parameters, own_groups
        arguments = {
            argument: self.in_force(option)
            for option, argument in _ARGUMENT_OF_OPTION.items()
            if option not in self._unused and self.in_force(option) is not None
        }
        # A fused optimiser undoes loss scaling itself, too late for gradient edits and clipping.
        if options.optimizer in ("adam", "adamw") and not self._scales_loss:
            arguments["fused"] = True
        # A user's scheduler can set more than the rate: OneCycleLR gives RMSprop momentum. So can
        # a strategy's group.
        is_plain = not self._scales_loss and is_plain_name(options.lr_schedule)
        is_plain &= all(own.keys() <= torch_internals.HONOURED for own in own_groups)
        is_direct = is_plain and all(parameter.is_cpu for parameter in parameters)
        factory = look_up("optimizer", options.optimizer, _ON_CPU if is_direct else OPTIMIZERS)
        optimizer = call_factory("optimizer", factory, list(parameters), **arguments)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise UserError(f"optimizer must make a torch optimiser, not {optimizer!r}.")
        if isinstance(optimizer, torch.optim.LBFGS):
            raise UserError("LBFGS evaluates the loss by itself, which the driver does not offer.")
        _set_apart(optimizer, own_groups)
        self._fresh_state = copy.deepcopy(optimizer.state_dict()["state"])
        self._fresh_groups = [dict(group) for group in optimizer.param_groups]
        self._shapes = {parameter: parameter.shape for parameter in parameters}
        return optimizer

    def check_extension(self) -> None:
        if self._options.lr_schedule != "constant" and not self._options.reset_schedule:
            raise UserError(
                "With reset_schedule false, the lr_schedule has run out with the tasks that it was "
                "planned for. Set reset_schedule to true."
            )

    def extend(self) -> None:
        """After loading the state of a run with fewer classes, and perhaps other rates."""
        grow_moments(self.optimizer)
        self.restore_rates()

    def is_resized(self) -> bool:
        return any(parameter.shape != shape for parameter, shape in self._shapes.items())

    def rearrange(
        self, parameters: list[nn.Parameter], own_groups: Sequence[Mapping[str, Any]]
    ) -> None:
        """Train these from now on, by today's options. The moments and the schedule carry on."""
        old, shapes = self.optimizer, self._shapes
        rates = zip(old.param_groups, self._fresh_groups, strict=False)
        decay = next((now["lr"] / fresh["lr"] for now, fresh in rates if fresh["lr"]), 1.0)
        self.optimizer = self._make_optimizer(parameters, own_groups)
        self.optimizer.state.update(
            {p: old.state[p] for p in parameters if p in old.state and shapes.get(p) == p.shape}
        )
        if self.scheduler is None or self.follows_validation:
            for group in self.optimizer.param_groups:
                group["lr"] *= decay
        if self.scheduler is None:
            return
        earlier, self.scheduler = self.scheduler, self._schedule(self.optimizer)
        if self.follows_validation:
            self.scheduler.load_state_dict(
                earlier.state_dict() | {"min_lrs": self.scheduler.min_lrs}
            )
            return
        # Torch warns of a scheduler that steps before its optimiser.
        with warnings.catch_warnings(action="ignore"):
            for _ in range(earlier.last_epoch):
                self.scheduler.step()

    @property
    def follows_validation(self) -> bool:
        return isinstance(self.scheduler, ReduceLROnPlateau)

    @property
    def steps_each_update(self) -> bool:
        return self.scheduler is not None and not (self.follows_validation or self._counts_epochs)

    @property
    def fits_started(self) -> int:
        return self._fits_started

    @property
    def is_in_last_fit(self) -> bool:
        return self._fits_started == self._nb_fits

    def start_fit(self) -> None:
        self._enter_fit(self._fits_started + 1)
        if self._fits_started > 1:
            self.reset(self._options.reset_optimizer, self._options.reset_schedule)

    def start_phase(self) -> None:
        self.reset(moments=False, schedule=self._options.reset_schedule)

    def reset(self, moments: bool, schedule: bool) -> None:
        if moments:
            self.optimizer.load_state_dict(
                self.optimizer.state_dict() | {"state": copy.deepcopy(self._fresh_state)}
            )
        if schedule and self.scheduler is not None:
            self.restore_rates()
            self.scheduler = self._schedule(self.optimizer)

    def restore_rates(self) -> None:
        for group, fresh in zip(self.optimizer.param_groups, self._fresh_groups, strict=True):
            group.clear()
            group.update(fresh)

    def drop_tiny_moments(self) -> None:
        """Those of dead units decay into denormals, and flushing reaches only one thread."""
        if is_plain_name(self._options.optimizer):
            for state in self.optimizer.state.values():
                for name in state.keys() & {"exp_avg", "momentum_buffer"}:
                    torch.hardshrink(state[name], _TINY, out=state[name])

    def before_update(self, done: float, batches: int = 0, epoch_length: int = 1) -> None:
        """`done` is the share of this fit that lies behind, and `batches` is their number."""
        options: Any = self._options
        is_constant = options.lr_schedule == "constant" and not self._warmup_epochs
        if self.scheduler is not None or is_constant:
            return
        if not options.reset_schedule:
            done = (self._fits_started - 1 + done) / self._nb_fits
        factor = warmed_up(self._schedule, done, batches, self._warmup_epochs * epoch_length)
        if options.lr_schedule == "step":
            passed = milestones_passed(self.in_force("lr_milestones"), batches, epoch_length)
            factor *= options.lr_decay**passed
        for group, fresh in zip(self.optimizer.param_groups, self._fresh_groups, strict=True):
            group["lr"] = fresh["lr"] * factor

    def minimise(self, loss: torch.Tensor) -> None:
        """A whole step, for a network that no Trainer and no strategy has a say in."""
        self.optimizer.zero_grad()
        with timed("backward"):
            loss.backward()
        self.descend()

    def descend(self) -> None:
        """The rest of `minimise`, when the gradients are there."""
        with timed("optimiser"):
            if self._options.max_grad_norm is not None:
                clip_gradients(self._parameters, self._options.max_grad_norm)
            self.step()
        self.after_update()

    def step(self) -> None:
        if isinstance(self.optimizer, torch_internals.Direct):
            self.optimizer.move()
        else:
            self.optimizer.step()

    def after_update(self) -> None:
        if self.steps_each_update:
            self.scheduler.step()

    def after_epoch(self) -> None:
        if self._counts_epochs:
            self.scheduler.step()

    def after_validation(self, cost: float) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(cost if self.scheduler.mode == "min" else -cost)
