"""What a supervised run and its extensions share: validating, scoring and what is saved."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.batch_sizes import evaluation_batch_size
from sequoia_like.core.config import Config
from sequoia_like.core.errors import ProtocolError
from sequoia_like.core.seeding import derive_seed, numpy_generator
from sequoia_like.core.spaces import flat_size
from sequoia_like.core.text import rows_of_texts, takes_tokens, texts_of
from sequoia_like.runs.runtime import resolve_device
from sequoia_like.settings.sl.batches import Batches
from sequoia_like.settings.sl.data import blocks
from sequoia_like.settings.sl.preparation import Preparation
from sequoia_like.settings.sl.scoring import ScoredSamples
from sequoia_like.settings.sl.stream import Picks, ShuffledStream
from sequoia_like.settings.sl.texts import Texts
from sequoia_like.settings.source import Answers, Evaluation, Moment, Predictor, Stream, TaskSource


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

    @property
    @abstractmethod
    def _test_checksums(self) -> list[int | None]:
        """By these an extension knows each task's test samples again."""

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
        given = [predict(observations).map(torch.clone) for observations, _ in batches]
        if len({tuple(each.guesses) for each in given}) > 1:
            raise ProtocolError("Within one evaluation, every answer needs the same classifiers.")
        answers, y = Answers.cat(given), self._y[self._scored_part][scored.picks[:, 0]]

        def pooled(row: int, step: int | None) -> dict[str, float]:
            # An accuracy on some of the tasks would pass for that on all.
            if self.labels is None or not all(map(len, self._scored)):
                return {}
            return scored.pooled(answers, y, self._met(scored, row, step))

        return Evaluation(scored.scores(answers, y), pooled)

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
        return {"preparation": self._preparation.to_dict(), "test_checksums": self._test_checksums}
