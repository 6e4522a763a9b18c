"""The tasks of a supervised run."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from sequoia_like.core.batch import Observations, Rewards
from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.metrics import Metrics
from sequoia_like.core.seeding import derive_seed, numpy_generator
from sequoia_like.settings.sl import splits
from sequoia_like.settings.sl.data import LabelledData
from sequoia_like.settings.sl.datasets import load_dataset
from sequoia_like.settings.sl.shifts import INPUT_SHIFTS
from sequoia_like.settings.sl.stream import (
    Picks,
    ShuffledStream,
    SinglePassStream,
    drifting,
    score,
    switching,
)
from sequoia_like.settings.sl.transforms import checked_transforms
from sequoia_like.settings.source import Predictor, Stream, TaskSource

if TYPE_CHECKING:
    from sequoia_like.settings.sl.settings import ContinualSLSetting

EVALUATION_BATCH_SIZE = 512


class SupervisedSource(TaskSource):
    """Holds the data once. A task is a list of samples; a shift is applied as they are batched."""

    def __init__(self, setting: ContinualSLSetting, config: Config) -> None:
        self._setting, self._seed = setting, config.seed
        data = load_dataset(setting.dataset, config.data_dir)
        shift = self._checked_shift(data)
        self._pixel_max = data.pixel_max
        self._x = {"train": data.x_train, "test": data.x_test}
        self._y: dict[str, Tensor] = {}
        # Each sample's class, in class order; all 0 in regression.
        self._classes: dict[str, np.ndarray] = {}
        if data.is_regression:
            self._set_up_regression(data)
        else:
            self._set_up_classification(data, shift)
        self.visits = setting.visits(self.nb_tasks)
        self.batch_size = setting.batch_size
        self.resolved_options = {"nb_tasks": self.nb_tasks, "shift": shift}

        shape = data.x_train.shape[1:]
        self._shift = (
            None if shift == "classes" else INPUT_SHIFTS[shift](shape, self.nb_tasks, self._seed)
        )
        self._transforms: list[Any] = []
        self._divide_samples(config.evaluate_on)
        probe = self._fetch("train", self._train[0][:4])[0].x
        self._transforms = checked_transforms(setting.transforms, probe)
        shape = self._fetch("train", self._train[0][:1])[0].x.shape[1:]
        in_unit_range = data.pixel_max and all(
            isinstance(t, str) and ":" not in t for t in setting.transforms
        )
        low, high = (0.0, 1.0) if in_unit_range else (-np.inf, np.inf)
        self.observation_space = Box(low, high, tuple(shape))

        samples = sum(len(self._of_visit(self._train, visit)) for visit in self.visits)
        self.budget = (
            None if setting.assumptions.boundaries_told else -(-samples // self.batch_size)
        )

    def _checked_shift(self, data: LabelledData) -> str:
        setting = self._setting
        shift = setting.shift or ("permute" if data.is_regression else "classes")
        about_classes = {
            "shift classes": shift == "classes",
            "increment": setting.increment is not None,
            "class_order": setting.class_order is not None,
        }
        for option, is_set in about_classes.items():
            if is_set and data.is_regression:
                raise UserError(
                    f"{option} needs classes, but the targets are floats, which mean regression. "
                    "Give classes as integers or text."
                )
        if setting.increment is not None and shift != "classes":
            raise UserError(
                f"increment has no effect with shift {shift}, where every task has all classes."
            )
        return shift

    def _set_up_regression(self, data: LabelledData) -> None:
        self.nb_tasks = self._setting.task_count()
        self._classes_of_task = [range(1)] * self.nb_tasks
        for part, y in (("train", data.y_train), ("test", data.y_test)):
            self._y[part] = torch.tensor(y)
            self._classes[part] = np.zeros(len(y), dtype=np.int64)
        # The range tells a learner the targets' scale. Predictions may lie outside it.
        low, high = data.y_train.min(axis=0), data.y_train.max(axis=0)
        self.action_space = Box(low, np.where(high > low, high, low + 1))

    def _set_up_classification(self, data: LabelledData, shift: str) -> None:
        setting = self._setting
        rng = numpy_generator(self._seed, "class order")
        self.labels = splits.order_classes(
            np.unique(data.y_train).tolist(), setting.class_order, rng
        )
        n_classes = n_outputs = len(self.labels)
        if shift == "classes":
            increments = self._increments(n_classes)
            ends = np.cumsum(increments).tolist()
            self._classes_of_task = [
                range(end - size, end) for end, size in zip(ends, increments, strict=True)
            ]
            if setting.assumptions.shared_label_space:
                if len(set(increments)) > 1:
                    raise UserError(f"{setting.name} needs equal increments, not {increments}.")
                n_outputs = increments[0]
        else:
            self._classes_of_task = [range(n_classes)] * setting.task_count()
        self.nb_tasks = len(self._classes_of_task)
        self.action_space = Discrete(n_outputs)
        self.task_classes = tuple(
            tuple(c % n_outputs for c in task) for task in self._classes_of_task
        )
        for part, y in (("train", data.y_train), ("test", data.y_test)):
            self._classes[part] = splits.to_indices(y, self.labels)
            self._y[part] = torch.from_numpy(self._classes[part] % n_outputs)

    def _increments(self, n_classes: int) -> list[int]:
        setting = self._setting
        if setting.increment is None:
            is_chosen = setting.nb_tasks or setting.task_sequence
            count = setting.task_count() if is_chosen else min(setting.task_count(), n_classes)
            return splits.even_increments(count, n_classes)
        increments = splits.explicit_increments(setting.increment, n_classes)
        setting.task_count(len(increments), f"increment {setting.increment}")
        return increments

    def _divide_samples(self, evaluate_on: str) -> None:
        # Shifted copies of a sample all fall on the same side of the split.
        rng = numpy_generator(self._seed, "validation")
        held = splits.hold_out(self._classes["train"], self._setting.val_fraction, rng)
        self._train, self._valid = self._by_task("train", ~held), self._by_task("train", held)
        self.has_validation = all(map(len, self._valid))
        if self._setting.val_fraction and not self.has_validation:
            raise UserError("A task has too few samples to hold any out. Set val_fraction to 0.")
        if evaluate_on == "test":
            self._scored_part, scored = "test", self._by_task("test", True)
        elif self.has_validation:
            self._scored_part, scored = "train", self._valid
        else:
            raise UserError("evaluate_on validation needs a val_fraction above 0.")
        self._check_coverage(scored, evaluate_on)
        rng = numpy_generator(self._seed, "evaluation order")
        self._scored = [picks[rng.permutation(len(picks))] for picks in scored]

    def _by_task(self, part: str, wanted: np.ndarray | bool) -> list[Picks]:
        classes = self._classes[part]
        samples = [
            np.flatnonzero((classes >= c.start) & (classes < c.stop) & wanted)
            for c in self._classes_of_task
        ]
        return [np.stack([rows, np.full_like(rows, task)], 1) for task, rows in enumerate(samples)]

    def _check_coverage(self, scored: list[Picks], name: str) -> None:
        if self.labels is None:
            return
        for task, picks in enumerate(scored):
            if not len(picks):
                labels = [self.labels[c] for c in self._classes_of_task[task]]
                raise UserError(
                    f"The {name} set has no samples of task {task}'s classes, {labels}."
                )
        present = set(np.unique(self._classes[self._scored_part][np.concatenate(scored)[:, 0]]))
        if absent := [label for c, label in enumerate(self.labels) if c not in present]:
            warn(f"The {name} set has no samples of the classes {absent}, so they are not scored.")

    def _fetch(self, part: str, picks: Picks) -> tuple[Observations, Rewards]:
        samples, tasks = torch.from_numpy(picks[:, 0].copy()), torch.from_numpy(picks[:, 1].copy())
        x = self._x[part].index_select(0, samples)
        if self._pixel_max is not None:
            x = x.float().div_(self._pixel_max)
        if self._shift is not None:
            x = self._shift(x, tasks)
        for transform in self._transforms:
            x = transform(x).float()
        return Observations(x, tasks), Rewards(self._y[part].index_select(0, samples))

    @staticmethod
    def _of_visit(by_task: list[Picks], task: int | None) -> Picks:
        return np.concatenate(by_task) if task is None else by_task[task]

    def train_stream(self, fit: int) -> Stream:
        assumptions, monitored = (
            self._setting.assumptions,
            self._setting.monitor_training_performance,
        )
        fetch, seed = partial(self._fetch, "train"), derive_seed(self._seed, "batches", fit)
        if assumptions.boundaries_told:
            picks = self._of_visit(self._train, self.visits[fit])
            return ShuffledStream(picks, fetch, self.batch_size, monitored, seed)
        arrange = drifting if assumptions.stream == "drifts" else switching
        visits = [self._of_visit(self._train, visit) for visit in self.visits]
        picks, boundaries = arrange(visits, np.random.default_rng(seed))
        return SinglePassStream(picks, fetch, self.batch_size, monitored, boundaries)

    def valid_stream(self, fit: int) -> Stream:
        picks, seed = (
            self._of_visit(self._valid, self.visits[fit]),
            derive_seed(self._seed, "valid", fit),
        )
        return ShuffledStream(picks, partial(self._fetch, "train"), self.batch_size, False, seed)

    def evaluate(self, predict: Predictor, subset: int | None) -> list[Metrics]:
        # Tasks are mixed, so that neither a batch nor a position in it gives the task away.
        picks = np.concatenate([task[:subset] for task in self._scored])
        picks = picks[numpy_generator(self._seed, "evaluation mix").permutation(len(picks))]
        batches = np.split(picks, range(EVALUATION_BATCH_SIZE, len(picks), EVALUATION_BATCH_SIZE))
        y_pred = torch.cat(
            [predict(self._fetch(self._scored_part, batch)[0]).clone() for batch in batches]
        )
        y, tasks = self._y[self._scored_part][picks[:, 0]], torch.from_numpy(picks[:, 1])
        return [score(y_pred[tasks == task], y[tasks == task]) for task in range(self.nb_tasks)]

    def describe_tasks(self) -> list[dict[str, Any]]:
        tasks: list[dict[str, Any]] = []
        for task, classes in enumerate(self._classes_of_task):
            tasks.append(
                {} if self.labels is None else {"classes": [self.labels[c] for c in classes]}
            )
            tasks[-1] |= {
                "train_samples": len(self._train[task]),
                "scored_samples": len(self._scored[task]),
            }
            tasks[-1] |= {} if self._shift is None else self._shift.describe(task)
        return tasks
