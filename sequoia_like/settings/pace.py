"""How much of a run is done, for `sequoia-like status`."""

import time
from typing import Any

import numpy as np

from sequoia_like.core.method import Method
from sequoia_like.settings.scoreboard import Scoreboard
from sequoia_like.settings.source import Stream, TaskSource


class Pace:
    """It is read from another thread, so it changes nothing."""

    def __init__(
        self, source: TaskSource, method: Method, board: Scoreboard, fits: int, references: int
    ) -> None:
        self._source, self._method, self._board = source, method, board
        sizes = [task.get("train_samples", 1) for task in source.describe_tasks()]
        by_visit = [sum(sizes) if task is None else sizes[task] for task in source.visits]
        # Each fit's work, and then that of the reference runs.
        self._work = [*(by_visit if len(by_visit) == fits else [1] * fits), *[1] * references]
        self._began = time.monotonic() - sum(board.seconds.values())
        self._stream: tuple[int, Stream] | None = None

    def follow(self, fit: int, stream: Stream) -> None:
        self._stream = fit, stream

    def _option(self, name: str) -> int:
        value = getattr(self._method.hparams, name, None)
        return value if isinstance(value, int) else 0

    def _work_by_epochs(self) -> list[float]:
        first, later = self._option("first_task_epochs"), self._option("max_epochs")
        factor = first / later if first and later and not self._option("max_steps") else 1
        return [factor * self._work[0], *self._work[1:]]

    def _share_of(self, stream: Stream) -> float:
        option = self._option
        first_epochs = 0 if self._board.fits else option("first_task_epochs")
        by_epochs = option("max_epochs") and (first_epochs or option("max_epochs")) * len(stream)
        by_updates = option("max_steps") // (option("updates_per_batch") or 1)
        steps = min(filter(None, (by_epochs, by_updates)), default=stream.passes * len(stream))
        return min(1, stream.steps / max(1, stream.budget or steps))

    def _latest_score(self) -> float | None:
        board = self._board
        row, scores = len(board.rows) - 1, board.rows[-1] if len(board.rows) else None
        if board.last_curve_step > max(board.row_steps, default=0):
            row, scores = int(board.curve[-1, 1]), board.curve[-1, 2:]
        score = np.nan if scores is None else scores[sorted(self._source.begun(row))].mean()
        return None if np.isnan(score) else float(score)

    def progress(self) -> dict[str, Any]:
        board, fits, work = self._board, self._board.fits, self._work_by_epochs()
        done = float(sum(work[: fits + len(board.reference_auc)]))
        if self._stream is not None and self._stream[0] == fits:
            done += work[fits] * self._share_of(self._stream[1])
        return {
            "done": done / sum(work),
            "rows": len(board.rows),
            "all_rows": len(self._source.visits),
            "seconds": time.monotonic() - self._began,
            "score": self._latest_score(),
            "objective_name": None if board.latest is None else board.latest.name,
        }
