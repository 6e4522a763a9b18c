"""Rerun the agents' tables of docs/evidence/benchmarks.md, and write them into that page.

python benchmarks/agents.py --output_dir runs/benchmarks

Runs that have finished in the output directory are not repeated.
"""

from pathlib import Path

from three_seeds import EPISODES, Table, figures, main

from sequoia_like import Results

PAGE = Path(__file__).parents[1] / "docs/evidence/benchmarks.md"
# The environment, the method, its steps, and the reference's return with its steps.
SINGLE = [
    ("CartPole-v1", "ppo", 100_000, "500 in 100,000"),
    ("CartPole-v1", "trpo", 100_000, "500 in 100,000"),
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


def single_row(case: tuple, directories: list[Path]) -> list[str]:
    runs = [Results.load(directory) for directory in directories]
    dataset, method, steps, reference = case
    returns = [results.objective for results in runs]
    return [dataset, f"`{method}`", f"{steps:,}", figures(returns), reference]


def conflict_row(case: tuple, directories: list[Path]) -> list[str]:
    runs = [Results.load(directory) for directory in directories]
    return [
        *(f"`{name}`" for name in case),
        figures([results.objective for results in runs]),
        figures([results.forgetting for results in runs]),
        figures([results.transfer_matrix.diagonal().min() for results in runs]),
    ]


TABLES = {
    "single": Table(
        ["Environment", "Method", "Steps", "Return: median (seeds)", "Reference"],
        SINGLE,
        single_flags,
        single_row,
    ),
    "steady": Table(
        ["Method", "Steps", "Return: median (seeds)"],
        [("CartPole-v1", "dqn", 100_000, "")],
        single_flags,
        lambda case, directories: single_row(case, directories)[1:4],
        seeds=range(100, 110),
    ),
    "conflict": Table(
        ["Preset", "Method", "Objective", "Forgetting", "Worst task, just trained"],
        CONFLICT,
        conflict_flags,
        conflict_row,
    ),
}


if __name__ == "__main__":
    main(__doc__, PAGE, TABLES)
