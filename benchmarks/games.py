"""Rerun a table of docs/evidence/games.md, and write it into that page.

python benchmarks/games.py minatar sequence robots speed workers memory --output_dir DIR

It needs the extras minatar, atari, metaworld and sb3. Runs that have finished are not repeated.
"""

import argparse
import resource
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from running import figure, run, write_table

from sequoia_like import Config, Results
from sequoia_like.experiments import run_study
from sequoia_like.methods import make_method
from sequoia_like.settings import IncrementalRLSetting

PAGE = Path(__file__).parents[1] / "docs/evidence/games.md"
# DQN's training return after a million steps, read off the plots of Young and Tian (2019).
PUBLISHED = {"Asterix": 7, "Breakout": 9, "Freeway": 48, "Seaquest": 1, "SpaceInvaders": 33}
ALONE = (
    "--preset minatar_sequence --nb_tasks 1 --reference_scores none --evaluate_tasks begun "
    "--train_steps_per_task 1000000"
)
METHODS = ("pqn", "pqn+ewc", "pqn+packnet", "pqn+clone")
KERNELS = {f"aten::{name}" for name in ("convolution", "convolution_backward", "addmm", "mm")}
ROBOTS = (
    "--preset cw_quick --dataset metaworld/handle-press-side metaworld/faucet-close "
    "--train_steps_per_task 36000 --updates_per_step 0.5 --temperature 0.1 --lr_schedule linear "
    "--max_grad_norm 0.1 --exploration_steps 2000 --test_episodes_per_task 50 --eval_every none "
    "--evaluate_tasks begun --gamma 0.95 --tau 0.02"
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
    rows, study = [], folder / "sequence"
    run_study(preset="minatar_sequence", methods=METHODS, output_dir=study)
    for method in METHODS:
        runs = [Results.load(path) for path in study.glob(f"*/{method}/seed_*")]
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
        # Seed 0 is not independent of the choice of these options.
        runs = [run(f"{ROBOTS} --method {method}", 1 + seed, folder) for seed in range(seeds)]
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
    def seconds(name: str, count: int) -> float:
        setting = IncrementalRLSetting(
            dataset=lambda: Sleeping(gym.make("Acrobot-v1", 200, disable_env_checker=True)),
            nb_tasks=1,
            train_steps_per_task=2048,
            test_episodes_per_task=1,
            env_workers=count,
        )
        method, watch = make_method(name), []
        fit = method.fit
        method.fit = lambda *envs: watch.append(timeit.timeit(lambda: fit(*envs), number=1))
        setting.apply(method, Config(progress=False, threads=1))
        return watch[0]

    rows = []
    for name in ("random", "ppo", "a2c"):
        alone, eight = seconds(name, 0), seconds(name, 8)
        rows.append([f"`{name}`", f"{alone:.1f}", f"{eight:.2f}", f"{alone / eight:.2f}"])
    header = ["Method", "Seconds without workers", "With eight", "Speed-up"]
    write_table(PAGE, "workers", header, rows)


def _kernel_seconds(work: Callable[[], object]) -> float:
    with torch.profiler.profile() as profile:
        work()
    events = profile.profiler.kineto_results.events()
    return sum(event.duration_ns() for event in events if event.name() in KERNELS) / 1e9


def speed(folder: Path, seeds: int) -> None:
    import our_side
    from peers import with_sb3

    torch.set_num_threads(1)
    rows = []
    for agent, steps in (("ppo", 16_384), ("dqn", 4000)):
        trainers = our_side.train_agent, with_sb3.train
        sides = [partial(train, f"minatar_{agent}", steps) for train in trainers]
        times = np.median([[side(seed)[0] for side in sides] for seed in range(seeds)], 0)
        kernels = [_kernel_seconds(partial(side, 0)) for side in sides]
        cells = (f"{value:.2f}" for value in (*times, times[1] / times[0], *kernels))
        rows.append([f"`{agent}`, {steps:,} steps", *cells])
    header = ["Work", "Ours, s", "SB3, s", "Ratio", "Our kernels, s", "SB3's kernels, s"]
    write_table(PAGE, "speed", header, rows)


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
    tables = {
        table.__name__: table for table in (minatar, sequence, robots, speed, workers, memory)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.tables:
        tables[name](options.output_dir, options.seeds)
