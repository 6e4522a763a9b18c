"""Making and running Lightning's Trainer."""

import inspect
import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, EarlyStopping, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import MixedPrecision, Precision
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
)
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.strategies import SingleDeviceStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from pytorch_lightning.utilities.model_helpers import is_overridden

from sequoia_like.core import ranks
from sequoia_like.core.errors import UserError
from sequoia_like.core.options import refuse_unknown
from sequoia_like.methods.driver.lightning.callbacks import (
    callbacks_in,
    for_phases,
    forget_best_score,
    left_as_found,
)
from sequoia_like.methods.driver.lightning.ddp import PLACEMENT, ddp_arguments, processes_asked
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.runner import EncoderRunner
from sequoia_like.runs.trackers import tell_lightning_the_rank

# Trainer arguments that would be ignored or would fight the driver, and what to use instead.
_OWNED_BY_DRIVER = {
    "max_epochs": "the option max_epochs",
    "min_epochs": "the option max_epochs",
    "max_steps": "the option max_steps",
    "min_steps": "the option max_steps",
    "limit_train_batches": "the option max_steps",
    "overfit_batches": "the option max_steps",
    "fast_dev_run": "the option max_steps",
    "gradient_clip_val": "the option max_grad_norm",
    "gradient_clip_algorithm": "the option max_grad_norm",
    "accumulate_grad_batches": "a larger batch_size",
    "val_check_interval": "the option validate_every",
    "check_val_every_n_epoch": "the option validate_every",
    "limit_val_batches": "the option val_fraction",
    "num_sanity_val_steps": "the evaluation before training",
    "limit_test_batches": "the option eval_subset",
    "limit_predict_batches": "the option eval_subset",
    "reload_dataloaders_every_n_epochs": "nothing: each epoch is reshuffled",
}
_UPDATE_HOOKS = (
    *("manual_backward", "on_before_backward", "backward", "on_after_backward"),
    "on_before_optimizer_step",
)
# Advice that does not apply to a Trainer that iterates steps in place of data.
_IDLE_WARNINGS = (
    r".*but have no `val_dataloader`",
    r".*is smaller than the logging interval",
    r".*module\(s\) in eval mode",
    r"Checkpoint directory .* exists and is not empty",
    r".*It is recommended to use `self.log",
    r".*find_unused_parameters=True was specified",
    r"GPU available but not used",
    r".*`isinstance\(treespec, LeafSpec\)` is deprecated",
)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for message in _IDLE_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


class DriverCallback(Callback):
    """A callback of the driver's own, as opposed to a user's."""


class _KeepSigterm(DriverCallback):
    """Lightning's own handler would exit before the protocol could write a checkpoint."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        if callable(self._handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)


class _LossScaling(MixedPrecision):
    """Only the encoder runs in float16, and its runner sees to that."""

    def autocast_context_manager(self) -> Any:
        return nullcontext()


def _plugins(given: Any) -> list[Any]:
    plugins = list(given) if isinstance(given, list | tuple) else [given] if given else []
    if any(isinstance(plugin, SLURMEnvironment) for plugin in plugins):
        raise UserError("Lightning's Slurm handling is off: a run saves and resumes by itself.")
    has_environment = any(isinstance(plugin, ClusterEnvironment) for plugin in plugins)
    # One process, whatever a surrounding job says.
    return plugins if has_environment else [*plugins, LightningEnvironment()]


class TrainerFactory:
    """Makes a Trainer for each fit, from the user's `trainer_options`."""

    def __init__(self, options: Mapping[str, Any] | None, device: torch.device) -> None:
        options = dict(options or {})
        refuse_unknown(options, inspect.signature(Trainer).parameters, "trainer_options")
        for name in options.keys() & _OWNED_BY_DRIVER.keys():
            raise UserError(f"trainer_options cannot set {name}. Use {_OWNED_BY_DRIVER[name]}.")
        self._is_distributed = processes_asked(options) > 1
        if self._is_distributed:
            if "plugins" in options:
                raise UserError("trainer_options cannot set plugins on several devices.")
            # The protocol has started the processes, and `make` places each Trainer among them.
            options = {name: value for name, value in options.items() if name not in PLACEMENT}
        self.callbacks = callbacks_in(options)
        options.pop("callbacks", None)
        options["plugins"] = _plugins(options.get("plugins"))
        loggers = options.get("logger") or []
        for name, kind, given in (
            ("callbacks", Callback, self.callbacks),
            ("logger", Logger | bool, loggers),
        ):
            if not all(
                isinstance(item, kind)
                for item in (given if isinstance(given, list | tuple) else [given])
            ):
                raise UserError(
                    f"trainer_options takes Lightning objects as {name}, not {given!r}."
                )
        self._options: dict[str, Any] = {
            "accelerator": device.type,
            "devices": 1 if device.type == "cpu" else [device.index],
            "logger": False,
            "enable_progress_bar": any(isinstance(c, ProgressBar) for c in self.callbacks),
            "enable_model_summary": False,
            "num_sanity_val_steps": 0,
            **options,
        }
        # One for all tasks, so that each need not skip updates to find the scale again.
        self.scaler: torch.amp.GradScaler | None = None
        self._device = device
        try:
            trial = self.make()
        except (MisconfigurationException, ValueError, TypeError, AttributeError) as error:
            raise UserError(f"Lightning refuses the trainer_options: {error}") from error
        if ranks.place().size == 1 and (trial.num_devices > 1 or trial.strategy.launcher):
            raise UserError("For several processes, trainer_options need a number as devices.")
        if trial.strategy.root_device != device:
            raise UserError(
                f"trainer_options choose {trial.strategy.root_device}, but the option device is "
                f"{device}."
            )
        if trial.precision not in ("32-true", "16-mixed", "bf16-mixed"):
            raise UserError(f"precision must be 32, 16-mixed or bf16-mixed, not {trial.precision}.")
        self.precision = trial.precision
        # `logger=True` would otherwise open a new log for each task.
        self._options["logger"] = trial.loggers or False

    def serve(self, runner: EncoderRunner) -> None:
        if self.precision != "32-true" and (runner.precision != "32" or runner.graphs is not None):
            raise UserError(
                "trainer_options cannot set a precision beside the options precision or "
                "cuda_graphs. Use the option precision alone."
            )
        if runner.graphs is not None and self._is_distributed:
            raise UserError("cuda_graphs is for one device, but trainer_options have several.")
        if runner.precision == "16":
            self.scaler, self.precision = torch.amp.GradScaler(self._device.type), "16-mixed"
            self._options.pop("precision", None)

    def make(self, with_monitors: bool = True) -> Trainer:
        """Monitors stop early or keep checkpoints. A strategy's own phase has none."""
        callbacks = self.callbacks if with_monitors else for_phases(self.callbacks)
        for callback in callbacks:
            forget_best_score(callback)
        options: dict[str, Any] = {
            "enable_checkpointing": any(isinstance(c, Checkpoint) for c in callbacks)
        } | self._options
        if ranks.place().size > 1:
            options |= ddp_arguments()
        if self.scaler is not None:
            scaling = _LossScaling("16-mixed", self._device.type, self.scaler)
            options["plugins"] = [*options["plugins"], scaling]
        tell_lightning_the_rank()
        with _quiet_lightning():
            return Trainer(max_epochs=-1, callbacks=[_KeepSigterm(), *callbacks], **options)


def has_users_callbacks(trainer: Any) -> bool:
    return not all(isinstance(callback, DriverCallback) for callback in trainer.callbacks)


def has_hooks(trainer: Any, learner: Learner) -> bool:
    """Whether anything of Lightning's acts on a backward pass or on an optimiser step."""
    return (
        has_users_callbacks(trainer)
        or type(trainer.strategy) is not SingleDeviceStrategy
        or type(trainer.precision_plugin) is not Precision
        or not isinstance(trainer.profiler, PassThroughProfiler)
        or any(is_overridden(hook, learner, Learner) for hook in _UPDATE_HOOKS)
    )


@contextmanager
def _staying_on_its_device(trainer: Trainer, model: Learner) -> Iterator[None]:
    """At the end of each fit, Lightning would move the model and the optimiser to the CPU."""
    strategy, tear_down = trainer.strategy, trainer.strategy.teardown

    def drop_graphs() -> None:
        # They hold memory, and what a strategy does between two fits may outdate them unseen.
        if model.runner.graphs is not None:
            model.runner.graphs.clear()

    def tear_down_in_place() -> None:
        drop_graphs()
        with patch.object(strategy, "_optimizers", []), patch.object(model, "cpu", lambda: model):
            tear_down()

    drop_graphs()
    with patch.object(strategy, "teardown", tear_down_in_place):
        yield


def run_trainer(
    trainer: Trainer, model: Learner, steps: Iterable[Any], validation: Iterable[Any] | None
) -> None:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        with (
            _quiet_lightning(),
            _staying_on_its_device(trainer, model),
            patch.dict(os.environ),
            # In a Slurm job, Lightning would resume from any hpc_ckpt_N.ckpt that lies about.
            patch.object(SLURMEnvironment, "detect", lambda: False),
            left_as_found(trainer.callbacks),  # type: ignore[attr-defined]
        ):
            # After the user's `seed_everything`, DDP would reseed the generators in each fit.
            os.environ.pop("PL_GLOBAL_SEED", None)
            trainer.fit(model, steps, validation)
    except MisconfigurationException as error:
        raise UserError(f"Lightning refuses the trainer_options: {error}") from error
    except SIGTERMException:
        # Lightning would exit with 0, and the run would look finished.
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        # Lightning turns Ctrl-C into an exit, and ignores it from then on.
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None


def without_output(options: Mapping[str, Any]) -> dict[str, Any]:
    """For a side run, which must not write over the user's logs and checkpoints."""
    kept = [callback for callback in callbacks_in(options) if isinstance(callback, EarlyStopping)]
    return {**options, "callbacks": kept, "logger": False, "enable_checkpointing": False}
