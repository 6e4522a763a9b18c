"""The figures of docs/evidence/benchmarks.md, each from the command line that a user would type.

python benchmarks/baselines.py supervised --dataset FOLDER --output_dir runs/mnist
python benchmarks/baselines.py cartpole --output_dir runs/cartpole

Runs that have finished in the output directory are not repeated.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from running import run

from sequoia_like import Results
from sequoia_like.core.results.tables import format_score

PERMUTED = "--setting domain_incremental_sl --shift permute --max_epochs 1"
ONE_TASK = "--setting traditional_rl --nb_tasks 1 --train_steps_per_task"
SUITES = {
    "supervised": [
        "--setting incremental_sl --max_epochs 1 --method baseline",
        "--setting incremental_sl --max_epochs 1 --method er --er.buffer_size 1000",
        "--setting task_incremental_sl --max_epochs 1 --method baseline",
        "--setting task_incremental_sl --max_epochs 1 --method ewc",
        "--setting task_incremental_sl --method baseline",
        "--setting task_incremental_sl --method ewc",
        f"{PERMUTED} --method baseline",
        f"{PERMUTED} --method ewc",
    ],
    "cartpole": [
        f"{ONE_TASK} 200000 --method a2c",
        f"{ONE_TASK} 300000 --method reinforce",
        "--preset cartpole_conflict --method a2c",
        "--preset cartpole_conflict --method a2c+ewc",
    ],
}


def row(flags: str, runs: list[Results]) -> str:
    def cell(values: list[float | None]) -> str:
        if None in values:
            return "-"
        return " / ".join(format_score(value, runs[0].objective_name) for value in values)

    columns = [
        [results.objective for results in runs],
        [results.forgetting for results in runs],
        [results.transfer_matrix.diagonal().min() for results in runs],
    ]
    return f"| `{flags}` | {' | '.join(map(cell, columns))} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--dataset", help="a folder of IDX files, or a name such as mnist")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    if (options.suite == "supervised") != bool(options.dataset):
        parser.error("the supervised suite needs --dataset, and the cartpole suite takes none")

    print(
        "| Flags | Objective | Forgetting | Worst task, just trained |\n| --- | --- | --- | --- |"
    )
    with ProcessPoolExecutor(options.workers) as pool:
        started = {
            flags: [
                pool.submit(run, flags, seed, options.output_dir, options.dataset)
                for seed in options.seeds
            ]
            for flags in SUITES[options.suite]
        }
        for flags, futures in started.items():
            print(row(flags, [future.result() for future in futures]), flush=True)


if __name__ == "__main__":
    main()
