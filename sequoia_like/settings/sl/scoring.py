"""Scoring a method's answers on the test or validation samples, by task and pooled."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from torch import Tensor

from sequoia_like.core.metrics import Metrics
from sequoia_like.core.results.pooled import ACCURACY
from sequoia_like.settings.sl.stream import Picks, picks_of, score
from sequoia_like.settings.source import Answers


class ScoredSamples:
    """The samples of one evaluation: all those of each task, or its first `subset`."""

    def __init__(
        self,
        by_task: Sequence[Picks],
        subset: int | None,
        is_shared: bool,
        rng: np.random.Generator,
    ) -> None:
        taken = [picks[:subset] for picks in by_task]
        picks = np.concatenate(taken)
        places = np.arange(len(picks))
        if is_shared:
            # A sample of several tasks is predicted once. No method is shown its task.
            rows, places = np.unique(picks[:, 0], return_inverse=True)
            picks = picks_of(rows, 0)
        # Tasks are mixed, so that neither a batch nor a position in it gives the task away.
        order = rng.permutation(len(picks))
        self.picks = picks[order]
        ends = np.cumsum([len(each) for each in taken[:-1]], dtype=int)
        self._of_task = [np.sort(own) for own in np.split(order.argsort()[places], ends)]
        # A sample of a subset stands for several, so that a large task keeps its weight.
        self._weights = np.full(len(picks), np.inf)
        for own, whole in zip(self._of_task, by_task, strict=True):
            self._weights[own] = np.minimum(self._weights[own], len(whole) / max(1, len(own)))

    def keep(self, tasks: Collection[int], others: np.ndarray) -> None:
        """Drop all but these tasks' samples and those that `others` marks.

        The rest keep their order and their weights, so the scores do not change.
        """
        kept = self.of_tasks(tasks) | others
        places = kept.cumsum() - 1
        self.picks, self._weights = self.picks[kept], self._weights[kept]
        self._of_task = [
            places[own] if task in tasks else own[:0] for task, own in enumerate(self._of_task)
        ]

    def scores(self, answers: Answers, y: Tensor) -> list[Metrics | None]:
        return [score(answers.y_pred[own], y[own]) if len(own) else None for own in self._of_task]

    def of_tasks(self, tasks: Iterable[int]) -> np.ndarray:
        """A mask of the samples of these tasks."""
        mask = np.zeros(len(self.picks), dtype=bool)
        for task in tasks:
            mask[self._of_task[task]] = True
        return mask

    def pooled(self, answers: Answers, y: Tensor, counts: np.ndarray) -> dict[str, float]:
        """Each classifier's accuracy on the samples that `counts` marks; NaN if there are none."""
        weights, accuracies = self._weights[counts], {}
        for name, guesses in {ACCURACY: answers.y_pred[:, None], **answers.guesses}.items():
            hits = (guesses == y[:, None]).any(1).numpy()[counts]
            accuracies[name] = float(np.average(hits, weights=weights)) if len(hits) else np.nan
        return accuracies
