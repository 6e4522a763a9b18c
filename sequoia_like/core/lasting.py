"""Large parts of a state that never change. Each is written once, for all checkpoints."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from sequoia_like.core.state import map_marked

_NAME = "__lasting__"


def lasting(name: str, value: Tensor) -> dict[str, Any]:
    """The name must follow from the value, as its hash does."""
    return {_NAME: name, "value": value}


def with_lasting(state: Any, replaced: Callable[[str, Any], Any]) -> Any:
    """With `replaced(name, value)` as the value of each such part."""
    return map_marked(
        _NAME, lambda part: lasting(part[_NAME], replaced(part[_NAME], part["value"])), state
    )
