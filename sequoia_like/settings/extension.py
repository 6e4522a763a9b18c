"""A run that goes on from a finished one, with one more task."""

import copy
import warnings
from dataclasses import fields, replace
from typing import Any

import numpy as np

from sequoia_like.core.absence import RecordedOptions
from sequoia_like.core.config import Config
from sequoia_like.core.errors import NoEffect, UserError, warn
from sequoia_like.core.growing import grown
from sequoia_like.core.method import LEARNER_PREFIX
from sequoia_like.core.options import default_of
from sequoia_like.core.state import pack, unpack
from sequoia_like.runs.checkpoints import Checkpoints
from sequoia_like.runs.stored_run import StoredRun
from sequoia_like.settings.definition import DIVIDING_OPTIONS, Definition
from sequoia_like.settings.evaluation import Evaluator
from sequoia_like.settings.history import History
from sequoia_like.settings.protocol import Run
from sequoia_like.settings.scoreboard import scores_of
from sequoia_like.settings.snapshots import load_into
from sequoia_like.settings.source import Moment, TaskSource

# What the learned weights and the stored samples were made for.
_OF_THE_INPUTS = (
    *("seed", "transforms", "normalize", "max_text_bytes"),
    *("pixels", "frame_stack", "join_frames", "image_layout", "wrapper_statistics"),
    "mask_missing_actions",
)
# Beside any weight or rate, these options of a method leave its state as valid as it was.
_OF_TRAINING = (
    *("max_epochs", "max_steps", "updates_per_batch", "validate_every", "early_stopping_patience"),
    *("weight_decay", "max_grad_norm", "lr_schedule", "lr_milestones", "reset_optimizer"),
    *("reset_schedule", "augment", "precision", "compile", "cuda_graphs", "trainer_options"),
    *("feature_cache", "diagnostics_every", "warmup_steps", "consolidate_every"),
    *("replay_batch_size", "coda_prompt.pool_size"),
)
# These numbers are part of the function that the weights compute.
_OF_THE_NETWORK = ("encoder_crop", "cosine_scale", "temperature", "lora.alpha", "olora.alpha")


def extended_source(setting: Definition, config: Config) -> TaskSource:
    history = History.before(config)
    before, own = history.view.assumptions, setting.assumptions
    if own.stream == "mixed" or own not in (before, replace(before, stream="switches")):
        raise UserError(f"A run in {history.view.name} cannot be extended in {setting.name}.")
    if {history.origins[-1]["config"]["evaluate_on"], config.evaluate_on} != {"test"}:
        raise UserError("An extension is scored on test data, and so must the run before it be.")
    # An RL run records what it has made of these two.
    settled = {"nb_tasks": 1, "shift": getattr(setting, "shift", None)} if own.kind == "rl" else {}
    for field in (field for field in fields(setting) if field.name in DIVIDING_OPTIONS):
        if getattr(setting, field.name) not in (default_of(field), settled.get(field.name)):
            raise NoEffect(field.name, "in an extension, whose data is one further task")
    return setting.make_extension(config, history)


class ExtendedRun(Run):
    _parent: StoredRun | None = None
    _score_before: float | None

    def configure(self) -> RecordedOptions:
        """Also gives the method its parent's state, unless this run has its own to resume from."""
        config, method = self.config, self.method
        assert config.extends is not None
        if not method.can_resume:
            raise UserError(f"{method.name} has no state_dict, so it cannot go on from a run.")
        if config.resume and config.output_dir and Checkpoints(config.output_dir).exist():
            return super().configure()
        if self._parent is not None:
            return super().configure()
        self._parent = parent = StoredRun(config.extends, self.view.device)
        self._check_changes(parent, super().configure())
        self.source.load_state_dict(parent.checkpoint.get("source", {}))
        before, trained = self._states_of(parent)
        self._score_parent(parent)
        resolved = super().configure()
        after = method.state_dict()  # type: ignore[attr-defined]
        method.load_extended(trained, grown(trained, before, after), parent.view)
        self.board.go_on_from(parent.checkpoint["scores"], parent.results.pooled)
        self.snapshots.step = self.board.train_steps
        return resolved

    def _check_changes(self, parent: StoredRun, resolved: RecordedOptions) -> None:
        earlier = RecordedOptions.of(parent.manifest)
        others = {field.name for part in (self.setting, self.config) for field in fields(part)}
        others = others - {*_OF_THE_INPUTS} | {"setting"}
        known = earlier.as_seen_beside()
        for name, (was, now) in sorted(earlier.differences(resolved).items()):
            option = name.removeprefix(LEARNER_PREFIX).rpartition(".")[2]
            # An option has no record where it has no effect, as some do with a single task.
            is_new = name not in known or name not in resolved.as_seen_beside()
            is_weight = isinstance(now, float) and name not in _OF_THE_NETWORK
            is_free = is_weight or option in _OF_TRAINING or name in _OF_TRAINING
            if not (name in others or is_free or is_new):
                raise UserError(
                    f"{name} was {was!r}, and an extension cannot make it {now!r}: what the run "
                    "has learned and stored depends on it."
                )

    def _states_of(self, parent: StoredRun) -> tuple[Any, Any]:
        """The method's state in the parent's setting: untrained, and as the parent left it."""
        method: Any = self.method
        parts = [method, *getattr(method, "strategies", ())]
        optional = [part.optional for part in parts]
        for part in parts:
            part.optional = frozenset(part.given)
        try:
            with warnings.catch_warnings(action="ignore"):
                method.configure(parent.view)
                before = copy.deepcopy(method.state_dict())
                load_into(method, parent.checkpoint)
        finally:
            for part, own in zip(parts, optional, strict=True):
                part.optional = own
        return before, unpack(pack(method.state_dict()))

    def _score_parent(self, parent: StoredRun) -> None:
        """While the method is as the parent left it, and so without untrained outputs."""
        self._score_before, last_row = None, parent.results.transfer_matrix[-1]
        # It has no head for a task that it would be told.
        can_try_new = not self.assumptions.test_task_labels
        if not (can_try_new or self.source.unproven_tasks()):
            return
        evaluator = Evaluator(
            self.source, self.method, parent.view, replace(self.config, probes=())
        )
        until = None if can_try_new else Moment(len(self.source.visits) - 2)
        scores = scores_of(evaluator.evaluate(None, until)[0].by_task)
        self._score_before = scores[-1] if can_try_new else None
        for task in self.source.unproven_tasks():
            # Another device or another number of threads rounds differently.
            if not np.isclose(scores[task], last_row[task], rtol=5e-3, atol=0):
                self.source.stop_scoring(task)
                warn(
                    f"Task {task} is not scored: the earlier run's model does not get its old "
                    "score on the test data that is there now, so that has probably changed."
                )

    def _restore(self) -> None:
        if self._parent is None:
            super()._restore()

    def _train(self) -> None:
        if self._parent is not None:
            self._begin_from(self._parent)
        super()._train()

    def _begin_from(self, parent: StoredRun) -> None:
        self._start_clock()
        if self.config.output_dir is not None and self.config.keep_checkpoints == "tasks":
            last = parent.results.row_tasks[-1]
            Checkpoints(self.config.output_dir).keep_those_of(Checkpoints(parent.directory), last)
        # What the new task's training gains is measured from here.
        if self._score_before is None:
            self._score_before = scores_of(self.evaluator.evaluate(None)[0].by_task)[-1]
        self.board.rows[-1, -1] = self._score_before
        self._count_time("eval")
        self._checkpoint(self.board.train_steps, {})
        self._parent = None
