"""A run that can be looked into, and stopped as if it had been killed."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from sequoia_like.core.absence import RecordedOptions
from sequoia_like.core.config import Config
from sequoia_like.core.loss import Loss
from sequoia_like.core.method import Method
from sequoia_like.core.results.results import Results
from sequoia_like.runs.progress import Reporter
from sequoia_like.settings import Setting
from sequoia_like.settings.boundary import Gate
from sequoia_like.settings.launch import launch
from sequoia_like.settings.protocol import Run
from sequoia_like.settings.source import Evaluation
from sequoia_like.testing.attributes import Attributes, attributes_of, differing
from sequoia_like.testing.parameters import ParameterWatch


class _Stop(BaseException):
    """No Exception, which a method might catch."""


@dataclass
class Trace:
    """What was seen of one attempt."""

    method: Method
    # Stop at the first checkpoint that can be taken from this step on.
    stop_at: int | None = None
    follows_parameters: bool = False
    # None if it was stopped.
    results: Results | None = None
    parameters: ParameterWatch | None = None
    # The method's attributes after `configure`, where training went on from a checkpoint, and where
    # it was stopped.
    configured: Attributes = field(default_factory=dict)
    restored: Attributes = field(default_factory=dict)
    stopped: Attributes = field(default_factory=dict)
    stopped_within_fit: bool = False
    changed_by_evaluation: dict[str, None] = field(default_factory=dict)
    # For each strategy that defines a loss, whether it has ever returned one.
    gave_loss: dict[str, bool] = field(default_factory=dict)

    def run(self, setting: Setting, config: Config) -> None:
        with suppress(_Stop):
            launch(setting, self.method, config, partial(_WatchedRun, self))


class _WatchedRun(Run):
    def __init__(self, trace: Trace, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._trace, self._requests = trace, 0

    def configure(self) -> RecordedOptions:
        options, trace = super().configure(), self._trace
        trace.configured = attributes_of(self.method)
        if trace.follows_parameters:
            trace.parameters = ParameterWatch(self.method)
            for strategy in getattr(self.method, "strategies", ()):
                for hook in filter(strategy.overrides, ("extra_loss", "replace_loss")):
                    trace.gave_loss[strategy.name] = False
                    noted = partial(_noting_loss, trace.gave_loss, getattr(strategy, hook))
                    setattr(strategy, hook, partial(noted, strategy.name))
        return options

    def _fit(self, fit: int) -> None:
        trace, self._requests = self._trace, 0
        if self.config.resume and self.snapshots.step == self.board.train_steps:
            trace.restored = trace.restored or attributes_of(self.method)
        with nullcontext() if trace.parameters is None else trace.parameters.during_fit():
            super()._fit(fit)
            if trace.parameters is not None and not self._requests:
                trace.parameters.look()

    def _before_request(self, gates: dict[str, Gate], report: Reporter, is_whole: bool) -> None:
        trace, steps = self._trace, gates["train"].stream.steps
        if self.config.resume:
            trace.restored = trace.restored or attributes_of(self.method)
        self._requests += 1
        # Twice, since a parameter may be made from the first batch.
        if trace.parameters is not None and self._requests <= 2:
            trace.parameters.look()
        super()._before_request(gates, report, is_whole)
        step = self.board.train_steps + steps
        if steps and is_whole and self.method.resumes_within_fit and self._is_due(step):
            self._checkpoint(step, gates)

    def _is_due(self, step: int) -> bool:
        return self._trace.stop_at is not None and step >= self._trace.stop_at

    def _checkpoint(self, step: int, gates: dict[str, Gate]) -> None:
        super()._checkpoint(step, gates)
        if self._is_due(step) and self.board.fits < self.view.nb_fits:
            self._trace.stopped = attributes_of(self.method)
            self._trace.stopped_within_fit = bool(gates)
            self._stop()

    def _evaluate(self, step: int, row: int, is_curve_point: bool = False) -> Evaluation:
        if not is_curve_point or self._trace.stop_at is not None or self.config.resume:
            return super()._evaluate(step, row, is_curve_point)
        before, metrics = attributes_of(self.method), super()._evaluate(step, row, is_curve_point)
        changed = differing(before, attributes_of(self.method))
        self._trace.changed_by_evaluation |= dict.fromkeys(changed)
        return metrics

    def _results(self, resolved: RecordedOptions) -> Results:
        self._trace.results = super()._results(resolved)
        # What is left is to draw the plots, which takes longer than the run.
        self._stop()

    def _stop(self) -> NoReturn:
        # A Ctrl-C that waits for the next checkpoint would otherwise be lost.
        self._stop_if_asked()
        raise _Stop


def _noting_loss(gave_loss: dict[str, bool], hook: Any, name: str, step: Any) -> Loss | None:
    loss = hook(step)
    gave_loss[name] |= loss is not None
    return loss
