"""The package's exceptions and warnings."""

import difflib
import importlib.util
import warnings
from collections.abc import Iterable

# The extra that installs each optional module.
EXTRAS = {
    **{name: name for name in ("continuum", "minigrid", "mujoco", "ray", "tensorboard")},
    "ale_py": "atari",
    "metaworld": "metaworld",
    "minatar": "minatar",
    "optuna": "sweep",
    "pygame": "pixels",
    "stable_baselines3": "sb3",
    "timm": "pretrained",
    "transformers": "text",
}


class UserError(ValueError):
    """A mistake in options or data. The command line prints it and exits with 2."""


class UnknownOption(UserError, TypeError):
    """An option that does not exist; a TypeError too, like any unknown keyword argument."""


class NoEffect(UserError):
    """An option that exists, but does nothing in this run. A study leaves it to the other runs."""

    def __init__(self, option: str, reason: str) -> None:
        super().__init__(option, reason)
        self.option, self.reason = option, reason

    def __str__(self) -> str:
        return f"{self.option} has no effect {self.reason}."


class NotApplicable(UserError):
    """A method that does not suit a setting or its data. A study skips the pair."""


class WriteFailed(OSError, UserError):
    """A file could not be written, as on a full disk. It has the system's `errno`."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


class OutOfMemory(UserError):
    """The run needs more of the GPU's memory than it could get."""


class ProtocolError(RuntimeError):
    """A method broke the rules of an environment."""


class BudgetExhausted(Exception):
    """A method stepped past its budget. The protocol treats this as `fit` returning."""


class TrainingDiverged(RuntimeError):
    """A loss or a prediction is no longer finite."""


class WorkerFailed(RuntimeError):
    """A worker process died or raised an exception."""


class WorkerLost(WorkerFailed):
    """A worker process died, so its work may succeed elsewhere."""


class SequoiaWarning(UserWarning):
    """The run goes on, but its numbers may not mean what the user expects."""


def warn(message: str) -> None:
    warnings.warn(message, SequoiaWarning, stacklevel=3)


def require_extra(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise UserError(
            f'{module} is not installed. In the clone, run: pip install ".[{EXTRAS[module]}]"'
        )


def require_missing_extra(error: BaseException | None) -> None:
    """Name the extra, if another library's error comes of lacking one."""
    while error is not None:
        package = (getattr(error, "name", None) or "").partition(".")[0]
        if isinstance(error, ModuleNotFoundError) and package in EXTRAS:
            require_extra(package)
        error = error.__cause__


def suggest(name: object, choices: Iterable[str], listed: bool = True) -> str:
    """A sentence that gives the valid choice nearest to `name`, or else, if `listed`, all."""
    choices = list(choices)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    if not listed:
        return "Nothing has a similar name."
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."
