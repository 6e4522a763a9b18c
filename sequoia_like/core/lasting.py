"""Large parts of a state that never change. Each is written once, for all checkpoints."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor

_NAME = "__lasting__"


def lasting(name: str, value: Tensor) -> dict[str, Any]:
    """The name must follow from the value, as its hash does."""
    return {_NAME: name, "value": value}


def with_lasting(state: Any, replaced: Callable[[str, Any], Any]) -> Any:
    """With `replaced(name, value)` as the value of each such part."""
    if isinstance(state, list | tuple):
        return type(state)(with_lasting(item, replaced) for item in state)
    if not isinstance(state, dict):
        return state
    if _NAME in state:
        return lasting(state[_NAME], replaced(state[_NAME], state["value"]))
    # A copy keeps the metadata of a module's state.
    mapped = copy.copy(state)
    mapped.update({key: with_lasting(item, replaced) for key, item in state.items()})
    return mapped
