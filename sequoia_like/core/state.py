"""Saving and restoring objects as plain containers of tensors, which load with `weights_only`."""

import copy
import os
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch

from sequoia_like.core.absence import AS_CONFIGURED, declared_when_absent
from sequoia_like.core.batch import Batch
from sequoia_like.core.errors import UserError
from sequoia_like.core.metrics import Metrics

_TYPE = "__type__"
_OBJECTS = "__objects__"
_DEFAULTS = {kind.__name__: kind for kind in (list, dict, set, int, float)}
_CONTAINERS: dict[str, Any] = {
    "ndarray": lambda values: values.cpu().numpy(),
    "deque": lambda values, maxlen: deque(values, maxlen),
    "Counter": lambda values: Counter(values),
    "defaultdict": lambda values, default: defaultdict(_DEFAULTS[default], values),
}


class Stateful:
    """Gives `state_dict` and `load_state_dict` to a class that lists its state in `saved`.

    A listed attribute is a random generator, anything with a `state_dict`, or what `pack` takes.
    `when_absent` gives the value of one that an older checkpoint lacks.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def _saved_names(self) -> list[str]:
        return [name for cls in type(self).__mro__ for name in vars(cls).get("saved", ())]

    def state_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self._saved_names()}
        objects = [name for name, value in values.items() if hasattr(value, "state_dict")]
        return {name: _state_of(value) for name, value in values.items()} | {_OBJECTS: objects}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._saved_names():
            current = getattr(self, name)
            if name not in state:
                if (value := _when_absent(self, name)) is not AS_CONFIGURED:
                    setattr(self, name, copy.deepcopy(value))
            elif isinstance(current, torch.nn.Module):
                current.load_state_dict(completed_weights(current, state[name]))
            elif isinstance(current, torch.Generator):
                current.set_state(state[name].cpu())
            elif isinstance(current, np.random.Generator):
                current.bit_generator.state = state[name]
            elif hasattr(current, "load_state_dict"):
                current.load_state_dict(state[name])
            elif name in state[_OBJECTS]:
                raise UserError(
                    f"To be restored, {type(self).__name__}.{name} must be built in configure."
                )
            else:
                setattr(self, name, unpack(state[name]))


def _when_absent(owner: object, name: str) -> Any:
    if name in (declared := declared_when_absent(type(owner))):
        return declared[name]
    kind = type(owner).__name__
    raise UserError(
        f"The checkpoint lacks {kind}.{name}. If that was added after the run began, say in {kind} "
        f"what it was before: when_absent = {{{name!r}: VALUE}}."
    )


def completed_weights(network: torch.nn.Module, weights: Mapping[str, Any]) -> Any:
    """With the parameters and buffers that were added after `weights` were saved."""
    completed: Any = copy.copy(weights)
    for key, current in network.state_dict().items():
        if key in weights:
            continue
        # The nearest module that speaks of it. It may speak of a whole new part.
        parts = key.split(".")
        for depth in reversed(range(len(parts))):
            owner = network.get_submodule(".".join(parts[:depth]))
            if parts[depth] in declared_when_absent(type(owner)):
                break
        else:
            owner, depth = network.get_submodule(".".join(parts[:-1])), -1
        value = _when_absent(owner, parts[depth])
        completed[key] = current if value is AS_CONFIGURED else torch.full_like(current, value)
    return completed


def _state_of(value: Any) -> Any:
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value.state_dict() if hasattr(value, "state_dict") else pack(value)


def _stored_name(kind: type) -> str:
    """A batch or a metric that has been renamed keeps its first name in `stored_as`."""
    return vars(kind).get("stored_as", kind.__qualname__)


def pack(value: Any) -> Any:
    """Tensors, arrays, numbers, text, batches and metrics, in any lists and dicts."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, torch.Tensor | str | bytes | int | float):
        return value
    if isinstance(value, Batch | Metrics):
        return {_TYPE: _stored_name(type(value)), **pack(vars(value))}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {_TYPE: "ndarray", "values": torch.from_numpy(value.copy())}
    if isinstance(value, deque):
        return {_TYPE: "deque", "values": pack(list(value)), "maxlen": value.maxlen}
    if isinstance(value, Counter):
        return {_TYPE: "Counter", "values": pack(dict(value))}
    if isinstance(value, defaultdict):
        default = getattr(value.default_factory, "__name__", None)
        if default not in _DEFAULTS:
            raise TypeError(f"a checkpoint cannot hold a defaultdict of {default}")
        return {_TYPE: "defaultdict", "values": pack(dict(value)), "default": default}
    if isinstance(value, Mapping):
        return {pack(key): pack(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        kind = next((kind for kind in (tuple, set) if isinstance(value, kind)), list)
        return kind(map(pack, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}")


def map_marked(mark: str, function: Callable[[dict[str, Any]], Any], packed: Any) -> Any:
    """With `function` of each dictionary that has the key `mark`, in its place."""
    if isinstance(packed, list | tuple):
        return type(packed)(map_marked(mark, function, item) for item in packed)
    if not isinstance(packed, dict):
        return packed
    if mark in packed:
        return function(packed)
    return {key: map_marked(mark, function, item) for key, item in packed.items()}


def checksum(state: Any) -> Any:
    """Equal for states that a checkpoint would hold alike."""

    def of_packed(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            flat = value.detach().cpu().reshape(-1).contiguous()
            return zlib.crc32(flat.view(torch.uint8).numpy().data) if len(flat) else 0
        if isinstance(value, dict):
            return {key: of_packed(item) for key, item in value.items()}
        return [*map(of_packed, value)] if isinstance(value, list | tuple) else repr(value)

    return of_packed(pack(state))


def _subclasses(base: type[object]) -> dict[str, type]:
    found: dict[str, type] = {_stored_name(base): base}
    for subclass in base.__subclasses__():
        found |= _subclasses(subclass)
    return found


def unpack(value: Any) -> Any:
    """A copy of what `pack` was given. A file can name only classes that are already defined."""
    if isinstance(value, dict):
        items = {key: unpack(item) for key, item in value.items() if key != _TYPE}
        if _TYPE not in value:
            return items
        makers = _CONTAINERS | _subclasses(Batch) | _subclasses(Metrics)
        return makers[value[_TYPE]](**items)
    if isinstance(value, list | tuple):
        return type(value)(map(unpack, value))
    return value.clone() if isinstance(value, torch.Tensor) else value
