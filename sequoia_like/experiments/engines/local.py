"""Worker processes on this machine, each of which makes one run after another."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from joblib import cpu_count

from sequoia_like.core.errors import WorkerFailed, WorkerLost, warn
from sequoia_like.experiments.engines.base import Engine, EngineOptions
from sequoia_like.experiments.engines.jobs import Job, Outcome, run_job
from sequoia_like.runs.children import Child, dismiss, thread_limits

T = TypeVar("T")
_IMPORTS = ("sequoia_like.settings.launch", "sequoia_like.methods.baseline.method")


class LocalEngine(Engine):
    def __init__(self, options: EngineOptions, most_runs: int) -> None:
        super().__init__(options)
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, Child] = {}
        self._ended: queue.SimpleQueue[tuple[Job, Outcome]] = queue.SimpleQueue()
        self._width = options.parallel_runs or max(1, cpu_count() // (options.cpus_per_run or 1))
        # The second imports torch while the first plans. How many more fit follows from the plan.
        self._idle = [self._new_worker() for _ in range(min(self._width, most_runs, 2))]

    def _new_worker(self) -> Child:
        return Child(thread_limits(self.options.cpus_per_run or 1), _IMPORTS)

    def prepare(self, plan: Callable[[], T]) -> T:
        return self._idle[0].call(plan)

    def start(self, jobs: Sequence[Job]) -> None:
        cores = self.options.cpus_per_run or max(job.demands.cores for job in jobs)
        on_gpu = any(job.demands.uses_gpu for job in jobs)
        self._width = self.options.parallel_runs or (1 if on_gpu else max(1, cpu_count() // cores))
        if (needed := min(self._width, len(jobs)) * cores) > cpu_count():
            warn(f"The runs take {needed} cores at a time, and there are {cpu_count()}.")

    def submit(self, job: Job) -> None:
        self._waiting.append(job)

    def next_outcome(self) -> tuple[Job, Outcome]:
        while self._waiting and len(self._running) < self._width:
            job = self._waiting.popleft()
            worker = self._running[job] = self._idle.pop(0) if self._idle else self._new_worker()
            worker.start(partial(run_job, job))
            threading.Thread(target=self._watch, args=(job, worker), daemon=True).start()
        job, outcome = self._ended.get()
        worker = self._running.pop(job)
        if outcome.status == "lost":
            dismiss([worker], at_once=True)
        else:
            self._idle.insert(0, worker)
        return job, outcome

    def _watch(self, job: Job, worker: Child) -> None:
        try:
            outcome = worker.result()
        except (WorkerFailed, ValueError) as error:
            outcome = Outcome("lost" if isinstance(error, WorkerLost) else "failed", str(error))
        self._ended.put((job, outcome))

    def close(self) -> None:
        dismiss([*self._idle, *self._running.values()])
