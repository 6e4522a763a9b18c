"""One run of Lightning's Trainer: what happens in each of its steps."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pytorch_lightning import Trainer

from sequoia_like.core.loss import Loss
from sequoia_like.methods.driver.feeds import Feed, Portion
from sequoia_like.methods.driver.trainer import run_trainer
from sequoia_like.methods.driver.update import Updater
from sequoia_like.methods.driver.validation import BestWeights


@dataclass
class Session:
    updater: Updater
    feed: Feed
    updates_per_batch: int = 1
    max_updates: int | None = None
    after_portion: Callable[[Portion], None] = lambda portion: None
    validate: Callable[[], Loss] | None = None
    best: BestWeights | None = None

    def run(self, trainer: Trainer) -> None:
        learner, length = self.updater.learner, self.feed.epoch_length
        self._first_update = self.updater.updates
        learner.session = self
        try:
            counter = itertools.count() if length is None else range(length)
            run_trainer(trainer, learner, counter, self.validate is not None)
        finally:
            learner.session = None
        if self.best is not None:
            self.best.restore()

    @property
    def _done(self) -> float:
        updates = self.updater.updates - self._first_update
        return max(self.feed.done, 0 if self.max_updates is None else updates / self.max_updates)

    def training_step(self) -> dict[str, Any] | None:
        """What callbacks get as `outputs`: the total as `loss`, and the whole tree as `losses`."""
        updater, learner = self.updater, self.updater.learner
        updater.optimisation.before_update(self._done)
        portion, outputs = self.feed.next_portion(), None
        if portion is not None:
            if learner.device.type != "cpu":
                portion = replace(portion, rows=portion.rows.to(learner.device))
            repeats = self.updates_per_batch
            if self.max_updates is not None:
                repeats = min(repeats, self._first_update + self.max_updates - updater.updates)
            for left in reversed(range(repeats)):
                loss = updater.update(portion.rows, portion.sizes, portion.is_new and not left)
            loss = Loss(loss.name, loss.loss, loss.losses, loss.metrics | portion.metrics)
            self.after_portion(portion)
            outputs = {"loss": loss.loss, "losses": loss}
            every = learner.trainer.log_every_n_steps  # type: ignore[attr-defined]
            is_last = learner.trainer.is_last_batch or self._done >= 1
            if every and (is_last or updater.updates % every < repeats):
                self._log(loss)
        if self._done >= 1:
            learner.trainer.should_stop = True
        return outputs

    def validation_step(self) -> None:
        assert self.validate is not None
        loss = self.validate()
        self._log(loss)
        self.updater.optimisation.after_validation(float(loss.loss))
        if self.best is not None and self.best.should_stop(float(loss.loss)):
            self.updater.learner.trainer.should_stop = True

    def _log(self, loss: Loss) -> None:
        learner, values = self.updater.learner, loss.to_log_dict()
        # Lightning's own step count starts again with each task, so loggers are told directly.
        learner.log_dict(values, logger=False, batch_size=1)
        for logger in learner.trainer.loggers:
            logger.log_metrics(values, step=self.updater.updates)
