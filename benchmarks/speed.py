"""Time ours and its peers in turn, and write the ratios into docs/evidence/performance.md.

python benchmarks/speed.py --dataset FOLDER [--tables supervised agents whole]

It needs the extra bench, and a machine that does nothing else. The folder holds the four .gz files
of Fashion-MNIST.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import our_side
import torch
from comparison import HEADER, PAGE, Comparison
from peers import bare, fashion, with_avalanche, with_sb3
from running import write_table
from torch import nn

from sequoia_like import Results

HERE = Path(__file__).parent
CORES = 2


def supervised(folder: str) -> Iterator[Comparison]:
    torch.set_num_threads(CORES)
    data = fashion.load(folder)
    for title, method, is_ready in (
        ("Fine-tuning; Avalanche on pictures", "baseline", False),
        ("Fine-tuning; Avalanche on ready tensors", "baseline", True),
        ("Replay; Avalanche on ready tensors", "er", True),
        ("EWC; Avalanche on ready tensors", "ewc", True),
    ):
        ours = partial(our_side.train_supervised, data, method)
        peer = partial(with_avalanche.train, data, method, is_ready)
        yield Comparison(title, ours, peer, "{:.3f}")
    ours, peer = partial(our_side.train_supervised, data, "baseline"), partial(bare.fine_tune, data)
    yield Comparison("Fine-tuning; a bare loop", ours, peer, "{:.3f}", seeds=5)

    method, x = our_side.trained_on_a_sample(data, 0), data[0][:1000] / 255
    network = nn.Sequential(*method.model.encoder, *method.model.heads[0].network)
    yield Comparison(
        "Exact Fisher of 1,000 examples; a loop over them",
        lambda seed: our_side.fisher(method, x),
        lambda seed: bare.fisher_by_example(network, x),
        "{:.3f}",
    )


def agents(folder: str) -> Iterator[Comparison]:
    torch.set_num_threads(1)
    for title, agent, steps in (
        ("A2C, 8 lanes", "a2c", 40_000),
        ("A2C, 64 lanes", "a2c_64", 192_000),
        ("PPO, 8 lanes", "tuned_ppo", 25_600),
        ("SAC", "sac", 4000),
        ("TD3", "td3", 4000),
    ):
        sides = (partial(train, agent, steps) for train in (our_side.train_agent, with_sb3.train))
        yield Comparison(f"{title}, {steps:,} steps", *sides)
    schedule = (475, 100_000, 2048)
    ours, peer = (
        partial(our_side.reach, "ppo", *schedule),
        partial(with_sb3.reach, "tuned_ppo", *schedule),
    )
    yield Comparison("To a return of 475", ours, peer, "{:,.0f} steps", seeds=5)


def _python(*arguments: object, **environment: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    options = {"cwd": HERE, "env": os.environ | environment, "text": True}
    return subprocess.run(command, capture_output=True, check=True, **options).stdout


def _timed(*arguments: str) -> tuple[float, float]:
    start = time.perf_counter()
    _python(*arguments)
    return time.perf_counter() - start, 0


def _study(options: dict) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        file, runs = Path(folder, "study.json"), Path(folder, "runs")
        grid = {"seeds": list(range(10)), "parallel_runs": CORES, "output_dir": str(runs)}
        file.write_text(json.dumps(options | grid))
        seconds, _ = _timed("-m", "sequoia_like.main", "study", str(file))
        return seconds, median(Results.load(path).objective for path in runs.rglob("results.json"))


def _scripts(*arguments: object) -> tuple[float, float]:
    def score(seed: int) -> float:
        return float(_python("-m", *arguments, seed, OMP_NUM_THREADS="1").split()[-1])

    start = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        scores = list(pool.map(score, range(10)))
    return time.perf_counter() - start, median(scores)


def whole(folder: str) -> Iterator[Comparison]:
    split = {"setting": "incremental_sl", "dataset": folder, "methods": ["baseline"]}
    yield Comparison(
        "Ten seeds of fine-tuning; Avalanche on pictures",
        lambda _: _study(split | our_side.SPLIT | our_side.LEARNER),
        lambda _: _scripts("peers.with_avalanche", folder),
        "{:.3f}",
        seeds=1,
    )
    steps = 25_600
    cartpole = our_side.ONE_TASK | {"methods": ["ppo"], "train_steps_per_task": steps}
    yield Comparison(
        f"Ten seeds of PPO, {steps:,} steps; Stable-Baselines3",
        lambda _: _study(cartpole),
        lambda _: _scripts("peers.with_sb3", "ppo", steps),
        seeds=1,
    )
    for word in ("--help", "info"):
        yield Comparison(
            f"`{word}`; `import torch`",
            lambda _, word=word: _timed("-m", "sequoia_like.main", word),
            lambda _: _timed("-c", "import torch"),
            "-",
            seeds=5,
        )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (supervised, agents, whole)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--dataset", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    options = parser.parse_args()
    for name in options.tables:
        comparisons = tables[name](str(options.dataset.absolute()))
        write_table(PAGE, name, HEADER, [comparison.row() for comparison in comparisons])
