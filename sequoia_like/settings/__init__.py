"""The thirteen settings. Importing them needs no torch."""

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.settings.base import Setting
from sequoia_like.settings.rl.settings import (
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
)
from sequoia_like.settings.sl.settings import (
    ClassIncrementalSetting,
    ContinualSLSetting,
    DiscreteTaskAgnosticSLSetting,
    DomainIncrementalSLSetting,
    IncrementalSLSetting,
    MultiTaskSLSetting,
    TaskIncrementalSLSetting,
    TraditionalSLSetting,
)

__all__ = [
    "SETTINGS",
    "ClassIncrementalSetting",
    "ContinualRLSetting",
    "ContinualSLSetting",
    "DiscreteTaskAgnosticRLSetting",
    "DiscreteTaskAgnosticSLSetting",
    "DomainIncrementalSLSetting",
    "IncrementalRLSetting",
    "IncrementalSLSetting",
    "MultiTaskRLSetting",
    "MultiTaskSLSetting",
    "Setting",
    "TaskIncrementalRLSetting",
    "TaskIncrementalSLSetting",
    "TraditionalRLSetting",
    "TraditionalSLSetting",
    "get_setting",
]

_CLASSES: tuple[type[Setting], ...] = (
    ContinualSLSetting,
    DiscreteTaskAgnosticSLSetting,
    IncrementalSLSetting,
    DomainIncrementalSLSetting,
    TaskIncrementalSLSetting,
    TraditionalSLSetting,
    MultiTaskSLSetting,
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
    MultiTaskRLSetting,
)
SETTINGS = {cls.name: cls for cls in _CLASSES}
ALIASES = {"class_incremental_sl": ClassIncrementalSetting}


def get_setting(name: str) -> type[Setting]:
    """The setting class with this command-line name."""
    known = SETTINGS | ALIASES
    if name not in known:
        raise UserError(f"Unknown setting {name!r}. {suggest(name, known)}")
    return known[name]
