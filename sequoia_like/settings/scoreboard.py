"""Everything that a run has measured so far."""

from typing import Any

import numpy as np

from sequoia_like.core.metrics import EpisodeMetrics, Metrics
from sequoia_like.core.state import Stateful
from sequoia_like.core.transfer import CurvePoint


def scores_of(metrics: list[Metrics]) -> list[float]:
    return [task.objective for task in metrics]


class Scoreboard(Stateful):
    saved = (
        "initial",
        "rows",
        "row_steps",
        "curve",
        "probes",
        "online",
        "fits",
        "train_steps",
        "valid_steps",
        "seconds",
    )

    def __init__(self) -> None:
        self.initial: list[Metrics] = []
        self.rows: list[list[Metrics]] = []
        self.row_steps: list[int] = []
        # The fields of each `CurvePoint`.
        self.curve: list[dict[str, Any]] = []
        self.probes: list[dict[str, float]] = []
        # These four count only the fits that have returned.
        self.online: list[Metrics] = []
        self.fits = self.train_steps = self.valid_steps = 0
        self.seconds = {"train": 0.0, "eval": 0.0}

    def result_fields(self) -> dict[str, Any]:
        online = sum(self.online[1:], self.online[0]).objective if self.online else np.nan
        episodes = [task for task in self.rows[-1] if isinstance(task, EpisodeMetrics)]
        return {
            "objective_name": self.initial[0].name,
            "lower_is_better": self.initial[0].lower_is_better,
            "transfer_matrix": [scores_of(row) for row in self.rows],
            "initial_scores": scores_of(self.initial),
            "online": None if np.isnan(online) else online,
            # Every task has as many episodes, so this weights tasks equally.
            "success_rate": sum(episodes, EpisodeMetrics()).success_rate,
            "curve": [CurvePoint(**point) for point in self.curve],
            "row_steps": self.row_steps,
            "probes": self.probes,
            "seconds": self.seconds,
        }
