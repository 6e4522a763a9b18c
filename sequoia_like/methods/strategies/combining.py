"""Which strategies cannot work together, and why."""

import itertools
from collections.abc import Mapping
from typing import Any

from sequoia_like.core.errors import UserError

_ONLY_ONE = {
    "divert_rows": "take the stream's rows",
    "replace_loss": "replace the learner's loss",
    "replace_prediction": "replace the learner's prediction",
}
_REASONS = {
    ("isolates", "protects"): "{0} forgets nothing, so {1} has nothing to protect",
    ("isolates", "resets"): "{1} would change the weights that {0} keeps fixed",
    ("isolates", "isolates"): "each shares the network out among the tasks in its own way",
    ("retrains", "isolates"): "{0} would discard the weights that {1} keeps fixed",
    ("retrains", "protects"): "{0} trains from scratch, so {1} has nothing to protect",
    ("retrains", "resets"): "{0} trains from scratch, so {1} has nothing to renew",
    ("isolates", "adapts"): "{0} shares out the encoder's weights, which {1} freezes",
    ("retrains", "adapts"): "{0} trains from scratch, and would undo what {1} adds for each task",
    **{
        (
            "expands",
            role,
        ): "{0} keeps the old encoders fixed and adds new ones, which {1} cannot follow"
        for role in ("protects", "resets", "isolates", "retrains", "expands", "adapts", "auxiliary")
    },
}


def check_combination(strategies: Mapping[str, Any]) -> None:
    """Takes strategies, or their classes, by name."""
    for (first, one), (second, other) in itertools.permutations(strategies.items(), 2):
        reason = _REASONS.get((one.role, other.role), "").format(first, second)
        for hook, act in _ONLY_ONE.items():
            if one.overrides(hook) and other.overrides(hook):
                reason = f"they each {act}"
        if reason:
            raise UserError(f"{first} and {second} cannot be combined: {reason}.")
