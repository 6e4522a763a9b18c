"""Which of this machine's GPUs a run gets, and when several runs share one.

Each run claims memory on its GPU. The claim is bookkeeping, and no limit: a run that outgrows it
may run out of memory, or make another do so, and that run is then resumed with a larger claim.
"""

import math
import os
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from sequoia_like.core.errors import UserError
from sequoia_like.experiments.engines.jobs import Demands, Job, Outcome
from sequoia_like.runs.progress import listening

GIB = 2**30
_VISIBLE = "CUDA_VISIBLE_DEVICES"
# CUDA's context and kernels, which torch's allocator does not count.
_CONTEXT = GIB
# Later tasks add replayed rows, teachers and heads. A finished run has shown all that.
_HEADROOM_EARLY, _HEADROOM_FINISHED = 2.0, 1.25
# GPUs of one model never have quite the same memory free.
_NEARLY = 0.9
# What CUDA says to a second process in the compute mode "exclusive process".
_TAKEN = "busy or unavailable"


@dataclass(frozen=True)
class Gpu:
    # As CUDA_VISIBLE_DEVICES names it: by a number or a UUID.
    name: str
    # In bytes, before the first run.
    free: int
    total: int


def survey(wanted: Collection[int] | None) -> list[Gpu]:
    """The visible GPUs, of which only the `wanted` are touched. This starts CUDA."""
    import torch

    # Until then the count is NVML's, which can include GPUs that CUDA cannot use.
    torch.cuda.init()
    listed, gpus = os.environ.get(_VISIBLE), []
    for index in range(torch.cuda.device_count()):
        try:
            memory = torch.cuda.mem_get_info(index) if wanted is None or index in wanted else (0, 0)
        except RuntimeError:
            # Another program has filled it, or has it to itself.
            memory = (0, 0)
        gpus.append(Gpu(listed.split(",")[index].strip() if listed else str(index), *memory))
    return gpus


def named_gpus(jobs: Sequence[Job]) -> set[int] | None:
    """The GPUs that these jobs name, or None if one of them takes any."""
    named = [job.demands.named_gpus for job in jobs if job.demands.uses_gpu]
    return {index for own in named for index in own} if all(named) else None


def measuring(
    run: Callable[[], Outcome], gpu: int, seconds: float, report: Callable[[int], None]
) -> Outcome:
    """In a worker: `report` the run's peak once it has trained for `seconds`, and as that rises."""
    import torch

    due: float | None = None
    reported = -1

    def measure() -> None:
        nonlocal reported
        # The allocator's own count: the GPU is neither asked nor waited for.
        if (peak := torch.cuda.max_memory_reserved(gpu)) > reported:
            report(reported := peak)

    def on_step() -> None:
        nonlocal due
        if due is None:
            # Loading data and the first evaluation say little about training.
            due = time.monotonic() + seconds
        elif time.monotonic() >= due:
            due = time.monotonic() + 1
            measure()

    with listening(on_step):
        outcome = run()
    # An early failure would pass for a small run.
    if reported >= 0 or outcome.status == "finished":
        measure()
    return outcome


@dataclass
class _Seat:
    gpus: list[int]
    has_shared: bool = False


class Placement:
    """Runs with the same `Demands` are of a kind: the seeds of a method, or a sweep's trials."""

    def __init__(self, gpus: Sequence[Gpu], gpus_per_run: float | None = None) -> None:
        self.gpus, self._per_run = gpus, gpus_per_run
        self._seats: dict[Job, _Seat] = {}
        self._peaks: dict[Demands, int] = {}
        self._finished: set[Demands] = set()
        # The least that a run claims after it has run out of memory.
        self._floors: dict[Job, float] = {}
        self._exclusive: set[int] = set()

    def check(self, job: Job) -> None:
        needed = max(job.demands.named_gpus, default=self._count(job) - 1) + 1
        if needed > len(self.gpus):
            raise UserError(f"{job.title} needs {needed} GPUs, and there are {len(self.gpus)}.")

    def place(self, job: Job) -> dict[str, str] | None:
        """Seat the job, and give the variables that its worker needs. None if it has to wait."""
        roomiest = self._roomiest(job)
        fitting = [gpu for gpu in self._candidates(job) if self._fits(job, gpu, gpu in roomiest)]
        if len(fitting) < self._count(job):
            return None
        fitting.sort(key=lambda gpu: (len(self._runs_on(gpu)), -self._left(gpu)))
        seat = self._seats[job] = _Seat(sorted(fitting[: self._count(job)]))
        if len(together := self._runs_on(seat.gpus[0])) > 1:
            for each in together:
                self._seats[each].has_shared = True
        if job.demands.named_gpus:
            return {}
        # The run knows its GPU as the first, so nothing that it records depends on which it got.
        return {_VISIBLE: ",".join(self.gpus[gpu].name for gpu in seat.gpus)}

    def note_peak(self, job: Job, peak: int) -> None:
        self._peaks[job.demands] = max(peak, self._peaks.get(job.demands, 0))

    def release(self, job: Job, outcome: Outcome) -> bool:
        """Returns whether the run lacked room that it can have next time."""
        seat = self._seats.pop(job)
        if outcome.status == "finished":
            self._finished.add(job.demands)
        if seat.has_shared and _TAKEN in outcome.cause:
            self._exclusive.update(seat.gpus)
            return True
        if not outcome.is_out_of_memory:
            return False
        if not seat.has_shared and {*seat.gpus} <= self._roomiest(job):
            return False
        # A run that had a small GPU to itself needs more than all of that.
        had = min(self._need(job, g) if seat.has_shared else self.gpus[g].free for g in seat.gpus)
        self._floors[job] = 2 * max(had, self._floors.get(job, 0), _CONTEXT)
        return True

    def _count(self, job: Job) -> int:
        demands = job.demands
        return len(demands.named_gpus) or max(demands.processes, math.ceil(self._per_run or 1))

    def _candidates(self, job: Job) -> Sequence[int]:
        return job.demands.named_gpus or range(len(self.gpus))

    def _roomiest(self, job: Job) -> set[int]:
        """The best that the job can get. On these it may try alone, however much it needs."""
        free = {gpu: self.gpus[gpu].free for gpu in self._candidates(job)}
        enough = _NEARLY * sorted(free.values())[-self._count(job)]
        return {gpu for gpu in free if free[gpu] >= enough}

    def _runs_on(self, gpu: int) -> list[Job]:
        return [job for job, seat in self._seats.items() if gpu in seat.gpus]

    def _need(self, job: Job, gpu: int) -> float:
        kind = job.demands
        if self._per_run is not None:
            need = min(self._per_run, 1) * self.gpus[gpu].free
        elif kind in self._peaks:
            headroom = _HEADROOM_FINISHED if kind in self._finished else _HEADROOM_EARLY
            need = headroom * self._peaks[kind] + _CONTEXT
        else:
            need = self.gpus[gpu].total / 2
        # Whole bytes, so that ten tenths fit.
        return int(max(need, self._floors.get(job, 0)))

    def _wants_it_all(self, job: Job) -> bool:
        # Ranks wait for each other in every step, so one that shared would slow them all.
        return job.demands.processes > 1 or (self._per_run or 0) >= 1

    def _left(self, gpu: int) -> float:
        """The memory that no run claims. A run of unknown size claims all that there is."""
        runs = self._runs_on(gpu)
        for job in runs:
            is_unknown = self._per_run is None and job.demands not in self._peaks
            if is_unknown or self._wants_it_all(job) or gpu in self._exclusive:
                return -math.inf
        return self.gpus[gpu].free - sum(self._need(job, gpu) for job in runs)

    def _fits(self, job: Job, gpu: int, is_roomiest: bool) -> bool:
        is_empty = not self._runs_on(gpu)
        if is_empty and is_roomiest:
            return True
        if self.gpus[gpu].free < _CONTEXT or (self._wants_it_all(job) and not is_empty):
            return False
        return self._need(job, gpu) <= self._left(gpu)
