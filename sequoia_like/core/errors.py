"""The package's exceptions and warnings."""

import difflib
import warnings
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in options or data. The command line prints it and exits with 2."""


class UnknownOption(UserError, TypeError):
    """An option that does not exist; a TypeError too, like any unknown keyword argument."""


class ProtocolError(RuntimeError):
    """A method broke the rules of an environment."""


class BudgetExhausted(Exception):
    """A method stepped past its budget. The protocol treats this as `fit` returning."""


class TrainingDiverged(RuntimeError):
    """A loss or a prediction is no longer finite."""


class WorkerFailed(RuntimeError):
    """A worker process died or raised an exception."""


class SequoiaWarning(UserWarning):
    """The run goes on, but its numbers may not mean what the user expects."""


def warn(message: str) -> None:
    warnings.warn(message, SequoiaWarning, stacklevel=3)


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
