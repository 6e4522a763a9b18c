"""Finding a run's probes, giving each what it asks for, and collecting their values."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from sequoia_like.core.batch import Observations, Rewards
from sequoia_like.core.errors import UserError
from sequoia_like.core.state import checksum
from sequoia_like.core.user_code import look_up
from sequoia_like.settings.probes.built_in import BUILT_IN, BuiltIn, StabilityGap, Subject

_SAMPLE_SIZE = 1000
Values = dict[str, Any]


def _arguments_wanted(probe: Any) -> int:
    """Of the method, the observations and their labels."""
    for count in (1, 2, 3):
        try:
            inspect.signature(probe).bind(*range(count))
            return count
        except TypeError:
            continue
    raise UserError(
        f"The probe {_name(probe)} must take the method, and at most two arguments more."
    )


def _name(probe: Any) -> str:
    return getattr(probe, "__name__", type(probe).__name__)


def _plain(name: str, value: Any) -> Any:
    """A number, or nested lists of them with None for NaN."""
    values = value.detach().cpu().double() if isinstance(value, torch.Tensor) else value
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"The probe value {name!r} is no number or array: {error}.") from error
    if value is None:
        raise UserError(f"The probe value {name!r} is None, and not a number or an array.")
    return array.item() if array.size == 1 else np.where(np.isnan(array), None, array).tolist()  # type: ignore[call-overload]


class Probes:
    """A probe maps the method to a number, an array, or a mapping of names to those.

    One that requires a second argument also gets a sample of the evaluation's observations, and one
    that requires a third gets their labels.
    """

    def __init__(self, probes: Sequence[Any], subject: Subject) -> None:
        self._subject, own = subject, subject.method.named_probes()
        found = [look_up("probe", probe, {**BUILT_IN, **own}) for probe in probes]
        self._built_in: list[BuiltIn] = [p(subject) for p in found if p in BUILT_IN.values()]
        self._functions = [(p, _arguments_wanted(p)) for p in found if p not in BUILT_IN.values()]
        for probe in (probe for probe, count in self._functions if count == 3):
            if probe in own.values():
                raise UserError("A method's own probe cannot have the labels of the test samples.")
            if subject.view.assumptions.kind == "rl":
                raise UserError(f"The probe {_name(probe)} asks for labels, which RL has not.")
        self.gap = next((p for p in self._built_in if isinstance(p, StabilityGap)), None)
        self.want_observations = any(count > 1 for _, count in self._functions)
        self._start_sample()

    def _start_sample(self) -> None:
        # The rows with the lowest random keys are a uniform sample, and the same one each time.
        self._generator = torch.Generator().manual_seed(0)
        self._sample: list[Any] = []
        self._keys = torch.empty(0)

    def see(self, observations: Observations, labels: Rewards | None) -> None:
        if not self.want_observations:
            return
        drawn = torch.rand(observations.batch_size, generator=self._generator)
        keys = torch.cat([self._keys, drawn])
        kept = keys.argsort()[:_SAMPLE_SIZE]
        new: list[Any] = [each.to("cpu") for each in (observations, labels) if each is not None]
        self._sample = [
            type(each).cat([*self._sample[place : place + 1], each])[kept]
            for place, each in enumerate(new)
        ]
        self._keys = keys[kept]

    @contextmanager
    def _changing_nothing(self) -> Iterator[None]:
        method: Any = self._subject.method
        before = checksum(method.state_dict()) if method.can_resume else None
        yield
        if method.can_resume and checksum(method.state_dict()) != before:
            raise UserError(
                "A probe changed the method's state. Use `method.predict` to run the model."
            )

    def measure(self, ended_row: int | None) -> Values:
        """`ended_row` is None unless a task has just ended."""
        sample, is_end = self._sample, ended_row is not None
        self._start_sample()
        due = [f for f in self._functions if is_end or not getattr(f[0], "at_task_ends", False)]
        if not due and not (is_end and self._built_in):
            return {}
        arguments = [self._subject.method, *sample[:1], *(labels.y for labels in sample[1:])]
        with self._changing_nothing():
            answers = [(probe, probe(*arguments[:count])) for probe, count in due]
            if ended_row is not None:
                answers += [(probe, probe.at_end_of(ended_row)) for probe in self._built_in]
        values: Values = {}
        for probe, answer in answers:
            named = answer if isinstance(answer, Mapping) else {_name(probe): answer}
            for name, value in named.items():
                if name in (*values, "step"):
                    raise UserError(f"The probe value {name!r} needs a name of its own.")
                values[name] = _plain(name, value)
        return values
