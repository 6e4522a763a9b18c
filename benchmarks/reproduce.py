"""Rerun the tables of docs/evidence/reproduction.md, and write them into that page.

python benchmarks/reproduce.py --mnist FOLDER --fashion FOLDER --cifar100 FOLDER --output_dir DIR

It needs the extras bench and pretrained. Runs that have finished are not repeated.
It warns of each figure that is too far below its reference, or above a ceiling.
"""

import argparse
import shlex
import warnings
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import avalanche_peer
import numpy as np
import reference_tables as tables
from reference_tables import Cell
from running import figure, run, write_table

from sequoia_like import Config
from sequoia_like.settings import IncrementalSLSetting
from sequoia_like.settings.sl.datasets import load_dataset

PAGE = Path(__file__).parents[1] / "docs/evidence/reproduction.md"
COMPARED = ["Seeds", "Ours", "Reference", "Difference"]
TABLES = {
    "mnist": (["Scenario", "Method", *COMPARED], tables.MNIST),
    "fashion": (["Method", "Buffer", *COMPARED], tables.FASHION),
    "avalanche": (["Method", "Seeds", "Ours", "Avalanche"], list(tables.PEERS)),
    "closed_form": (["Data", "Method", *COMPARED], tables.CLOSED_FORM),
    "subset": (["Features", "Method", "Seeds", "Ours"], tables.SUBSET),
    "online": (["Method", "Tasks", "Buffer", *COMPARED], tables.ONLINE),
}


def write_subset(fashion: str, path: Path) -> None:
    data = load_dataset(IncrementalSLSetting(dataset=fashion), Config().data_dir)
    arrays = {}
    for name, size in tables.SUBSET_SIZES.items():
        part = getattr(data, name)
        arrays |= {f"x_{name}": part.x[:size].numpy(), f"y_{name}": part.y[:size]}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)


def accuracy(cell: Cell, seed: int, options: argparse.Namespace) -> float:
    flags = cell.flags.format(cache=shlex.quote(str(options.output_dir / "features")))
    return run(flags, seed, options.output_dir, getattr(options, cell.dataset)).objective


def beside_reference(cell: Cell, ours: float) -> list[str]:
    if cell.reference is None:
        return ["-"] * 2
    difference = ours - cell.reference
    if difference < -cell.tolerance or (cell.is_ceiling and difference > cell.tolerance):
        warnings.warn(f"{cell.flags}: {difference:+.1f} points from its reference.", stacklevel=1)
    # Of the figures as they are printed, so that the row adds up.
    return [f"{cell.reference:.1f}", f"{round(ours, 1) - round(cell.reference, 1):+z.1f}"]


def row(cell: Cell, sides: list[list[Future]], has_reference: bool) -> list[str]:
    percents = [100 * np.array([future.result() for future in side]) for side in sides]
    reference = beside_reference(cell, percents[0].mean()) if has_reference else []
    return [*cell.labels, str(cell.seeds), *map(figure, percents), *reference]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--mnist", default="mnist", help="a folder of IDX files; unset: download")
    parser.add_argument("--fashion", default="fashion_mnist", help="likewise")
    parser.add_argument(
        "--cifar100", default="cifar100", help="a folder of images; unset: download"
    )
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    options.subset = str(options.output_dir / "fashion_subset.npz")
    if "subset" in options.tables:
        write_subset(options.fashion, Path(options.subset))

    def start(cell: Cell) -> list[list[Future]]:
        seeds = range(cell.seeds)
        sides = [[pool.submit(accuracy, cell, seed, options) for seed in seeds]]
        if peer := tables.PEERS.get(cell):
            theirs = avalanche_peer.stored_accuracy
            place = options.output_dir, options.fashion
            sides.append([pool.submit(theirs, peer, seed, *place) for seed in seeds])
        return sides

    pool = ProcessPoolExecutor(options.workers, get_context("spawn"))
    try:
        started = {cell: start(cell) for name in options.tables for cell in TABLES[name][1]}
        for name in options.tables:
            header, cells = TABLES[name]
            write_table(
                PAGE, name, header, [row(c, started[c], "Reference" in header) for c in cells]
            )
    finally:
        # A failure should not wait for hours of queued runs.
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
