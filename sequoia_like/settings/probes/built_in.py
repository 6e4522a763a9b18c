"""The probes that need the tasks' data. They belong to the protocol, since a method may not."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core import ranks
from sequoia_like.core.batch import Observations, Rewards
from sequoia_like.core.config import Config
from sequoia_like.core.errors import UserError
from sequoia_like.core.method import Method
from sequoia_like.core.view import SettingView
from sequoia_like.settings.boundary import shown
from sequoia_like.settings.source import Evaluation, Moment, TaskSource

_FOR_EACH_CLASS = 100
_FOR_CKA = 256
_FOR_GAP, _LEAST_FOR_GAP = 1000, 20


@dataclass(frozen=True)
class Subject:
    method: Method
    source: TaskSource
    view: SettingView
    config: Config
    # Scores the method on a subset of each task that has begun, unseen by other probes.
    score: Callable[[int, Moment], Evaluation]
    # By the probe's name, what it remembers from task to task. Checkpoints hold it.
    memory: Callable[[], dict[str, Any]]


class BuiltIn(ABC):
    name: ClassVar[str]

    def __init__(self, subject: Subject) -> None:
        self._subject, self._source = subject, subject.source
        for need, is_met in self.needs().items():
            if not is_met:
                raise UserError(f"The probe {self.name} needs {need}.")

    def needs(self) -> dict[str, bool]:
        return {
            "a supervised setting": self._subject.view.assumptions.kind == "sl",
            "the earlier tasks' data, which an extension lacks. Give --probes without it": (
                self._subject.config.extends is None
            ),
        }

    @property
    def _has_turns(self) -> dict[str, bool]:
        return {"several tasks, one after another": len(set(self._source.visits)) > 1}

    @property
    def _memory(self) -> dict[Any, Any]:
        return self._subject.memory().setdefault(self.name, {})

    @abstractmethod
    def at_end_of(self, row: int) -> dict[str, Any]: ...


class OfFeatures(BuiltIn):
    def needs(self) -> dict[str, bool]:
        method = self._subject.method
        has_features = callable(getattr(method, "get_features", None))
        return super().needs() | {f"get_features, which {method.name} lacks": has_features}

    def _features(self, batches: Iterable[tuple[Observations, Rewards]]) -> tuple[Tensor, Tensor]:
        method: Any = self._subject.method
        is_told, features, labels = self._subject.view.assumptions.test_task_labels, [], []
        for observations, rewards in batches:
            own = torch.as_tensor(method.get_features(shown(observations, is_told)))
            features.append(own.detach().flatten(1).float().cpu().clone())
            labels.append(rewards.y.cpu())
        return torch.cat(features), torch.cat(labels)


class LinearProbe(OfFeatures):
    """The accuracy of a classifier that is fitted to the features of all the tasks begun."""

    name = "linear_probe"

    def needs(self) -> dict[str, bool]:
        return super().needs() | {"classes": self._subject.view.is_classification}

    def _of_tasks(self, tasks: list[int], for_training: bool) -> list[np.ndarray]:
        classes = self._source.task_classes
        assert classes is not None
        batches = (
            batch
            for task in tasks
            for batch in self._source.sample_of(
                task, _FOR_EACH_CLASS * len(classes[task]), for_training
            )
        )
        return [each.numpy() for each in self._features(batches)]

    def _hits(self, tasks: list[int]) -> np.ndarray:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        (x, y), (x_test, y_test) = (self._of_tasks(tasks, each) for each in (True, False))
        if len(np.unique(y)) == 1:
            return y_test == y[0]
        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return classifier.fit(x, y).predict(x_test) == y_test

    def at_end_of(self, row: int) -> dict[str, Any]:
        begun, assumptions = sorted(self._source.begun(row)), self._subject.view.assumptions
        groups = [[task] for task in begun] if assumptions.test_task_labels else [begun]
        return {self.name: np.concatenate(list(map(self._hits, groups))).mean()}


def centred_gram(features: Tensor) -> Tensor:
    """U-centred (Székely and Rizzo, 2014): the product of two is then an unbiased HSIC."""
    features, count = features.double() - features.double().mean(0), len(features)
    gram = (features @ features.T).fill_diagonal_(0)
    means = gram.sum(0) / (count - 2)
    return (gram - means - means[:, None] + means.sum() / (count - 1)).fill_diagonal_(0)


class FeatureDrift(OfFeatures):
    """Linear CKA (Kornblith et al., 2019) between each task's features now and at its end."""

    name = "cka"

    def needs(self) -> dict[str, bool]:
        return super().needs() | self._has_turns

    def at_end_of(self, row: int) -> dict[str, Any]:
        source, at_ends = self._source, self._memory
        similarity = np.full(source.nb_tasks, np.nan)
        for task in sorted(source.begun(row)):
            features = self._features(source.sample_of(task, _FOR_CKA, for_training=False))[0]
            # The estimator needs four samples.
            if len(features) < 4:
                continue
            gram = centred_gram(features)
            # Features that are all alike have NaN here.
            unit = (gram / gram.norm()).float()
            if task in at_ends and task != source.visits[row]:
                similarity[task] = (unit * at_ends[task].cpu()).sum()
            else:
                at_ends[task] = unit
        return {self.name: similarity}


class StabilityGap(BuiltIn):
    """How far the earlier tasks' score dips in a task (De Lange et al., 2023), and comes back."""

    name = "stability_gap"

    def needs(self) -> dict[str, bool]:
        is_alone = ranks.place().size == 1 and self._subject.method.processes() == 1
        return super().needs() | self._has_turns | {"a run in one process": is_alone}

    def _earlier(self, row: int) -> list[int]:
        return sorted(self._source.begun(row - 1) - {self._source.visits[row]})

    def _scores(self, row: int) -> tuple[np.ndarray, int]:
        """Those of the tasks begun by this row, and the sign that makes a higher one better."""
        subset = max(_LEAST_FOR_GAP, _FOR_GAP // self._source.nb_tasks)
        by_task = self._subject.score(subset, Moment(row)).by_task
        sign = -1 if any(each.lower_is_better for each in by_task if each is not None) else 1
        return np.array([np.nan if each is None else each.objective for each in by_task]), sign

    def _change(self, row: int, scores: np.ndarray) -> float:
        """The mean itself would jump wherever a task joins it, as if the others had fallen."""
        return float((scores - self._memory["start"])[self._earlier(row)].mean())

    def is_due(self, row: int, steps: int) -> bool:
        """`steps` into a row. The dip comes at once, so the measurements grow further apart."""
        has_earlier = 0 < row < len(self._source.visits) and bool(self._earlier(row))
        return has_earlier and steps >= self._memory.get("next", np.inf)

    def within(self, row: int, steps: int) -> dict[str, Any]:
        score = self._change(row, self._scores(row - 1)[0])
        self._memory["scores"].append(score)
        self._memory["next"] = max(steps + 1, round(1.4 * steps))
        return {"earlier_tasks_change": score}

    def at_end_of(self, row: int) -> dict[str, Any]:
        (scores, sign), memory, values = self._scores(row), self._memory, {}
        # A task that was passed over has no start.
        if memory.get("row") == row and self._earlier(row):
            end = self._change(row, scores)
            lowest = min(sign * change for change in (0, *memory["scores"], end))
            values = {"earlier_tasks_change": end, self.name: abs(lowest)}
            values["stability_recovery"] = sign * end - lowest
        memory.update(row=row + 1, start=scores, scores=[], next=1)
        return values


BUILT_IN = {probe.name: probe for probe in (LinearProbe, FeatureDrift, StabilityGap)}
