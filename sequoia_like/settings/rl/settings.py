"""The six reinforcement-learning settings."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from sequoia_like.core.assumptions import Assumptions
from sequoia_like.core.config import Config
from sequoia_like.settings.base import Setting
from sequoia_like.settings.rl.options import RLOptions

if TYPE_CHECKING:
    from sequoia_like.settings.history import History
    from sequoia_like.settings.source import TaskSource


class ContinualRLSetting(RLOptions, Setting):
    """A non-stationary environment that drifts smoothly from task to task."""

    name = "continual_rl"
    assumptions = Assumptions(
        "rl", "drifts", boundaries_told=False, train_task_labels=False, test_task_labels=False
    )

    def make_source(self, config: Config) -> TaskSource:
        from sequoia_like.settings.rl.source import ReinforcementSource

        return ReinforcementSource(self, config)

    def make_extension(self, config: Config, history: History) -> TaskSource:
        from sequoia_like.settings.rl.extended import ExtendedEnvironments

        # One environment would otherwise be made into five tasks.
        return ExtendedEnvironments(replace(self, nb_tasks=1), config, history)


class DiscreteTaskAgnosticRLSetting(ContinualRLSetting):
    """Tasks that switch abruptly, with hidden task boundaries."""

    name = "discrete_task_agnostic_rl"
    assumptions = replace(ContinualRLSetting.assumptions, stream="switches")


class IncrementalRLSetting(DiscreteTaskAgnosticRLSetting):
    """One task at a time, without task labels at test time."""

    name = "incremental_rl"
    assumptions = replace(
        DiscreteTaskAgnosticRLSetting.assumptions, boundaries_told=True, train_task_labels=True
    )


class TaskIncrementalRLSetting(IncrementalRLSetting):
    """One task at a time, with task labels at test time."""

    name = "task_incremental_rl"
    assumptions = replace(IncrementalRLSetting.assumptions, test_task_labels=True)


class TraditionalRLSetting(IncrementalRLSetting):
    """A task drawn for each episode, without task labels at test time."""

    name = "traditional_rl"
    assumptions = replace(IncrementalRLSetting.assumptions, stream="mixed")


class MultiTaskRLSetting(TaskIncrementalRLSetting, TraditionalRLSetting):
    """A task drawn for each episode, with task labels at test time."""

    name = "multi_task_rl"
    assumptions = replace(TraditionalRLSetting.assumptions, test_task_labels=True)
