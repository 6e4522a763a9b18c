"""One optimiser step, with every strategy's say in it."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sequoia_like.core import ranks
from sequoia_like.core.batch import ForwardPass, Observations
from sequoia_like.core.errors import TrainingDiverged, UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.profile import timed
from sequoia_like.core.seeding import torch_generator
from sequoia_like.core.state import Stateful
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.augmentation import Augmentation
from sequoia_like.methods.data.pixels import check_notes
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.data.worker_gradients import WorkerGradients
from sequoia_like.methods.driver.diagnostics import Diagnostics
from sequoia_like.methods.driver.optimisation import Optimisation, clip_gradients
from sequoia_like.methods.driver.options import DriverOptions
from sequoia_like.methods.driver.parameters import TrainedParameters
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import layers_with_statistics, without_autocast
from sequoia_like.methods.strategies.base import Step, Strategy

OwnStep = Callable[[], Sequence[nn.Parameter]]
# Reading the loss makes a GPU wait, so there it is read only now and then.
_GPU_CHECK_INTERVAL = 50
_TINY_MOMENTS_INTERVAL = 128


def _drop_gradients(parameters: Sequence[nn.Parameter]) -> None:
    for parameter in parameters:
        parameter.grad = None


def align_gradients(parameters: Sequence[nn.Parameter]) -> None:
    """A strategy may have assigned a gradient in another layout, which fused Adam would misread."""
    for parameter in parameters:
        gradient = parameter.grad
        if (
            gradient is not None
            and not gradient.is_sparse
            and gradient.stride() != parameter.stride()
        ):
            parameter.grad = torch.empty_like(parameter).copy_(gradient)


def check_finite(loss: Loss, updates: int, device: torch.device) -> None:
    """`updates` have been made before this one."""
    if (device.type != "cpu" and updates % _GPU_CHECK_INTERVAL) or math.isfinite(loss.loss.item()):
        return
    bad = [
        key
        for key, value in loss.to_log_dict().items()
        if key.endswith("/loss") and not math.isfinite(value)
    ]
    raise TrainingDiverged(
        f"{max(bad, key=lambda key: key.count('/'))} is not finite at update {updates + 1}. "
        "Try a lower learning_rate or coefficient."
    )


def in_order_of_hooks(strategies: Sequence[Strategy]) -> list[Strategy]:
    return sorted(strategies, key=lambda strategy: not strategy.goes_first)


def ask_each(strategies: Sequence[Strategy], hook: str, argument: Any) -> list[Any]:
    """Their answers, but for those that are None."""
    answers = []
    for strategy in strategies:
        with timed(strategy.name, whole=True):
            answers.append(getattr(strategy, hook)(argument))
    return [answer for answer in answers if answer is not None]


def _weights(shares: Sequence[float]) -> list[float]:
    """Of the incoming rows, and then of each added part, which stands to them as s to 1 − s."""
    weights = [1.0]
    for share in shares:
        weights = [*(weight * (1 - share) for weight in weights), weights[0] * share]
    return [weight / sum(weights) for weight in weights]


class Updater(Stateful):
    saved = ("updates", "optimisation", "generator", "diagnostics")

    def __init__(
        self,
        learner: Learner,
        strategies: Sequence[Strategy],
        optimisation: Optimisation,
        options: DriverOptions,
        setting: SettingView,
    ) -> None:
        self.learner, self.optimisation = learner, optimisation
        self.strategies = in_order_of_hooks(strategies)
        self._edits_gradients = any(each.overrides("edit_gradients") for each in strategies)
        self.updates = 0
        self.generator = torch_generator(setting.seed, "updates")
        self.parameters = TrainedParameters(learner, self.strategies, optimisation)
        if options.augment:
            space = setting.observation_space
            learner.augmentation = Augmentation(
                options.augment, space, self.generator, setting.normalisation
            )
        # Set while a callback, a plugin or DDP must see each backward pass and optimiser step.
        self.goes_through_lightning = False
        self.options = options
        every = options.diagnostics_every
        self.diagnostics = None if every is None else Diagnostics(learner, every)
        self._diagnosing: Diagnostics | None = None
        self._own_step: OwnStep | None = None
        self._withheld: dict[nn.Parameter, Tensor | None] = {}
        self._device, self._normalisation = setting.device, setting.normalisation
        self._step: Step | None = None

    def update(
        self,
        rows: Rows,
        sizes: Sequence[int] | None = None,
        is_new: bool = False,
        computed: WorkerGradients | None = None,
        own_step: OwnStep | None = None,
    ) -> Loss:
        """`sizes` cuts the rows into parts that each get a backward pass of their own.

        `own_step` moves some parameters by their finished gradients, and returns those. The
        optimiser moves the others.
        """
        with self.learner.runner.updating():
            self._own_step, self._diagnosing = own_step, None
            if self.diagnostics is not None and self.diagnostics.is_due(self.updates):
                self._diagnosing = self.diagnostics
                self.diagnostics.before_update(rows, self.updates)
            total = self._find_gradients(rows, sizes, is_new, computed)
            check_finite(total, self.updates, self._device)
            # Mixed precision is for forward passes, not for what strategies compute from them.
            with without_autocast(self._device):
                self._step_optimiser()
                # Strategies tell by a gradient that a parameter has been trained.
                while self._withheld:
                    parameter, gradient = self._withheld.popitem()
                    parameter.grad = gradient
                self.updates += 1
                self.optimisation.after_update()
                if self.updates % _TINY_MOMENTS_INTERVAL == 0 and self._device.type == "cpu":
                    self.optimisation.drop_tiny_moments()
                ask_each(self.strategies, "after_step", self._step)
            self._step = None
            if self._device.type != "cpu" and self.updates % _GPU_CHECK_INTERVAL == 1:
                check_notes(rows, self._normalisation)
            if self._diagnosing is not None:
                self._diagnosing.after_update(rows)
            self.parameters.after_update()
            return total

    def _find_gradients(
        self,
        rows: Rows,
        sizes: Sequence[int] | None = None,
        is_new: bool = False,
        computed: WorkerGradients | None = None,
    ) -> Loss:
        learner = self.learner
        _drop_gradients(self.parameters.all)
        learner.take_idle_parameters()
        learner.observe(rows)
        learner.runner.is_loss_scaled = self.goes_through_lightning
        try:
            if sizes:
                self._step, total = self._backward_in_parts(rows, sizes, is_new, computed)
                return total
            with timed("forward"):
                self._step, loss = self._step_and_loss(rows, is_new, computed)
            self._backward(loss.loss)
            return loss.detach()
        finally:
            learner.runner.is_loss_scaled = False

    def bare_update(self, rows: Rows) -> Loss:
        """The device's part of an update without strategies, for a CUDA graph to capture."""
        self._own_step = self._diagnosing = None
        try:
            total = self._find_gradients(rows)
            self._step_optimiser()
        finally:
            self._step = None
        return total

    def count_bare_update(self, total: Loss) -> None:
        """The host's part."""
        check_finite(total, self.updates, self._device)
        self.updates += 1
        self.optimisation.after_update()

    def _backward_in_parts(
        self, rows: Rows, sizes: Sequence[int], is_new: bool, computed: WorkerGradients | None
    ) -> tuple[Step, Loss]:
        steps, losses = [], []
        for stop, size in zip(itertools.accumulate(sizes), sizes, strict=True):
            with timed("forward"):
                step, loss = self._step_and_loss(rows[stop - size : stop], is_new, computed)
            loss *= size / rows.batch_size
            self._backward(loss.loss)
            steps.append(step)
            losses.append(loss.detach())
        forward_pass = ForwardPass.cat([step.forward_pass for step in steps])
        return replace(steps[-1], rows=rows, forward_pass=forward_pass), sum(losses[1:], losses[0])

    def _backward(self, loss: Tensor) -> None:
        with timed("backward"):
            if self.goes_through_lightning:
                self.learner.manual_backward(loss)
            else:
                loss.backward()

    def _step_optimiser(self) -> None:
        with timed("optimiser"), self.learner.around_step():
            if self.goes_through_lightning:
                self.learner.optimizers().step()  # type: ignore[union-attr]
            else:
                self.finish_gradients()
                self.optimisation.step()

    def loss_on(self, rows: Rows) -> Loss:
        """The total that `update` would minimise. Calls in a row draw the same rows and noise."""
        states = [strategy.generator.get_state() for strategy in self.strategies]
        _, loss = self._step_and_loss(rows, is_new=False)
        for strategy, state in zip(self.strategies, states, strict=True):
            strategy.generator.set_state(state)
        return loss

    def _step_and_loss(
        self, rows: Rows, is_new: bool, computed: WorkerGradients | None = None
    ) -> tuple[Step, Loss]:
        learner, strategies = self.learner, self.strategies
        added = [extra for own in ask_each(self.strategies, "add_rows", rows) for extra in own]
        joined = [extra.rows.observations for extra in added if not extra.own_pass]
        observations = Observations.cat([rows.observations, *joined])
        forward = learner.forward_in_shards if strategies else learner.forward_for_loss
        whole = forward(learner.augmented(observations))
        passes, start = {}, rows.batch_size
        for extra in added:
            if extra.name in passes:
                raise UserError(f"Two strategies add rows under the name {extra.name!r}.")
            if extra.own_pass:
                own_pass = forward(learner.augmented(extra.rows.observations))
            else:
                own_pass = whole[start : start + extra.rows.batch_size]
                start += extra.rows.batch_size
            passes[extra.name] = (extra.rows, own_pass)
        step = Step(rows, whole[: rows.batch_size] if joined else whole, passes, is_new)

        replacements = ask_each(self.strategies, "replace_loss", step)
        replacements += [] if computed is None else [computed.joined_to(self.parameters.named)]
        own = replacements[0] if replacements else learner.get_loss(step.forward_pass, rows)
        own_weight, *weights = _weights([extra.share for extra in added])
        parts = [own * own_weight]
        for extra, weight in zip(added, weights, strict=True):
            if weight:
                replayed = learner.get_loss(passes[extra.name][1], extra.rows) * weight
                parts.append(Loss(extra.name, replayed.loss, replayed.losses, replayed.metrics))
        parts += ask_each(self.strategies, "extra_loss", step)
        first = Loss("train", parts[0].loss, {parts[0].name: parts[0]})
        return step, sum(parts[1:], first)

    def _take_first_ranks_values(self) -> None:
        layers = layers_with_statistics(self.learner)
        ranks.copy_from_first(buffer for layer in layers for buffer in layer.buffers())
        # An edit comes after DDP's mean, and GPUs do not repeat one another to the bit.
        if self._edits_gradients:
            ranks.copy_from_first(p.grad for p in self.parameters.all if p.grad is not None)

    def finish_gradients(self) -> None:
        assert self._step is not None
        idle = self.learner.take_idle_parameters()
        # Even a zero gradient would let momentum and weight decay move an idle head.
        _drop_gradients(idle)
        ask_each(self.strategies, "edit_gradients", self._step)
        _drop_gradients(idle)
        if self._edits_gradients:
            align_gradients(self.parameters.all)
        if ranks.place().size > 1:
            self._take_first_ranks_values()
        if self._diagnosing is not None:
            self._diagnosing.before_clipping()
        if self._own_step is not None:
            self._withheld = {parameter: parameter.grad for parameter in self._own_step()}
            _drop_gradients(list(self._withheld))
        if self.options.max_grad_norm is not None:
            clip_gradients(self.parameters.all, self.options.max_grad_norm)
