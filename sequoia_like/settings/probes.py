"""Measurements of a method, taken at each evaluation."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from sequoia_like.core.batch import Observations
from sequoia_like.core.errors import UserError
from sequoia_like.core.method import Method
from sequoia_like.core.state import checksum
from sequoia_like.core.user_code import look_up

_SAMPLE_SIZE = 1000


def _state_checksum(method: Any) -> Any:
    return checksum(method.state_dict()) if method.can_resume else None


def _wants_observations(probe: Any) -> bool:
    try:
        inspect.signature(probe).bind(None)
    except TypeError:
        return True
    return False


class Probes:
    """A probe maps the method to a number, or to a mapping of names to numbers.

    One that requires a second argument also gets a sample of the evaluation's observations.
    """

    def __init__(self, probes: Sequence[Any], method: Method) -> None:
        self._method = method
        self._probes = [look_up("probe", probe, method.named_probes()) for probe in probes]
        self.want_observations = any(map(_wants_observations, self._probes))
        self._start_sample()

    def _start_sample(self) -> None:
        # The rows with the lowest random keys are a uniform sample, and the same one each time.
        self._generator = torch.Generator().manual_seed(0)
        self._rows: list[Observations] = []
        self._keys = torch.empty(0)

    def see(self, observations: Observations) -> None:
        if not self.want_observations:
            return
        observations = observations.to("cpu")
        drawn = torch.rand(observations.batch_size, generator=self._generator)
        keys = torch.cat([self._keys, drawn])
        kept = keys.argsort()[:_SAMPLE_SIZE]
        self._rows, self._keys = [Observations.cat([*self._rows, observations])[kept]], keys[kept]

    def measure(self) -> dict[str, float]:
        if not self._probes:
            return {}
        method, sample = self._method, self._rows
        self._start_sample()
        before = _state_checksum(method)
        values: dict[str, float] = {}
        for probe in self._probes:
            answer = probe(method, *sample) if _wants_observations(probe) else probe(method)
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
