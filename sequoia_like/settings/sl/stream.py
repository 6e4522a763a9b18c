"""Batches of supervised data."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from torch import Tensor

from sequoia_like.core.batch import Observations, Rewards
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.metrics import ClassificationMetrics, RegressionMetrics
from sequoia_like.core.transfers import on_host
from sequoia_like.settings.source import Repeatable, Stream

# An [n, 2] array: for each row of a stream, its sample's index and its task.
Picks = np.ndarray
# Given rows and a batch size, it gives their batches in turn, so that it can read ahead.
Fetch = Callable[[Picks, int], Iterator[tuple[Observations, Rewards]]]


def picks_of(rows: np.ndarray, task: int) -> Picks:
    return np.stack([rows, np.full_like(rows, task)], 1)


def score(y_pred: Tensor, y: Tensor) -> ClassificationMetrics | RegressionMetrics:
    kind = RegressionMetrics if y.is_floating_point() else ClassificationMetrics
    return kind.from_predictions(y_pred, y)


def switching(visits: Sequence[Picks], rng: np.random.Generator) -> tuple[Picks, np.ndarray]:
    """The visits one after another, and the positions at which a new one starts."""
    picks = np.concatenate([visit[rng.permutation(len(visit))] for visit in visits])
    return picks, np.cumsum([len(visit) for visit in visits[:-1]])


def drifting(visits: Sequence[Picks], rng: np.random.Generator) -> tuple[Picks, np.ndarray]:
    """The visits blended linearly, and the positions halfway through each blend.

    Visit i is spread in a triangle around time i + 1/2, where it is pure. Folding the outer
    triangles back keeps the first and the last half-visit pure.
    """
    end = len(visits)
    times = np.concatenate(
        [rng.triangular(i - 0.5, i + 0.5, i + 1.5, len(visit)) for i, visit in enumerate(visits)]
    )
    times = end - np.abs(end - np.abs(times))
    order = np.argsort(times)
    return np.concatenate(visits)[order], np.searchsorted(times[order], np.arange(1, end))


class _BatchStream(Stream):
    def __init__(self, picks: Picks, fetch: Fetch, batch_size: int, monitored: bool) -> None:
        self.batch_size = batch_size
        self._picks = picks
        self._fetch = fetch
        self._monitored = monitored
        self._batches: Iterator[tuple[Observations, Rewards]] | None = None

    def __len__(self) -> int:
        return -(-len(self._picks) // self.batch_size)

    def _picks_of_pass(self) -> Picks:
        return self._picks

    def close(self) -> None:
        self._batches = None

    def request(self) -> tuple[Observations, Rewards | None]:
        if self._batches is None:
            self._batches = self._fetch(
                self._picks_of_pass()[self.position * self.batch_size :], self.batch_size
            )
        observations, self._rewards = next(self._batches)
        self.position += 1
        self.steps += 1
        return observations, None if self._monitored else self._rewards

    def respond(self, actions: Tensor) -> Rewards:
        if self._monitored:
            self.online = score(actions, on_host(self._rewards.y)) + (self.online or 0)
        return self._rewards


class ShuffledStream(_BatchStream, Repeatable):
    """Any number of passes, each in a new order."""

    def __init__(
        self, picks: Picks, fetch: Fetch, batch_size: int, monitored: bool, seed: int
    ) -> None:
        super().__init__(picks, fetch, batch_size, monitored)
        self._seed = seed

    def begin_pass(self) -> None:
        if self.online is not None:
            warn("The online score includes a second pass, over samples whose labels are known.")
        self.passes += 1
        self.position = 0
        self._batches = None

    def _picks_of_pass(self) -> Picks:
        rng = np.random.default_rng([self._seed, self.passes - 1])
        return self._picks[rng.permutation(len(self._picks))]

    def all_samples(self) -> tuple[Observations, Rewards]:
        if self._monitored:
            raise UserError(
                "The method reads a task's samples before it trains on them, but "
                "monitor_training_performance withholds their labels."
            )
        observations, rewards = zip(*self._fetch(self._picks, self.batch_size), strict=True)
        return Observations.cat(observations), Rewards.cat(rewards)

    def skip(self) -> None:
        self._batches = None
        self.position += 1
        self.steps += 1


class SinglePassStream(_BatchStream):
    """One pass over all tasks. Batches run across the hidden boundaries."""

    def __init__(
        self, picks: Picks, fetch: Fetch, batch_size: int, monitored: bool, boundaries: np.ndarray
    ) -> None:
        super().__init__(picks, fetch, batch_size, monitored)
        self.budget = len(self)
        self._boundaries = boundaries
        if (np.diff(boundaries // batch_size, prepend=0) == 0).any():
            warn(
                f"A whole task falls within one batch of {batch_size}, so its row of the transfer "
                "matrix is scored before it was trained on. Lower batch_size."
            )

    def boundaries_passed(self) -> int:
        return int(np.searchsorted(self._boundaries, (self.position + 1) * self.batch_size))
