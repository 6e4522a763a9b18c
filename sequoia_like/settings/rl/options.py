"""The options that all reinforcement-learning settings have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import Count, Index
from sequoia_like.settings.definition import Definition

# A name, a function, or a name with arguments: {CartPole-v1: {sutton_barto_reward: true}}.
Maker = str | Callable[..., Any] | Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class RLOptions(Definition):
    when_absent: ClassVar[dict[str, Any]] = {
        "scored_return": "wrapped",
        "wrapper_statistics": "separate",
        "join_frames": False,
        "image_layout": "bytes_only",
        "action_masks": False,
        "mask_missing_actions": False,
        "time_limit_counts": "frames",
        "reference_scores": None,
        "env_workers": 0,
        "score": "return",
    }

    # The environment: a Gymnasium id, module:Env-v0 or module:function. Give several to have one
    # for each task.
    dataset: Maker | tuple[Maker, ...] = "CartPole-v1"
    # How tasks differ: in their physics parameters, or by a permutation. Unset: physics if the
    # environment has such parameters, and otherwise permute.
    shift: Literal["physics", "permute"] | None = None
    # The physics parameters of each task, in place of random ones, such as
    # '{}' '{gravity: 20, length: 1}'.
    task_schedule: tuple[Mapping[str, float], ...] | None = None
    # The budget of environment steps for each visit to a task. It is summed over the parallel
    # environments, and never exceeded.
    train_steps_per_task: Count = 50_000
    # The number of parallel environments (lanes) in the vectorised environment.
    num_envs: Count = 8
    # The number of processes that step the environments, in training and in evaluation. It changes
    # no result. With 0 they are stepped in the run's own process, which is best for quick ones.
    env_workers: Index = 0
    # The number of episodes of each task in an evaluation.
    test_episodes_per_task: Count = 10
    # The time limit of an episode. Unset: the environment's own.
    max_episode_steps: Count | None = None
    # What max_episode_steps counts if a wrapper repeats actions: the agent's steps, or the frames
    # of the environment within the wrappers.
    time_limit_counts: Literal["steps", "frames"] = "steps"
    # Pass on the action_mask in an environment's info, so that agents take only legal actions.
    action_masks: bool = True
    # Mask the discrete actions that a task lacks. If false, they stand for its first action.
    mask_missing_actions: bool = False
    # Gymnasium wrappers for each environment, innermost first: module:Class or, with arguments,
    # '{module:Class: {a: 1}}'.
    wrappers: tuple[Maker, ...] = ()
    # What an episode scores: its return, or 1 if it succeeded and otherwise 0.
    score: Literal["return", "success"] = "return"
    # Which return is scored: the environment's own, or the one that its wrappers make of it.
    # Training gets the wrapped rewards either way.
    scored_return: Literal["environment", "wrapped"] = "environment"
    # The running statistics of wrappers such as NormalizeObservation. shared: all lanes and tasks
    # update one set, which is frozen in evaluation. separate: each environment starts its own.
    wrapper_statistics: Literal["shared", "separate"] = "shared"
    # Show a stack of uint8 colour frames, as FrameStackObservation gives it, as one image with the
    # channels of all frames, from 0 to 1. If false, it keeps its shape and its values up to 255.
    join_frames: bool = True
    # Where an observation of three axes has its channels. With auto, the shape decides. bytes_only
    # is the rule of release 0.1.0, which moves only the last axis of uint8, if it is at most 4.
    image_layout: Literal["auto", "channels_first", "channels_last", "bytes_only"] = "auto"
    # Observe rendered frames, greyscale and square, in place of the state.
    pixels: bool = False
    # The side length of the rendered frames, in pixels. Unset: 64.
    image_size: Count | None = None
    # Frame stacking: the number of latest observations that are shown together. Unset: 4 with
    # pixels, and otherwise 1.
    frame_stack: Count | None = None
    # The worst and the best episode return. forward_transfer_auc uses them to normalise scores.
    # Unset: 0 and 1 with score success.
    score_bounds: tuple[float, ...] | None = None
    # For each environment by its name, the returns that count as 0 and as 1, as in
    # '{MinAtar/Breakout-v0: [0.5, 10]}'. All scores are then on that scale, and can be averaged.
    reference_scores: Mapping[str, tuple[float, ...]] | None = None

    @property
    def frames(self) -> int:
        return self.frame_stack or (4 if self.pixels else 1)

    @property
    def side(self) -> int | None:
        return (self.image_size or 64) if self.pixels else None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size and not self.pixels:
            raise UserError("image_size has no effect without pixels.")
        for option in ("dataset", "task_schedule"):
            if getattr(self, option) == ():
                raise UserError(f"{option} is empty.")
        if self.train_steps_per_task < self.num_envs:
            raise UserError(
                f"train_steps_per_task is {self.train_steps_per_task}, too few to step each of "
                f"the {self.num_envs} lanes (num_envs) once."
            )
        bounds = self.score_bounds
        if bounds is not None and (len(bounds) != 2 or bounds[0] >= bounds[1]):
            raise UserError(f"score_bounds must be a low and a high score, not {list(bounds)}.")
        for name, ends in (self.reference_scores or {}).items():
            if len(ends) != 2 or ends[0] >= ends[1]:
                raise UserError(f"reference_scores needs a low and a high return for {name}.")
        if self.reference_scores and self.score == "success":
            raise UserError("reference_scores has no effect with score success.")
        if self.task_schedule and self.shift == "permute":
            raise UserError("task_schedule sets physics, so it cannot go with shift permute.")
        if isinstance(self.dataset, tuple) and (self.shift or self.task_schedule):
            option = "shift" if self.shift else "task_schedule"
            raise UserError(
                f"{option} has no effect when dataset lists an environment for each task."
            )
