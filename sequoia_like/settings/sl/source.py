"""The tasks of a supervised run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.normalisation import Normalisation
from sequoia_like.core.plain import to_plain
from sequoia_like.core.seeding import derive_seed, numpy_generator
from sequoia_like.core.text import text_space
from sequoia_like.settings.sl import splits
from sequoia_like.settings.sl.batches import Batches, Labelled
from sequoia_like.settings.sl.data import LabelledData, checksum_of, row_checksums
from sequoia_like.settings.sl.datasets import dataset_path, load_dataset
from sequoia_like.settings.sl.division import Division
from sequoia_like.settings.sl.options import SLOptions
from sequoia_like.settings.sl.overlap import markers_of
from sequoia_like.settings.sl.preparation import Preparation
from sequoia_like.settings.sl.sample_format import SampleFormat
from sequoia_like.settings.sl.sample_source import SampleSource
from sequoia_like.settings.sl.scaling import scale_features
from sequoia_like.settings.sl.scoring import ScoredSamples
from sequoia_like.settings.sl.selection import select
from sequoia_like.settings.sl.shifts import INPUT_SHIFTS, Permute, Rotate
from sequoia_like.settings.sl.stream import (
    Picks,
    ShuffledStream,
    SinglePassStream,
    drifting,
    switching,
)
from sequoia_like.settings.sl.transforms import transformed
from sequoia_like.settings.source import Stream


class SupervisedSource(SampleSource):
    """Holds the data once. A task is a list of samples; a shift is applied as they are batched."""

    _shift: Permute | Rotate | None = None

    def __init__(self, setting: SLOptions, config: Config) -> None:
        self._setting, self._seed = setting, config.seed
        data = load_dataset(setting, config.data_dir)
        assert data.test is not None
        self._parts, labels = select(setting, {"train": data.train, "test": data.test}, self._seed)
        self._pixel_max = None if data.train.x.dtype.is_floating_point else data.pixel_max
        self._division = division = Division(
            setting, self._parts, labels, data.task_order, self._seed
        )
        self.labels, self.nb_tasks = division.labels, len(division.classes_of_task)
        self.visits = setting.visits(self.nb_tasks)
        self.batch_size = setting.batch_size
        self.resolved_options = {
            "nb_tasks": self.nb_tasks,
            "shift": division.shift,
            "dataset": None
            if setting.domains
            else dataset_path(setting.dataset) or setting.dataset,
            "domains": [dataset_path(domain) or domain for domain in setting.domains],
            **({"max_text_bytes": data.train.x.shape[1]} if data.is_text else {}),
            **({} if division.blur is None else division.blur.options),
            **(
                {"imbalance_order": setting.imbalance_order or "ordered"}
                if setting.imbalance_ratio
                else {}
            ),
        }
        self._divide_samples(config.evaluate_on)
        # The samples that a learner meets first: all that may decide a scale.
        known = np.unique(self._of_visit(self._train, self.visits[0])[:, 0])
        if data.features is not None:
            self._parts, self.features = scale_features(self._parts, data.features, known)
        self._set_up_targets(known)
        if data.is_text or data.fields is not None:
            self._set_up_inputs_as_they_are(data)
        else:
            self._set_up_inputs()
        self._set_evaluation_batch_size(config)
        self._is_shared = division.is_shared(self._scored_part)
        self._assumptions, self._classes = setting.assumptions, division.classes[self._scored_part]
        self._names = self._parts[self._scored_part].names
        has_shift = division.shift in INPUT_SHIFTS
        self._preparation = Preparation(
            SampleFormat.of(replace(data, train=self._parts["train"], test=None)),
            to_plain(self.labels),
            self.features,
            data.is_text,
            setting.text_column or data.input_key,
            data.fields,
            (str(division.shift), self.nb_tasks, self._seed) if has_shift else None,
        )
        samples = sum(len(self._of_visit(self._train, visit)) for visit in self.visits)
        self.budget = (
            None if setting.assumptions.boundaries_told else -(-samples // self.batch_size)
        )

    def _set_up_targets(self, known: np.ndarray) -> None:
        division = self._division
        if self.labels is None:
            self._y = {name: torch.tensor(part.y) for name, part in self._parts.items()}
            # The range tells a learner the targets' scale. Predictions may lie outside it.
            y = self._parts["train"].y[known]
            low, high = y.min(axis=0), y.max(axis=0)
            self.action_space = Box(low, np.where(high > low, high, low + 1))
        else:
            outputs = division.n_outputs
            self._y = {
                name: torch.from_numpy(classes % outputs)
                for name, classes in division.classes.items()
            }
            self.action_space = Discrete(outputs)
            # In a blurry stream, a task also trains on classes of other tasks.
            self.task_classes = tuple(
                tuple((np.union1d(own, self._classes_in(picks)) % outputs).tolist())
                for own, picks in zip(division.classes_of_task, self._train, strict=True)
            )

    def _classes_in(self, picks: Picks) -> np.ndarray:
        return self._division.classes["train"][picks[:, 0]]

    def _set_up_inputs_as_they_are(self, data: LabelledData) -> None:
        kind = "text" if data.fields is None else "inputs that are dicts"
        if self._division.shift in INPUT_SHIFTS:
            raise UserError(
                f"shift {self._division.shift} does not apply to {kind}. The tasks must come from "
                "the classes, from task_column or from domains."
            )
        for option in ("transforms", "normalize"):
            if getattr(self._setting, option):
                raise UserError(f"{option} does not apply to {kind}.")
        inputs = {name: part.x for name, part in self._parts.items()}
        self._fetch = Batches(inputs, self._y, None, fields=data.fields)
        self.observation_space = (
            text_space(data.train.x.shape[1]) if data.fields is None else data.fields.space()
        )

    def _set_up_inputs(self) -> None:
        def example() -> Tensor:
            return next(self._fetch("train", self._train[0][:4], 4))[0].x

        shift, transforms = INPUT_SHIFTS.get(self._division.shift or ""), self._setting.transforms
        shape = self._parts["train"].x.shape[1:]
        self._shift = None if shift is None else shift(shape, self.nb_tasks, self._seed)
        inputs = {name: part.x for name, part in self._parts.items()}
        self._fetch = batches = Batches(inputs, self._y, self._pixel_max, self._shift)
        pixels, normalize = example(), self._setting.normalize
        batches.set_transforms(transforms, normalize, pixels)
        if batches.transforms:
            transform = partial(transformed, batches.transforms)
            self.normalisation = Normalisation.measured(transform, pixels)
        are_built_in = not batches.has_users_transforms
        is_measured = (normalize is None) == (self.normalisation is None)
        if self._pixel_max == 255 and are_built_in and is_measured:
            batches.bytes_are_normalised = normalize is not None
        in_unit_range = self._pixel_max and are_built_in and normalize is None
        low, high = (0.0, 1.0) if in_unit_range else (-np.inf, np.inf)
        self.observation_space = Box(low, high, tuple(example().shape[1:]))

    def _divide_samples(self, evaluate_on: str) -> None:
        division, classes = self._division, self._division.classes["train"]
        strata = splits.strata(classes, self._parts["train"].tasks, len(classes))
        # Shifted copies of a sample all fall on the same side of the split.
        held = splits.hold_out(
            strata, self._setting.val_fraction, numpy_generator(self._seed, "validation")
        )
        self._train, self._valid = division.by_task("train", ~held), division.by_task("train", held)
        if division.blur is not None:
            self._train = division.blur.spread(self._train, classes)
        self.has_validation = all(map(len, self._valid))
        if evaluate_on == "test":
            everything = np.ones(len(division.classes["test"]), dtype=bool)
            self._scored_part, scored = "test", division.by_task("test", everything)
        elif self._setting.val_fraction:
            self._scored_part, scored = "train", self._valid
        else:
            raise UserError("evaluate_on validation needs a val_fraction above 0.")
        self._check_coverage(scored, evaluate_on)
        if self._setting.val_fraction and not self.has_validation:
            raise UserError("A task has too few samples to hold any out. Set val_fraction to 0.")
        rng = numpy_generator(self._seed, "evaluation order")
        if division.is_shared(self._scored_part):
            # One order for all tasks, so that their subsets are the same where their classes are.
            keys = rng.permutation(len(division.classes["test"]))
            self._scored = [picks[keys[picks[:, 0]].argsort()] for picks in scored]
        else:
            self._scored = [picks[rng.permutation(len(picks))] for picks in scored]

    def _check_coverage(self, scored: list[Picks], name: str) -> None:
        for task, picks in enumerate(scored):
            if not len(picks):
                about = " and ".join(
                    f"{key}, {value!r}" for key, value in self._division.describe(task).items()
                )
                raise UserError(f"The {name} set has no samples of task {task}'s {about}.")
        present = set(
            np.unique(self._division.classes[self._scored_part][np.concatenate(scored)[:, 0]])
        )
        if absent := [label for c, label in enumerate(self.labels or ()) if c not in present]:
            warn(f"The {name} set has no samples of the classes {absent}, so they are not scored.")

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
        picks, boundaries = self._single_pass
        return SinglePassStream(picks, fetch, self.batch_size, monitored, boundaries)

    @cached_property
    def _single_pass(self) -> tuple[Picks, np.ndarray]:
        arrange = drifting if self._setting.assumptions.stream == "drifts" else switching
        visits = [self._of_visit(self._train, visit) for visit in self.visits]
        return arrange(visits, numpy_generator(self._seed, "batches", 0))

    def _trained_on(self, row: int, step: int | None) -> Picks:
        """What the stream has offered by this step, or by the time that the row is due."""
        if self._setting.assumptions.boundaries_told:
            return np.concatenate([self._of_visit(self._train, v) for v in self.visits[: row + 1]])
        picks, boundaries = self._single_pass
        if step is None and row < len(boundaries):
            step = boundaries[row] // self.batch_size
        return picks if step is None else picks[: step * self.batch_size]

    def sample_of(self, task: int, size: int, for_training: bool) -> Iterator[Labelled]:
        part, picks = self._scored_part, self._scored[task]
        if for_training:
            part, picks = "train", self._train[task]
            picks = numpy_generator(self._seed, "probes", task).permutation(picks)
        return self._fetch(part, picks[:size], self._eval_batch_size)

    def _validation_picks(self, fit: int) -> Picks:
        return self._of_visit(self._valid, self.visits[fit])

    def _texts(self) -> list[Any]:
        return [self._parts[name].x for name in {"train", self._scored_part}]

    @cached_property
    def _checksums_by_task(self) -> list[np.ndarray]:
        part, classes = self._parts[self._scored_part], self._division.classes[self._scored_part]
        checksums = row_checksums(part.x, part.y if self.labels is None else classes)
        return [checksums[picks[:, 0]] for picks in self._scored]

    @cached_property
    def _test_checksums(self) -> list[int | None]:
        return [int(each.sum()) for each in self._checksums_by_task]

    @cached_property
    def _test_markers(self) -> list[np.ndarray]:
        return list(map(markers_of, self._checksums_by_task))

    def _met(self, scored: ScoredSamples, row: int, step: int | None) -> np.ndarray:
        if self._division.blur is None:
            return super()._met(scored, row, step)
        y = self._y[self._scored_part][scored.picks[:, 0]]
        return np.isin(y.numpy(), self._classes_in(self._trained_on(row, step)))

    def describe_tasks(self) -> list[dict[str, Any]]:
        return [
            self._division.describe(task)
            | {"train_samples": len(self._train[task]), "scored_samples": len(self._scored[task])}
            | ({} if self._shift is None else self._shift.describe(task))
            for task in range(self.nb_tasks)
        ]

    def checksum(self) -> int:
        # A run that met these tasks in the order of their names must not be continued or pooled.
        arrays = [array for part in self._parts.values() for array in (part.x, part.y, part.tasks)]
        return checksum_of((a for a in arrays if a is not None), int(self._division.is_reordered))
