"""A row of docs/evidence/performance.md: ours and a peer, timed in turn."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

PAGE = Path(__file__).resolve().parents[1] / "docs/evidence/performance.md"
HEADER = ["Work", "Ours, s", "Peer, s", "Ratio (range)", "Our result", "Peer's result"]
# From a seed to seconds and a result.
Side = Callable[[int], tuple[float, float]]


@dataclass(frozen=True)
class Comparison:
    title: str
    ours: Side
    peer: Side
    result: str = "{:.0f}"
    seeds: int = 3

    def row(self) -> list[str]:
        pairs = [(*self.ours(seed), *self.peer(seed)) for seed in range(self.seeds)]
        seconds, result, peers_seconds, peers_result = map(median, zip(*pairs, strict=True))
        ratios = [pair[2] / pair[0] for pair in pairs]
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if self.seeds > 1 else ""
        cells = [self.title, f"{seconds:.3g}", f"{peers_seconds:.3g}"]
        cells += [f"**{median(ratios):.2f}**{spread}"]
        cells += [self.result.format(each) for each in (result, peers_result)]
        print(*cells, sep=" | ", flush=True)
        return cells
