"""What a supervised run and its extensions share: validating, scoring and what is saved."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from sequoia_like.core.assumptions import Assumptions
from sequoia_like.core.batch_sizes import evaluation_batch_size
from sequoia_like.core.config import Config
from sequoia_like.core.errors import ProtocolError
from sequoia_like.core.headlines import CALIBRATION
from sequoia_like.core.results.analysis import (
    calibration_error,
    errors_by_task,
    output_labels,
)
from sequoia_like.core.seeding import derive_seed, numpy_generator
from sequoia_like.core.spaces import flat_size
from sequoia_like.core.spreadsheets import prediction_columns
from sequoia_like.core.state import pack
from sequoia_like.core.text import rows_of_texts, takes_tokens, texts_of
from sequoia_like.runs.runtime import resolve_device
from sequoia_like.settings.sl.batches import Batches
from sequoia_like.settings.sl.data import blocks
from sequoia_like.settings.sl.preparation import Preparation
from sequoia_like.settings.sl.scoring import ScoredSamples
from sequoia_like.settings.sl.stream import Picks, ShuffledStream
from sequoia_like.settings.sl.texts import Texts
from sequoia_like.settings.source import (
    Answers,
    Evaluation,
    Moment,
    Outcomes,
    Predictor,
    Stream,
    TaskSource,
)


class SampleSource(TaskSource):
    _seed: int
    _fetch: Batches
    _preparation: Preparation
    # The answers of the parts `train` and `test`.
    _y: dict[str, Tensor]
    # The part that is scored, and each task's samples in it. A task that has none is not scored.
    _scored_part: str
    _scored: list[Picks]
    # Whether the tasks share those samples.
    _is_shared: bool
    # For each sample of that part, its number among the `labels`, and its file or row.
    _classes: np.ndarray
    _names: Any
    _assumptions: Assumptions

    @property
    @abstractmethod
    def _test_checksums(self) -> list[int | None]:
        """By these an extension knows each task's test samples again."""

    @property
    @abstractmethod
    def _test_markers(self) -> list[np.ndarray]:
        """By these it notices them among its training samples."""

    @abstractmethod
    def _validation_picks(self, fit: int) -> Picks: ...

    @abstractmethod
    def _texts(self) -> list[Any]:
        """The inputs in which long texts are counted."""

    def _set_evaluation_batch_size(self, config: Config) -> None:
        space, device = self.observation_space, resolve_device(config.device)
        usual = evaluation_batch_size(flat_size(space), device, takes_tokens(space))
        self._eval_batch_size = config.eval_batch_size or usual

    def deliver_to(self, device: torch.device) -> None:
        self._fetch.device = device

    def valid_stream(self, fit: int) -> Stream:
        picks, seed = self._validation_picks(fit), derive_seed(self._seed, "valid", fit)
        return ShuffledStream(picks, partial(self._fetch, "train"), self.batch_size, False, seed)

    def _met(self, scored: ScoredSamples, row: int, step: int | None) -> np.ndarray:
        """A mask of the samples that pooled accuracies count."""
        return scored.of_tasks(self.begun(row))

    def evaluate(
        self, predict: Predictor, subset: int | None, until: Moment | None = None
    ) -> Evaluation:
        rng = numpy_generator(self._seed, "evaluation mix")
        scored = ScoredSamples(self._scored, subset, self._is_shared, rng)
        if until is not None:
            # A blurry stream has met classes of later tasks too.
            scored.keep(self.begun(until.row), self._met(scored, until.row, until.step))
        batches = self._fetch(self._scored_part, scored.picks, self._eval_batch_size)
        given = [predict(*batch).map(torch.clone) for batch in batches]
        if len({tuple(each.guesses) for each in given}) > 1:
            raise ProtocolError("Within one evaluation, every answer needs the same classifiers.")
        answers, y = Answers.cat(given), self._y[self._scored_part][scored.picks[:, 0]]

        by_task = scored.scores(answers, y)
        predictions = partial(self._predictions, scored.picks, answers)
        if self.labels is None:
            return Evaluation(by_task, predictions=predictions)
        outcomes = partial(self._outcomes, scored, answers)
        if not self._scores_all_tasks:
            return Evaluation(by_task, outcomes=outcomes, predictions=predictions)

        def pooled(row: int, step: int | None) -> dict[str, float]:
            return scored.pooled(answers, y, self._met(scored, row, step))

        return Evaluation(by_task, pooled, outcomes, predictions)

    @property
    def _scores_all_tasks(self) -> bool:
        """A figure for some of the tasks would pass for that of all."""
        return all(map(len, self._scored))

    @cached_property
    def _classes_of_tasks(self) -> list[list[int]]:
        numbers = {label: number for number, label in enumerate(self.labels or ())}
        return [[numbers[label] for label in task["classes"]] for task in self.describe_tasks()]

    def _outcomes(self, scored: ScoredSamples, answers: Answers, row: int) -> Outcomes | None:
        if not (met := self._met(scored, row, None)).any():
            return None
        assert answers.confidence is not None and isinstance(self.action_space, Discrete)
        classes, given = self._classes[scored.picks[met, 0]], answers.y_pred.numpy()[met]
        if not self._scores_all_tasks:
            return Outcomes(classes, given, {})
        is_right, analysis = classes % self.action_space.n == given, dict[str, float]()
        if not (self._assumptions.test_task_labels or self._assumptions.shared_label_space):
            analysis = errors_by_task(classes, given, self._classes_of_tasks, self.visits[row])
        if not np.isnan(error := calibration_error(answers.confidence.numpy()[met], is_right)):
            analysis[CALIBRATION] = error
        return Outcomes(classes, given, analysis)

    def _predictions(self, picks: Picks, answers: Answers) -> dict[str, Any]:
        order = np.lexsort(picks.T)
        (samples, tasks), given = picks[order].T, answers.y_pred.numpy()[order]
        names = self._names[samples]
        columns = {"file" if isinstance(names[0], str) else "row": names}
        columns |= {} if self._is_shared else {"task": tasks}
        if self.labels is None or answers.confidence is None:
            targets = self._y[self._scored_part].numpy()[samples]
            columns |= prediction_columns("target", targets)
            return columns | prediction_columns("prediction", given)
        assert isinstance(self.action_space, Discrete)
        classes, outputs = self._classes[samples], int(self.action_space.n)
        columns["label"] = np.array(self.labels, object)[classes]
        columns["prediction"] = np.array(output_labels(self.labels, outputs), object)[given]
        columns["correct"] = (classes % outputs == given).astype(int)
        confidence = answers.confidence.float().numpy()[order]
        return columns | ({} if np.isnan(confidence).any() else {"probability": confidence})

    def statistics(self, count_cut: Callable[[list[str]], int | None]) -> dict[str, float]:
        counts = Counter[str]()
        for x in self._texts():
            if isinstance(x, Texts):
                counts.update(texts=len(x), texts_over_max_text_bytes=x.count_cut())
                for rows in blocks(len(x), x.width):
                    cut = count_cut(texts_of(rows_of_texts(x.strings[rows].tolist(), x.width)))
                    counts.update({} if cut is None else {"texts_over_max_tokens": cut})
        return dict(counts)

    def state_dict(self) -> dict[str, Any]:
        return {
            "preparation": self._preparation.to_dict(),
            "test_checksums": self._test_checksums,
            "test_markers": pack(self._test_markers),
        }
