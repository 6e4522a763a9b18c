"""What a setting lets a learner know, and what a method needs to know."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Assumptions:
    """What a setting reveals to a method, such as task boundaries and task labels.

    The protocol decides what to hide from this record alone.
    """

    kind: Literal["sl", "rl"]
    stream: Literal["drifts", "switches", "mixed"]
    # A mixed stream counts as one told task.
    boundaries_told: bool
    train_task_labels: bool
    test_task_labels: bool
    shared_label_space: bool = False

    @property
    def fit_per_task(self) -> bool:
        return self.boundaries_told and self.stream != "mixed"


@dataclass(frozen=True)
class Needs:
    """What a learner or a strategy cannot work without."""

    kind: Literal["sl", "rl"] | None = None
    boundaries: bool = False
    test_task_labels: bool = False
    # These two depend on the data, so they are checked when it has been read.
    classes: bool = False
    images: bool = False
    # Class-incremental learning: each task brings classes of its own, and one head predicts all.
    new_classes: bool = False
    # An encoder that it can reach into. The checks then give it a tiny one.
    transformer: bool = False

    def unmet_by(self, assumptions: Assumptions) -> str | None:
        """The reason why a setting with these assumptions will not do, if there is one."""
        if self.kind not in (None, assumptions.kind):
            return f"it needs {'a supervised' if self.kind == 'sl' else 'an RL'} setting"
        if self.boundaries and not assumptions.boundaries_told:
            return "it needs to be told the task boundaries"
        if self.test_task_labels and not assumptions.test_task_labels:
            return "it needs task labels at test time"
        has_others = assumptions.shared_label_space or assumptions.test_task_labels
        if self.new_classes and (has_others or not assumptions.fit_per_task):
            return "it needs class-incremental tasks, one at a time"
        return None
