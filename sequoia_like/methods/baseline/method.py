"""The baseline method: its options, and building its model for a setting."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal

from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

from sequoia_like.core.absence import options_when_absent
from sequoia_like.core.batch import Actions, Observations
from sequoia_like.core.distributions import Prediction
from sequoia_like.core.errors import NotApplicable, UserError, warn
from sequoia_like.core.options import Count, build, option_types, option_values, refuse_unknown
from sequoia_like.core.shadowing import as_built_in, shadowed_by
from sequoia_like.core.user_code import look_up
from sequoia_like.core.view import SettingView
from sequoia_like.methods.baseline.heads.base import HeadSpec, OutputHead
from sequoia_like.methods.baseline.inference import TaskInference
from sequoia_like.methods.baseline.model import BaselineModel
from sequoia_like.methods.driver.method import DrivenMethod
from sequoia_like.methods.driver.options import DriverOptions
from sequoia_like.methods.driver.routine import Routine
from sequoia_like.methods.encoders.built_in import WITH_LAYER_NORM
from sequoia_like.methods.encoders.making import (
    DEFAULT_HIDDEN,
    EncoderOptions,
    check_normalisable,
    freeze,
    make_encoder,
    output_size,
    unused_encoder_options,
    unused_speed_options,
)
from sequoia_like.methods.encoders.recurrent import RecurrentEncoder
from sequoia_like.methods.networks.layers import initialise_orthogonally
from sequoia_like.methods.networks.modes import layers_with_statistics, stop_dropout
from sequoia_like.methods.networks.normaliser import Normaliser
from sequoia_like.methods.networks.runner import EncoderRunner, SpeedOptions
from sequoia_like.methods.rollouts.cuts import Cut
from sequoia_like.methods.strategies.base import Strategy

# By path, since the agents are built on this module.
HEADS = {
    "classification": "sequoia_like.methods.baseline.heads.classification:ClassificationHead",
    "cosine": "sequoia_like.methods.baseline.heads.classification:CosineHead",
    "regression": "sequoia_like.methods.baseline.heads.regression:RegressionHead",
    "policy": "sequoia_like.methods.agents.reinforce:PolicyHead",
    "a2c": "sequoia_like.methods.agents.a2c:A2CHead",
    "ppo": "sequoia_like.methods.agents.ppo:PPOHead",
}
_USUAL_HEADS = {"sl": ["classification", "regression"], "rl": ["a2c"], None: list(HEADS)}


def _named_heads() -> dict[str, type[OutputHead]]:
    return {name: pkgutil.resolve_name(path) for name, path in HEADS.items()}


def _only(options: Mapping[str, Any], options_class: type) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in option_types(options_class)}


class BaselineMethod(DrivenMethod):
    """Fine-tuning: an encoder and a head, with no defence against catastrophic forgetting.

    It takes the options below and those of its head.
    """

    @dataclass
    class HParams(SpeedOptions, EncoderOptions, DriverOptions):
        # Freeze the encoder (backbone), and train only the heads. Its features are then computed
        # only once for each input.
        freeze_encoder: bool = False
        # The widths of the mlp encoder's layers.
        hidden: tuple[Count, ...] = DEFAULT_HIDDEN
        # The activation function of the mlp encoder and of the heads' hidden layers.
        activation: Literal["relu", "tanh", "gelu", "elu"] = "relu"
        # The output head: classification, cosine, regression, policy, a2c, ppo, or module:Class.
        # Unset: the one that suits the setting.
        output_head: str | type | None = None
        # Use a separate output head for each task (multi-head). Unset: true if the test data has
        # task labels.
        multihead: bool | None = None
        # How to infer the task, and so the head, when there are no task labels: confidence,
        # prototype, last, or module:callable.
        task_inference: str | Callable[..., Any] | None = None
        # Evaluate a policy with its most likely actions. If false, actions are sampled.
        deterministic_evaluation: bool = True
        # In RL, standardise observations with running statistics. These are kept per task where
        # task labels are given.
        normalize_observations: bool = False
        # Layer normalisation before each activation of the encoder mlp, minatar or nature.
        layer_norm: bool = field(default=False, kw_only=True)

        when_absent = {"layer_norm": False}
        only_in = {"deterministic_evaluation": "rl", "normalize_observations": "rl"}

    action_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box, MultiDiscrete, MultiBinary)
    built_in_options = HParams
    model_class: ClassVar[type[BaselineModel]] = BaselineModel
    # The head of a subclass that stands for one algorithm.
    fixed_head: ClassVar[str | type[OutputHead] | None] = None
    model: BaselineModel
    head_hparams: Any

    def __init__(
        self, hparams: Any = None, *, strategies: Sequence[Strategy] = (), **options: Any
    ) -> None:
        super().__init__(hparams, **options)
        self.use_strategies(strategies)

    def checked_hparams(self, given: Mapping[str, Any]) -> Any:
        groups = self.option_groups(None, given)
        refuse_unknown(given, [name for group in groups for name in option_types(group)], self.name)
        own, *_ = (build(group, _only(given, group), self.name) for group in groups)
        return own

    @classmethod
    def _possible_heads(cls, kind: str | None, given: Mapping[str, Any]) -> list[type[OutputHead]]:
        chosen = cls.fixed_head or given.get("output_head")
        heads = [
            look_up("output_head", head, _named_heads())
            for head in ([chosen] if chosen else _USUAL_HEADS[kind])
        ]
        if not all(isinstance(head, type) and issubclass(head, OutputHead) for head in heads):
            raise UserError(
                f"output_head must be a name or a subclass of OutputHead, not {chosen!r}."
            )
        return heads

    @classmethod
    def option_groups(cls, kind: str | None, given: Mapping[str, Any]) -> list[Any]:
        return list(
            dict.fromkeys(
                [cls.HParams, *(head.HParams for head in cls._possible_heads(kind, given))]
            )
        )

    @classmethod
    def option_defaults(cls, kind: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
        return cls._defaults_for(cls._possible_heads(kind, given)[0])

    @classmethod
    def _defaults_for(cls, head: type[OutputHead]) -> dict[str, Any]:
        """The head's defaults, but for those that a subclass's `HParams` declares anew."""
        inherited = set(fields(cls.HParams)) & set(fields(BaselineMethod.HParams))
        names = {each.name for each in inherited}
        return {name: value for name, value in head.learner_defaults.items() if name in names}

    def _choose_head(self, setting: SettingView) -> type[OutputHead]:
        kind, space = setting.assumptions.kind, setting.action_space
        heads = self._possible_heads(kind, self.given)
        for head in heads:
            if head.kind == kind and isinstance(space, head.action_spaces):
                return head
        raise NotApplicable(
            f"{heads[0].__name__} does not suit {setting.name} with actions in {space}."
        )

    def _build_options(self, given: Mapping[str, Any]) -> None:
        head = self.head_class
        self.hparams = build(
            self.HParams, self._defaults_for(head) | _only(given, self.HParams), self.name
        )
        self.head_hparams = build(head.HParams, _only(given, head.HParams), self.name)

    def settle_options(self, setting: SettingView) -> dict[str, str]:
        self.head_class = self._choose_head(setting)
        self._build_options(self.given)
        multihead = (
            setting.assumptions.test_task_labels
            if self.hparams.multihead is None
            else self.hparams.multihead
        )
        if multihead and not setting.assumptions.train_task_labels:
            raise UserError(f"multihead needs task labels in training, which {setting.name} hides.")
        unused = self.unused_options(setting) | self._unused_model_options(setting, multihead)
        users = shadowed_by(self.HParams)
        unused = {name: reason for name, reason in unused.items() if name not in users}
        mask = {}
        if self._masks_logits(setting, unused):
            mask, unused["test_classes"] = {"active_classes": "current"}, "with the logit mask"
        self._build_options(mask | self.without_unused(unused))
        options = self.hparams
        options.multihead = multihead
        if options.output_head is None and not isinstance(self.fixed_head, type):
            options.output_head = next(
                name for name, head in _named_heads().items() if head is self.head_class
            )
        if "task_inference" not in unused:
            is_discrete = isinstance(setting.action_space, Discrete)
            options.task_inference = options.task_inference or (
                "confidence" if is_discrete else "prototype"
            )
            if options.task_inference == "confidence" and not is_discrete:
                raise UserError("task_inference confidence needs discrete actions. Use prototype.")
        return unused

    def _why_no_mask(self, setting: SettingView) -> str | None:
        if names := [each.name for each in self.strategies if each.trains_all_seen]:
            return f"with {names[-1]}, which trains all classes seen"
        return "where all tasks are mixed" if setting.assumptions.stream == "mixed" else None

    def _masks_logits(self, setting: SettingView, unused: Mapping[str, str]) -> bool:
        """Whether that is the default, for a strategy's sake."""
        can_mask = "active_classes" in option_types(self.head_class.HParams).keys() - unused.keys()
        return (
            any(strategy.masks_logits for strategy in self.strategies)
            and can_mask
            and self._why_no_mask(setting) is None
            and not self.given.keys() & {"active_classes", "test_classes"}
        )

    def _unused_model_options(self, setting: SettingView, multihead: bool) -> dict[str, str]:
        known = {**option_types(self.HParams), **option_types(self.head_class.HParams)}
        unused = {
            name: f"with {self.head_class.__name__}" for name in self.given if name not in known
        }
        unused |= self.head_class.unused_options(self.head_hparams, multihead)
        if self.given.get("active_classes") == "current" and (reason := self._why_no_mask(setting)):
            unused["active_classes"] = f"as current {reason}"
        if self.head_class.routine is not Routine:
            unused["updates_per_batch"] = f"with {self.head_class.__name__}, which sets its own"
        if self.fixed_head is not None:
            unused["output_head"] = f"in {type(self).name}, whose head is fixed"
        unused |= unused_encoder_options(
            self.hparams, setting.observation_space, self._why_no_cache(setting)
        )
        options = as_built_in(self.hparams)
        unused |= unused_speed_options(options, setting)
        if options.cuda_graphs and "feature_cache" not in unused:
            unused["cuda_graphs"] = "with a frozen encoder whose features are cached"
        if self.hparams.encoder != "mlp":
            unused["hidden"] = "unless the encoder is mlp"
            # Their copies of Continual World's network keep its own activation.
            in_critics = self.head_class.has_q_critics and self.hparams.encoder != "continual_world"
            if not (in_critics or self.head_class.uses_activation(self.head_hparams)):
                unused["activation"] = "without the mlp encoder or hidden_layers"
        if self.hparams.encoder not in WITH_LAYER_NORM:
            unused["layer_norm"] = f"unless the encoder is one of {', '.join(WITH_LAYER_NORM)}"
        if not multihead or setting.assumptions.test_task_labels:
            unused["task_inference"] = (
                "where test data has task labels" if multihead else "without multihead"
            )
        if setting.assumptions.kind == "sl":
            unused["deterministic_evaluation"] = unused["normalize_observations"] = "in SL"
        return unused

    def _why_no_cache(self, setting: SettingView) -> str | None:
        if not self.hparams.freeze_encoder:
            return "without freeze_encoder"
        if setting.assumptions.kind == "rl" or self.hparams.augment:
            return "in RL or with augment, where inputs seldom repeat"
        return None

    def make_learner(self, setting: SettingView) -> BaselineModel:
        options, space = as_built_in(self.hparams), setting.observation_space
        encoder = make_encoder(
            options, space, options.hidden, options.activation, options.layer_norm
        )
        mlp_hidden = options.hidden if options.encoder == "mlp" else None
        if mlp_hidden is not None and setting.assumptions.kind == "rl":
            initialise_orthogonally(encoder)
        size = output_size(encoder, space)
        runner = EncoderRunner(options.precision, options.compile, options.cuda_graphs)
        if options.freeze_encoder:
            encoder = freeze(encoder, options, "feature_cache" not in self._unused, runner)
        elif setting.assumptions.kind == "rl" and layers_with_statistics(encoder):
            warn(
                "The encoder has batch norm, so the policy that is updated is not the one that "
                "acted. Ratios, KL bounds and target networks do not allow for that."
            )
        is_recurrent = getattr(self.head_hparams, "recurrent", False)
        memory_size = self.head_hparams.memory_size if is_recurrent else 0
        if is_recurrent:
            encoder, size = RecurrentEncoder(encoder, size, memory_size), memory_size
        classes_of_head: Sequence[tuple[int, ...] | None] = [None]
        if options.multihead:
            classes_of_head = setting.task_classes or [None] * setting.nb_tasks
        specs = [
            HeadSpec(
                size,
                space,
                setting.action_space,
                options.activation,
                classes,
                mlp_hidden,
                memory_size,
                encoder,
                setting.assumptions.fit_per_task,
            )
            for classes in classes_of_head
        ]
        inference = (
            None
            if options.task_inference is None
            else TaskInference(options.task_inference, len(specs), size)
        )
        heads = [self.head_class(spec, self.head_hparams) for spec in specs]
        model = self.model_class(encoder, heads, inference)
        model.memory_size, model.runner = memory_size, runner
        if self.head_class.is_policy_gradient:
            stop_dropout([encoder, *heads])
        if options.normalize_observations:
            check_normalisable(options.encoder)
            model.normaliser = Normaliser(space, len(heads) if inference is None else 1)
        return model

    def on_task_switch(self, task_id: int) -> None:
        if self.setting.assumptions.fit_per_task:
            classes = self.setting.task_classes
            self.model.heads[task_id].on_task_start(None if classes is None else classes[task_id])
            if self.model.task_inference is not None:
                self.model.task_inference.last.fill_(task_id)
        super().on_task_switch(task_id)

    def make_routine(self, setting: SettingView) -> Routine:
        repeats = self.hparams.updates_per_batch
        return self.head_class.routine(self.updater, setting, self.head_hparams, repeats)

    def make_cut(self, lanes: int) -> Cut:
        return self.model.heads[0].make_cut(lanes)

    def get_actions(self, observations: Observations, action_space: Space[Any]) -> Actions:
        actions = self.predict(observations)
        if self.hparams.deterministic_evaluation or not isinstance(actions, Prediction):
            return actions
        return Actions(self.model.to_environment(actions.distribution.sample()))

    def own_options(self) -> dict[str, Any]:
        return option_values(self.hparams) | option_values(self.head_hparams)

    def options_when_absent(self) -> dict[str, Any]:
        head, settled = self.head_class, self.effective_options()
        own = options_when_absent(self.HParams, self.given, settled, self._defaults_for(head))
        of_head = options_when_absent(head.HParams, self.given, settled)
        return super().options_when_absent() | own | of_head
