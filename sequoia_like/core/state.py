"""Saving and restoring objects as plain containers of tensors, which load with `weights_only`."""

from typing import Any, ClassVar

import torch

from sequoia_like.core.batch import Batch

_BATCH_TYPE = "__batch__"


class Stateful:
    """Gives `state_dict` and `load_state_dict` to a class that lists its state in `saved`.

    A listed attribute is a `torch.Generator`, anything with a `state_dict`, or data: batches,
    tensors, numbers, and lists and dicts of them.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def _saved_names(self) -> list[str]:
        return [name for cls in type(self).__mro__ for name in vars(cls).get("saved", ())]

    def state_dict(self) -> dict[str, Any]:
        return {name: _state_of(getattr(self, name)) for name in self._saved_names()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._saved_names():
            current = getattr(self, name)
            if isinstance(current, torch.Generator):
                current.set_state(state[name].cpu())
            elif hasattr(current, "load_state_dict"):
                current.load_state_dict(state[name])
            else:
                setattr(self, name, _restored(state[name]))


def _state_of(value: Any) -> Any:
    if isinstance(value, torch.Generator):
        return value.get_state()
    return value.state_dict() if hasattr(value, "state_dict") else _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, Batch):
        return {_BATCH_TYPE: type(value).__qualname__, **_plain(vars(value))}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _batch_types(base: type[Batch] = Batch) -> dict[str, type]:
    found: dict[str, type] = {base.__qualname__: base}
    for subclass in base.__subclasses__():
        found |= _batch_types(subclass)
    return found


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        items = {key: _restored(item) for key, item in value.items() if key != _BATCH_TYPE}
        return _batch_types()[value[_BATCH_TYPE]](**items) if _BATCH_TYPE in value else items
    if isinstance(value, list):
        return [_restored(item) for item in value]
    return value.clone() if isinstance(value, torch.Tensor) else value
