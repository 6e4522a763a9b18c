"""Timing a stretch of a run's steps, in the same way on every side."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook


@dataclass(frozen=True)
class Window:
    """Of a run's `total` steps, those from the end of step `start` to the end of step `stop`."""

    start: int
    stop: int
    total: int
    # The steps in what is reported, such as an epoch.
    unit: int = 1

    def __post_init__(self) -> None:
        if not 0 < self.start < self.stop <= self.total:
            raise ValueError(f"A run of {self.total} steps is too short to be timed.")


@dataclass(frozen=True)
class Timing:
    # For one unit of the window.
    seconds: float
    # All that came before the window, with any compilation and capture.
    warm_up_seconds: float
    # The accuracy or the return at the end of the run.
    result: float
    notes: tuple[str, ...] = ()


class Stopwatch:
    """It waits for the device at the window's two edges, and nowhere else."""

    def __init__(self, window: Window, device: torch.device | str) -> None:
        self._window, self._device = window, torch.device(device)
        self._steps, self._times = 0, [time.perf_counter()]

    def count(self) -> None:
        """Call it after each step."""
        self._steps += 1
        if self._steps in (self._window.start, self._window.stop):
            if self._device.type == "cuda":
                torch.cuda.synchronize(self._device)
            self._times.append(time.perf_counter())

    @contextmanager
    def counting_optimiser_steps(self) -> Iterator[None]:
        with register_optimizer_step_post_hook(lambda *_: self.count()):
            yield

    def timing(self, result: float, notes: tuple[str, ...] = ()) -> Timing:
        window = self._window
        if self._steps != window.total:
            raise RuntimeError(f"The run took {self._steps} steps, and not {window.total}.")
        began, start, stop = self._times
        seconds = (stop - start) * window.unit / (window.stop - window.start)
        return Timing(seconds, start - began, result, notes)
