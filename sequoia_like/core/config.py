"""Options of a run that belong to neither the setting nor the method."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import CheckedOptions, Count, Index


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
    # Where to write results.json and the plots. Unset: nothing is written.
    output_dir: Path | None = None
    # Score on test data, or on validation data when tuning.
    evaluate_on: Literal["test", "validation"] = "test"
    # Add an evaluation every so many steps: batches in SL, environment steps in RL.
    eval_every: Count | None = None
    # Samples or episodes per task in the evaluations that eval_every adds. Unset: all.
    eval_subset: Count | None = None
    # Show progress bars when standard error is a terminal.
    progress: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eval_subset is not None and self.eval_every is None:
            raise UserError("eval_subset has no effect without eval_every.")
