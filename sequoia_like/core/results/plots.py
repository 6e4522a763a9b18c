"""Results as figures. They are made without pyplot, which has global state and wants a screen."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sequoia_like.core.results.scores import Scores
from sequoia_like.core.results.tables import format_score, row_names

# Past this many tasks, a label for each is unreadable.
_MOST_LABELLED = 10


def _titled(results: Scores, left: float, right: float) -> tuple[Figure, Axes]:
    # A layout engine would draw each figure twice, and every run of a study makes them.
    figure = Figure(figsize=(7.5, 4.5))
    axes = figure.add_axes((left, 0.12, right - left, 0.8))
    axes.set_title(f"{results.method} on {results.setting}", parse_math=False)
    return figure, axes


def plot_transfer_matrix(results: Scores) -> Figure:
    figure, axes = _titled(results, 0.16, 0.98)
    matrix = results.transfer_matrix
    low, high = (0, 1) if results.objective_name == "accuracy" else (None, None)
    colours = "viridis_r" if results.lower_is_better else "viridis"
    image = axes.imshow(matrix, cmap=colours, vmin=low, vmax=high, aspect="auto")
    figure.colorbar(image, label=f"{results.evaluated_on} {results.objective_name}")
    axes.set_xlabel("evaluated on task")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    stride = -(-len(matrix) // _MOST_LABELLED)
    axes.set_yticks(range(0, len(matrix), stride), row_names(results)[::stride])
    if max(matrix.shape) <= _MOST_LABELLED:
        brightness = image.to_rgba(matrix)[..., :3] @ [0.3, 0.6, 0.1]
        for (row, task), score in np.ndenumerate(matrix):
            if np.isnan(score):
                continue
            colour = "black" if brightness[row, task] > 0.5 else "white"
            text = format_score(score, results.objective_name)
            axes.text(task, row, text, ha="center", va="center", color=colour, fontsize=8)
    return figure


def plot_scores(results: Scores) -> Figure:
    """Each task's score in the course of training, with a line at the end of each visit."""
    figure, axes = _titled(results, 0.13, 0.84)
    row_steps = results.row_steps or list(range(1, len(results.transfer_matrix) + 1))
    rows = [(0, results.initial_scores), *zip(row_steps, results.transfer_matrix, strict=True)]
    curve = [(point.step, np.asarray(point.scores)) for point in results.curve]
    axes.vlines(row_steps[:-1], 0, 1, "0.85", linewidth=1, transform=axes.get_xaxis_transform())
    if results.curve_subset is None:
        _draw(axes, sorted(rows + curve, key=lambda point: point[0]), is_joined=True)
    else:
        # A line through scores on two test sets would show their difference as a stability gap.
        _draw(axes, curve, is_joined=True)
        _draw(axes, rows, is_joined=False)
        note = f"lines: {results.curve_subset} of each task\nrings: all"
        figure.text(0.99, 0.01, note, ha="right", va="bottom", fontsize=8)
    axes.set_xlabel("steps" if results.row_steps else "tasks trained")
    axes.set_ylabel(f"{results.evaluated_on} {results.objective_name}")
    figure.legend(loc="center right")
    return figure


def _draw(axes: Axes, points: list[tuple[int, np.ndarray]], is_joined: bool) -> None:
    steps, scores = [step for step, _ in points], np.array([row for _, row in points])
    are_few = scores.shape[1] <= _MOST_LABELLED
    rings: dict[str, Any] = {"linestyle": "none", "marker": "o", "fillstyle": "none"}
    line = {"marker": "." if are_few else None} if is_joined else rings
    for task, column in enumerate(scores.T):
        label = f"task {task}" if are_few and is_joined else None
        axes.plot(steps, column, color=f"C{task}", linewidth=1, label=label, **line)
    scored = np.ma.masked_array(scores, np.isnan(scores))
    label = "mean of\nthose begun" if np.isnan(scores).any() else "mean"
    mean = {"label": label} if is_joined else rings
    axes.plot(steps, scored.mean(axis=1).filled(np.nan), color="black", linewidth=2, **mean)
