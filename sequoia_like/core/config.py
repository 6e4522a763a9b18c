"""Options of a run that belong to neither the setting nor the method."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import CheckedOptions, Count, Index

_DEPENDS_ON = {
    "eval_subset": "eval_every",
    "reference_runs": "eval_every",
    "checkpoint_every": "output_dir",
    "resume": "output_dir",
    "tensorboard": "output_dir",
    "wandb": "output_dir",
    "wandb_project": "wandb",
}


@dataclass(frozen=True, kw_only=True)
class Config(CheckedOptions):
    """How and where to run."""

    # Decides the splits, tasks, weights and batches.
    seed: Index = 0
    # cpu, cuda, cuda:N, or auto for a GPU where there is one.
    device: str = "cpu"
    # Threads for torch. Unset: 1 in RL, torch's own choice in SL.
    threads: Count | None = None
    # Where downloaded data sets are kept.
    data_dir: Path = Path("~/.cache/sequoia_like")
    # The run directory, for results, logs and checkpoints. Unset: nothing is written.
    output_dir: Path | None = None
    # Score on test data, or on validation data when tuning.
    evaluate_on: Literal["test", "validation"] = "test"
    # Add an evaluation every so many steps: batches in SL, environment steps in RL.
    eval_every: Count | None = None
    # Samples or episodes per task in the evaluations that eval_every adds. Unset: all.
    eval_subset: Count | None = None
    # In RL, also train on each task from scratch, for forward_transfer_auc. It needs score_bounds.
    reference_runs: bool = False
    # Add a checkpoint every so many steps. There is always one at each task's end.
    checkpoint_every: Count | None = None
    # Go on from the last checkpoint in output_dir, if there is one.
    resume: bool = False
    # Log to TensorBoard, in output_dir.
    tensorboard: bool = False
    # Log to Weights & Biases.
    wandb: bool = False
    # The Weights & Biases project. Unset: WANDB_PROJECT, else sequoia-like.
    wandb_project: str | None = None
    # Further Lightning loggers, from Python.
    loggers: tuple[Any, ...] = ()
    # Measured at each evaluation: dormant_units, effective_rank, weight_norm, or module:callable.
    probes: tuple[str | Callable[..., Any], ...] = ()
    # Show progress bars when standard error is a terminal.
    progress: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for option, needed in _DEPENDS_ON.items():
            if getattr(self, option) and not getattr(self, needed):
                raise UserError(f"{option} has no effect without {needed}.")
