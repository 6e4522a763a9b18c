"""A supervised run's trained model, on raw inputs and with the user's own labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from sequoia_like.core.batch import Observations
from sequoia_like.core.errors import UserError
from sequoia_like.core.method import Method
from sequoia_like.core.results.analysis import output_labels
from sequoia_like.core.seeding import seeded_globals
from sequoia_like.core.user_code import importing_from
from sequoia_like.core.view import SettingView
from sequoia_like.runs.stored_run import StoredRun
from sequoia_like.settings.actions import checked_actions, probabilities_in
from sequoia_like.settings.sl.batches import Batches
from sequoia_like.settings.sl.preparation import Preparation
from sequoia_like.settings.sl.sample_format import SampleFormat
from sequoia_like.settings.sl.unlabelled import Unlabelled, require_some

Unknown = Literal["refuse", "ignore"]


@dataclass(frozen=True)
class Answered:
    """Some of the samples, each with its file or its number."""

    names: Sequence[Any]
    predictions: np.ndarray
    # None in regression, and where the method gives none.
    probabilities: np.ndarray | None
    # Of those, each predicted class's.
    confidences: np.ndarray | None


def _preparation_of(run: StoredRun) -> Preparation:
    if stored := run.source_state.get("preparation"):
        return Preparation.from_dict(stored)
    results = run.results
    if not (later := run.latest_source_state.get("preparation")):
        return Preparation.inferred(results.config, results.labels, results.features, run.view)
    # A model of release 0.1.0, which an extension has kept.
    known = {c for task in results.tasks[: run.view.nb_tasks] for c in task.get("classes", ())}
    return Preparation.from_dict(
        later | {"labels": later["labels"] and later["labels"][: len(known)]}
    )


def checked_tasks(task: Any, view: SettingView) -> np.ndarray:
    """It is 0 if none is given, and none is needed."""
    last = view.nb_tasks - 1
    if task is None and view.assumptions.test_task_labels and last:
        raise UserError(f"This run is told each sample's task, so give task, from 0 to {last}.")
    tasks = np.asarray(0 if task is None else task)
    if tasks.dtype.kind not in "iu" or tasks.ndim > 1 or ((tasks < 0) | (tasks > last)).any():
        raise UserError(f"task must be a number from 0 to {last}, or one for each sample.")
    return tasks.astype(np.int64)


class Model:
    """What `load_model` gives for a supervised run."""

    def __init__(self, run: StoredRun, method: Method, options: Mapping[str, Any]) -> None:
        self.method, self.view, self._options = method, run.view, options
        self.preparation, self._directory = _preparation_of(run), run.manifest["working_directory"]
        if self.preparation.format is not None:
            self._batches = self._batches_for(self.preparation.format)

    def _batches_for(self, own: SampleFormat) -> Batches:
        transforms, normalize = self._options.get("transforms", ()), self._options.get("normalize")
        with importing_from(self._directory):
            return replace(self.preparation, format=own).batches(transforms, normalize, self.view)

    @property
    def labels(self) -> list[Any] | None:
        """The classes, in the order of `predict_proba`'s columns. None in regression.

        Where several classes share an output, it has all their names, as in "0/2/4".
        """
        labels, space = self.preparation.labels, self.view.action_space
        if labels is None or not isinstance(space, Discrete):
            return labels
        return output_labels(labels, int(space.n))

    def tasks_of(self, task: Any) -> np.ndarray:
        is_useful = self.view.assumptions.test_task_labels or self.preparation.shift is not None
        if task is not None and not is_useful:
            raise UserError("task has no effect: this run's setting does not tell it at test.")
        return checked_tasks(task, self.view)

    def answer(self, x: Any, tasks: Tensor) -> Any:
        """The method's own answer. `x` is as a `Chunk` has it."""
        if isinstance(x, Tensor) and x.is_floating_point():
            if self.preparation.format is None:
                self._batches = self._batches_for(SampleFormat(tuple(x.shape[1:]), x.dtype, 1))
            x = self._batches.prepared(x, tasks)
        told = tasks if self.view.assumptions.test_task_labels else None
        return self.method.get_actions(Observations(x, told), self.view.action_space)

    def reader(self, unknown_categories: Unknown = "refuse") -> Unlabelled:
        if unknown_categories not in ("refuse", "ignore"):
            raise UserError(f"unknown_categories is refuse or ignore, not {unknown_categories!r}.")
        encoding, size = self._options["encoding"], self._options.get("image_size")
        return Unlabelled(self.preparation, encoding, unknown_categories == "ignore", size)

    def answers(self, reader: Unlabelled, inputs: Any, task: Any) -> Iterator[Answered]:
        tasks, space, done = self.tasks_of(task), self.view.action_space, 0
        is_mixed = len(set(map(type, self.labels or ()))) > 1
        labels = np.array(self.labels, object if is_mixed else None)
        for chunk in require_some(reader.chunks(inputs)):
            start, done = done, done + len(chunk.names)
            if tasks.ndim and done > len(tasks):
                break
            own = tasks[start:done] if tasks.ndim else tasks.repeat(done - start)
            with seeded_globals(self.view.seed, self.view.device):
                answer = self.answer(chunk.x, torch.tensor(own))
            actions = checked_actions(answer, done - start, space).numpy()
            given = probabilities_in(answer, done - start, space)
            shares = None if given is None else given.numpy(force=True)
            confidences = None if shares is None else shares[np.arange(len(actions)), actions]
            if self.labels is not None:
                actions = labels[actions]
            elif actions.shape[1] == 1:
                actions = actions[:, 0]
            yield Answered(chunk.names, actions, shares, confidences)
        if tasks.ndim and done != len(tasks):
            raise UserError(f"task has {len(tasks)} entries, and not one for each sample.")

    def predict(
        self, inputs: Any, task: Any = None, *, unknown_categories: Unknown = "refuse"
    ) -> np.ndarray:
        """A label for each sample or, in regression, its targets in their own units.

        `task` is one number, or one for each sample.
        """
        parts = self.answers(self.reader(unknown_categories), inputs, task)
        return np.concatenate([part.predictions for part in parts])

    def predict_proba(
        self, inputs: Any, task: Any = None, *, unknown_categories: Unknown = "refuse"
    ) -> np.ndarray:
        """The softmax of the method's scores, with a column for each of `labels`."""
        parts = self.answers(self.reader(unknown_categories), inputs, task)
        return np.concatenate([self.probabilities_of(part) for part in parts])

    def probabilities_of(self, part: Answered) -> np.ndarray:
        if part.probabilities is None:
            why = "this is regression" if self.labels is None else "it answers with classes alone"
            raise UserError(f"{self.method.name} gives no probabilities: {why}.")
        return part.probabilities
