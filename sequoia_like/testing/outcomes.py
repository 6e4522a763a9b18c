"""What a finished run has come to, and how two differ."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from sequoia_like.core.phrases import listed
from sequoia_like.core.state import checksum
from sequoia_like.testing.answers import Questions
from sequoia_like.testing.attributes import Attributes, attributes_of
from sequoia_like.testing.parameters import parameters_of
from sequoia_like.testing.watched_run import Trace

_SCORES = ("initial_scores", "transfer_matrix", "online", "success_rate", "row_steps")


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


@dataclass(frozen=True)
class Outcome:
    trace: Trace
    attributes: Attributes
    weights: Attributes
    state: dict[str, Any]
    # Why a checkpoint cannot hold the state, if it cannot.
    unsavable: Exception | None
    results: dict[str, Any]
    answers: Tensor

    @classmethod
    def of(cls, trace: Trace, questions: Questions) -> Self:
        assert trace.results is not None
        method: Any = trace.method
        attributes, state, unsavable = attributes_of(method), {}, None
        try:
            state = dict(_flattened(checksum(method.state_dict()))) if method.can_resume else {}
        except (AttributeError, TypeError) as error:
            unsavable = error
        weights = {path: checksum(value) for value, path in parameters_of(method).items()}
        results = trace.results.to_dict() | {
            "online": trace.results.online,
            "success_rate": trace.results.success_rate,
        }
        return cls(trace, attributes, weights, state, unsavable, results, questions.answers(method))

    def learned_as(self, other: Self) -> bool:
        """Whether they have the same answers, and the same weights where both have them."""
        shared = self.weights.keys() & other.weights.keys()
        is_same = all(self.weights[path] == other.weights[path] for path in shared)
        return is_same and checksum(self.answers) == checksum(other.answers)

    def difference(self, other: Self, fields: Collection[str] = _SCORES) -> str | None:
        """The weightiest one, in words that follow "ends with"."""
        if any(repr(self.results[name]) != repr(other.results[name]) for name in fields):
            return "other scores"
        if not self.learned_as(other):
            return "other weights or answers"
        paths = self.state | other.state
        if changed := [path for path in paths if self.state.get(path) != other.state.get(path)]:
            return f"another saved state ({listed(changed, most=3)})"
        return None

    def difference_with_curve(self, other: Self) -> str | None:
        return self.difference(other, (*_SCORES, "curve"))

    def other_statistics(self, other: Self) -> set[str]:
        own, theirs = self.results["statistics"], other.results["statistics"]
        return {name for name in own | theirs if own.get(name) != theirs.get(name)}
