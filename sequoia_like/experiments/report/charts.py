"""What a problem's charts show. The page draws them as SVG, and `figures.py` with Matplotlib."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sequoia_like.core.headlines import ANALYSIS, OBJECTIVE
from sequoia_like.core.results.pooled import ACCURACY
from sequoia_like.core.results.results import Results
from sequoia_like.experiments.report import curves
from sequoia_like.experiments.report.costs import COSTS, costs_to_show
from sequoia_like.experiments.report.estimates import Estimate
from sequoia_like.experiments.report.ranking import Ranking, Row

# The page's style sheet has the same.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#8a63d2", "#8c6d31", "#d62756", "#8aa61f"),
)
MOST_LINES = len(COLOURS)
# From the name of each method that is drawn to the number of its colour, in the legend's order.
Palette = Mapping[str, int]


@dataclass(frozen=True)
class Line:
    name: str
    places: np.ndarray
    centre: np.ndarray
    # The lowest and the highest of the seeds.
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class LineChart:
    # For its file.
    stem: str
    title: str
    y_label: str
    is_share: bool
    visits: int
    lines: list[Line]


@dataclass(frozen=True)
class DotChart:
    stem: str
    x_label: str
    y_label: str
    is_share: bool
    # Each method's cost and score.
    dots: dict[str, tuple[float, Estimate]]


def palettes(rankings: Sequence[Ranking], order: Sequence[str]) -> list[Palette]:
    """A method has one colour in all problems, if there are enough."""
    drawn = [[row.contender.name for row in each.rows[:MOST_LINES]] for each in rankings]
    in_any = [name for name in order if any(name in own for own in drawn)]
    if len(in_any) > MOST_LINES:
        return [{name: index for index, name in enumerate(own)} for own in drawn]
    return [{name: i for i, name in enumerate(in_any) if name in own} for own in drawn]


def runs_of(row: Row) -> list[Results]:
    return [run.results for run in row.contender.runs]


def drawn_rows(ranking: Ranking, palette: Palette) -> list[Row]:
    by_name = {row.contender.name: row for row in ranking.rows}
    return [by_name[name] for name in palette]


class _Lines:
    def __init__(self, ranking: Ranking, palette: Palette) -> None:
        self._ranking, self._rows = ranking, drawn_rows(ranking, palette)

    def _chart(
        self,
        names: tuple[str, str, str],
        is_share: bool,
        curve_of: Callable[[Results], curves.Curve],
        rows: list[Row] | None = None,
    ) -> Iterator[LineChart]:
        lines = []
        for row in self._rows if rows is None else rows:
            if (curve := curves.joined(list(map(curve_of, runs_of(row))))) is not None:
                places, values = curve
                centre = self._ranking.statistic(values)
                lines.append(Line(row.contender.name, places, centre, values.min(1), values.max(1)))
        if lines:
            yield LineChart(*names, is_share, len(self._ranking.example.transfer_matrix), lines)

    def _of_scores(self, seen_only: bool, subset: int | None) -> Iterator[LineChart]:
        rows = [
            row
            for row in self._rows
            # The mean over all tasks needs all their scores.
            if seen_only or not any(np.isnan(run.transfer_matrix).any() for run in runs_of(row))
            if subset is None or {run.curve_subset for run in runs_of(row)} == {subset}
        ]
        tasks, measure = "the tasks begun" if seen_only else "all tasks", self._ranking.measure
        stem, title = "tasks_begun" if seen_only else "all_tasks", f"Mean over {tasks}"
        if subset is not None:
            stem, title = f"{stem}_subset_{subset}", f"{title}, with eval_subset {subset}"
        names = stem, title, f"{measure} on {tasks}"
        curve_of = partial(curves.curve_of, seen_only=seen_only, subset=subset)
        return self._chart(names, self._ranking.is_share(OBJECTIVE), curve_of, rows)

    def of_scores(self) -> Iterator[LineChart]:
        """A chart has one test set: the whole, or an `eval_subset` that a row's runs share."""
        example = self._ranking.example
        subsets = {run.curve_subset for row in self._rows for run in runs_of(row)}
        for subset in (None, *sorted(filter(None, subsets))):
            for seen_only in (True, False) if example.first_rows.any() else (False,):
                yield from self._of_scores(seen_only, subset)
        # With tasks of about one size, it is the first chart again.
        sizes = [task.get("scored_samples", 1) for task in example.tasks] or [1]
        if self._ranking.headline.metric.startswith("pooled") or max(sizes) > 1.25 * min(sizes):
            names = "pooled", "Over all samples met", "accuracy on the classes met"
            yield from self._of_rows(names, lambda run: run.pooled.get(ACCURACY, ()))

    def _of_rows(
        self, names: tuple[str, str, str], series: Callable[[Results], Sequence[float | None]]
    ) -> Iterator[LineChart]:
        if len(self._ranking.example.transfer_matrix) > 1:
            yield from self._chart(names, True, lambda run: curves.curve_of_rows(series(run)))

    def of_errors(self) -> Iterator[LineChart]:
        for name in ANALYSIS:
            words = name.replace("_", " ")
            series = partial(lambda name, run: run.analysis.get(name, ()), name)
            yield from self._of_rows((name, words.capitalize(), words), series)

    def of_probes(self) -> Iterator[LineChart]:
        probed = (own for row in self._rows for run in runs_of(row) for own in run.probes)
        is_array = {name: isinstance(value, list) for own in probed for name, value in own.items()}
        for name in (name for name in is_array if name != "step"):
            names = f"probe_{name}", name, f"mean of {name}" if is_array[name] else name
            yield from self._chart(names, False, partial(curves.curve_of_probe, name=name))


def line_charts(ranking: Ranking, palette: Palette) -> dict[str, list[LineChart]]:
    """By their kind."""
    lines = _Lines(ranking, palette)
    kinds = {"scores": lines.of_scores, "errors": lines.of_errors, "probes": lines.of_probes}
    return {kind: list(charts()) for kind, charts in kinds.items()}


def cost_charts(ranking: Ranking) -> list[DotChart]:
    """A cost that is the same for all the methods has none."""
    charts, is_share = [], ranking.is_share(ranking.headline.metric)
    for cost in costs_to_show([row.costs for row in ranking.rows]):
        dots = {r.contender.name: (r.costs[cost], r.score) for r in ranking.rows if cost in r.costs}
        if len({amount for amount, _ in dots.values()}) > 1:
            charts.append(DotChart(f"against_{cost}", COSTS[cost], ranking.heading, is_share, dots))
    return charts
