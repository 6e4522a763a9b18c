"""Rerun a table of docs/games.md, and write it into that page.

python benchmarks/games.py minatar sequence robots workers memory --output_dir DIR

It needs the extras minatar, atari and metaworld. Runs that have finished are not repeated.
"""

import argparse
import resource
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from running import figure, run, write_table

from sequoia_like import Config
from sequoia_like.methods import make_method
from sequoia_like.settings import IncrementalRLSetting

PAGE = Path(__file__).parents[1] / "docs/games.md"
# DQN's training return after a million steps, read off the plots of Young and Tian (2019).
PUBLISHED = {"Asterix": 7, "Breakout": 9, "Freeway": 48, "Seaquest": 1, "SpaceInvaders": 33}
ALONE = "--preset minatar_sequence --nb_tasks 1 --reference_scores none --evaluate_tasks begun"
SEQUENCE = "--preset minatar_sequence --train_steps_per_task 300000 --evaluate_tasks begun"
METHODS = ("pqn", "pqn+ewc", "pqn+packnet", "pqn+clone")
ROBOTS = (
    "--preset cw_quick --dataset metaworld/handle-press-side metaworld/faucet-close "
    "--train_steps_per_task 50000 --updates_per_step 0.5 --temperature 0.1 "
    "--exploration_steps 2000 --test_episodes_per_task 50 --eval_every none --evaluate_tasks begun"
)


def minatar(folder: Path, seeds: int) -> None:
    rows = []
    for game, published in PUBLISHED.items():
        runs = [run(ALONE, seed, folder, f"MinAtar/{game}-v0") for seed in range(seeds)]
        returns = figure(np.array([each.objective for each in runs]))
        seconds = np.mean([sum(each.seconds.values()) for each in runs])
        rows.append([game, returns, str(published), f"{seconds:.0f}"])
    write_table(PAGE, "minatar", ["Game", "`pqn`", "Published DQN", "Seconds"], rows)


def sequence(folder: Path, seeds: int) -> None:
    rows = []
    for method in METHODS:
        runs = [run(f"{SEQUENCE} --method {method}", seed, folder) for seed in range(seeds)]
        columns = [
            [each.objective for each in runs],
            [each.forgetting for each in runs],
            [each.transfer_matrix.diagonal().mean() for each in runs],
        ]
        rows.append([f"`{method}`", *(figure(100 * np.array(own)) for own in columns)])
    write_table(PAGE, "sequence", ["Method", "Final", "Forgetting", "At each game's end"], rows)


def robots(folder: Path, seeds: int) -> None:
    rows = []
    for method in ("sac", "sac+clone"):
        runs = [run(f"{ROBOTS} --method {method}", seed, folder) for seed in range(seeds)]
        matrices = 100 * np.array([each.transfer_matrix for each in runs])
        cells = (matrices[:, 0, 0], matrices[:, 1, 0], matrices[:, 1, 1])
        rows.append([f"`{method}`", *map(figure, cells)])
    header = ["Method", "First task, just trained", "First task, at the end", "Second task"]
    write_table(PAGE, "robots", header, rows)


class Sleeping(gym.Wrapper):
    def step(self, action):
        time.sleep(0.01)
        return self.env.step(action)


def workers(folder: Path, seeds: int) -> None:
    def seconds(count: int) -> float:
        setting = IncrementalRLSetting(
            dataset=lambda: Sleeping(gym.make("Acrobot-v1", 200, disable_env_checker=True)),
            nb_tasks=1,
            train_steps_per_task=3200,
            test_episodes_per_task=8,
            env_workers=count,
        )
        return setting.apply(make_method("a2c"), Config(progress=False)).seconds["train"]

    times = {count: seconds(count) for count in (0, 2, 4, 8)}
    rows = [[str(count), f"{own:.1f}", f"{times[0] / own:.1f}"] for count, own in times.items()]
    write_table(PAGE, "workers", ["`env_workers`", "Seconds of training", "Speed-up"], rows)


def memory(folder: Path, seeds: int) -> None:
    flags = (
        "--setting incremental_rl --nb_tasks 1 --frame_stack 4 --method dqn --encoder nature "
        "--train_steps_per_task 100000 --buffer_size 100000 --updates_per_step 0.001 "
        "--test_episodes_per_task 1 --checkpoint_every 10000"
    )
    stored = run(flags, 0, folder, "atari/MsPacman").statistics["buffer_bytes"]
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    last = max(folder.glob("atari*/*/0/checkpoints/*.pt")).stat().st_size
    row = [f"{size / 1e6:,.0f}" for size in (stored, peak, last)]
    header = ["The buffer, in MB", "The whole process, at most", "The last checkpoint's own file"]
    write_table(PAGE, "memory", header, [row])


if __name__ == "__main__":
    tables = {table.__name__: table for table in (minatar, sequence, robots, workers, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options.output_dir, options.seeds)
