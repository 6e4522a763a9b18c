"""What surrounds the protocol: a run's seeds, switches, lock, threads, data and processes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch

from sequoia_like.core import ranks
from sequoia_like.core.absence import RecordedOptions
from sequoia_like.core.config import Config
from sequoia_like.core.errors import NotApplicable, UserError, warn
from sequoia_like.core.method import Method
from sequoia_like.core.results.results import Results
from sequoia_like.core.seeding import derive_seed, seeded_globals
from sequoia_like.core.switches import kept_switches
from sequoia_like.runs import distributed
from sequoia_like.runs.directory import claimed
from sequoia_like.runs.idle_gpu import has_gpu, say_gpu_is_idle
from sequoia_like.runs.runtime import flushing_denormals, resolve_device, torch_threads
from sequoia_like.runs.trackers import check_trackers
from sequoia_like.settings.definition import Definition
from sequoia_like.settings.extension import ExtendedRun, extended_source
from sequoia_like.settings.out_of_memory import explaining_memory
from sequoia_like.settings.protocol import Run
from sequoia_like.settings.resolved import using_options
from sequoia_like.settings.source import TaskSource

# All that a rank other than the first needs: it neither writes nor logs.
_KEPT_BY_FOLLOWERS = (
    "seed",
    "threads",
    "data_dir",
    "evaluate_on",
    "evaluate_tasks",
    "eval_batch_size",
    "eval_every",
    "eval_subset",
)


def launch(
    setting: Definition, method: Method, config: Config, make_run: Callable[..., Run] = Run
) -> Results:
    _check(setting, method, config)
    if method._has_learned and not config.resume and config.extends is None:
        warn(
            f"{method.name} has been trained, but apply starts afresh, without what it has "
            "learned. To go on from a stored run, use extend_run or `sequoia-like extend`."
        )
    method._has_learned = False
    if config.extends is not None:
        if method.processes() > 1:
            raise UserError("An extension runs in one process. Set trainer_options to none.")
        make_run = ExtendedRun
    size, outer = method.processes(), distributed.under_torchrun()
    _check_processes(method, outer)
    if config.threads is None:
        # RL batches are too small for a second thread to pay.
        share = max(1, torch.get_num_threads() // (1 if outer else size))
        config = replace(config, threads=1 if setting.assumptions.kind == "rl" else share)
    assert config.threads is not None
    if outer is not None:
        with distributed.joining(distributed.with_device(outer, config.device)):
            return (_follow if outer.rank else _run)(setting, method, config)
    if size == 1:
        return _run(setting, method, config, make_run=make_run)
    follow = partial(_follow, setting, method, replace(config, loggers=()))
    return _run(
        setting, method, config, distributed.leading(size, config.device, config.threads, follow)
    )


def dry_run(
    setting: Definition, source: TaskSource, method: Method, config: Config
) -> RecordedOptions:
    """Raise what a run would raise before training, and return its effective options."""
    _check(setting, method, config)
    if config.extends is not None:
        raise UserError("extends is for a single run, and not for a study or a sweep.")
    with explaining_memory(setting, method, config), _prepared(setting, config):
        return Run(setting, source, method, config).configure()


def _check(setting: Definition, method: Method, config: Config) -> None:
    if not isinstance(method, Method):
        raise UserError(f"apply needs a Method object, such as make_method('er'), not {method!r}.")
    method.check_setting(type(setting))
    check_trackers(config)
    if method.processes() > 1 and setting.assumptions.kind == "rl":
        raise NotApplicable(f"{method.name} cannot run distributed in RL: DDP is for SL settings.")


def _check_processes(method: Method, outer: ranks.Place | None) -> None:
    options = getattr(method.hparams, "trainer_options", None) or {}
    if outer is None and int(options.get("num_nodes", 1)) > 1:
        raise UserError("num_nodes needs torchrun, which starts the processes on each node.")
    if outer is not None and outer.size != method.processes():
        raise UserError(
            f"torchrun started {outer.size} processes, but {method.name} runs in "
            f"{method.processes()}. Only a method whose trainer_options have that many devices "
            "can run distributed."
        )


@contextmanager
def _prepared(setting: Definition, config: Config) -> Iterator[None]:
    with (
        kept_switches(),
        seeded_globals(derive_seed(config.seed, "globals"), resolve_device(config.device)),
        torch_threads(config.threads or 1),
        flushing_denormals() if setting.assumptions.kind == "rl" else nullcontext(),
    ):
        yield


def _make_source(setting: Definition, config: Config) -> TaskSource:
    is_extension = config.extends is not None
    return extended_source(setting, config) if is_extension else setting.make_source(config)


def _run(
    setting: Definition,
    method: Method,
    config: Config,
    others: AbstractContextManager[None] | None = None,
    make_run: Callable[..., Run] = Run,
) -> Results:
    if config.device == "cpu" and config.progress and has_gpu():
        say_gpu_is_idle()
    with (
        explaining_memory(setting, method, config),
        using_options(setting, method, config),
        _prepared(setting, config),
        nullcontext() if config.output_dir is None else claimed(config.output_dir, config.resume),
        closing(_make_source(setting, config)) as source,
        # After the data, which is then downloaded once.
        others or nullcontext(),
    ):
        return make_run(setting, source, method, config).run()


def _follow(setting: Definition, method: Method, config: Config) -> Results:
    kept = {name: getattr(config, name) for name in _KEPT_BY_FOLLOWERS}
    return _run(setting, method, Config(**kept, device=str(ranks.place().device), progress=False))
