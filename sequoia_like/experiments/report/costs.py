"""What a method needed for its score."""

from collections.abc import Sequence
from statistics import fmean

from sequoia_like.core.results.results import Results

COSTS = {
    "parameters": "parameters",
    "stored_bytes": "stored bytes",
    "buffer_bytes": "buffer bytes",
    "updates": "updates",
    "seconds": "seconds",
}


def costs_of(run: Results) -> dict[str, float]:
    spent = run.statistics | ({"seconds": sum(run.seconds.values())} if run.seconds else {})
    return {name: spent[name] for name in COSTS if name in spent}


def mean_costs(runs: Sequence[Results]) -> dict[str, float]:
    """Those that all the runs have."""
    spent = list(map(costs_of, runs))
    known = (name for name in COSTS if all(name in each for each in spent))
    return {name: fmean(each[name] for each in spent) for name in known}


def costs_to_show(by_row: Sequence[dict[str, float]]) -> list[str]:
    """The buffer is part of what is stored. Release 0.1.0 recorded only that part."""
    needs_buffer = any("buffer_bytes" in own and "stored_bytes" not in own for own in by_row)
    shown = (name for name in COSTS if name != "buffer_bytes" or needs_buffer)
    return [name for name in shown if any(name in own for own in by_row)]


def cost_text(name: str, value: float | None) -> str:
    if value is None:
        return ""
    if name == "seconds":
        return f"{value:.1f}"
    value = float(f"{value:.3g}") if value >= 1e4 else value
    for size, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= max(size, 1e4):
            return f"{value / size:g}{prefix}"
    return f"{value:.0f}"
