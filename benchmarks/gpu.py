"""Time each lever on a GPU beside the peers, check the graphs, and print one table.

python benchmarks/gpu.py [--cifar10 FOLDER --cifar100 FOLDER --mammoth FOLDER --pycil FOLDER]

derpp     an update on seq_cifar10, in the second task and with a full buffer
icarl     an epoch of the second task of cifar100_b0_inc10
sac       a step and its update on Pendulum, with 256-256 networks
weights   graphed against eager weights after the same updates, with deterministic cuDNN
tests     pytest -m cuda

A time is of the steady state. The warm-up is all that the run did before, with compilation and
capture. The result is the accuracy after the two shortened tasks, or the return, of one seed.
Without a folder the images are synthetic. Without a GPU it runs a small form, whose times mean
nothing. The exit status is 1 if a row failed or was left no time.
"""

import argparse
import os
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

import gpu_table
import torch
from gpu_rows import Row, Setup, all_rows
from peers.timing import Timing
from worker import Failed, Worker

_FOLDERS = {
    "cifar10": "has train/CLASS/ and test/CLASS/",
    "cifar100": "has train/CLASS/ and test/CLASS/",
    "mammoth": "the folder of Mammoth's code",
    "pycil": "the folder of PyCIL's code",
}
# Rows whose length is hard to foresee come last, where they take no other row's time.
_LAST = ("derpp.all", "tests", "derpp.compile")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    for name, meaning in _FOLDERS.items():
        add(f"--{name}", type=lambda text: Path(text).resolve(), help=meaning)
    add("--rows", nargs="+", default=["*"], help="rows, groups or patterns: sac '*.graphs'")
    add("--skip", nargs="+", default=[], help="rows to leave out, named in the same way")
    add("--list", action="store_true", help="print the names of the rows, and run none")
    add("--small", action="store_true", help="the small form, on a GPU too")
    add("--minutes", type=float, default=8, help="the limit for all rows (default: 8)")
    add("--row_minutes", type=float, default=2.5, help="the limit for one row (default: 2.5)")
    add("--output_dir", type=Path, help="gets table.md after each row, and log.txt")
    return parser


def _named(rows: list[Row], patterns: list[str]) -> set[str]:
    names = set()
    for pattern in patterns:
        found = {row.name for row in rows if pattern == row.group or fnmatch(row.name, pattern)}
        if not found:
            raise ValueError(f"No row is named {pattern}: {', '.join(row.name for row in rows)}.")
        names |= found
    return names


def _heading(setup: Setup, rows: list[Row]) -> str:
    device = "No GPU" if setup.device == "cpu" else torch.cuda.get_device_name()
    parts = [f"{device}, {os.cpu_count()} cores, torch {torch.__version__}."]
    for row in {row.group: row for row in rows if row.group in ("derpp", "icarl")}.values():
        kind = (
            "real" if (setup.cifar10 if row.group == "derpp" else setup.cifar100) else "synthetic"
        )
        parts.append(
            f"{row.group}: {row.arguments['protocol'].train_images:,} {kind} images a class."
        )
    return " ".join(parts + ["This is the small form."] * setup.is_small)


def _run(row: Row, shared: Worker, log: Path | None, seconds: float) -> Timing | str:
    """Our rows share a process, which saves the imports. A peer and pytest get a fresh one."""
    if seconds <= 0:
        raise Failed("No time was left.")
    try:
        arguments = row.arguments | ({"data": row.images()} if row.images else {})
    except (OSError, ValueError) as error:
        raise Failed(f"The images cannot be read: {error}") from error
    if row.function.startswith("our_steps:"):
        return shared.call(row.function, arguments, seconds)
    with Worker(log) as own:
        return own.call(row.function, arguments, seconds)


def _measure(setup: Setup, rows: list[Row], options: argparse.Namespace) -> int:
    start, heading, failures = time.monotonic(), _heading(setup, rows), 0
    outcomes: dict[str, Timing | str] = {r.name: f"Not run. {r.lacks}" for r in rows if r.lacks}
    folder, log = options.output_dir, None
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        log = folder.resolve() / "log.txt"

    def report() -> str:
        table = gpu_table.table(rows, outcomes)
        return f"{heading} It took {time.monotonic() - start:.0f} s.\n\n{table}\n"

    due = [row for row in rows if not row.lacks]
    due.sort(key=lambda row: _LAST.index(row.name) if row.name in _LAST else -1)
    with Worker(log) as shared:
        for row in due:
            left = 60 * options.minutes - (time.monotonic() - start)
            try:
                outcomes[row.name] = _run(row, shared, log, min(left, 60 * options.row_minutes))
            except Failed as error:
                outcomes[row.name], failures = f"**Failed.** {error}", failures + 1
                print(*getattr(error, "__notes__", ()), end="", file=sys.stderr)
            line = gpu_table.line(row, outcomes)
            print(f"{time.monotonic() - start:3.0f} s {line}", file=sys.stderr, flush=True)
            if folder is not None:
                (folder / "table.md").write_text(report(), "utf-8")
    print(report(), end="")
    return 1 if failures else 0


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    folders = {name: getattr(options, name) for name in _FOLDERS}
    for name, folder in folders.items():
        if folder is not None and not folder.is_dir():
            parser.error(f"--{name}: {folder} is not a folder.")
    has_gpu = torch.cuda.is_available()
    setup = Setup("cuda" if has_gpu else "cpu", options.small or not has_gpu, **folders)
    try:
        rows = all_rows(setup)
        chosen = _named(rows, options.rows) - _named(rows, options.skip)
    except ValueError as error:
        parser.error(str(error))
    rows = [row for row in rows if row.name in chosen]
    if options.list:
        print(*(row.name for row in rows), sep="\n")
        return 0
    return _measure(setup, rows, options)


if __name__ == "__main__":
    sys.exit(main())
