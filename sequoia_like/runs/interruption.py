"""Turning Ctrl-C and SIGTERM into a stop at the next point where a checkpoint can be written."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interruption:
    """With `deferred`, the first signal only sets `pending`. Any other stops the run at once."""

    def __init__(self, deferred: bool) -> None:
        self.pending: int | None = None
        self._deferred = deferred
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._earlier[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        is_first, self.pending = self.pending is None, number
        if not (is_first and self._deferred):
            self.stop_if_pending()

    def stop_if_pending(self) -> None:
        if self.pending == signal.SIGINT:
            raise KeyboardInterrupt
        if self.pending is not None:
            raise SystemExit(128 + self.pending)
