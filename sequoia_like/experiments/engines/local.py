"""Worker processes on this machine, each of which makes one run after another."""

import gc
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from joblib import cpu_count

from sequoia_like.core.errors import WorkerFailed, WorkerLost, warn
from sequoia_like.core.switches import read_switches
from sequoia_like.experiments.engines.base import Engine, EngineOptions
from sequoia_like.experiments.engines.jobs import Job, Outcome, run_job
from sequoia_like.experiments.engines.placement import Gpu, Placement, measuring, named_gpus, survey
from sequoia_like.runs.children import Child, stop_children, tell_parent

T = TypeVar("T")
# How long a run trains before its peak on the GPU is believed.
_SECONDS_TO_MEASURE = 5.0


def _in_worker(function: Callable[[], T]) -> tuple[T, bool]:
    """With whether the worker is as good as new. It is not after a switch is set or CUDA starts."""
    import torch

    before, value = read_switches(), function()
    # A run's model and buffers hang in cycles.
    gc.collect()
    return value, read_switches() == before and not torch.cuda.is_initialized()


class LocalEngine(Engine):
    def __init__(self, options: EngineOptions, progress: bool = False) -> None:
        super().__init__(options, progress)
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, Child] = {}
        # A run's outcome or its peak on the GPU, and whether its worker can make another run.
        self._events: queue.SimpleQueue[tuple[Job, Outcome | int, bool]] = queue.SimpleQueue()
        self._idle: list[Child] = []
        self._placement = Placement([])

    def _new_worker(self, variables: Mapping[str, str] | None = None) -> Child:
        return Child(self.options.cpus_per_run or 1, has_own_runs=True, variables=variables)

    def prepare(self, plan: Callable[[], T]) -> T:
        self._idle.append(self._new_worker())
        value, is_reusable = self._idle[-1].call(partial(_in_worker, plan))
        if not is_reusable:
            stop_children([self._idle.pop()], at_once=True)
        return value

    def start(self, jobs: Sequence[Job]) -> None:
        cores = self.options.cpus_per_run or max(job.demands.cores for job in jobs)
        self._width = self.options.parallel_runs or max(1, cpu_count() // cores)
        on_gpu = [job for job in jobs if job.demands.uses_gpu]
        # A sweep comes here in each round, and keeps what it has measured.
        if on_gpu and not self._placement.gpus:
            self._placement = Placement(self._survey(on_gpu), self.options.gpus_per_run)
        for job in on_gpu:
            self._placement.check(job)
        if (needed := min(self._width, len(jobs)) * cores) > cpu_count():
            warn(f"The runs take {needed} cores at a time, and there are {cpu_count()}.")

    def _survey(self, jobs: Sequence[Job]) -> list[Gpu]:
        worker = self._new_worker()
        try:
            gpus: list[Gpu] = worker.call(partial(survey, named_gpus(jobs)))
            return gpus
        finally:
            stop_children([worker], at_once=True)

    def submit(self, job: Job) -> None:
        self._waiting.append(job)

    def next_outcome(self) -> tuple[Job, Outcome]:
        while True:
            self._start_what_fits()
            job, news, is_reusable = self._events.get()
            if not isinstance(news, Outcome):
                self._placement.note_peak(job, news)
                continue
            worker = self._running.pop(job)
            # Only the end of its process frees all that a run had of a GPU.
            if is_reusable and not job.demands.uses_gpu:
                self._idle.insert(0, worker)
            else:
                stop_children([worker], at_once=True)
            if not (job.demands.uses_gpu and self._placement.release(job, news)):
                return job, news
            self._waiting.appendleft(job)
            if self.progress:
                print(f"{job.title} lacked room on its GPU, and will get more.", file=sys.stderr)

    def _start_what_fits(self) -> None:
        """A run that waits for a GPU holds up no other."""
        for job in list(self._waiting):
            if len(self._running) >= self._width:
                return
            run = partial(run_job, job)
            if not job.demands.uses_gpu:
                worker = self._idle.pop(0) if self._idle else self._new_worker()
            elif (variables := self._placement.place(job)) is not None:
                # Never an idle one, in which CUDA may have chosen its GPUs already.
                worker = self._new_worker(variables)
                gpu = min(job.demands.named_gpus, default=0)
                run = partial(measuring, run, gpu, _SECONDS_TO_MEASURE, tell_parent)
            else:
                continue
            self._waiting.remove(job)
            self._running[job] = worker
            worker.start(partial(_in_worker, run))
            threading.Thread(target=self._watch, args=(job, worker), daemon=True).start()

    def _watch(self, job: Job, worker: Child) -> None:
        is_reusable = False
        try:
            outcome, is_reusable = worker.result(lambda peak: self._events.put((job, peak, False)))
        except (WorkerFailed, ValueError) as error:
            outcome = Outcome("lost" if isinstance(error, WorkerLost) else "failed", str(error))
        self._events.put((job, outcome, is_reusable))

    def close(self) -> None:
        stop_children([*self._idle, *self._running.values()])
