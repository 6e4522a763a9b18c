"""A command that runs each case of its tables with a few seeds, and writes them into a page."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from running import run, run_directory, write_table

EPISODES = "--test_episodes_per_task 50"


@dataclass(frozen=True)
class Table:
    header: list[str]
    cases: Sequence[tuple]
    # From the entries of a case to its flags.
    flags: Callable[..., str]
    # From a case and its runs' directories to its cells.
    row: Callable[[tuple, list[Path]], list[str]]
    # Makes a picture from every case's directories.
    draw: Callable[[dict[tuple, list[Path]]], None] = lambda directories: None
    seeds: Sequence[int] = (0, 1, 2)


def figures(values: Sequence[float], digits: int = 0) -> str:
    return f"**{median(values):z.{digits}f}** ({' / '.join(f'{x:z.{digits}f}' for x in values)})"


def main(description: str | None, page: Path, tables: Mapping[str, Table]) -> None:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    pool = ProcessPoolExecutor(options.workers, get_context("spawn"))
    try:
        for name in options.tables:
            table = tables[name]
            jobs = {
                case: [(table.flags(*case), seed, options.output_dir) for seed in table.seeds]
                for case in table.cases
            }
            for started in [pool.submit(run, *job) for own in jobs.values() for job in own]:
                started.result()
            directories = {case: [run_directory(*job) for job in own] for case, own in jobs.items()}
            write_table(
                page, name, table.header, [table.row(*each) for each in directories.items()]
            )
            table.draw(directories)
    finally:
        pool.shutdown(cancel_futures=True)
