"""The base of strategies that act at a task's end, and every so often where none is told."""

from dataclasses import dataclass

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.options import AtLeastTwo
from sequoia_like.core.view import SettingView
from sequoia_like.methods.strategies.base import Strategy

# Not derived from the number of tasks, which would find the hidden boundaries.
DEFAULT_PARTS = 8
# Anchored anew after every step, a penalty never has a gradient.
Period = AtLeastTwo


def warn_if_one_task(name: str, setting: SettingView) -> None:
    if setting.nb_fits == 1:
        warn(
            f"{name} first acts after a task has ended, so it equals fine-tuning "
            "until the run is extended."
        )


class ConsolidatingStrategy(Strategy):
    @dataclass
    class HParams:
        # Where task boundaries are hidden, consolidate every this many steps, as if a task had
        # ended. Unset: an eighth of the stream.
        consolidate_every: Period | None = None

    role = "protects"

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        return (
            {"consolidate_every": "where boundaries are told"}
            if setting.assumptions.boundaries_told
            else {}
        )

    def configure(self, setting: SettingView) -> None:
        if setting.assumptions.boundaries_told:
            warn_if_one_task(self.name, setting)
            return
        assert setting.budget is not None
        every = self.hparams.consolidate_every
        if every is not None and every >= setting.budget:
            raise UserError(
                f"{self.name}.consolidate_every {every} has no effect in a stream of "
                f"{setting.budget} steps."
            )
        self.task_length = self.hparams.consolidate_every = every or max(
            2, setting.budget // DEFAULT_PARTS
        )
