"""Grow one size tenfold, and write the time and memory into docs/evidence/performance.md.

python benchmarks/growth.py [sizes] [directory]

`directory` is the second table: what an output_dir adds to a run of many tiny tasks.
It needs Linux, and a machine that does nothing else.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from running import write_table

from sequoia_like.experiments import make_experiment

PAGE = Path(__file__).parents[1] / "docs/evidence/performance.md"
REPEATS, MANY_TASKS = 3, 200
WITH_DIRECTORY = ("domain_incremental_sl", "task_incremental_sl", "discrete_task_agnostic_sl")
_PERMUTED = {"shift": "permute", "val_fraction": 0, "max_epochs": 1, "batch_size": 32}
_SPLIT = {"setting": "incremental_sl", "val_fraction": 0, "max_epochs": 1}
_ONE_TASK = {"setting": "traditional_rl", "nb_tasks": 1}
_SAC = _ONE_TASK | {"method": "sac", "dataset": "Pendulum-v1", "num_envs": 64}
# What grows, its first size, and the options for a size. `samples` stands for random images.
CASES = [
    *(
        (
            f"Tasks, `{method}` on `{setting}`",
            5,
            lambda size, own={"setting": setting, "method": method}: (
                _PERMUTED | own | {"nb_tasks": size, "samples": 1500}
            ),
        )
        for setting, method in (
            ("task_incremental_sl", "baseline"),
            ("task_incremental_sl", "ewc"),
            ("domain_incremental_sl", "er"),
        )
    ),
    ("Samples, `baseline`", 10_000, lambda size: _SPLIT | {"samples": size}),
    (
        "Buffer, `er`",
        4000,
        lambda size: _SPLIT | {"method": "er", "samples": 50_000, "er": {"buffer_size": size}},
    ),
    (
        "Buffer, `sac`",
        10_000,
        lambda size: (
            _SAC | {"train_steps_per_task": 128_000, "updates_per_step": 0.002, "buffer_size": size}
        ),
    ),
    ("Steps, `a2c`", 10_000, lambda size: _ONE_TASK | {"train_steps_per_task": size}),
]


def _megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def _images(train: int, test: int, side: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    return tuple(
        part
        for count in (train, test)
        for part in (rng.integers(256, size=(count, side, side), dtype="u1"), np.arange(count) % 10)
    )


def measure(options: dict) -> tuple[float, float]:
    """Milliseconds of training for each update, and the rise of the peak memory, data included."""
    before = _megabytes()
    if (samples := options.pop("samples", None)) is not None:
        options["dataset"] = _images(samples, 100, 28)
    results = make_experiment(**options, threads=1).run()
    return 1000 * results.seconds["train"] / results.statistics["updates"], _megabytes() - before


def row(pool: ProcessPoolExecutor, title: str, size: int, options_for) -> list[str]:
    runs = [
        [pool.submit(measure, options_for(each)).result() for each in (size, 10 * size)]
        for _ in range(REPEATS)
    ]
    small, large = np.median(runs, 0)
    ratio = median(second[0] / first[0] for first, second in runs)
    return [
        f"{title}: {size:,} to {10 * size:,}",
        f"{small[0]:.2f} to {large[0]:.2f}",
        f"{ratio:.2f}",
        f"{small[1]:.0f} to {large[1]:.0f}",
    ]


def whole_run(setting: str, has_directory: bool, tasks: int = MANY_TASKS) -> tuple[float, float]:
    """Seconds of the processor and of the clock, plots included. A task is two updates."""
    with TemporaryDirectory() as folder:
        options = _PERMUTED | {"setting": setting, "nb_tasks": tasks, "dataset": _images(64, 32, 8)}
        experiment = make_experiment(
            **options, threads=1, output_dir=folder if has_directory else None
        )
        processor, clock = time.process_time(), time.perf_counter()
        experiment.run()
        return time.process_time() - processor, time.perf_counter() - clock


def directory_row(pool: ProcessPoolExecutor, setting: str) -> list[str]:
    runs = [
        [pool.submit(whole_run, setting, each).result() for each in (False, True)]
        for _ in range(REPEATS)
    ]
    without, within = np.median(runs, 0)
    ratios = np.median([np.divide(second, first) for first, second in runs], 0)
    return [
        f"`{setting}`",
        *(f"{a:.1f} to {b:.1f}" for a, b in zip(without, within, strict=True)),
        "{:.2f} and {:.2f}".format(*ratios),
    ]


if __name__ == "__main__":
    # Each run has a process of its own, for its peak memory.
    context = get_context("forkserver")
    context.set_forkserver_preload(
        ["sequoia_like.settings.launch", "sequoia_like.methods.baseline.method"]
    )
    tables = sys.argv[1:] or ["sizes", "directory"]
    if not {*tables} <= {"sizes", "directory"}:
        raise SystemExit(__doc__)
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        if "sizes" in tables:
            header = ["What grows", "ms an update", "Ratio", "Memory, MB"]
            write_table(PAGE, "growth", header, [row(pool, *case) for case in CASES])
        if "directory" in tables:
            header = ["Setting", "Processor, s", "Clock, s", "Ratios"]
            rows = [directory_row(pool, setting) for setting in WITH_DIRECTORY]
            write_table(PAGE, "directory", header, rows)
