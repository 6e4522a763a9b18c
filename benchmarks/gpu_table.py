"""The table of gpu.py, in Markdown."""

from collections.abc import Iterator, Mapping, Sequence

from gpu_rows import BARE_LOOPS, Row
from peers.timing import Timing

HEADER = ["Row", "Work", "Time, ms", "Warm-up, s", "Result", "Times as fast as", "Notes"]
# What came of each row: a timing, or a sentence.
Outcomes = Mapping[str, Timing | str]
_REFERENCES = ("plain", "mammoth", "pycil", "sb3")
_LONGEST_NOTES = 400


def _ratios(row: Row, own: Timing, outcomes: Outcomes) -> Iterator[str]:
    for name in (*(f"{row.group}.{side}" for side in _REFERENCES), *BARE_LOOPS.get(row.name, [])):
        if name != row.name and isinstance(other := outcomes.get(name), Timing):
            yield f"{name.partition('.')[2]} {other.seconds / own.seconds:.2f}"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(' '.join(cell.replace('|', '/').split()) for cell in cells)} |"


def line(row: Row, outcomes: Outcomes) -> str:
    outcome = outcomes.get(row.name, "Not run yet.")
    if isinstance(outcome, str):
        return _line([row.name, row.title, "", "", "", "", outcome[:_LONGEST_NOTES]])
    figures = [f"{1000 * outcome.seconds:,.2f}", f"{outcome.warm_up_seconds:.1f}"]
    figures.append(f"{outcome.result:,.0f}" if row.group == "sac" else f"{outcome.result:.3f}")
    ratios = "" if row.is_peer else ", ".join(_ratios(row, outcome, outcomes))
    notes = " ".join(outcome.notes)[:_LONGEST_NOTES]
    return _line([row.name, row.title, *figures, ratios, notes])


def table(rows: Sequence[Row], outcomes: Outcomes) -> str:
    lines = [line(row, outcomes) for row in rows]
    return "\n".join([_line(HEADER), _line(["---"] * len(HEADER)), *lines])
