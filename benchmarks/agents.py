"""Rerun the agents' tables of docs/benchmarks.md, and write them into that page.

python benchmarks/agents.py --output_dir runs/benchmarks

Runs that have finished in the output directory are not repeated.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from running import run, write_table

from sequoia_like import Results

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
SEEDS = (0, 1, 2)
EPISODES = "--test_episodes_per_task 50"
TARGETS = {"CartPole-v1": 475, "Pendulum-v1": -200}
# The environment, the method, its steps, and the reference's return with its steps.
SINGLE = [
    ("CartPole-v1", "ppo", 100_000, "500 in 100,000"),
    ("CartPole-v1", "trpo", 100_000, "500 in 100,000"),
    ("CartPole-v1", "dqn", 100_000, "500 in 50,000"),
    ("CartPole-v1", "a3c", 300_000, "500 in 500,000 (A2C)"),
    ("CartPole-v1", "a3c --mode asynchronous", 300_000, "-"),
    ("CartPole-v1", "acer", 300_000, "-"),
    ("Pendulum-v1", "ppo", 200_000, "-172 in 100,000"),
    ("Pendulum-v1", "sac", 20_000, "-157 in 20,000"),
    ("Pendulum-v1", "td3", 20_000, "-152 in 20,000"),
    ("Pendulum-v1", "ddpg", 20_000, "-152 in 20,000"),
]
CONFLICT = [
    (preset, agent + strategy)
    for preset, agent in (("cartpole_conflict", "ppo"), ("pendulum_conflict", "sac"))
    for strategy in ("", "+packnet", "+ewc", "+clone")
]


def single_flags(dataset: str, method: str, steps: int, reference: str) -> str:
    one_task = f"--setting traditional_rl --nb_tasks 1 --dataset {dataset}"
    return f"{one_task} --train_steps_per_task {steps} {EPISODES} --method {method}"


def conflict_flags(preset: str, method: str) -> str:
    return f"--preset {preset} {EPISODES} --method {method}"


def figures(values: list[float]) -> str:
    return f"**{median(values):.0f}** ({' / '.join(f'{value:.0f}' for value in values)})"


def single_row(case: tuple, runs: list[Results]) -> list[str]:
    dataset, method, steps, reference = case
    returns, target = [results.objective for results in runs], TARGETS[dataset]
    verdict = f"{target}: {'met' if median(returns) >= target else '**missed**'}"
    return [dataset, f"`{method}`", f"{steps:,}", figures(returns), verdict, reference]


def conflict_row(case: tuple, runs: list[Results]) -> list[str]:
    return [
        *(f"`{name}`" for name in case),
        figures([results.objective for results in runs]),
        figures([results.forgetting for results in runs]),
        figures([results.transfer_matrix.diagonal().min() for results in runs]),
    ]


TABLES = {
    "single": (
        ["Environment", "Method", "Steps", "Return: median (seeds)", "Target", "Reference"],
        SINGLE,
        single_flags,
        single_row,
    ),
    "conflict": (
        ["Preset", "Method", "Objective", "Forgetting", "Worst task, just trained"],
        CONFLICT,
        conflict_flags,
        conflict_row,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    pool = ProcessPoolExecutor(options.workers, get_context("spawn"))
    try:
        for name in options.tables:
            header, cases, flags_of, row_of = TABLES[name]
            started = {
                case: [
                    pool.submit(run, flags_of(*case), seed, options.output_dir) for seed in SEEDS
                ]
                for case in cases
            }
            rows = [row_of(case, [each.result() for each in started[case]]) for case in cases]
            write_table(PAGE, name, header, rows)
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
