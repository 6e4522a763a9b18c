"""Plain tables for a terminal."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

# In ASCII, which any console or log file can take.
_RULE_UNDER_HEADER = box.Box("    \n" * 2 + " -- \n" + "    \n" * 5)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool = False) -> Table:
    """A plain table. Cells are text, never markup."""
    result = Table(box=_RULE_UNDER_HEADER, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        justify: Any = "right" if numeric and index else "left"
        result.add_column(Text(title), justify=justify, no_wrap=not index, overflow="fold")
    for row in rows:
        result.add_row(*map(Text, row))
    return result


def unwrapped(text: str) -> RenderableType:
    # A console would put its own wrapping on a bare Text.
    return Group(Text(text, no_wrap=True, overflow="ignore"))


def render(parts: Iterable[RenderableType], width: int = 1000) -> str:
    """Lay out tables and text, with a blank line between them. By default, nothing wraps."""
    output = io.StringIO()
    console = Console(file=output, width=width, color_system=None, markup=False, emoji=False)
    for part in parts:
        console.print(part, crop=False)
        console.print()
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines()).rstrip()
