"""A loss as a named tree, with metrics at its nodes."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from sequoia_like.core.metrics import MeanMetric, Metrics


def _detached(value: Tensor | float) -> Tensor | float:
    return value.detach() if isinstance(value, Tensor) else value


def _merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(first)
    for key, value in second.items():
        merged[key] = merged[key] + value if key in merged else value
    return merged


class Loss:
    """`loss` is the node's total, its children's included; left out, it is their sum.

    No operation changes its operands.
    """

    __slots__ = ("loss", "losses", "metrics", "name")

    def __init__(
        self,
        name: str,
        loss: Tensor | float | None = None,
        losses: "Mapping[str, Loss] | None" = None,
        metrics: Metrics | Mapping[str, Metrics | Tensor | float] | None = None,
    ) -> None:
        self.name = name
        self.losses: dict[str, Loss] = dict(losses or {})
        if loss is None:
            # Starting from 0 would add an operation to the graph.
            first, *others = [part.loss for part in self.losses.values()] or [0]
            loss = sum(others, first)
        self.loss: Any = loss
        if metrics is not None and isinstance(metrics, Metrics):
            metrics = {metrics.name: metrics}
        self.metrics: dict[str, Metrics] = {}
        for key, value in metrics.items() if metrics else ():
            self.metrics[key] = (
                value if isinstance(value, Metrics) else MeanMetric(_detached(value), 1)
            )

    @classmethod
    def of_terms(cls, name: str, terms: Mapping[str, Tensor]) -> "Loss":
        """A sum, with a child for each term."""
        return cls(name, losses={key: cls(key, term) for key, term in terms.items()})

    def __add__(self, other: "Loss | Tensor | float") -> "Loss":
        """Merge a loss of the same name; nest one of another name."""
        if not isinstance(other, Loss):
            return Loss(self.name, self.loss + other, self.losses, self.metrics)
        if other.name == self.name:
            losses = _merged(self.losses, other.losses)
            metrics = _merged(self.metrics, other.metrics)
        else:
            losses, metrics = _merged(self.losses, {other.name: other}), self.metrics
        return Loss(self.name, self.loss + other.loss, losses, metrics)

    def __radd__(self, other: Tensor | float) -> "Loss":
        return self if isinstance(other, int) and other == 0 else self + other

    def __mul__(self, factor: Tensor | float) -> "Loss":
        """Scale every loss in the tree, and no metric."""
        if not isinstance(factor, Tensor) and factor == 1:
            return self
        losses = {key: part * factor for key, part in self.losses.items()}
        return Loss(self.name, self.loss * factor, losses, self.metrics)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Tensor | float) -> "Loss":
        return self * (1 / divisor)

    def detach(self) -> "Loss":
        losses = {key: part.detach() for key, part in self.losses.items()}
        return Loss(self.name, _detached(self.loss), losses, self.metrics)

    def to_log_dict(self) -> dict[str, float]:
        """Flat keys, such as `train/loss`, `train/ewc/loss` and `train/accuracy`."""
        return self._flatten(self.name)

    def _flatten(self, path: str) -> dict[str, float]:
        flat = {f"{path}/loss": float(_detached(self.loss))}
        for key, metric in self.metrics.items():
            flat[f"{path}/{key}"] = metric.objective
            flat |= {f"{path}/{key}/{name}": value for name, value in metric.details().items()}
        for key, part in self.losses.items():
            flat |= part._flatten(f"{path}/{key}")
        return flat

    def __repr__(self) -> str:
        return f"Loss({self.to_log_dict()})"
