"""The seven supervised settings."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from sequoia_like.core.assumptions import Assumptions
from sequoia_like.core.config import Config
from sequoia_like.settings.base import Setting
from sequoia_like.settings.sl.options import SLOptions

if TYPE_CHECKING:
    from sequoia_like.settings.history import History
    from sequoia_like.settings.source import TaskSource


class ContinualSLSetting(SLOptions, Setting):
    """Task-free learning in one pass over data that drifts smoothly from task to task."""

    name = "continual_sl"
    assumptions = Assumptions(
        "sl", "drifts", boundaries_told=False, train_task_labels=False, test_task_labels=False
    )

    def make_source(self, config: Config) -> TaskSource:
        from sequoia_like.settings.sl.source import SupervisedSource

        return SupervisedSource(self, config)

    def make_extension(self, config: Config, history: History) -> TaskSource:
        from sequoia_like.settings.sl.extended import ExtendedSamples

        return ExtendedSamples(self, config, history)


class DiscreteTaskAgnosticSLSetting(ContinualSLSetting):
    """One pass over tasks that switch abruptly, with hidden task boundaries."""

    name = "discrete_task_agnostic_sl"
    assumptions = replace(ContinualSLSetting.assumptions, stream="switches")


class IncrementalSLSetting(DiscreteTaskAgnosticSLSetting):
    """One task at a time, without task labels at test time: class-incremental learning."""

    name = "incremental_sl"
    assumptions = replace(
        DiscreteTaskAgnosticSLSetting.assumptions, boundaries_told=True, train_task_labels=True
    )


ClassIncrementalSetting = IncrementalSLSetting


class DomainIncrementalSLSetting(IncrementalSLSetting):
    """One task at a time, all in one label space: domain-incremental learning."""

    name = "domain_incremental_sl"
    assumptions = replace(IncrementalSLSetting.assumptions, shared_label_space=True)


class TaskIncrementalSLSetting(IncrementalSLSetting):
    """One task at a time, with task labels at test time: task-incremental learning."""

    name = "task_incremental_sl"
    assumptions = replace(IncrementalSLSetting.assumptions, test_task_labels=True)


class TraditionalSLSetting(IncrementalSLSetting):
    """All tasks mixed, without task labels at test time: joint training."""

    name = "traditional_sl"
    assumptions = replace(IncrementalSLSetting.assumptions, stream="mixed")


class MultiTaskSLSetting(TaskIncrementalSLSetting, TraditionalSLSetting):
    """All tasks mixed, with task labels at test time."""

    name = "multi_task_sl"
    assumptions = replace(TraditionalSLSetting.assumptions, test_task_labels=True)
