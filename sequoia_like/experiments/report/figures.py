"""The charts as Matplotlib figures, of the width of a paper's column or page.

Each has a fixed layout, since a layout engine would draw it twice.
"""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from sequoia_like.core.files import atomic_write
from sequoia_like.experiments.report import charts
from sequoia_like.experiments.report.charts import COLOURS, DotChart, LineChart, Palette
from sequoia_like.experiments.report.heat_maps import HeatMaps, heat_maps
from sequoia_like.experiments.report.ranking import Ranking

_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,
    # Many publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
}
_MAKER = "sequoia-like report"
# They tell the lines apart in grey print.
_MARKERS = "os^vDPX*<>"
# In inches.
_WIDTH, _PLOT, _LINE, _PANEL = 3.4, 1.8, 0.15, 1.25
_LETTERS_IN_A_LINE = 52
_MOST_MARKED = 25
_MOST_ACROSS, _MOST_LABELLED = 4, 10


class _StyledFigure(Figure):
    """Matplotlib reads the kind of font only when a figure is saved."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(_STYLE):
            super().savefig(*arguments, **options)


def _with_legend(title: str, names: Sequence[str]) -> tuple[Figure, Axes, Any]:
    """The third is called with a handle for each name."""
    wrapped = [textwrap.fill(name, _LETTERS_IN_A_LINE - 8) for name in names]
    across = max(1, min(4, _LETTERS_IN_A_LINE // (max(map(len, names)) + 7)))
    across = len(names) if sum(len(name) + 7 for name in names) <= _LETTERS_IN_A_LINE else across
    lines = -(-sum(text.count("\n") + 1 for text in wrapped) // across)
    title = textwrap.fill(title, _LETTERS_IN_A_LINE)
    below, above = 0.48 + lines * _LINE * 1.1, 0.12 + _LINE * (title.count("\n") + 1)
    figure = _StyledFigure(figsize=(_WIDTH, height := below + _PLOT + above))
    axes = figure.add_axes((0.17, below / height, 0.79, _PLOT / height))
    figure.text(0.5, 1 - 0.05 / height, title, ha="center", va="top")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))

    def add_legend(handles: list[Any]) -> None:
        spacing: Any = {"columnspacing": 1, "handlelength": 1.5, "labelspacing": 0.3}
        legend = figure.legend(
            handles, ["?"] * len(names), loc="lower center", ncols=across, frameon=False, **spacing
        )
        # A legend would leave out a name that begins with an underscore.
        for text, name in zip(legend.get_texts(), wrapped, strict=True):
            text.set_text(name)

    return figure, axes, add_legend


def _scale(chart: LineChart | DotChart, axes: Axes, percent: bool) -> int:
    is_percent = percent and chart.is_share
    axes.set_ylabel(chart.y_label + " (%)" * is_percent)
    return 100 if is_percent else 1


def _of_lines(chart: LineChart, title: str, palette: Palette, percent: bool) -> Figure:
    figure, axes, add_legend = _with_legend(title, [line.name for line in chart.lines])
    scale, handles = _scale(chart, axes, percent), []
    for line in chart.lines:
        index = palette[line.name]
        style: Any = {"color": COLOURS[index], "marker": _MARKERS[index], "markersize": 3}
        style["markevery"] = None if len(line.places) <= _MOST_MARKED else 0.15
        handles += axes.plot(line.places, scale * line.centre, linewidth=1, **style)
        band = scale * line.low, scale * line.high
        axes.fill_between(line.places, *band, color=COLOURS[index], alpha=0.16, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set_xlabel("tasks trained")
    add_legend(handles)
    return figure


def _of_dots(chart: DotChart, title: str, palette: Palette, percent: bool) -> Figure:
    names = [name for name in palette if name in chart.dots] or list(chart.dots)[:1]
    figure, axes, add_legend = _with_legend(title, names)
    scale, handles = _scale(chart, axes, percent), []
    rest = [(cost, scale * own.value) for n, (cost, own) in chart.dots.items() if n not in names]
    axes.plot(*np.reshape(rest, (-1, 2)).T, ".", color="0.6")
    for name in names:
        (cost, own), index = chart.dots[name], palette.get(name, 0)
        style: Any = {"color": COLOURS[index], "markersize": 4, "linewidth": 1}
        handles += axes.plot(cost, scale * own.value, _MARKERS[index], **style)
        if own.low is not None and own.high is not None:
            axes.plot([cost, cost], [scale * own.low, scale * own.high], **style)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if max(cost for cost, _ in chart.dots.values()) >= 1e4:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel(chart.x_label)
    add_legend(handles)
    return figure


def _ticks(names: Sequence[str], has_room: bool) -> tuple[range, list[str]]:
    places = range(0, len(names) * has_room, -(-len(names) // _MOST_LABELLED))
    return places, [names[i] if len(names[i]) <= 12 else f"{names[i][:11]}…" for i in places]


def _of_maps(maps: HeatMaps, title: str, palette: Palette) -> Figure:
    by_name = {panel.name: panel for panel in maps.panels}
    panels = [by_name[name] for name in palette if name in by_name]
    # Where the methods' classes are the same, the outer panels name them for all.
    are_alike = len({(*panel.rows, "", *panel.columns) for panel in panels}) == 1
    left, below = (
        0.3 + 0.06 * max(len(text) for p in panels for text in _ticks(getattr(p, side), True)[1])
        for side in ("rows", "columns")
    )
    across = min(_MOST_ACROSS, len(panels))
    down, gap = -(-len(panels) // across), (0.12, 0.34) if are_alike else (left, below + 0.2)
    width = left + across * (_PANEL + gap[0]) + 0.6
    height = below + down * (_PANEL + gap[1]) + 0.2
    figure = _StyledFigure(figsize=(width, height))
    low, high = sorted(maps.scale)
    colours = {"cmap": "viridis" if maps.scale[0] <= maps.scale[1] else "viridis_r"}
    colours |= {"norm": Normalize(low, high), "aspect": "auto", "interpolation": "none"}  # type: ignore[dict-item]
    for number, panel in enumerate(panels):
        x = left + number % across * (_PANEL + gap[0])
        y = below + (down - 1 - number // across) * (_PANEL + gap[1])
        axes = figure.add_axes((x / width, y / height, _PANEL / width, _PANEL / height))
        image = axes.imshow(panel.values, **colours)  # type: ignore[arg-type]
        axes.set_title(
            textwrap.fill(f"{panel.name} {panel.seeds}", 24, max_lines=2, placeholder="…"),
            size=7,
            y=1,
        )
        is_lowest, is_first = number + across >= len(panels), number % across == 0
        places, texts = _ticks(panel.columns, is_lowest or not are_alike)
        axes.set_xticks(places, texts, size=6, rotation=90 * any(len(t) > 2 for t in texts))
        axes.set_yticks(*_ticks(panel.rows, is_first or not are_alike), size=6)
    bar = figure.add_axes(((width - 0.58) / width, below / height, 0.1 / width, _PANEL / height))
    figure.colorbar(image, bar)
    figure.text(0.5, 1 - 0.05 / height, title, ha="center", va="top")
    figure.text(0.5, 0.04 / height, maps.x_label + maps.blocks, ha="center", va="bottom")
    figure.text(0.04 / width, 0.5, maps.y_label, rotation=90, va="center")
    return figure


def _drawings(ranking: Ranking, palette: Palette, percent: bool) -> Iterator[tuple[str, Any]]:
    for own in charts.line_charts(ranking, palette).values():
        for chart in own:
            yield chart.stem, partial(_of_lines, chart, ranking.title, palette, percent)
    for dots in charts.cost_charts(ranking):
        yield dots.stem, partial(_of_dots, dots, ranking.title, palette, percent)
    for maps in heat_maps(ranking, palette):
        yield maps.stem, partial(_of_maps, maps, ranking.title, palette)


def _file_name(text: str) -> str:
    """LaTeX and every file system take it."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:80]


def make_figures(palettes: Mapping[Ranking, Palette], percent: bool) -> dict[str, Figure]:
    figures: dict[str, Figure] = {}
    with rc_context(_STYLE):
        for number, (ranking, palette) in enumerate(palettes.items(), 1):
            problem = _file_name(ranking.title) or f"problem_{number}"
            for stem, draw in _drawings(ranking, palette, percent):
                name = f"{problem}-{_file_name(stem)}"
                while name in figures:
                    name += f"-{number}"
                figures[name] = draw()
    return figures


def save_figures(figures: Mapping[str, Figure], folder: Path) -> None:
    """It removes those of an earlier report, which would no longer fit the tables."""
    for path in (*folder.glob("*.pdf"), *folder.glob("*.png")):
        if path.stem not in figures and _MAKER.encode() in path.read_bytes():
            path.unlink()
    # Without a date, the same figure gives the same file.
    about = {"pdf": {"Creator": _MAKER, "CreationDate": None}, "png": {"Software": _MAKER}}
    for name, figure in figures.items():
        for kind, metadata in about.items():
            with atomic_write(folder / f"{name}.{kind}") as file:
                figure.savefig(file, format=kind, dpi=200, metadata=metadata)
