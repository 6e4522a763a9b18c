"""Parts of messages."""

from collections.abc import Iterable


def listed(names: Iterable[str], most: int = 5) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    *others, last = names = list(names)
    if len(names) > most:
        others, last = names[: most - 1], f"{len(names) - most + 1} more"
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{('es' if thing.endswith('s') else 's') * (count != 1)}"


def last_line(text: str) -> str:
    """Of a traceback, that is the exception."""
    return text.strip().rpartition("\n")[2]
