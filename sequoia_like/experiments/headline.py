"""The score by which runs are ranked."""

from dataclasses import dataclass

from sequoia_like.core.headlines import ALWAYS_HIGHER, ALWAYS_LOWER, OBJECTIVE
from sequoia_like.core.results.results import Results


@dataclass(frozen=True)
class Headline:
    metric: str = OBJECTIVE

    @classmethod
    def named(cls, metric: str | None) -> "Headline":
        return cls(metric or OBJECTIVE)

    @property
    def is_objective(self) -> bool:
        return self.metric == OBJECTIVE

    def of(self, results: Results) -> float | None:
        return results.objective if self.is_objective else results.metrics.get(self.metric)

    def name(self, results: Results) -> str:
        return results.objective_name if self.is_objective else self.metric

    def lower_is_better(self, results: Results) -> bool:
        if self.metric in ALWAYS_LOWER:
            return True
        return results.lower_is_better and self.metric not in ALWAYS_HIGHER
