"""How a learner explores, and which updates it makes of each portion of data."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from sequoia_like.core.batch import Observations
from sequoia_like.core.distributions import Distribution
from sequoia_like.core.loss import Loss
from sequoia_like.core.state import Stateful
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.feeds import Portion
from sequoia_like.methods.data.recurrent_state import as_sequences
from sequoia_like.methods.driver.update import Updater


class Routine(Stateful):
    """The plain one samples its policy, and updates on each portion as a whole.

    It outlives each `fit`. `options` are the head's, and `repeats` is `updates_per_batch`.
    """

    def __init__(
        self, updater: Updater, setting: SettingView, options: Any = None, repeats: int = 1
    ) -> None:
        self.updater, self.learner, self.generator = updater, updater.learner, updater.generator
        self.setting, self.options, self.repeats = setting, options, repeats
        # See `Method.former_defaults`.
        self.former_defaults: dict[str, Any] = {}
        self.configure()

    def configure(self) -> None:
        """Build state. The strategies have been attached."""

    def start_fit(self) -> None:
        """Not called when a fit is resumed."""

    def explore(self, distribution: Distribution, generator: torch.Generator) -> Tensor:
        """The actions of a training step, on the CPU, as samples of the learner's distribution."""
        return distribution.sample(generator)

    def act_otherwise(
        self, observations: Observations, generator: torch.Generator
    ) -> Tensor | None:
        """Actions in place of those of `explore`, for a routine that needs the observations."""
        return None

    def learn(self, portion: Portion, most: int) -> Iterator[Loss]:
        """Make an update for each loss that is asked for, which `most` will be at most."""
        rows = as_sequences(portion.rows, portion.continues)
        for left in reversed(range(min(self.repeats, most))):
            yield self.updater.update(
                rows, portion.sizes, portion.is_new and not left, portion.computed
            )

    def take_diagnostics(self) -> list[tuple[int, dict[str, float]]]:
        """What has been measured since the last call, with the numbers of the updates."""
        diagnostics = self.updater.diagnostics
        return [] if diagnostics is None else list(diagnostics.take().items())

    def statistics(self) -> dict[str, float]:
        return {}
