"""What tables and plots read of a run's results."""

from typing import Any, Protocol

import numpy as np

from sequoia_like.core.results.transfer import CurvePoint


class Scores(Protocol):
    """`Results` describes these members. It draws its own tables and plots through them."""

    setting: str
    method: str
    seed: int
    evaluated_on: str
    objective_name: str
    lower_is_better: bool
    transfer_matrix: np.ndarray
    initial_scores: np.ndarray
    row_tasks: list[int | None]
    row_steps: list[int]
    curve: list[CurvePoint]
    seconds: dict[str, float]
    statistics: dict[str, float]
    config: dict[str, Any]
    tasks: list[dict[str, Any]]
    labels: list[Any] | None

    @property
    def objective(self) -> float: ...

    @property
    def curve_subset(self) -> int | None: ...

    @property
    def metrics(self) -> dict[str, float | None]: ...
