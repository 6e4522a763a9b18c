"""One run of Lightning's Trainer: what happens in each of its steps."""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pytorch_lightning import Trainer

from sequoia_like.core import ranks
from sequoia_like.core.loss import Loss
from sequoia_like.core.metrics import Metrics
from sequoia_like.core.profile import timed
from sequoia_like.core.state import Stateful
from sequoia_like.methods.data.feeds import Feed, Portion
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.driver.lightning.trainer import (
    DriverCallback,
    has_hooks,
    has_users_callbacks,
    run_trainer,
)
from sequoia_like.methods.driver.routine import Routine
from sequoia_like.methods.driver.update import Updater
from sequoia_like.methods.driver.validation import BestWeights
from sequoia_like.methods.networks.learner import Progress


class _Hooks(DriverCallback):
    """The driver's part, where callbacks or plugins have one."""

    def __init__(self, updater: Updater) -> None:
        self._updater = updater

    def on_before_optimizer_step(self, *arguments: Any) -> None:
        # Lightning has undone any loss scaling by now.
        self._updater.finish_gradients()

    def on_train_epoch_end(self, trainer: Trainer, *arguments: Any) -> None:
        # Such as weight averaging's. Lightning steps none where optimisation is manual.
        for config in trainer.lr_scheduler_configs:
            config.scheduler.step()  # type: ignore[call-arg]

    def on_train_end(self, trainer: Trainer, *arguments: Any) -> None:
        if trainer.lr_scheduler_configs:
            self._updater.optimisation.restore_rates()


@dataclass(eq=False)
class Fitting(Stateful):
    """The Trainer iterates it in place of a data loader. An epoch ends at the next validation."""

    saved = ("feed", "best", "_first_update", "_portions", "_done", "_unlogged", "_validated_at")

    trainer: Trainer
    routine: Routine
    feed: Feed
    log: Callable[[dict[str, float]], None]
    max_updates: int | None = None
    # Takes the rows in place of the learner.
    divert: Callable[[Rows], None] | None = None
    after_portion: Callable[[Portion], None] = lambda portion: None
    validate: Callable[[], Loss] | None = None
    validate_every: int | None = None
    best: BestWeights | None = None

    def __post_init__(self) -> None:
        self.updater = self.routine.updater
        self._first_update = self.updater.updates
        # The episodes and steps since the last entry in the log.
        self._unlogged: dict[str, Metrics] = {}
        self._portions = self._validated_at = 0
        # The share of training that lay behind after the last step.
        self._done = 0.0

    def state_dict(self) -> dict[str, Any]:
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        return super().state_dict() | {
            "callbacks": {c.state_key: c.state_dict() for c in callbacks}
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        # For callbacks that go by Lightning's epoch or step.
        loop: Any = self.trainer.fit_loop
        length = self._epoch_length
        loop.epoch_progress.current.processed = 0 if length is None else self._portions // length
        self._set_global_step()
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if own := state["callbacks"].get(callback.state_key):
                callback.load_state_dict(own)

    def _set_global_step(self) -> None:
        steps = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        steps.total.completed = self.updates

    @property
    def _epoch_length(self) -> int | None:
        return self.validate_every or self.feed.epoch_length

    def __iter__(self) -> Iterator[Callable[[], Any]]:
        if (length := self._epoch_length) is None:
            return itertools.repeat(self.training_step)
        return itertools.repeat(self.training_step, length - self._portions % length)

    @property
    def updates(self) -> int:
        return self.updater.updates - self._first_update

    @property
    def progress(self) -> Progress:
        length = self.feed.epoch_length
        if length is None:
            return Progress(self._done, self._done, None)
        position, batches = self._portions % length, length
        if self.max_updates is not None:
            left = -(-self.max_updates // self.routine.repeats) - self._portions
            batches = min(length, position + left)
        return Progress(self._done, position / (batches - 1) if batches > 1 else 1.0, length)

    def run(self) -> None:
        trainer: Any = self.trainer
        # A set, since Lightning would take a list for several data loaders.
        updater, validation = self.updater, {self.validation_step} if self.validate else None
        updater.goes_through_lightning = has_hooks(trainer, updater.learner)
        if updater.goes_through_lightning:
            trainer.callbacks.append(_Hooks(updater))
        try:
            with updater.parameters.noticing_growth():
                run_trainer(trainer, updater.learner, self, validation)
        finally:
            updater.goes_through_lightning = False
            self.feed.close()
        if self.best is not None:
            self.best.restore()

    def training_step(self) -> dict[str, Any] | None:
        """What callbacks get as `outputs`: the total as `loss`, and the whole tree as `losses`."""
        self.updater.learner.progress = self.progress
        self.updater.optimisation.before_update(self._done, self._portions, self.feed.pass_length)
        with timed(self.feed.activity):
            portion, before = self.feed.next_portion(), self.updater.updates
        loss = None if portion is None else self._learn(portion)
        self._portions += 1
        if self.feed.has_ended_pass and self.divert is None:
            self.updater.optimisation.after_epoch()
        self._set_global_step()
        self._done = max(self.feed.done, self.updates / (self.max_updates or float("inf")))
        if self._done >= 1:
            self.trainer.should_stop = True
        for updates, values in self.routine.take_diagnostics():
            self._log_values(values, updates)
        if loss is None:
            return None
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        is_last = self.trainer.is_last_batch or self._done >= 1
        if every and (is_last or self.updater.updates // every > before // every):
            self._log(Loss(loss.name, loss.loss, loss.losses, loss.metrics | self._unlogged))
            self._unlogged = {}
        return {"loss": loss.loss, "losses": loss}

    def _learn(self, portion: Portion) -> Loss | None:
        device = self.updater.learner.device
        if device.type != "cpu":
            portion = replace(portion, rows=portion.rows.to(device))
        if self.divert is not None:
            self.divert(portion.rows)
            self.after_portion(portion)
            return None
        most = sys.maxsize if self.max_updates is None else self.max_updates - self.updates
        last = deque(itertools.islice(self.routine.learn(portion, most), most), maxlen=1)
        self.updater.learner.after_learning(portion.rows)
        self.after_portion(portion)
        for name, metric in portion.metrics.items():
            self._unlogged[name] = metric + self._unlogged.get(name, type(metric)())
        if not last:
            return None
        [loss] = last
        return Loss(loss.name, loss.loss, loss.losses, loss.metrics | portion.metrics)

    def validation_step(self) -> None:
        assert self.validate is not None
        with timed("validation", whole=True):
            loss = self.validate()
        self._log(loss)
        # Without an update, as in an agent's warm-up, a lack of gain says nothing.
        if self.updates == self._validated_at:
            return
        self._validated_at = self.updates
        cost = ranks.from_first(float(loss.loss))
        self.updater.optimisation.after_validation(cost)
        if self.best is not None and self.best.should_stop(cost):
            self.trainer.should_stop = True

    def _log(self, loss: Loss) -> None:
        self._log_values(loss.to_log_dict(), self.updater.updates)

    def _log_values(self, values: dict[str, float], updates: int) -> None:
        self.log(values | {"updates": updates})
        # This is slow, and only callbacks read it.
        if has_users_callbacks(self.trainer):
            self.updater.learner.log_dict(values, logger=False, batch_size=1)
        # Lightning's own step count starts again with each task, so its loggers are told directly.
        for logger in self.trainer.loggers:
            logger.log_metrics(values, step=updates)
