"""The tasks of a supervised run that extends another: its data is one more task."""

import warnings
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete

from sequoia_like.core.config import Config
from sequoia_like.core.errors import NoEffect, UserError, warn
from sequoia_like.core.phrases import listed
from sequoia_like.core.plain import to_plain
from sequoia_like.core.seeding import derive_seed, numpy_generator
from sequoia_like.core.state import pack
from sequoia_like.settings.history import History, setting_of
from sequoia_like.settings.sl import splits
from sequoia_like.settings.sl.data import Part, checksum_of, joined_names
from sequoia_like.settings.sl.datasets import dataset_path, load_dataset
from sequoia_like.settings.sl.domains import JoinedInputs
from sequoia_like.settings.sl.old_tests import (
    TestSet,
    class_numbers,
    find_test_sets,
    in_format,
)
from sequoia_like.settings.sl.options import READING_OPTIONS, SLOptions
from sequoia_like.settings.sl.overlap import check_overlap, markers_of
from sequoia_like.settings.sl.preparation import Preparation
from sequoia_like.settings.sl.readers.columns import plain_spelling
from sequoia_like.settings.sl.sample_format import SampleFormat
from sequoia_like.settings.sl.sample_source import SampleSource
from sequoia_like.settings.sl.stream import (
    Picks,
    ShuffledStream,
    SinglePassStream,
    picks_of,
    switching,
)
from sequoia_like.settings.source import Stream


def _like(setting: SLOptions, preparation: Preparation) -> SLOptions:
    """With the options that make its readers give what the first run's gave."""
    own = preparation.format
    kind: Any = "regression" if preparation.labels is None else "classification"
    size = own.shape[1:] if own is not None and own.has_pixels else setting.image_size
    return replace(setting, target_type=kind, image_size=size)


class ExtendedSamples(SampleSource):
    def __init__(self, setting: SLOptions, config: Config, history: History) -> None:
        self._setting, self._seed, self._history = setting, config.seed, history
        before, inherited = history.view, history.origins[-1]["config"]
        if history.preparation is None:
            known = Preparation.inferred(inherited, history.labels, history.features, before)
        else:
            known = Preparation.from_dict(history.preparation)
        kept = [
            name
            for name in vars(setting)
            if to_plain(getattr(setting, name)) == inherited.get(name)
        ]
        for option in {"image_size", "target_type"} - {*kept}:
            if getattr(setting, option) is not None and known.format is not None:
                raise NoEffect(option, "in an extension, where the first run has settled it")
        data = load_dataset(
            _like(setting, known), config.data_dir, known, may_be_unused=[*kept, "image_size"]
        )
        assert data.test is not None
        known = replace(known, format=known.format or SampleFormat.of(data))
        self._task = task = before.nb_tasks
        self.nb_tasks, self.visits = task + 1, [*history.row_tasks, task]
        self.nb_fits, self.batch_size = before.nb_fits + 1, setting.batch_size
        self.observation_space, self.action_space = before.observation_space, before.action_space
        self.normalisation, self.features = before.normalisation, known.features
        self.resolved_options = {"dataset": dataset_path(setting.dataset) or setting.dataset}
        arrays = [array for part in (data.train, data.test) for array in (part.x, part.y)]
        # With the earlier tasks', so that a report keeps other histories apart.
        earlier = np.array([max(0, each or 0) for each in history.test_checksums])
        self._checksum = checksum_of([*arrays, earlier])

        self._preparation = known = self._with_classes_of(data.train, data.test, known)
        self.labels = known.labels
        train, test = (
            Part(in_format(data, part, known), self._answers(part), names=part.names)
            for part in (data.train, data.test)
        )
        self._own_inputs = [train.x, test.x]
        self._hold_out(train)
        own = TestSet(test.x, test.y, {task: np.arange(len(test.y))}, test.names)
        tests = [*self._old_test_sets(config), own]
        found = {task: own for each in tests for task, own in each.checksums().items()}
        self._checksums = [*history.test_checksums, None]
        self._markers = [*history.test_markers, np.empty(0, int)]
        for number, checksums in found.items():
            self._checksums[number] = int(checksums.sum())
            self._markers[number] = markers_of(checksums)
        check_overlap(train, self._markers[:task], len(train.x.shape) == 4)
        self._join(train, tests)
        self._set_evaluation_batch_size(config)
        batches = -(-len(self._train) // self.batch_size)
        self.budget = None if setting.assumptions.boundaries_told else batches

    def _with_classes_of(self, train: Part, test: Part, known: Preparation) -> Preparation:
        """New classes come after the known ones, and so those keep their outputs."""
        before, self._about = self._history.view, dict[str, Any]()
        if known.labels is None:
            if train.y.shape[1:] != before.action_space.shape:
                raise UserError(f"The run predicts {before.action_space.shape} targets, not these.")
            return known
        assert isinstance(before.action_space, Discrete)
        present, outputs = np.unique(train.y), int(before.action_space.n)
        new = present[class_numbers(present, known.labels) < 0].tolist()
        self._refuse_other_spellings(new, known.labels)
        labels = [*known.labels, *new]
        if unknown := np.unique(test.y[class_numbers(test.y, labels) < 0]).tolist():
            raise UserError(f"The test set has classes that no training set has: {unknown}.")
        # As where a domain-incremental run has divided the classes among its tasks.
        shares_outputs = before.assumptions.shared_label_space and (
            outputs < len(known.labels) or len(new) == len(present)
        )
        if shares_outputs and len(new) not in (0, outputs):
            raise UserError(
                f"{before.name} has one label space. Give known classes, or exactly {outputs} new "
                f"ones for its {outputs} outputs, and not {new}."
            )
        self.action_space = Discrete(outputs if shares_outputs else len(labels))
        own = np.sort(class_numbers(present, labels))
        if before.task_classes is not None:
            self.task_classes = (*before.task_classes, tuple((own % self.action_space.n).tolist()))
        self._about = {"classes": [labels[number] for number in own]}
        return replace(known, labels=labels)

    @staticmethod
    def _refuse_other_spellings(new: list[Any], labels: list[Any]) -> None:
        known = {plain_spelling(str(label)): label for label in labels}
        for label in new:
            if len(str(label)) > 1 and (usual := known.get(plain_spelling(str(label)))) is not None:
                raise UserError(
                    f"The class {label!r} was spelt {usual!r} before. Use that spelling."
                )

    def _answers(self, part: Part) -> np.ndarray:
        return part.y if self.labels is None else class_numbers(part.y, self.labels)

    def _hold_out(self, train: Part) -> None:
        strata = splits.strata(None if self.labels is None else train.y, None, len(train.y))
        rng = numpy_generator(self._seed, "validation", self._task)
        held = splits.hold_out(strata, self._setting.val_fraction, rng)
        self._train, self._valid = (picks_of(np.flatnonzero(m), self._task) for m in (~held, held))
        self.has_validation = bool(held.any())
        if self._setting.val_fraction and not self.has_validation:
            raise UserError("The data has too few samples to hold any out. Set val_fraction to 0.")

    def _old_test_sets(self, config: Config) -> list[TestSet]:
        history, known, found, lacking = self._history, self._preparation, list[TestSet](), []
        self._is_shared = False
        for origin in history.origins:
            wanted = {t: (history.tasks[t], history.test_checksums[t]) for t in origin["tasks"]}
            setting = _like(setting_of(origin, type(self._setting), READING_OPTIONS), known)
            self._is_shared |= bool(setting.test_tasks or setting.shared_test_set)
            elsewhere = (replace(setting, domains=(), dataset=each) for each in config.old_datasets)
            for place in (setting, *elsewhere):
                # What there was to say of this data was said in its own run.
                with warnings.catch_warnings(action="ignore"):
                    found += find_test_sets(place, wanted, known, config.data_dir) if wanted else []
            lacking += list(wanted)
        if lacking:
            named = [str(each) for each in config.old_datasets if isinstance(each, str | PathLike)]
            warn(
                f"The tasks {lacking} are not scored: their test data is not where it was, or has "
                "changed. Data that the run had to split must have every one of its files. "
                + (f"Nor was it found in {listed(named)}. " if named else "")
                + "If it has moved, name it with old_datasets."
            )
        return found

    def _join(self, train: Part, tests: list[TestSet]) -> None:
        own = self._preparation.format
        assert own is not None
        counts = [len(each.y) for each in tests]
        rows = np.concatenate([np.arange(count) for count in counts])
        places = np.stack([np.repeat(np.arange(len(tests)), counts), rows], 1)
        test = JoinedInputs([each.x for each in tests], [own] * len(tests), own, places)
        y = {"train": train.y, "test": np.concatenate([each.y for each in tests])}
        self._assumptions, self._classes = self._setting.assumptions, y["test"]
        self._names = joined_names(tests)
        if isinstance(self.action_space, Discrete):
            y = {name: classes % self.action_space.n for name, classes in y.items()}
        self._y = {name: torch.from_numpy(answers) for name, answers in y.items()}
        setting = self._setting
        batches = self._preparation.batches(
            setting.transforms, setting.normalize, self._history.view
        )
        self._fetch = replace(batches, x={"train": train.x, "test": test}, y=self._y)
        rng = numpy_generator(self._seed, "evaluation order")
        self._scored_part, self._scored = "test", [picks_of(rows[:0], 0)] * self.nb_tasks
        for start, each in zip(np.cumsum([0, *counts]), tests, strict=False):
            for task, own_rows in each.rows.items():
                self._scored[task] = picks_of(start + rng.permutation(own_rows), task)

    def unproven_tasks(self) -> list[int]:
        checksums = enumerate(self._history.test_checksums)
        return [task for task, total in checksums if total is None and len(self._scored[task])]

    def stop_scoring(self, task: int) -> None:
        self._scored[task], self._checksums[task] = self._scored[task][:0], None
        # No samples have this checksum, so a resumed run does not find them either.
        self._history.test_checksums[task] = -1

    def train_stream(self, fit: int) -> Stream:
        fetch, monitored = partial(self._fetch, "train"), self._setting.monitor_training_performance
        if self.budget is None:
            seed = derive_seed(self._seed, "batches", fit)
            return ShuffledStream(self._train, fetch, self.batch_size, monitored, seed)
        picks, boundaries = switching([self._train], numpy_generator(self._seed, "batches", fit))
        return SinglePassStream(picks, fetch, self.batch_size, monitored, boundaries)

    def _validation_picks(self, fit: int) -> Picks:
        return self._valid

    @property
    def _test_checksums(self) -> list[int | None]:
        return self._checksums

    @property
    def _test_markers(self) -> list[np.ndarray]:
        return self._markers

    def _texts(self) -> list[Any]:
        return self._own_inputs

    def describe_tasks(self) -> list[dict[str, Any]]:
        sizes = {"train_samples": len(self._train), "scored_samples": len(self._scored[-1])}
        return [*self._history.tasks, self._about | sizes]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"history": pack(vars(self._history))}

    def checksum(self) -> int:
        return self._checksum
