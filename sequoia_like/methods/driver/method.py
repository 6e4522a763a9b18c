"""The base of every method that trains a `Learner` with strategies."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import torch
from gymnasium.spaces import Space

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.batch import Actions, Observations, is_finite, tensors_of
from sequoia_like.core.devices import moved_to
from sequoia_like.core.distributions import Prediction, Readouts
from sequoia_like.core.environment import Environment
from sequoia_like.core.errors import NoEffect, NotApplicable, TrainingDiverged, UserError, warn
from sequoia_like.core.loss import Loss
from sequoia_like.core.memory import stored_bytes
from sequoia_like.core.method import Method
from sequoia_like.core.metrics import GradientUsageMetric
from sequoia_like.core.pretrained import Pretrained
from sequoia_like.core.profile import timed
from sequoia_like.core.seeding import derive_seed, seeded_globals, torch_generator
from sequoia_like.core.shadowing import as_built_in, shadowed_by
from sequoia_like.core.state import Stateful
from sequoia_like.core.user_code import is_built_in, look_up
from sequoia_like.core.view import SettingView
from sequoia_like.methods.data.feeds import Feed, Portion, SupervisedFeed
from sequoia_like.methods.data.pools import PooledFeed
from sequoia_like.methods.data.recurrent_state import RecurrentState
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.driver.edits import OptionEdits
from sequoia_like.methods.driver.growth import Growth
from sequoia_like.methods.driver.lightning.callbacks import (
    callbacks_in,
    check_callbacks,
    resume_within_fit,
)
from sequoia_like.methods.driver.lightning.ddp import check_ranks_agree, processes_asked
from sequoia_like.methods.driver.lightning.fitting import Fitting
from sequoia_like.methods.driver.lightning.trainer import TrainerFactory, without_output
from sequoia_like.methods.driver.optimisation import Optimisation
from sequoia_like.methods.driver.options import DEFAULT_EPOCHS, DriverOptions
from sequoia_like.methods.driver.parameters import initial_parameters
from sequoia_like.methods.driver.phases import Phases
from sequoia_like.methods.driver.routine import Routine
from sequoia_like.methods.driver.schedule_check import warn_of_early_end
from sequoia_like.methods.driver.schedules import check_epochs
from sequoia_like.methods.driver.unused import unused_driver_options
from sequoia_like.methods.driver.update import Updater
from sequoia_like.methods.driver.validation import (
    BestWeights,
    validate_by_playing,
    validate_supervised,
)
from sequoia_like.methods.driver.with_strategies import WithStrategies
from sequoia_like.methods.encoders.frozen import CachedEncoder
from sequoia_like.methods.encoders.inventory import count_cut_by, count_parameters, pretrained_in
from sequoia_like.methods.encoders.transformer.adapted import Transformer
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.networks.probes import PROBES
from sequoia_like.methods.networks.weights import with_weights
from sequoia_like.methods.rollouts.collector import Collector
from sequoia_like.methods.rollouts.cuts import Cut
from sequoia_like.methods.strategies.base import Strategy

T = TypeVar("T")


def _divert(strategy: Strategy, rows: Rows) -> None:
    with timed(strategy.name, whole=True):
        strategy.divert_rows(rows)


class DrivenMethod(WithStrategies, Stateful):
    """A subclass settles its options and builds a learner; the rest is shared."""

    @dataclass
    class HParams(DriverOptions):
        pass

    saved: ClassVar[tuple[str, ...]] = (
        "model",
        "updater",
        "routine",
        "_acting_generator",
        "_totals",
        "_steps_seen",
        "validation_history",
    )
    # A user's subclass may read its own further options whenever it likes.
    built_in_options: ClassVar[type] = DriverOptions

    @abstractmethod
    def settle_options(self, setting: SettingView) -> dict[str, str]:
        """Set `hparams` for this setting, and return the options that it leaves without effect."""

    @abstractmethod
    def make_learner(self, setting: SettingView) -> Learner: ...

    @abstractmethod
    def make_cut(self, lanes: int) -> Cut:
        """In RL, how steps are cut into updates."""

    def make_routine(self, setting: SettingView) -> Routine:
        return Routine(self.updater, setting, repeats=self.hparams.updates_per_batch)

    def make_feed(self, env: Environment) -> Feed:
        if self.setting.assumptions.kind == "sl":
            epochs = self.updater.optimisation.in_force("max_epochs")
            return SupervisedFeed(env, epochs, self._predict_online)
        explore = partial(self.routine.explore, generator=self._acting_generator)
        otherwise = partial(self.routine.act_otherwise, generator=self._acting_generator)
        return Collector(env, self.model, self.make_cut(env.batch_size), explore, otherwise)

    @property
    def resumes_within_fit(self) -> bool:  # type: ignore[override]
        return resume_within_fit(callbacks_in(self.hparams.trainer_options))

    @property
    def takes_batches_on_device(self) -> bool:
        # A subclass's own code may count on the CPU.
        return self._has_built_in("fit", "make_feed", "get_actions", "predict")

    def processes(self) -> int:
        return processes_asked(self.hparams.trainer_options)

    def from_scratch(self) -> Self:
        plain = super().from_scratch()
        if trainer_options := self.hparams.trainer_options:
            plain.hparams = replace(self.hparams, trainer_options=without_output(trainer_options))
        return plain

    def unused_options(self, setting: SettingView) -> dict[str, str]:
        diverter = None if self._diverter is None else self._diverter.name
        return unused_driver_options(as_built_in(self.hparams), self.given, setting, diverter)

    @property
    def _diverter(self) -> Strategy | None:
        return next((s for s in self.strategies if s.overrides("divert_rows")), None)

    def configure(self, setting: SettingView) -> None:
        self.setting = setting
        with self.settling_options():
            self._unused = self.settle_options(setting)
            options = self.hparams
            if options.max_epochs is None and options.max_steps is None:
                passes_once = setting.budget is not None or self._diverter is not None
                options.max_epochs = 1 if passes_once else DEFAULT_EPOCHS
        options = as_built_in(options)
        for name in shadowed_by(self.HParams):
            warn(
                f"{self.name} has its own option {name}, so the built-in one of that name is off. "
                "To change that one's default, drop the field and pass a value to super().__init__."
            )
        if self._diverter is None:
            check_epochs(options)
        self._trainers = TrainerFactory(options.trainer_options, setting.device)
        # The weights depend on the seed alone, whichever strategies come with them.
        with seeded_globals(derive_seed(setting.seed, "weights"), setting.device):
            self.model = self.make_learner(setting).to(setting.device)
            self.model.is_augmented = bool(options.augment)
            self._growth = Growth(self.model)
            for strategy in self.strategies:
                self._attach(strategy, setting)
                # It may have added parameters to the encoder.
                self.model.to(setting.device)
        self._trainers.serve(self.model.runner)
        has_schedule = options.lr_schedule != "constant" or options.warmup_epochs > 0
        check_callbacks(self._trainers.callbacks, self.model, has_schedule)
        parameters = initial_parameters(self.model)
        scales_loss = self._trainers.precision == "16-mixed"
        optimisation = Optimisation(parameters, options, self._unused, setting.nb_fits, scales_loss)
        if optimisation.follows_validation and not self._validates:
            raise UserError(
                "This lr_schedule follows the validation loss, but nothing is validated."
            )
        if optimisation.follows_validation and options.lr_schedule_unit is not None:
            raise NoEffect("lr_schedule_unit", "with a schedule that follows the validation loss")
        self.updater = Updater(self.model, self.strategies, optimisation, options, setting)
        self.routine = self.make_routine(setting)
        self._growth.parameters = self.updater.parameters
        self.updater.parameters.refresh()
        self._edits = OptionEdits(self, self.strategies, self.built_in_options, self._unused)
        self._guard_feature_cache()
        # Apart from the collector's, so that evaluation leaves training alone.
        self._evaluation_state = RecurrentState(self.model.memory_size)
        self._phases = Phases(self.updater, self._trainers, setting, options, self._unused)
        # Weights that a phase made for the latest evaluation alone.
        self._trial_weights: Mapping[str, torch.Tensor] = {}
        self._acting_generator = torch_generator(setting.seed, "acting")
        self._totals: dict[str, float] = {}
        self._steps_seen = 0
        self._fitting: Fitting | None = None
        self._resumed_fitting: dict[str, Any] | None = None
        # The log dict of each validation, with the number of updates made before it.
        self.validation_history: list[dict[str, float]] = []

    def _attach(self, strategy: Strategy, setting: SettingView) -> None:
        self._growth.attach(strategy, partial(strategy.attach, self.model, setting))
        if strategy.overrides("wrap_encoder"):
            if not setting.assumptions.test_task_labels:
                raise UserError(
                    f"{strategy.name} runs the encoder per task, which needs task labels at test "
                    "time."
                )
            self.model.encoder_wrappers.append(strategy.wrap_encoder)
        if strategy.overrides("edit_logits"):
            if not setting.is_classification:
                raise UserError(f"{strategy.name} edits logits, which needs classification.")
            self.model.logit_editors.append(strategy.edit_logits)
        if strategy.reads_task and (reason := setting.lacks(Needs("sl", boundaries=True))):
            raise NotApplicable(f"{strategy.name} reads each task before training, so {reason}.")

    @property
    def _validates(self) -> bool:
        is_wanted = self.setting.assumptions.kind == "sl" or self.hparams.validate_every is not None
        return is_wanted and self.setting.has_validation and self._diverter is None

    def on_task_switch(self, task_id: int) -> None:
        for strategy in self.strategies:
            self._growth.call(strategy, "on_task_start", task_id)

    def fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        with self.model.runner.arithmetic():
            self._fit(train_env, valid_env)

    def _fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        self._apply_edits()
        self.updater.parameters.refresh()
        self._growth.note_modes()
        self._guard_feature_cache()
        resumed, self._resumed_fitting = self._resumed_fitting, None
        if resumed is None:
            self.updater.optimisation.start_fit()
        self.model.use_optimizer(self.updater.optimisation.optimizer)
        feed = self._pooled_feed(train_env, resumed) or self.make_feed(train_env)
        fitting = self._make_fitting(feed, train_env, valid_env)
        if resumed is None:
            self._steps_seen = 0
            self.routine.start_fit()
            self._growth.start_fit()
            self._check_schedule(fitting)
        else:
            fitting.load_state_dict(resumed)
        self._fitting = fitting
        try:
            fitting.run()
        finally:
            self._fitting = None
        if fitting.feed.usage is not None:
            self._count_usage(fitting.feed.usage)
        if not fitting.updates and self._diverter is None:
            warn(
                "No episode finished within the budget, so nothing was learned. Set "
                "max_steps_between_updates."
            )
            return
        for strategy in self.strategies:
            if self.setting.assumptions.boundaries_told or strategy is self._diverter:
                self._end_task(strategy, train_env)
        self._apply_edits()
        self._growth.report_untrained(self.updater.optimisation.is_in_last_fit)
        check_ranks_agree(self.model, self.name)

    def _pooled_feed(self, env: Environment, resumed: Mapping[str, Any] | None) -> Feed | None:
        """None unless a strategy has put other rows in place of the task's."""
        rows = self._prepare_task(env) if resumed is None else None
        if rows is None and (resumed is None or not PooledFeed.has_saved(resumed["feed"])):
            return None
        optimisation, setting = self.updater.optimisation, self.setting
        seed = derive_seed(setting.seed, "pool", optimisation.fits_started)
        epochs = optimisation.in_force("max_epochs")
        return PooledFeed(env, rows, epochs, seed, setting.normalisation)

    def _prepare_task(self, env: Environment) -> Rows | None:
        if not (readers := [strategy for strategy in self.strategies if strategy.reads_task]):
            return None
        rows = own = Rows(*env.all_samples()).to(self.setting.device)
        for strategy in readers:
            rows = self._growth.call(strategy, "prepare_task", rows) or rows
        if rows is own:
            return None
        self._add_to_task_samples(own)
        return rows

    def _add_to_task_samples(self, rows: Rows) -> None:
        for strategy in self.strategies:
            if strategy.sample_size != 0:
                strategy.task_sample.add(rows)

    def _apply_edits(self) -> None:
        if self._edits.take().keys() & {"learning_rate", "weight_decay"}:
            self.updater.parameters.refresh(options_changed=True)

    def _guard_feature_cache(self) -> None:
        """Only a user's code can change a frozen encoder's values, and checking takes time."""
        actors = (self, *self.strategies, *self._trainers.callbacks)
        if not all(map(is_built_in, actors)):
            for module in self.model.modules():
                if isinstance(module, CachedEncoder):
                    module.guard()

    def _check_schedule(self, fitting: Fitting) -> None:
        options, optimisation = as_built_in(self.hparams), self.updater.optimisation
        length = fitting.feed.epoch_length
        if self.updater.updates or length is None or self._diverter is not None:
            return
        if optimisation.steps_each_update and options.lr_schedule_unit is None:
            length *= options.updates_per_batch
            epochs = optimisation.in_force("max_epochs") or options.max_steps // length
            schedule = look_up("lr_schedule", options.lr_schedule, {})
            warn_of_early_end(schedule, optimisation.optimizer, length, epochs)

    def _make_fitting(self, feed: Feed, env: Environment, valid_env: Environment | None) -> Fitting:
        options = self.hparams
        fitting = Fitting(self._trainers.make(), self.routine, feed, env.log)
        fitting.max_updates = options.max_steps
        fitting.divert = None if self._diverter is None else partial(_divert, self._diverter)
        fitting.after_portion = partial(self._after_portion, env, feed)
        if valid_env is not None and self._validates:
            fitting.validate = partial(self._validate, valid_env)
            fitting.validate_every = options.validate_every
            if options.early_stopping_patience is not None:
                fitting.best = BestWeights(self.model, options.early_stopping_patience)
        return fitting

    def _predict_online(self, observations: Observations) -> Actions:
        if self._diverter is not None and not self.updater.updates and self.setting.nb_fits == 1:
            warn(
                f"{self._diverter.name} trains when the stream ends, so its online score is chance."
            )
        return self.predict(observations)

    def _count_usage(self, usage: GradientUsageMetric) -> None:
        for name, steps in usage.details().items():
            self._totals[f"steps_{name}"] = self._totals.get(f"steps_{name}", 0) + steps

    def _after_portion(self, env: Environment, feed: Feed, portion: Portion) -> None:
        before, self._steps_seen = self._steps_seen, env.steps
        self._apply_edits()
        # A pool holds more than the task's samples, which were added before it was made.
        if portion.is_new and not isinstance(feed, PooledFeed):
            self._add_to_task_samples(portion.rows)
        for strategy in self._with_period_ended(before, env.steps, self.updater.updates):
            self._end_task(strategy, env)

    def _end_task(self, strategy: Strategy, env: Environment) -> None:
        sample = strategy.task_sample.rows if len(strategy.task_sample) else None
        strategy.task_sample.clear()
        carry_out = partial(self._phases.run, log=env.log, within_step=self._fitting is not None)
        self._growth.call(strategy, "on_task_end", sample, carry_out)

    def _validate(self, env: Environment) -> Loss:
        with seeded_globals(derive_seed(self.setting.seed, "validation"), self.setting.device):
            if self.setting.assumptions.kind == "sl":
                loss = validate_supervised(env, self.model)
            else:
                loss = validate_by_playing(env, self.predict)
        self.validation_history.append({"updates": self.updater.updates, **loss.to_log_dict()})
        return loss

    def prepare_evaluation(self) -> None:
        self._trial_weights = {}
        for strategy in self.strategies:
            if (phase := strategy.prepare_evaluation()) is not None and not phase.is_empty:
                self.updater.parameters.refresh()
                self._trial_weights = self._phases.try_out(phase, self._fitting is not None)

    def _as_evaluated(self, function: Callable[..., T], *arguments: Any) -> T:
        weights = {} if self.training else self._trial_weights
        with evaluating(self.model), torch.no_grad(), self.model.runner.arithmetic():
            return with_weights(self.model, weights, partial(function, *arguments))

    def named_probes(self) -> Mapping[str, Callable[..., Any]]:
        def named(name: str, method: Method, observations: Observations) -> dict[str, float]:
            observations = observations.to(self.model.device)
            return {name: self._as_evaluated(PROBES[name], self.model, observations)}

        return {name: partial(named, name) for name in PROBES}

    def predict(self, observations: Observations) -> Actions:
        """The most likely actions, unless a strategy has others. Training cannot notice it.

        A recurrent learner remembers each row's earlier calls, back to the latest `done`.
        """
        observations = self._evaluation_state.recall(observations)
        return self._as_evaluated(self._predict, observations.to(self.model.device))

    def _predict(self, observations: Observations) -> Actions:
        forward_pass = self.model.as_tested(self.model(observations))
        self._evaluation_state.keep(forward_pass.representations)
        # The argmax of NaN is a class like any other, and would be scored.
        outputs = () if torch.compiler.is_exporting() else tensors_of(forward_pass.actions)
        if not all(map(is_finite, outputs)):
            raise TrainingDiverged("The model's outputs are NaN or infinite.")
        actions, others = forward_pass.actions, dict[str, torch.Tensor]()
        for strategy in self.strategies:
            actions = strategy.replace_prediction(forward_pass) or actions
            others |= strategy.other_predictions(forward_pass)
        if not others:
            return actions
        if not isinstance(actions, Prediction):
            raise UserError("Beside other_predictions, replace_prediction must give a Prediction.")
        others = {"head": forward_pass.actions.y_pred} | others
        return Readouts(actions.y_pred, actions.distribution, others)

    def get_actions(self, observations: Observations, action_space: Space[Any]) -> Actions:
        return self.predict(observations)

    def get_features(self, observations: Observations) -> torch.Tensor:
        return self._as_evaluated(self.model.represent, observations.to(self.model.device))

    def statistics(self) -> dict[str, float]:
        totals = self._with_strategies_statistics(self._totals | self.routine.statistics())
        if isinstance(self.model.encoder, Transformer):
            trained = sum(p.numel() for p in self.model.parameters() if p.requires_grad)
            stored = sum(parameter.numel() for parameter in self.model.parameters())
            totals.update(trained_parameters=trained, stored_parameters=stored)
        # A strategy may count a buffer that it does not list in `saved`.
        kept = stored_bytes([self.routine, *self.strategies], self.model)
        return {
            "updates": self.updater.updates,
            "parameters": count_parameters(self.model),
            "buffer_bytes": 0,
            "stored_bytes": max(kept, totals["buffer_bytes"]) + self.model.stored_bytes(),
            **totals,
        }

    def pretrained_models(self) -> list[Pretrained]:
        return pretrained_in(self.model)

    def count_cut_texts(self, texts: Sequence[str]) -> int | None:
        return count_cut_by(self.model, texts)

    def former_defaults(self) -> dict[str, Any]:
        return self.routine.former_defaults

    def state_dict(self) -> dict[str, Any]:
        # Such a checkpoint would push out the last good one.
        for name, parameter in self.model.named_parameters():
            if not parameter.isfinite().all():
                raise TrainingDiverged(f"{name} is not finite after update {self.updater.updates}.")
        return super().state_dict() | {
            "strategies": self._strategies_state(),
            "growth": self._growth.state_dict(),
            "edits": self._edits.state_dict(),
            "fitting": None if self._fitting is None else self._fitting.state_dict(),
            "scaler": None if (scaler := self._trainers.scaler) is None else scaler.state_dict(),
        }

    def load_extended(self, state: Any, grown: Any, previous: SettingView) -> None:
        self.updater.optimisation.check_extension()
        # The optimiser's lists of parameters are brought up to date from the model itself.
        self.load_state_dict(
            state | {key: grown[key] for key in ("model", "strategies", "routine")}
        )
        self.updater.optimisation.extend()
        self.updater.parameters.refresh(has_grown=True)
        for strategy in self.strategies:
            strategy.on_extended(previous)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call `configure` first, with the view of the same setting."""
        # A fit's unfinished rollouts are on the CPU, whatever the device.
        self._resumed_fitting = state["fitting"]
        state = moved_to(self.setting.device, state | {"fitting": None})
        # Release 0.1.0 stored neither.
        self._edits.restore(state.get("edits", {}))
        if "growth" in state:
            self._growth.rebuild(state["growth"], state["model"])
        self._apply_edits()
        if self._trainers.scaler is not None and state.get("scaler"):
            self._trainers.scaler.load_state_dict(state["scaler"])
        super().load_state_dict(state)
        self._load_strategies(state["strategies"])
