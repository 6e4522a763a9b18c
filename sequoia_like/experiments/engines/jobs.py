"""One run, as it is sent to a worker, and what comes back."""

import sys
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from sequoia_like.core.errors import OutOfMemory, SequoiaWarning, TrainingDiverged, UserError
from sequoia_like.core.options import coerce
from sequoia_like.experiments.experiment import Choices
from sequoia_like.methods.registry import METHODS, STRATEGIES
from sequoia_like.runs.directory import has_begun


@dataclass(frozen=True)
class Registered:
    """A worker has not run the script that registered these."""

    methods: dict[str, Any]
    strategies: dict[str, Any]
    environments: list[Any]


def registered(*of_runs: Mapping[str, Any]) -> Registered:
    """For the runs that have these options."""
    datasets, specs = [options.get("dataset", ()) for options in of_runs], []
    listed = [x for each in datasets for x in (each if isinstance(each, list | tuple) else [each])]
    makers = [next(iter(each), "") if isinstance(each, Mapping) else each for each in listed]
    if "gymnasium" in sys.modules:
        from sequoia_like.envs.packages import specs_for

        specs = specs_for(each for each in makers if isinstance(each, str) or callable(each))
    return Registered(dict(METHODS.added), dict(STRATEGIES.added), specs)


def register(known: Registered) -> None:
    METHODS.added |= known.methods
    STRATEGIES.added |= known.strategies
    for spec in known.environments:
        import_module("gymnasium").registry[spec.id] = spec


@dataclass(frozen=True, eq=False)
class Demands:
    """What a run needs of the machine that it lands on. Runs that are alike share one of these."""

    processes: int = 1
    cores: int = 1
    uses_gpu: bool = False
    # Those that its device names, as cuda:1 does. Empty if any will do.
    named_gpus: tuple[int, ...] = ()
    # Whether it is on the CPU only by default, although this machine has a GPU.
    overlooks_gpu: bool = False
    # The files and folders that it reads, by option. An item of a list is named as in `domains 0`.
    files: Mapping[str, Path] = field(default_factory=dict)
    data_dir: str | None = None


@dataclass(frozen=True, eq=False)
class Job:
    title: str
    # As a config file would give them.
    options: Mapping[str, Any]
    directory: Path
    demands: Demands
    classes: Registered = field(default_factory=registered)

    def options_with(self, copies: Mapping[Path, Path]) -> dict[str, Any]:
        """Its options, with the copy of each file that it reads in place of the original."""
        options = dict(self.options)
        for name, path in self.demands.files.items():
            option, _, position = name.partition(" ")
            if position:
                options[option] = coerce(option, options[option], list)
                options[option][int(position)] = copies[path]
            else:
                options[option] = copies[path]
        return options


@dataclass(frozen=True)
class Outcome:
    # `lost` is the worker's failure, not the run's.
    status: Literal["finished", "diverged", "failed", "lost"]
    cause: str = ""
    warnings: tuple[str, ...] = ()
    is_out_of_memory: bool = False


def run_job(job: Job) -> Outcome:
    register(job.classes)
    local = {"output_dir": job.directory, "resume": has_begun(job.directory)}
    status: Any = "finished"
    cause, is_out_of_memory = "", False
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SequoiaWarning)
        try:
            Choices({**job.options, **local}).build().run()
        except TrainingDiverged as error:
            status, cause = "diverged", str(error)
        except Exception as error:
            status, is_out_of_memory = "failed", isinstance(error, OutOfMemory)
            cause = str(error) if isinstance(error, UserError) else traceback.format_exc()
    messages = tuple(dict.fromkeys(str(w.message) for w in caught))
    return Outcome(status, cause.strip(), messages, is_out_of_memory)
