"""Options of a run that belong to neither the setting nor the method."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.core.headlines import MEANINGS
from sequoia_like.core.options import CheckedOptions, Count, Index, Positive

_DEPENDS_ON = {
    "eval_subset": "eval_every",
    "reference_runs": "eval_every",
    "checkpoint_every": "output_dir",
    "checkpoint_minutes": "output_dir",
    "resume": "output_dir",
    "save_predictions": "output_dir",
    "old_datasets": "extends",
    "tensorboard": "output_dir",
    "wandb": "output_dir",
    "wandb_project": "wandb",
}
# These say how a run is reported. Runs that differ only in them are one experiment.
REPORTING = ("headline", "compare_with")
# Nor do these tell two experiments apart, so a run can be resumed with other values.
INCIDENTAL = (
    *(*REPORTING, "tuning_trials", "eval_batch_size", "profile"),
    *("keep_checkpoints", "old_datasets", "env_workers"),
)


@dataclass(frozen=True, kw_only=True)
class Config(CheckedOptions):
    """The options of a run that belong to neither the setting nor the method, such as the seed."""

    # The random seed. It decides the validation split, the tasks, the initial weights and the
    # batches. A test set that has to be held out follows split_seed.
    seed: Index = 0
    # The device to train on: cpu, cuda, cuda:N, or auto, which takes a GPU if there is one.
    device: str = "cpu"
    # The number of CPU threads for torch. Unset: 1 in RL, and torch's own choice in SL.
    threads: Count | None = None
    # Where downloaded data sets are kept.
    data_dir: Path = Path("~/.cache/sequoia_like")
    # The run directory, for results, logs and checkpoints. Unset: nothing is written.
    output_dir: Path | None = None
    # Score on test data, or on validation data when tuning.
    evaluate_on: Literal["test", "validation"] = "test"
    # The tasks that an evaluation scores. With begun, it skips those whose turn has not come, which
    # about halves its time, and there is no forward_transfer.
    evaluate_tasks: Literal["all", "begun"] = "all"
    # In SL, the number of samples that an evaluation predicts at once. Unset: a number that suits
    # the device and the size of a sample.
    eval_batch_size: Count | None = None
    # Also evaluate every this many steps. A step is a batch in SL, and an environment step in RL.
    eval_every: Count | None = None
    # The number of samples or episodes per task in the evaluations that eval_every adds. Unset: all
    # of them.
    eval_subset: Count | None = None
    # In RL, also train on each task from scratch, as the reference for forward transfer
    # (forward_transfer_auc). This needs score_bounds.
    reference_runs: bool = False
    # Also save a checkpoint every this many steps. One is always saved at the end of each task.
    checkpoint_every: Count | None = None
    # Also save a checkpoint when the last one is this many minutes old. Unset: 10.
    checkpoint_minutes: Positive | None = None
    # The checkpoints that a run keeps: the last two, or also the one from the end of each task.
    keep_checkpoints: Literal["last", "tasks"] = "last"
    # The directory of a finished run, from which this one goes on with its data as a further task.
    extends: Path | None = None
    # With extends, further data sets in which to look for the earlier tasks' test samples.
    old_datasets: tuple[Any, ...] = ()
    # Resume from the last checkpoint in output_dir, if there is one.
    resume: bool = False
    # Log to TensorBoard, in output_dir.
    tensorboard: bool = False
    # Log to Weights & Biases.
    wandb: bool = False
    # The Weights & Biases project. Unset: WANDB_PROJECT, else sequoia-like.
    wandb_project: str | None = None
    # Further Lightning loggers. They can only be given from Python.
    loggers: tuple[Any, ...] = ()
    # Diagnostics to measure in the course of training: linear_probe, cka, stability_gap,
    # dormant_units, effective_rank, weight_norm, or module:callable.
    probes: tuple[str | Callable[..., Any], ...] = ()
    # In SL, write the prediction for each test sample after each task, in output_dir.
    save_predictions: bool = False
    # Show progress bars when standard error is a terminal.
    progress: bool = True
    # End the run with a table of where its time went. It slows a GPU down, so use a short run.
    profile: bool = False
    # The metric that ranks and heads a report's table, and that a sweep optimises, such as
    # pooled_average or forgetting. Unset: objective, the final score averaged over tasks.
    headline: str | None = None
    # The preset whose published figures a report shows beside this run's. Unset: the run's own
    # preset, if it has any.
    compare_with: str | None = None
    # The number of trials of the search that chose the method's options, for a report to state. A
    # sweep writes it into its best.yaml.
    tuning_trials: Count | None = None

    only_in = {"eval_batch_size": "sl", "save_predictions": "sl", "reference_runs": "rl"}
    when_absent = {
        "checkpoint_minutes": None,
        "headline": None,
        "compare_with": None,
        "evaluate_tasks": "all",
        "eval_batch_size": None,
        "profile": False,
        "keep_checkpoints": "last",
        "extends": None,
        "old_datasets": (),
        "save_predictions": False,
        "tuning_trials": None,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.headline is not None and self.headline not in MEANINGS:
            hint = suggest(self.headline, MEANINGS)
            raise UserError(f"Unknown headline {self.headline!r}. {hint}")
        for option, needed in _DEPENDS_ON.items():
            if getattr(self, option) and not getattr(self, needed):
                raise UserError(f"{option} has no effect without {needed}.")
        if self.keep_checkpoints == "tasks" and self.output_dir is None:
            raise UserError("keep_checkpoints has no effect without output_dir.")
        if self.extends is not None:
            self._check_extension(self.extends.resolve())
        if self.reference_runs and self.evaluate_tasks == "begun":
            raise UserError(
                "reference_runs needs evaluate_tasks all: a task's learning curve starts from its "
                "score before it begins."
            )

    def _check_extension(self, parent: Path) -> None:
        if self.reference_runs:
            raise UserError("reference_runs needs all tasks' training, which an extension lacks.")
        if self.output_dir is not None and self.output_dir.resolve().is_relative_to(parent):
            raise UserError(f"{parent} is never changed, so output_dir must lie outside it.")
