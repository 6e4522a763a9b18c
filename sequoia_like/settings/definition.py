"""The part of a setting that the protocol reads: its assumptions, and its tasks in order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sequoia_like.core.assumptions import Assumptions
from sequoia_like.core.config import Config
from sequoia_like.core.errors import NoEffect, UserError
from sequoia_like.core.options import CheckedOptions, Count, Index

if TYPE_CHECKING:
    from sequoia_like.settings.history import History
    from sequoia_like.settings.source import TaskSource

DEFAULT_NB_TASKS = 5
# The options that make several tasks of a setting's data or environment.
DIVIDING_OPTIONS = (
    *("nb_tasks", "task_sequence", "cycles", "shift", "domains", "increment", "nb_classes"),
    *("class_order", "class_order_seed", "train_samples_per_class", "imbalance_ratio"),
    *("imbalance_order", "disjoint_share", "blurry_share", "blurry_sizes", "test_tasks"),
    "shared_test_set",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Definition(CheckedOptions, ABC):
    """`Setting` adds the means to run it."""

    name: ClassVar[str] = "setting"
    assumptions: ClassVar[Assumptions]

    # The number of tasks. Unset: the number that the other options imply, or else 5.
    nb_tasks: Count | None = None
    # The order in which tasks are visited, such as 0 1 0. Unset: each once, in order.
    task_sequence: tuple[Index, ...] | None = None
    # How many times the whole sequence is run.
    cycles: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task_sequence == ():
            raise UserError("task_sequence is empty.")
        if self.assumptions.stream == "mixed" and (self.task_sequence or self.cycles > 1):
            option = "task_sequence" if self.task_sequence else "cycles"
            raise NoEffect(option, f"in {self.name}, which mixes all tasks")

    @abstractmethod
    def make_source(self, config: Config) -> TaskSource:
        """Load the data or make the tasks of one run."""

    def make_extension(self, config: Config, history: History) -> TaskSource:
        """The tasks of earlier runs, followed by this setting's data or environment as one more."""
        raise UserError(f"A run in {self.name} cannot be extended.")

    def task_count(self, implied: int | None = None, implied_by: str = "") -> int:
        """The number of tasks, given what another option implies."""
        if implied is not None and self.nb_tasks not in (None, implied):
            raise UserError(f"nb_tasks is {self.nb_tasks}, but {implied_by} makes {implied} tasks.")
        from_sequence = max(self.task_sequence) + 1 if self.task_sequence else None
        return implied or self.nb_tasks or from_sequence or DEFAULT_NB_TASKS

    def visits(self, nb_tasks: int) -> list[int | None]:
        """The task of each row of the transfer matrix; None stands for all tasks, mixed."""
        if self.assumptions.stream == "mixed":
            return [None]
        sequence: list[int | None] = list(self.task_sequence or range(nb_tasks))
        if set(sequence) != set(range(nb_tasks)):
            raise UserError(
                f"task_sequence must visit each of the tasks 0 to {nb_tasks - 1} and no other, "
                f"not {sequence}."
            )
        return sequence * self.cycles
