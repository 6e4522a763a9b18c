"""How much a method keeps besides its network."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from sequoia_like.core.state import Stateful


def _held(value: Any) -> Iterator[Any]:
    # A replay buffer has `nbytes` too, which leaves out its empty places.
    if isinstance(getattr(value, "nbytes", None), int):
        yield value
        return
    parts: Any = ()
    if isinstance(value, Stateful):
        parts = [getattr(value, name, None) for name in value._saved_names()]
    elif hasattr(value, "state_dict"):
        parts = [value.state_dict()]
    elif isinstance(value, Mapping | list | tuple | deque):
        parts = value.values() if isinstance(value, Mapping) else value
    for part in parts:
        yield from _held(part)


def stored_bytes(kept: Any, network: nn.Module) -> int:
    """The size of the tensors that checkpoints hold for `kept`, except those of the `network`."""

    def place(value: Any) -> int:
        return value.data_ptr() if isinstance(value, Tensor) else id(value)

    shared = {place(tensor) for tensor in (*network.parameters(), *network.buffers())}
    own = [each for each in _held(kept) if place(each) not in shared]
    # Two views of one tensor come apart in a checkpoint, so they count twice before it too.
    sizes = {(place(each), getattr(each, "shape", None)): each.nbytes for each in own}
    return sum(sizes.values())
