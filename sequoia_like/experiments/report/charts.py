"""The geometry and colours of the page's charts. The template draws them, as SVG."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import EngFormatter, MaxNLocator
from PIL import Image

from sequoia_like.core.results.tables import row_names
from sequoia_like.experiments.report.curves import curves_of
from sequoia_like.experiments.report.ranking import COSTS, Ranking

# The template has this many colours.
MOST_LINES = 10
# A larger matrix is a picture without figures.
_MOST_FIGURES = 10
_SKIPPED_GREY = 208
LEFT, RIGHT, TOP, BOTTOM = 52, 348, 10, 200


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: np.ndarray
    pixels: tuple[int, int]

    @classmethod
    def around(cls, label: str, values: Any, pixels: tuple[int, int]) -> "Axis":
        locator = MaxNLocator(5, steps=[1, 2, 5, 10])
        ends = locator.nonsingular(np.min(values), np.max(values))
        return cls(label, np.asarray(locator.tick_values(*ends)), pixels)

    def at(self, values: Any) -> Any:
        return np.interp(values, self.ticks[[0, -1]], self.pixels).round(1)

    @property
    def marks(self) -> list[tuple[float, str]]:
        show = EngFormatter(sep="") if abs(self.ticks).max() >= 1e4 else "{:zg}".format
        return [(self.at(tick), show(float(f"{tick:.12g}"))) for tick in self.ticks]


def _points(x: np.ndarray, y: np.ndarray) -> str:
    return " ".join(f"{a:g},{b:g}" for a, b in zip(x, y, strict=True))


def curve_charts(ranking: Ranking) -> list[dict[str, Any]]:
    """A chart has one test set: the whole, or an `eval_subset` that all of a row's runs share."""
    kinds = (True, False) if ranking.example.first_rows.any() else (False,)
    drawn = ranking.rows[:MOST_LINES]
    rows_on: dict[int | None, list[int]] = {None: list(range(len(drawn)))}
    for index, row in enumerate(drawn):
        subset, *others = {run.results.curve_subset for run in row.contender.runs}
        if subset is not None and not others:
            rows_on.setdefault(subset, []).append(index)
    # The mean over all tasks needs all their scores.
    is_whole = [not np.isnan(_matrix(ranking, row.contender.runs)).any() for row in drawn]
    return [
        _curve_chart(ranking, shown, seen_only, subset)
        for subset, indices in rows_on.items()
        for seen_only in kinds
        if (shown := [index for index in indices if seen_only or is_whole[index]])
    ]


def _curve_chart(
    ranking: Ranking, indices: list[int], seen_only: bool, subset: int | None
) -> dict[str, Any]:
    rows, visits = [ranking.rows[i] for i in indices], len(ranking.example.transfer_matrix)
    curves = [
        curves_of([run.results for run in row.contender.runs], seen_only, subset) for row in rows
    ]
    stride = -(-visits // _MOST_FIGURES)
    x = Axis(
        "tasks trained", np.array([*range(0, visits - stride + 1, stride), visits]), (LEFT, RIGHT)
    )
    y = Axis.around(ranking.measure, np.concatenate([s.ravel() for _, s in curves]), (BOTTOM, TOP))
    lines = []
    for index, row, (places, scores) in zip(indices, rows, curves, strict=True):
        across, edges = x.at(places), (y.at(scores.min(1)), y.at(scores.max(1))[::-1])
        lines.append(
            {
                "index": index,
                "name": row.contender.name,
                "line": _points(across, y.at(ranking.statistic(scores))),
                "band": _points(np.concatenate([across, across[::-1]]), np.concatenate(edges)),
            }
        )
    title = "Mean over the tasks begun" if seen_only else "Mean over all tasks"
    title += "" if subset is None else f", with eval_subset {subset}"
    return {"title": title, "x": x, "y": y, "lines": lines, "boundaries": x.at(range(1, visits))}


def cost_charts(ranking: Ranking) -> list[dict[str, Any]]:
    scores = [row.score for row in ranking.rows]
    ends = [end for own in scores for end in (own.value, own.low, own.high) if end is not None]
    y, charts = Axis.around(ranking.heading, ends, (BOTTOM, TOP)), []
    for cost, label in COSTS.items():
        spent = {i: row.costs[cost] for i, row in enumerate(ranking.rows) if cost in row.costs}
        if not any(spent.values()):
            continue
        x = Axis.around(label, [0, *spent.values()], (LEFT, RIGHT))
        dots = [
            {"index": index, "row": ranking.rows[index], "cost": amount}
            for index, amount in spent.items()
        ]
        charts.append({"title": f"Against {label}", "x": x, "y": y, "dots": dots})
    return charts


def _matrix(ranking: Ranking, runs: Sequence[Any]) -> np.ndarray:
    """NaN where any seed skipped the task. The interquartile mean might just drop that seed."""
    scores = np.stack([run.results.transfer_matrix for run in runs], axis=-1)
    return np.where(np.isnan(scores).any(-1), np.nan, ranking.statistic(scores))


def heat_maps(ranking: Ranking) -> tuple[list[dict[str, Any]], tuple[float, float]]:
    """One for each row, all on one scale, and that scale's worst and best score."""
    example = ranking.example
    matrices = [_matrix(ranking, row.contender.runs) for row in ranking.rows]
    is_accuracy = example.objective_name == "accuracy"
    ends = (0.0, 1.0) if is_accuracy else (float(np.nanmin(matrices)), float(np.nanmax(matrices)))
    worst, best = ends[::-1] if example.lower_is_better else ends
    maps = []
    for row, matrix in zip(ranking.rows, matrices, strict=True):
        shares = (matrix - worst) / ((best - worst) or 1)
        colours = colormaps["viridis"](shares, bytes=True)[..., :3]
        colours[np.isnan(matrix)] = _SKIPPED_GREY
        drawn: dict[str, Any] = {"name": row.contender.name, "shape": matrix.shape}
        if max(matrix.shape) > _MOST_FIGURES:
            Image.fromarray(colours).save(file := io.BytesIO(), "PNG")
            drawn["picture"] = base64.b64encode(file.getvalue()).decode()
        else:
            drawn["rows"] = {
                (index, name): [
                    (_short(score, is_accuracy), bytes(colour).hex(), share > 0.6)
                    for score, colour, share in zip(
                        matrix[index], colours[index], shares[index], strict=True
                    )
                ]
                for index, name in enumerate(row_names(example))
            }
        maps.append(drawn)
    return maps, (worst, best)


def _short(score: float, is_accuracy: bool) -> str:
    if np.isnan(score):
        return ""
    if is_accuracy:
        return f"{score:.2f}"
    return f"{score:.0f}" if 100 <= abs(score) < 1e5 else f"{score:z.3g}"
