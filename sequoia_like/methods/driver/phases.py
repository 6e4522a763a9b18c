"""Carrying out the phases of training that strategies ask for."""

import copy
from collections.abc import Callable

from torch import Tensor, nn

from sequoia_like.core.view import SettingView
from sequoia_like.methods.driver.feeds import PhaseFeed
from sequoia_like.methods.driver.fitting import Fitting
from sequoia_like.methods.driver.modes import copy_of_weights
from sequoia_like.methods.driver.routine import Routine
from sequoia_like.methods.driver.strategy import Phase
from sequoia_like.methods.driver.trainer import TrainerFactory
from sequoia_like.methods.driver.update import Updater


class Phases:
    def __init__(self, updater: Updater, trainers: TrainerFactory, setting: SettingView) -> None:
        self._updater, self._trainers, self._setting = updater, trainers, setting

    def _begin(self, phase: Phase) -> PhaseFeed:
        if phase.start is not None:
            self._updater.learner.load_state_dict(phase.start)
            self._updater.optimisation.reset(moments=True, schedule=True)
        return PhaseFeed(phase, self._setting.batch_size, self._updater.generator)

    def run(self, phase: Phase, log: Callable[[dict[str, float]], None]) -> None:
        """After a fit, with a Trainer of its own."""
        if phase.start is None:
            self._updater.optimisation.start_phase()
        trainer = self._trainers.make(with_monitors=False)
        Fitting(trainer, Routine(self._updater, self._setting), self._begin(phase), log).run()

    def run_within_step(self, phase: Phase) -> None:
        """While the Trainer is running."""
        feed = self._begin(phase)
        while feed.done < 1:
            if phase.start is not None:
                self._updater.optimisation.before_update(feed.done)
            self._updater.update(feed.next_portion().rows.to(self._setting.device))

    def try_out(self, phase: Phase) -> dict[str, Tensor]:
        """The weights that the phase gives. Everything is then put back as it was."""
        updater = self._updater
        parts = [updater.learner, updater, *updater.strategies]
        states = copy.deepcopy([part.state_dict() for part in parts])  # type: ignore[attr-defined]
        if updater.learner.fitting is None:
            self.run(phase, log=lambda values: None)
        else:
            self.run_within_step(phase)
        weights = copy_of_weights(updater.learner)
        # Probes tell trainable parameters from the rest.
        for name, parameter in updater.learner.named_parameters():
            weights[name] = nn.Parameter(weights[name], parameter.requires_grad)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)  # type: ignore[attr-defined]
        return weights
