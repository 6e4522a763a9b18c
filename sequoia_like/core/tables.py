"""Results as tables for a terminal."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from sequoia_like.core.results import Results

# A wider matrix goes on in further tables, so that no figure is cut short.
_TASKS_PER_TABLE = 10
# In ASCII, which any console or log file can take.
_RULE_UNDER_HEADER = box.Box("    \n" * 2 + " -- \n" + "    \n" * 5)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool = False) -> Table:
    """A plain table. Cells are text, never markup."""
    result = Table(box=_RULE_UNDER_HEADER, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        result.add_column(Text(title), justify="right" if numeric and index else "left")
    for row in rows:
        result.add_row(*map(Text, row))
    return result


def render(parts: Iterable[RenderableType]) -> str:
    """Lay out tables and text, with a blank line between them and without wrapping."""
    output = io.StringIO()
    console = Console(file=output, width=1000, color_system=None, markup=False, emoji=False)
    for part in parts:
        console.print(part)
        console.print()
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines()).rstrip()


def format_score(value: float, objective_name: str) -> str:
    if objective_name == "accuracy":
        return f"{value:.4f}"
    return f"{value:.1f}" if abs(value) >= 100 else f"{value:.4g}"


def row_names(results: Results) -> list[str]:
    return [
        "after training" if task is None else f"after task {task}" for task in results.row_tasks
    ]


def results_tables(results: Results) -> list[RenderableType]:
    name = results.objective_name
    direction = ", lower is better" if results.lower_is_better else ""
    parts: list[RenderableType] = [
        f"{results.method} on {results.setting}, seed {results.seed}: "
        f"{results.evaluated_on} {name}{direction}"
    ]
    titles = ["before training", *row_names(results)]
    scores = [results.initial_scores, *results.transfer_matrix]
    for start in range(0, len(results.initial_scores), _TASKS_PER_TABLE):
        tasks = range(len(results.initial_scores))[start : start + _TASKS_PER_TABLE]
        rows = [
            [title, *(format_score(row[task], name) for task in tasks)]
            for title, row in zip(titles, scores, strict=True)
        ]
        parts.append(table(["", *(f"task {task}" for task in tasks)], rows, numeric=True))
    metrics = {"objective": results.objective, **results.metrics}
    rows = [[key, format_score(value, name)] for key, value in metrics.items() if value is not None]
    rows += [[f"{key} seconds", f"{value:.1f}"] for key, value in results.seconds.items()]
    return [*parts, table(["metric", "value"], rows, numeric=True)]
