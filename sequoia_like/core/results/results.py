"""The outcome of a run, and its file, `results.json`."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sequoia_like.core import formats
from sequoia_like.core.errors import UserError, WriteFailed
from sequoia_like.core.files import atomic_write, writing
from sequoia_like.core.options import option_values
from sequoia_like.core.plain import to_plain
from sequoia_like.core.results.analysis import FILE_NAME as CONFUSIONS
from sequoia_like.core.results.analysis import Confusions, output_labels
from sequoia_like.core.results.pooled import Series, completed, pooled_metrics
from sequoia_like.core.results.transfer import (
    CurvePoint,
    curve_metrics,
    forward_transfer_auc,
    isolated_metrics,
    matrix_metrics,
    with_none,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

FILE_NAME = "results.json"


def _metric(name: str) -> Any:
    return property(lambda results: results.metrics.get(name), doc=f"`{name}`; None if undefined.")


@dataclass(eq=False, kw_only=True)
class Results:
    """The scores of a run, from which metrics such as forgetting and transfer are derived."""

    setting: str
    method: str
    seed: int
    objective_name: str
    lower_is_better: bool
    # A row for each visit to a task and a column for each task. A mixed stream has one row.
    # Here, in `initial_scores` and in `curve`, a score that `evaluate_tasks` skipped is NaN.
    transfer_matrix: np.ndarray
    initial_scores: np.ndarray
    # The task trained before each row; None for a mixed stream. By default 0, 1, 2…
    row_tasks: list[int | None] = field(default_factory=list)
    evaluated_on: str = "test"
    online: float | None = None
    success_rate: float | None = None
    curve: list[CurvePoint] = field(default_factory=list)
    # In classification, accuracies over all the samples met so far, with a value for each row:
    # `accuracy`, and perhaps `top5` and further classifiers, such as `head`.
    pooled: Series = field(default_factory=dict)
    # The same, with a value for each point of `curve`.
    pooled_curve: Series = field(default_factory=dict)
    # On those samples, what kind of errors were made, with a value for each row.
    analysis: Series = field(default_factory=dict)
    # The content of confusion.npz, which is unpacked only on request.
    confusion_file: bytes = field(default=b"", repr=False)
    # The step at which each row was evaluated.
    row_steps: list[int] = field(default_factory=list)
    # With `reference_runs`: each task's area under the curve, in its first visit and from scratch.
    auc: list[float] = field(default_factory=list)
    reference_auc: list[float] = field(default_factory=list)
    # What sets each task apart: its classes, its angle, its physics.
    tasks: list[dict[str, Any]] = field(default_factory=list)
    # `labels[k]` is the original label of the class that the method knows as k.
    labels: list[Any] | None = None
    # For a table, how each input was made from a column.
    features: list[dict[str, Any]] | None = None
    # The probes' values at each evaluation, with its `step`.
    probes: list[dict[str, Any]] = field(default_factory=list)
    # The `step` of each resumption, and whether it was `exact`.
    resumed_at: list[dict[str, Any]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    statistics: dict[str, float] = field(default_factory=dict)
    # From the name of each pretrained model to the SHA-256 hash of its weights, as loaded.
    pretrained: dict[str, str] = field(default_factory=dict)
    # The effective options, in the form of a config file.
    config: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    # For each option, the value that a run from before it existed counts as having.
    when_absent: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.transfer_matrix = np.asarray(self.transfer_matrix, dtype=float)
        self.initial_scores = np.asarray(self.initial_scores, dtype=float)
        rows = len(self.transfer_matrix)
        self.row_tasks = self.row_tasks or ([None] if rows == 1 else list(range(rows)))
        sizes = np.array([task.get("scored_samples", 0) for task in self.tasks])
        if self.objective_name == "accuracy" and sizes.any():
            first = self.first_rows
            by_row = [(scores, first <= row) for row, scores in enumerate(self.transfer_matrix)]
            by_point = [(np.array(point.scores), first <= point.row) for point in self.curve]
            self.pooled = completed(self.pooled, by_row, sizes)
            self.pooled_curve = completed(self.pooled_curve, by_point, sizes)

    @property
    def objective(self) -> float:
        """The mean final score, with tasks weighted equally. NaN if a task was not scored."""
        return float(self.transfer_matrix[-1].mean())

    @property
    def curve_subset(self) -> int | None:
        """The `eval_subset` of `curve`. None if it has the test set of the transfer matrix."""
        return self.config.get("eval_subset") if self.curve else None

    @property
    def first_rows(self) -> np.ndarray:
        """The row of each task's first visit."""
        tasks = range(len(self.initial_scores))
        return np.array(
            [self.row_tasks.index(task) if task in self.row_tasks else 0 for task in tasks]
        )

    @property
    def metrics(self) -> dict[str, float | None]:
        first_rows = self.first_rows
        success = {} if self.success_rate is None else {"success_rate": self.success_rate}
        return {
            **matrix_metrics(
                self.transfer_matrix, self.initial_scores, first_rows, self.lower_is_better
            ),
            "forward_transfer_auc": forward_transfer_auc(self.auc, self.reference_auc),
            "online": self.online,
            **curve_metrics(self.curve, first_rows, self.lower_is_better),
            **pooled_metrics(self.pooled, self.pooled_curve),
            **{name: values[-1] for name, values in self.analysis.items()},
            **self._isolated_metrics(),
            **self._continual_worlds_metrics(),
            **success,
        }

    def _continual_worlds_metrics(self) -> dict[str, float | None]:
        if self.objective_name != "success":
            return {}
        at_own_ends = self.transfer_matrix[self.first_rows, range(len(self.first_rows))]
        return {"cw_forgetting": with_none([(at_own_ends - self.transfer_matrix[-1]).mean()])[0]}

    def _isolated_metrics(self) -> dict[str, float | None]:
        if not (self.tasks and all("reference_scores" in task for task in self.tasks)):
            return {}
        low, high = np.array([task["reference_scores"] for task in self.tasks]).T
        rows = [self.initial_scores, *self.transfer_matrix]
        returns = low + (high - low) * np.array([*rows, *(point.scores for point in self.curve)])
        largest = np.abs(np.nan_to_num(returns)).max(0)
        return isolated_metrics(returns[: len(rows)], largest, self.first_rows)

    average_incremental = _metric("average_incremental")
    forgetting = _metric("forgetting")
    backward_transfer = _metric("backward_transfer")
    forward_transfer = _metric("forward_transfer")
    forward_transfer_auc = _metric("forward_transfer_auc")
    anytime = _metric("anytime")
    min_accuracy = _metric("min_accuracy")
    pooled_last = _metric("pooled_last")
    pooled_average = _metric("pooled_average")
    top5_last = _metric("top5_last")
    top5_average = _metric("top5_average")
    head_last = _metric("head_last")
    head_average = _metric("head_average")
    nearest_mean_last = _metric("nearest_mean_last")
    nearest_mean_average = _metric("nearest_mean_average")
    a_auc = _metric("a_auc")
    cw_forgetting = _metric("cw_forgetting")
    isolated_forgetting = _metric("isolated_forgetting")
    isolated_transfer = _metric("isolated_transfer")

    def _confusions(self) -> tuple[Confusions, list[Any]]:
        if not self.confusion_file or self.labels is None:
            raise UserError(
                f"These results have no {CONFUSIONS}. A run of release 0.1.0 has none, nor has one "
                "without classes."
            )
        return Confusions.from_bytes(self.confusion_file), self.labels

    def confusion_matrix(self, row: int = -1) -> DataFrame:
        """The number of samples of each class (rows) that got each prediction (columns).

        They are the samples met by this row of the transfer matrix.
        """
        from pandas import DataFrame, Index

        confusions, labels = self._confusions()
        classes, outputs, counts = confusions.of_row(range(len(self.transfer_matrix))[row])
        if not len(counts):
            raise UserError(f"The run has no confusion matrix for row {row}.")
        matrix = np.zeros((len(labels), confusions.outputs), int)
        matrix[classes, outputs] = counts
        answers = Index(output_labels(labels, confusions.outputs), name="prediction")
        return DataFrame(matrix, Index(labels, name="class"), answers)

    def class_accuracy(self) -> DataFrame:
        """A row for each row of the transfer matrix, with NaN for the classes not met by then."""
        from pandas import DataFrame, Index

        confusions, labels = self._confusions()
        accuracy = confusions.class_accuracy(len(self.transfer_matrix), len(labels))
        return DataFrame(accuracy, columns=Index(labels, name="class")).rename_axis("row")

    def summary(self) -> str:
        """The transfer matrix and the metrics, as text."""
        from sequoia_like.core.results.tables import results_tables
        from sequoia_like.core.terminal import render

        return render(results_tables(self))

    def to_log_dict(self) -> dict[str, float]:
        defined = {name: value for name, value in self.metrics.items() if value is not None}
        final = {f"final/task_{j}": float(x) for j, x in enumerate(self.transfer_matrix[-1])}
        seconds = {f"seconds/{name}": value for name, value in self.seconds.items()}
        return {"objective": self.objective, **defined, **final, **seconds}

    def make_plots(self) -> dict[str, Figure]:
        from sequoia_like.core.results.plots import plot_scores, plot_transfer_matrix

        return {"transfer_matrix": plot_transfer_matrix(self), "scores": plot_scores(self)}

    def to_dict(self) -> dict[str, Any]:
        """The contents of `results.json`."""
        stored = option_values(self)
        del stored["online"], stored["success_rate"], stored["confusion_file"]
        stored["transfer_matrix"] = [with_none(row) for row in self.transfer_matrix]
        stored["initial_scores"] = with_none(self.initial_scores)
        stored["curve"] = [
            vars(point) | {"scores": with_none(point.scores)} for point in self.curve
        ]
        head = {"objective": with_none([self.objective])[0], "metrics": self.metrics}
        return to_plain(formats.RESULTS.stamped(head | stored))

    def save_to_dir(self, directory: str | Path) -> None:
        """Write the plots and then `results.json`, which marks a run as finished."""
        directory = Path(directory)
        with writing(directory):
            directory.mkdir(parents=True, exist_ok=True)
        if self.confusion_file:
            with atomic_write(directory / CONFUSIONS) as file:
                file.write(self.confusion_file)
        try:
            for name, figure in self.make_plots().items():
                with atomic_write(directory / f"{name}.png") as file:
                    figure.savefig(file, format="png", dpi=120)
        except WriteFailed:
            raise
        except BaseException:
            # Resuming would not mend a plot that cannot be drawn, so it must cost no result.
            self._write(directory / FILE_NAME)
            raise
        self._write(directory / FILE_NAME)

    def _write(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(json.dumps(self.to_dict(), indent=1).encode() + b"\n")

    @classmethod
    def load(cls, path: str | Path) -> Results:
        """Read a `results.json`, given the file or its directory."""
        path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
        try:
            stored = formats.RESULTS.upgraded(json.loads(path.read_bytes()), path)
            stored |= stored["metrics"]
            stored["curve"] = [
                CurvePoint(**point | {"scores": np.array(point["scores"], float).tolist()})
                for point in stored.get("curve", [])
            ]
            if (beside := path.with_name(CONFUSIONS)).exists():
                stored["confusion_file"] = beside.read_bytes()
            known = {entry.name for entry in dataclasses.fields(cls)}
            return cls(**{name: value for name, value in stored.items() if name in known})
        except UserError:
            raise
        except KeyError as error:
            raise UserError(f"Cannot read results from {path}: it lacks {error}.") from error
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"Cannot read results from {path}: {error}.") from error
