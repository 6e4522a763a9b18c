"""One optimiser step, with every strategy's say in it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn

from sequoia_like.core.batch import ForwardPass, Observations
from sequoia_like.core.errors import TrainingDiverged, UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.seeding import torch_generator
from sequoia_like.core.state import Stateful
from sequoia_like.core.view import SettingView
from sequoia_like.methods.driver.augment import Augmentation
from sequoia_like.methods.driver.learner import Learner
from sequoia_like.methods.driver.optimisation import Optimisation
from sequoia_like.methods.driver.options import DriverOptions
from sequoia_like.methods.driver.rows import Rows
from sequoia_like.methods.driver.strategy import Step, Strategy

# Reading the loss makes a GPU wait, so there it is read only now and then.
_GPU_CHECK_INTERVAL = 50


def _drop_gradients(parameters: Sequence[nn.Parameter]) -> None:
    for parameter in parameters:
        parameter.grad = None


def _weights(shares: Sequence[float]) -> list[float]:
    """Of the incoming rows, and then of each added part, which stands to them as s to 1 − s."""
    weights = [1.0]
    for share in shares:
        weights = [*(weight * (1 - share) for weight in weights), weights[0] * share]
    return [weight / sum(weights) for weight in weights]


class Updater(Stateful):
    saved = ("updates", "optimisation", "generator")

    def __init__(
        self,
        learner: Learner,
        strategies: Sequence[Strategy],
        optimisation: Optimisation,
        options: DriverOptions,
        setting: SettingView,
    ) -> None:
        self.learner, self.optimisation = learner, optimisation
        self.strategies = sorted(strategies, key=lambda strategy: not strategy.goes_first)
        self.updates = 0
        self.generator = torch_generator(setting.seed, "updates")
        self._augment = Augmentation(options.augment, setting.observation_space, self.generator)
        self._max_grad_norm = options.max_grad_norm
        self._check_interval = 1 if setting.device.type == "cpu" else _GPU_CHECK_INTERVAL
        self._parameters = list(learner.parameters())
        self._device_type = setting.device.type
        self._step: Step | None = None

    def update(self, rows: Rows, sizes: Sequence[int] | None, is_new: bool) -> Loss:
        """`sizes` cuts the rows into parts that each get a backward pass of their own."""
        _drop_gradients(self._parameters)
        self.learner.take_idle_parameters()
        self.learner.observe(rows)
        total, start = Loss("train"), 0
        steps: list[Step] = []
        for size in sizes or [rows.batch_size]:
            step, loss = self._step_and_loss(rows[start : start + size] if sizes else rows, is_new)
            loss *= size / rows.batch_size
            self.learner.manual_backward(loss.loss)
            total = total + loss.detach() if steps else loss.detach()
            steps.append(step)
            start += size
        self._check_finite(total)
        forward_pass = ForwardPass.cat([step.forward_pass for step in steps])
        self._step = replace(steps[-1], rows=rows, forward_pass=forward_pass) if sizes else steps[0]
        # Mixed precision is for forward passes, not for what strategies compute from them.
        with torch.autocast(self._device_type, enabled=False):
            self.learner.optimizers().step()  # type: ignore[union-attr]
            self.updates += 1
            self.optimisation.after_update()
            for strategy in self.strategies:
                strategy.after_step(self._step)
        self._step = None
        return total

    def training_pass(self, observations: Observations) -> ForwardPass:
        return self.learner(replace(observations, x=self._augment(observations.x)))

    def _step_and_loss(self, rows: Rows, is_new: bool) -> tuple[Step, Loss]:
        learner, strategies = self.learner, self.strategies
        added = [extra for strategy in strategies for extra in strategy.add_rows(rows)]
        observations = Observations.cat(
            [rows.observations, *(extra.rows.observations for extra in added)]
        )
        whole = self.training_pass(observations)
        passes, start = {}, rows.batch_size
        for extra in added:
            if extra.name in passes:
                raise UserError(f"Two strategies add rows under the name {extra.name!r}.")
            passes[extra.name] = (extra.rows, whole[start : start + extra.rows.batch_size])
            start += extra.rows.batch_size
        step = Step(rows, whole[: rows.batch_size] if added else whole, passes, is_new)

        replacements = [
            loss for strategy in strategies if (loss := strategy.replace_loss(step)) is not None
        ]
        own = replacements[0] if replacements else learner.get_loss(step.forward_pass, rows)
        own_weight, *weights = _weights([extra.share for extra in added])
        parts = [own * own_weight]
        for extra, weight in zip(added, weights, strict=True):
            if weight:
                replayed = learner.get_loss(passes[extra.name][1], extra.rows) * weight
                parts.append(Loss(extra.name, replayed.loss, replayed.losses, replayed.metrics))
        parts += [
            loss for strategy in strategies if (loss := strategy.extra_loss(step)) is not None
        ]
        first = Loss("train", parts[0].loss, {parts[0].name: parts[0]})
        return step, sum(parts[1:], first)

    def finish_gradients(self) -> None:
        assert self._step is not None
        idle = self.learner.take_idle_parameters()
        # Even a zero gradient would let momentum and weight decay move an idle head.
        _drop_gradients(idle)
        for strategy in self.strategies:
            strategy.edit_gradients(self._step)
        _drop_gradients(idle)
        if self._max_grad_norm is not None:
            nn.utils.clip_grad_norm_(self._parameters, self._max_grad_norm, foreach=True)

    def _check_finite(self, loss: Loss) -> None:
        if self.updates % self._check_interval or torch.isfinite(loss.loss):
            return
        bad = [
            key
            for key, value in loss.to_log_dict().items()
            if key.endswith("/loss") and not math.isfinite(value)
        ]
        raise TrainingDiverged(
            f"{max(bad, key=lambda key: key.count('/'))} is not finite at update "
            f"{self.updates + 1}. "
            "Try a lower learning_rate or coefficient."
        )
