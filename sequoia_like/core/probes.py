"""What a probe can say of itself, and its value as one number."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

P = TypeVar("P", bound=Callable[..., Any])


def at_task_ends(probe: P) -> P:
    """Mark a probe that is to run when a task ends, and not before training or at `eval_every`."""
    probe.at_task_ends = True  # type: ignore[attr-defined]
    return probe


def mean_of_probe(value: Any) -> float:
    """Logs and charts show an array as the mean of the entries that it has."""
    entries = np.array(value, dtype=float)
    return float(known.mean()) if (known := entries[~np.isnan(entries)]).size else np.nan
