"""Which samples make up each task, and what their labels become."""

from typing import Any

import numpy as np

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl import splits
from sequoia_like.settings.sl.blurry import Blur
from sequoia_like.settings.sl.data import Part
from sequoia_like.settings.sl.options import BLURRY_OPTIONS, SLOptions
from sequoia_like.settings.sl.stream import picks_of
from sequoia_like.settings.sl.task_order import in_natural_order, order_tasks, task_names


class Division:
    """Tasks come from the data (`shift` is None), from its classes, or from an input shift."""

    def __init__(
        self,
        setting: SLOptions,
        parts: dict[str, Part],
        labels: list[Any] | None,
        task_order: list[str] | None,
        seed: int,
    ) -> None:
        self._setting, self.labels = setting, labels
        self.shift = self._checked_shift(labels is None, has_tasks=parts["train"].tasks is not None)
        # Each sample's class, in class order; all 0 in regression.
        self.classes = {name: np.zeros(len(part.y), dtype=np.int64) for name, part in parts.items()}
        if labels is not None:
            self.classes = {
                name: splits.to_indices(part.y, labels, "classes") for name, part in parts.items()
            }
        if self.labels is not None and len(self.labels) < 2:
            raise UserError(
                f"The data has only one class, {self.labels[0]!r}, so any method would score 1."
            )
        self.n_outputs = n_classes = 1 if self.labels is None else len(self.labels)
        # Each sample's task; None where every task has every sample. A shared test set has none.
        self.tasks: dict[str, np.ndarray] | None = None
        self.task_names: list[Any] | None = None
        # Whether the tasks are dates whose order in time is not the natural order of their names.
        self.is_reordered = False
        self.blur: Blur | None = None
        if self.shift is None:
            self._take_tasks_from(parts, task_order)
        elif self.shift == "classes":
            self._split_classes(n_classes, seed)
        else:
            self.classes_of_task = [list(range(n_classes))] * setting.task_count()

    def _checked_shift(self, is_regression: bool, has_tasks: bool) -> str | None:
        setting = self._setting
        for option in ("shift", "increment", *BLURRY_OPTIONS):
            if has_tasks and getattr(setting, option) is not None:
                raise UserError(
                    f"{option} has no effect: the data says which task each sample is in."
                )
        shift = None if has_tasks else setting.shift or ("permute" if is_regression else "classes")
        if setting.increment is not None and shift != "classes":
            raise UserError(
                f"increment has no effect with shift {shift}, where every task has all classes."
            )
        return shift

    def _take_tasks_from(self, parts: dict[str, Part], order: list[str] | None) -> None:
        given = {name: task_names(p.tasks) for name, p in parts.items() if p.tasks is not None}
        distinct = np.unique(given["train"]).tolist()
        names = order_tasks(distinct) if order is None else sorted(distinct, key=order.index)
        self.task_names, self.is_reordered = names, names != in_natural_order(distinct)
        count = self._setting.task_count(len(names), "the data")
        self.tasks = {
            name: splits.to_indices(tasks, names, "tasks") for name, tasks in given.items()
        }
        classes, tasks = self.classes["train"], self.tasks["train"]
        self.classes_of_task = [np.unique(classes[tasks == task]).tolist() for task in range(count)]
        is_disjoint = count > 1 and sum(map(len, self.classes_of_task)) == self.n_outputs
        if self._setting.assumptions.shared_label_space and is_disjoint:
            raise UserError(
                f"{self._setting.name} needs one label space, but the data's tasks share no class."
            )

    def _split_classes(self, n_classes: int, seed: int) -> None:
        setting = self._setting
        if setting.is_blurry:
            self.blur = Blur(setting, n_classes, setting.task_count(), seed)
            increments = self.blur.increments
        elif setting.increment is not None:
            increments = splits.explicit_increments(setting.increment, n_classes)
            setting.task_count(len(increments), f"increment {setting.increment}")
        elif setting.nb_tasks or setting.task_sequence:
            increments = splits.even_increments(setting.task_count(), n_classes)
        else:
            increments = splits.even_increments(min(setting.task_count(), n_classes), n_classes)
        task_of_class = np.repeat(np.arange(len(increments)), increments)
        self.tasks = {name: task_of_class[classes] for name, classes in self.classes.items()}
        self.classes_of_task = [
            np.flatnonzero(task_of_class == task).tolist() for task in range(len(increments))
        ]
        if setting.assumptions.shared_label_space:
            if len(set(increments)) > 1:
                raise UserError(f"{setting.name} needs equal increments, not {increments}.")
            self.n_outputs = increments[0]

    def is_shared(self, part: str) -> bool:
        return self.tasks is not None and part not in self.tasks

    def _is_in(self, task: int, part: str) -> np.ndarray | bool:
        if self.is_shared(part):
            return np.isin(self.classes[part], self.classes_of_task[task])
        return self.tasks is None or self.tasks[part] == task

    def by_task(self, part: str, wanted: np.ndarray) -> list[np.ndarray]:
        """For each task, an [n, 2] array of its wanted samples' indices and the task."""
        tasks = range(len(self.classes_of_task))
        return [picks_of(np.flatnonzero(wanted & self._is_in(t, part)), t) for t in tasks]

    def describe(self, task: int) -> dict[str, Any]:
        about = {} if self.task_names is None else {"name": self.task_names[task]}
        if self.labels is not None:
            own = self.classes_of_task[task]
            about["classes"] = [self.labels[c] for c in own]
            if self.blur is not None:
                about["disjoint_classes"] = [
                    self.labels[c] for c in own if self.blur.is_disjoint[c]
                ]
        return about
