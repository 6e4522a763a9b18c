"""The geometry and colours of the page's charts, for its template."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import EngFormatter, MaxNLocator
from PIL import Image

from sequoia_like.experiments.report.charts import DotChart, LineChart
from sequoia_like.experiments.report.heat_maps import Panel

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


def of_lines(chart: LineChart) -> dict[str, Any]:
    visits = chart.visits
    first = min(visits - 1, *(int(line.places[0]) for line in chart.lines))
    stride = -(-(visits - first) // _MOST_FIGURES)
    ticks = np.array([*range(first, visits - stride + 1, stride), visits])
    x = Axis("tasks trained", ticks, (LEFT, RIGHT))
    ends = np.concatenate([end for line in chart.lines for end in (line.low, line.high)])
    y, lines = Axis.around(chart.y_label, ends, (BOTTOM, TOP)), []
    for line in chart.lines:
        across, edges = x.at(line.places), (y.at(line.low), y.at(line.high)[::-1])
        # A line of no length still has its round ends.
        twice = np.tile(np.arange(len(across)), 1 + (len(across) == 1))
        centre = _points(across[twice], y.at(line.centre)[twice])
        band = _points(np.concatenate([across, across[::-1]]), np.concatenate(edges))
        lines.append({"name": line.name, "line": centre, "band": band})
    boundaries = x.at(range(first + 1, visits))
    return {"title": chart.title, "x": x, "y": y, "lines": lines, "boundaries": boundaries}


def of_dots(chart: DotChart) -> dict[str, Any]:
    costs, scores = zip(*chart.dots.values(), strict=True)
    ends = [end for own in scores for end in (own.value, own.low, own.high) if end is not None]
    return {
        "title": f"Against {chart.x_label}",
        "x": Axis.around(chart.x_label, [0, *costs], (LEFT, RIGHT)),
        "y": Axis.around(chart.y_label, ends, (BOTTOM, TOP)),
        "dots": chart.dots,
    }


def _short(score: float, is_share: bool) -> str:
    if np.isnan(score):
        return ""
    if is_share:
        return f"{score:.2f}"
    return f"{score:.0f}" if 100 <= abs(score) < 1e5 else f"{score:z.3g}"


def of_panel(panel: Panel, scale: tuple[float, float]) -> dict[str, Any]:
    """A picture, or else each cell's text, its colour, and whether that is light."""
    (worst, best), matrix = scale, panel.values
    shares = (matrix - worst) / ((best - worst) or 1)
    colours = colormaps["viridis"](shares, bytes=True)[..., :3]
    colours[np.isnan(matrix)] = _SKIPPED_GREY
    if max(matrix.shape) > _MOST_FIGURES:
        Image.fromarray(colours).save(file := io.BytesIO(), "PNG")
        return {"picture": base64.b64encode(file.getvalue()).decode()}
    cells = [
        [
            (_short(score, scale == (0, 1)), bytes(colour).hex(), share > 0.6)
            for score, colour, share in zip(*row, strict=True)
        ]
        for row in zip(matrix, colours, shares, strict=True)
    ]
    return {"rows": list(zip(panel.rows, cells, strict=True))}
