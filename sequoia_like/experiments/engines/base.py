"""What the engines have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeVar

from sequoia_like.core.errors import NoEffect, UserError, warn
from sequoia_like.core.options import Count, Index, Positive
from sequoia_like.experiments.engines.jobs import Demands, Job, Outcome
from sequoia_like.runs.idle_gpu import say_gpu_is_idle

T = TypeVar("T")
_ONLY_WITH = {"parallel_runs": "local", "ray_address": "ray"}


@dataclass(kw_only=True)
class EngineOptions:
    # Where runs are executed: local uses processes on this machine, and ray uses a Ray cluster.
    engine: Literal["local", "ray"] = "local"
    # The maximum number of parallel runs on the local engine. Unset: as many as the cores and the
    # GPUs' memory allow.
    parallel_runs: Count | None = None
    # The HOST:PORT of a Ray cluster to join, or auto. Unset: start a private cluster on the
    # loopback interface.
    ray_address: str | None = None
    # The CPU cores reserved for each run. This is also its number of threads, unless threads is
    # set. Unset: as many as threads needs.
    cpus_per_run: Count | None = None
    # The GPUs reserved for each run, such as 0.25 for four runs on each. Unset: on the local
    # engine, runs share a GPU if their measured memory fits; on Ray, 1 for each device of the run.
    gpus_per_run: Positive | None = None
    # How many times a run is resumed after its worker or node is lost. Unset: 0 on the local
    # engine, and 2 on Ray.
    retries: Index | None = None

    def __post_init__(self) -> None:
        for option, engine in _ONLY_WITH.items():
            if getattr(self, option) is not None and self.engine != engine:
                raise NoEffect(option, f"without the engine {engine}")
        if (gpus := self.gpus_per_run or 1) > 1 and gpus % 1:
            raise UserError(f"gpus_per_run must be a whole number if it is above 1, not {gpus}.")

    def check_effect(self, demands: Iterable[Demands]) -> None:
        """Given all runs, finished or not, so that a command which once worked can be repeated."""
        if self.gpus_per_run and not any(each.uses_gpu for each in demands):
            raise NoEffect("gpus_per_run", "unless device is cuda")


class Engine(ABC):
    usual_retries: ClassVar[int] = 0
    # Whether the runs take place on the machine that plans them.
    is_here: ClassVar[bool] = True

    def __init__(self, options: EngineOptions, progress: bool = False) -> None:
        self.options, self.progress = options, progress

    def prepare(self, plan: Callable[[], T]) -> T:
        """Call a function that needs torch, and this machine's files."""
        return plan()

    def start(self, jobs: Sequence[Job]) -> None:
        """Get ready for these jobs, or refuse them."""

    @abstractmethod
    def submit(self, job: Job) -> None: ...

    @abstractmethod
    def next_outcome(self) -> tuple[Job, Outcome]:
        """Wait for any job to end."""

    def close(self) -> None:
        """Stop what still runs."""

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Outcome]]:
        retries = self.usual_retries if self.options.retries is None else self.options.retries
        retries_left = dict.fromkeys(jobs, retries)
        is_on_cpu = not any(job.demands.uses_gpu for job in jobs)
        if self.progress and is_on_cpu and any(job.demands.overlooks_gpu for job in jobs):
            say_gpu_is_idle()
        if jobs:
            self.start(jobs)
        for job in jobs:
            self.submit(job)
        while retries_left:
            job, outcome = self.next_outcome()
            if outcome.status == "lost" and retries_left[job]:
                warn(f"{job.title} is tried again. {outcome.cause}")
                retries_left[job] -= 1
                self.submit(job)
            else:
                del retries_left[job]
                yield job, outcome
