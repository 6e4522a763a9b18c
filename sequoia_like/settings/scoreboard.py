"""Everything that a run has measured so far."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from sequoia_like.core.errors import UserError
from sequoia_like.core.metrics import EpisodeMetrics, Metrics
from sequoia_like.core.results.analysis import Confusions
from sequoia_like.core.results.pooled import ACCURACY, Series
from sequoia_like.core.results.transfer import CurvePoint, area_under_curve, with_none
from sequoia_like.core.state import Stateful
from sequoia_like.settings.source import Evaluation


def scores_of(metrics: Sequence[Metrics | None]) -> list[float]:
    return [np.nan if task is None else task.objective for task in metrics]


def _total(metrics: Sequence[Metrics | None]) -> Metrics | None:
    scored = [task for task in metrics if task is not None]
    return sum(scored[1:], scored[0]) if scored else None


def _extended(series: dict[str, np.ndarray], values: dict[str, float]) -> dict[str, np.ndarray]:
    """A classifier has NaN for each evaluation in which it gave no answers."""
    absent = np.full(len(series.get(ACCURACY, ())), np.nan)
    return {
        name: np.append(series.get(name, absent), values.get(name, np.nan))
        for name in series | values
    }


def _listed(series: dict[str, np.ndarray]) -> Series:
    return {name: with_none(values) for name, values in series.items()}


class Scoreboard(Stateful):
    """Scores are kept in arrays, since every checkpoint holds all of them."""

    saved = (
        "initial",
        "rows",
        "row_steps",
        "latest",
        "curve",
        "subset_rows",
        "pooled",
        "pooled_curve",
        "probes",
        "probe_memory",
        "analysis",
        "confusions",
        "online",
        "fits",
        "train_steps",
        "valid_steps",
        "seconds",
        "auc",
        "reference_auc",
    )
    # The upgrade of a checkpoint's format fills in `latest`.
    when_absent: ClassVar[dict[str, Any]] = {
        "latest": None,
        "subset_rows": {},
        "pooled": {},
        "pooled_curve": {},
        "probe_memory": {},
        "analysis": {},
        "confusions": {},
    }

    def __init__(self, nb_tasks: int, first_step: int = 0) -> None:
        self._first_step = first_step
        self.initial = np.empty(0)
        self.rows = np.empty((0, nb_tasks))
        self.row_steps: list[int] = []
        # The sum over the tasks, in the latest evaluation on the whole test set.
        self.latest: Metrics | None = None
        # A line for each `CurvePoint`: its step, its row, and then its scores.
        self.curve = np.empty((0, 2 + nb_tasks))
        # For the areas: the scores on the `eval_subset`, by the number of rows at the time.
        self.subset_rows: dict[int, np.ndarray] = {}
        # See `Results.pooled`, which fills in the evaluations from before these were recorded.
        self.pooled: dict[str, np.ndarray] = {}
        self.pooled_curve: dict[str, np.ndarray] = {}
        self.probes: list[dict[str, Any]] = []
        self.probe_memory: dict[str, Any] = {}
        # By row: see `Results.analysis`, and `Confusions.cells`.
        self.analysis: dict[int, dict[str, float]] = {}
        self.confusions: dict[int, np.ndarray] = {}
        # These four count only the fits that have returned.
        self.online: Metrics | None = None
        self.fits, self.train_steps, self.valid_steps = 0, first_step, 0
        self.seconds = {"train": 0.0, "eval": 0.0}
        self.auc: list[float] = []
        self.reference_auc: list[float] = []

    def go_on_from(self, state: dict[str, Any], pooled: Series) -> None:
        """From the scores of a run with one task fewer. `pooled` is from its results."""

        def widened(scores: np.ndarray) -> np.ndarray:
            return np.concatenate([scores, np.full((*scores.shape[:-1], 1), np.nan)], -1)

        self.load_state_dict(state)
        self.initial, self.rows, self.curve = map(widened, (self.initial, self.rows, self.curve))
        self.pooled = {name: np.array(values, float) for name, values in pooled.items()}
        self.subset_rows, self.auc, self.reference_auc = {}, [], []

    def begin(self, metrics: Sequence[Metrics | None]) -> None:
        self.initial, self.latest = np.array(scores_of(metrics)), _total(metrics)

    def add_row(self, step: int, evaluation: Evaluation) -> None:
        row, metrics = len(self.rows), evaluation.by_task
        self.pooled = _extended(self.pooled, evaluation.pooled(row, None))
        if (outcomes := evaluation.outcomes(row)) is not None:
            self.analysis[row] = outcomes.analysis
            self.confusions[row] = Confusions.count(row, outcomes.classes, outcomes.answers)
        self.rows = np.vstack([self.rows, scores_of(metrics)])
        self.row_steps.append(step)
        self.latest = _total(metrics)

    def add_subset_row(self, metrics: Sequence[Metrics | None]) -> None:
        self.subset_rows[len(self.rows)] = np.array(scores_of(metrics))

    def add_curve_point(self, step: int, evaluation: Evaluation) -> None:
        row = len(self.rows)
        self.curve = np.vstack([self.curve, [step, row, *scores_of(evaluation.by_task)]])
        self.pooled_curve = _extended(self.pooled_curve, evaluation.pooled(row, step))

    @property
    def last_curve_step(self) -> int:
        return int(self.curve[-1, 0]) if len(self.curve) else 0

    def _points(self) -> list[CurvePoint]:
        lines = self.curve.tolist()
        return [CurvePoint(int(step), int(row), scores) for step, row, *scores in lines]

    def area(self, row: int, task: int, bounds: Sequence[float]) -> float:
        """Under one task's scores, from the evaluation before a visit to the one after it."""
        start, stop = [self._first_step, *self.row_steps][row : row + 2]
        if start == stop:
            raise UserError("forward_transfer_auc is undefined: a task got no steps.")
        whole = [self.initial, *self.rows]
        before, after = (self.subset_rows.get(end, whole[end])[task] for end in (row, row + 1))
        between = {p.step: p.scores[task] for p in self._points() if start < p.step < stop}
        return area_under_curve([start, *between, stop], [before, *between.values(), after], bounds)

    def _analysis(self) -> Series:
        by_row = [self.analysis.get(row, {}) for row in range(len(self.rows))]
        names = sorted({name for values in by_row for name in values})
        return {name: [values.get(name) for values in by_row] for name in names}

    def confusion_file(self, outputs: int) -> bytes:
        cells = list(self.confusions.values())
        return Confusions(np.concatenate(cells), outputs).to_bytes() if cells else b""

    def result_fields(self, objective_name: str | None = None) -> dict[str, Any]:
        online, latest = np.nan if self.online is None else self.online.objective, self.latest
        assert latest is not None
        success = latest.success_rate if isinstance(latest, EpisodeMetrics) else None
        return {
            "objective_name": objective_name or latest.name,
            "lower_is_better": latest.lower_is_better,
            "transfer_matrix": self.rows,
            "initial_scores": self.initial,
            "online": None if np.isnan(online) else online,
            # It is over all tasks' episodes, and so undefined if a task was not scored.
            "success_rate": None if np.isnan(self.rows[-1:]).any() else success,
            "curve": self._points(),
            "pooled": _listed(self.pooled),
            "pooled_curve": _listed(self.pooled_curve),
            "row_steps": self.row_steps,
            "probes": self.probes,
            "analysis": self._analysis(),
            "seconds": self.seconds,
            "auc": self.auc,
            "reference_auc": self.reference_auc,
        }
