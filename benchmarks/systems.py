"""Rerun the tables and pictures of docs/evidence/systems.md, and write them into that page.

python benchmarks/systems.py --output_dir runs/benchmarks

It needs the extra pixels. Runs that have finished in the output directory are not repeated.
"""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from three_seeds import EPISODES, Table, figures, main

from sequoia_like import Config, Method, Results, load_method
from sequoia_like.envs import PointMaze
from sequoia_like.experiments import make_experiment
from sequoia_like.methods.dreamer.sequences import Sequencer, Sequences
from sequoia_like.methods.dreamer.strips import CONTEXT, MOST_STEPS, strip

DOCS = Path(__file__).parents[1] / "docs"
# Episodes that no run has seen.
HELD_OUT = Config(seed=2000, progress=False)
TWO_TASKS = (
    "--preset dreamer_pendulum --setting discrete_task_agnostic_rl --nb_tasks 2 "
    "--dataset corridors:usual corridors:mirrored --score_bounds none --pcont true "
    "--normalize_observations false --train_steps_per_task 3200 --warmup_steps 400 "
    "--entropy_loss_coef 0.1 --buffer_size 1000 --lr_schedule constant --buffer"
)
HIRO = [
    ("`hiro`", "--preset hiro_maze"),
    ("`hiro` without relabelling", "--preset hiro_maze --relabel false"),
    ("flat `gc_td3`", "--preset hiro_maze --method gc_td3"),
    ("flat `gc_sac`", "--preset hiro_maze --method gc_sac"),
    ("`random`", "--preset hiro_maze --method random"),
]
RELABELLING = [("with", "--preset hiro_maze"), ("without", "--preset hiro_maze --relabel false")]
_PRIOR = "--preset spirl_maze --train_steps_per_task 800 --warmup_steps 160 --delay 800"
SPIRL = [
    ("`spirl`", "--preset spirl_maze"),
    ("skills without the prior", "--preset spirl_maze --prior unit"),
    ("the prior alone", _PRIOR),
    ("the prior alone, sampled", f"{_PRIOR} --deterministic_evaluation false"),
    ("flat `gc_sac`", "--preset spirl_maze --method gc_sac"),
]


def flags_of(label: str, flags: str) -> str:
    return f"{flags} {EPISODES}"


def minutes(runs: list[Results]) -> str:
    return f"{max(sum(results.seconds.values()) for results in runs) / 60:.1f}"


def return_row(case: tuple, directories: list[Path]) -> list[str]:
    runs = [Results.load(directory) for directory in directories]
    return [case[0], figures([results.objective for results in runs]), minutes(runs)]


def two_tasks_row(case: tuple, directories: list[Path]) -> list[str]:
    runs = [Results.load(directory) for directory in directories]
    cells = ((0, 0), (1, 0), (1, 1))
    return [case[0], *(figures([each.transfer_matrix[cell] for each in runs]) for cell in cells)]


def success_row(case: tuple, directories: list[Path]) -> list[str]:
    runs = [Results.load(directory) for directory in directories]
    return [case[0], figures([results.success_rate for results in runs], 2), minutes(runs)]


def relabelling_row(case: tuple, directories: list[Path]) -> list[str]:
    return [*success_row(case, directories)[:2], return_row(case, directories)[1]]


class Watching(Method):
    """Keeps the steps that a trained method plays, or those of random actions."""

    def __init__(self, trained: Method | None = None) -> None:
        super().__init__()
        self.trained, self.steps = trained, []

    def fit(self, train_env, valid_env) -> None:
        for observations, _ in train_env:
            actions = self.get_actions(observations, train_env.action_space)
            self.steps.append((observations, actions, train_env.send(actions)))

    def get_actions(self, observations, action_space) -> torch.Tensor:
        if self.trained is not None:
            return self.trained.get_actions(observations, action_space).y_pred
        return torch.tensor(np.stack([action_space.sample() for _ in observations.done]))


def watch(preset: str, trained: Method | None, lanes: int, steps: int) -> list[tuple]:
    options = {
        "num_envs": lanes,
        "train_steps_per_task": lanes * steps,
        "test_episodes_per_task": 1,
    }
    watching = Watching(trained)
    make_experiment(preset=preset, **options).setting.apply(watching, HELD_OUT)
    return watching.steps


def held_out_sequences(dreamer) -> Sequences:
    """The first steps of 100 episodes with random actions, which the past does not give away."""
    sequencer = Sequencer(100, MOST_STEPS)
    steps = watch("dreamer_pendulum_pixels", None, 100, MOST_STEPS - 1)
    finished = [sequencer.add(x, dreamer.codes.encode(a), rewards) for x, a, rewards in steps]
    return finished[-1][0]


def open_loop_errors(directory: Path) -> list[float]:
    dreamer = load_method(directory)
    sequences = held_out_sequences(dreamer)
    # Each sequence gets another's actions, from where it is imagined.
    actions = sequences.actions.clone()
    actions[:, CONTEXT:] = actions[:, CONTEXT:].roll(1, 0)
    shuffled = Sequences(**vars(sequences) | {"actions": actions})
    own, others = (dreamer.world.open_loop(each, CONTEXT) for each in (sequences, shuffled))
    guesses = (
        own[:, CONTEXT:],
        others[:, CONTEXT:],
        sequences.x[:, CONTEXT - 1, None],
        dreamer.buffer.rows.x.mean((0, 1)),
    )
    return [1000 * (guess - sequences.x[:, CONTEXT:]).square().mean().item() for guess in guesses]


def pixels_row(case: tuple, directories: list[Path]) -> list[str]:
    errors = zip(*map(open_loop_errors, directories), strict=True)
    label, *rest = return_row(case, directories)
    return [label, *(figures(column, 2) for column in errors), *rest]


def draw_strips(directories: dict[tuple, list[Path]]) -> None:
    [[first, *_]] = directories.values()
    dreamer = load_method(first)
    sequences = held_out_sequences(dreamer)[:2]
    imagined = dreamer.world.open_loop(sequences, CONTEXT)
    both = torch.cat([strip(*pair) for pair in zip(sequences.x, imagined, strict=True)], 1)
    Image.fromarray((255 * both[0]).byte().numpy()).save(DOCS / "pictures/open_loop.png")


def draw_paths(preset: str, layout: str, directories: dict[tuple, list[Path]]) -> None:
    """Eight episodes of each method's first seed."""
    maze = PointMaze(layout, render_mode="rgb_array")
    maze.reset(seed=0)
    right, top = maze.observation_space["achieved_goal"].high
    figure = Figure(figsize=(2.4 * len(directories), 2.7), layout="constrained")
    for axes, ((label, flags), (first, *_)) in zip(
        figure.subplots(1, len(directories)), directories.items(), strict=True
    ):
        trained = None if flags.endswith("random") else load_method(first)
        steps = watch(preset, trained, 8, 500)
        points = torch.stack([observations.x["achieved_goal"] for observations, *_ in steps])
        episodes = torch.stack([observations.done for observations, *_ in steps]).cumsum(0)
        axes.imshow(maze.render(), extent=(-right, right, -top, top))
        for lane in range(8):
            axes.plot(*points[episodes[:, lane] == 1, lane].T, linewidth=1)
        axes.set_title(label.replace("`", ""), fontsize=10)
        axes.set_axis_off()
    figure.savefig(DOCS / f"pictures/{preset}.png", dpi=90)


_SUCCESS = ["Method", "Success rate", "Minutes"]
TABLES = {
    "dreamer": Table(
        ["Preset", "Return", "Minutes"],
        [("`dreamer_pendulum`", "--preset dreamer_pendulum")],
        flags_of,
        return_row,
    ),
    "pixels": Table(
        [
            "Preset",
            "Open loop",
            "Shuffled actions",
            "Last frame",
            "Mean frame",
            "Return",
            "Minutes",
        ],
        [("`dreamer_pendulum_pixels`", "--preset dreamer_pendulum_pixels")],
        # Rendering is slow, so this keeps to the usual ten test episodes.
        lambda label, flags: flags,
        pixels_row,
        draw_strips,
    ),
    "two_tasks": Table(
        ["`buffer`", "First task, just trained", "First task, at the end", "Second task"],
        [(f"`{buffer}`", f"{TWO_TASKS} {buffer}") for buffer in ("episode_reservoir", "keep")],
        flags_of,
        two_tasks_row,
    ),
    "hiro": Table(_SUCCESS, HIRO, flags_of, success_row, partial(draw_paths, "hiro_maze", "u")),
    # The seeds up to 2 are not independent of the preset's tuning.
    "relabelling": Table(
        ["Relabelling", "Success rate", "Return"],
        RELABELLING,
        flags_of,
        relabelling_row,
        seeds=range(3, 8),
    ),
    "spirl": Table(
        _SUCCESS, SPIRL, flags_of, success_row, partial(draw_paths, "spirl_maze", "large")
    ),
}

if __name__ == "__main__":
    main(__doc__, DOCS / "evidence/systems.md", TABLES)
