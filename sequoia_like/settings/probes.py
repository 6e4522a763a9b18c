"""Users' measurements of a method, taken at each evaluation."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from sequoia_like.core.errors import UserError
from sequoia_like.core.method import Method
from sequoia_like.core.options import look_up
from sequoia_like.core.state import pack


def _checksum(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return zlib.crc32(
            value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data
        )
    if isinstance(value, dict):
        return {key: _checksum(item) for key, item in value.items()}
    return [_checksum(item) for item in value] if isinstance(value, list | tuple) else repr(value)


def _state_checksum(method: Any) -> Any:
    return _checksum(pack(method.state_dict())) if method.can_resume else None


class Probes:
    """A probe maps the method to a number, or to a mapping of names to numbers."""

    def __init__(self, probes: Sequence[Any]) -> None:
        self._probes = [look_up("probe", probe, {}) for probe in probes]

    def measure(self, method: Method) -> dict[str, float]:
        if not self._probes:
            return {}
        before = _state_checksum(method)
        values: dict[str, float] = {}
        for probe in self._probes:
            answer = probe(method)
            named = (
                answer
                if isinstance(answer, Mapping)
                else {getattr(probe, "__name__", type(probe).__name__): answer}
            )
            for name, value in named.items():
                if name in (*values, "step"):
                    raise UserError(f"The probe value {name!r} needs a name of its own.")
                values[name] = float(value.detach() if isinstance(value, torch.Tensor) else value)
        if _state_checksum(method) != before:
            raise UserError(
                "A probe changed the method's state. Use `method.predict` to run the model."
            )
        return values
