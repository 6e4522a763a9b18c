"""What the closed-form learners share: one pass that adds up sums, and a linear predictor."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Discrete, Space
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.batch import Actions, Observations
from sequoia_like.core.devices import moved_to
from sequoia_like.core.distributions import MASKED, Categorical, Prediction
from sequoia_like.core.environment import Environment
from sequoia_like.core.errors import NotApplicable, TrainingDiverged
from sequoia_like.core.growing import with_columns
from sequoia_like.core.memory import stored_bytes
from sequoia_like.core.method import Method
from sequoia_like.core.pretrained import Pretrained
from sequoia_like.core.profile import timed
from sequoia_like.core.seeding import derive_seed, seeded_globals
from sequoia_like.core.state import Stateful
from sequoia_like.core.view import SettingView
from sequoia_like.methods.closed_form.adaptation import (
    AdaptationOptions,
    AdaptedFeatures,
    unused_adaptation_options,
)
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.encoders.frozen import CachedEncoder
from sequoia_like.methods.encoders.inventory import count_cut_by, count_parameters, pretrained_in
from sequoia_like.methods.encoders.making import (
    EncoderOptions,
    freeze,
    make_encoder,
    output_size,
    unused_encoder_options,
    unused_speed_options,
)
from sequoia_like.methods.encoders.transformer.opening import as_transformer
from sequoia_like.methods.networks.runner import ArithmeticOptions, EncoderRunner
from sequoia_like.settings import ContinualSLSetting

Sums = dict[str, Tensor]
# Adding to a large matrix costs about as much for a few rows as for this many.
_ROWS_AT_ONCE = 1024


class ClosedFormMethod(Method, Stateful, target_setting=ContinualSLSetting):
    """It scores h·W + b, where h is `lift` of the encoder's features. Sums are float64."""

    @dataclass
    class HParams(AdaptationOptions, ArithmeticOptions, EncoderOptions):
        # The encoder (backbone), which is always frozen: flatten for the raw inputs, timm/NAME,
        # hf/NAME, or any other encoder.
        encoder: str | Callable[..., Any] = "flatten"

    action_spaces: ClassVar[tuple[type, ...]] = (Discrete,)
    saved: ClassVar[tuple[str, ...]] = ("encoder", "_sums", "_waiting")

    @property
    def takes_batches_on_device(self) -> bool:
        # A subclass's own code may count on the CPU.
        return self._has_built_in("fit", "get_actions")

    def unused_options(self, options: Any) -> dict[str, str]:
        return {}

    def lift(self, features: Tensor) -> Tensor:
        return features

    def further_sums(self, h: Tensor) -> Sums:
        """Sums over rows, beside `rows` (their number), `y` (Σy) and `hy` (Σhyᵀ).

        For classes y is one-hot, so `y` counts each class and `hy` sums its features.
        """
        return {}

    def sums_by_class(self, h: Tensor, y: Tensor) -> Sums:
        """Further sums, which need not have the same names for all batches."""
        return {}

    def scores(self, h: Tensor, weights: Tensor, bias: Tensor, /) -> Tensor:
        """From what `solve` has given."""
        return h @ weights + bias

    @abstractmethod
    def solve(self, sums: Sums) -> tuple[Tensor, Tensor]:
        """W and b."""

    def configure(self, setting: SettingView) -> None:
        self.setting = setting
        with self.settling_options():
            asked = self.checked_hparams(self.given)
            self._unused = unused_encoder_options(asked, setting.observation_space, None)
            self._unused |= unused_adaptation_options(asked) | self.unused_options(asked)
            self._unused |= unused_speed_options(asked, setting)
            self.hparams = self.checked_hparams(self.without_unused(self._unused))
        with seeded_globals(derive_seed(setting.seed, "weights"), setting.device):
            encoder = make_encoder(self.hparams, setting.observation_space)
        self.feature_size = output_size(encoder, setting.observation_space)
        is_cached = "feature_cache" not in self._unused
        self._runner = EncoderRunner(self.hparams.precision, self.hparams.compile)
        self.encoder = freeze(encoder, self.hparams, is_cached, self._runner).to(setting.device)
        self._adapted: AdaptedFeatures | None = None
        if self.hparams.adapt_first_task:
            self._add_adapters(setting)
        self._sums: Sums = {}
        # Features and targets that have not been added yet.
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._solution: tuple[Tensor, Tensor, Tensor] | None = None

    def _add_adapters(self, setting: SettingView) -> None:
        if reason := setting.lacks(Needs(boundaries=True, classes=True)):
            raise NotApplicable(f"adapt_first_task does not apply here: {reason}.")
        opened = as_transformer(self.encoder, setting, self._runner, False, "adapt_first_task")
        self._adapted = AdaptedFeatures(opened, self.hparams, setting)
        self.encoder = cached = CachedEncoder(
            self._adapted, self.hparams.feature_cache, self._runner
        )
        cached.to(setting.device).guard()
        self.feature_size *= 2 if self.hparams.adapted_features == "both" else 1

    def take(self, features: Tensor, y: Tensor) -> None:
        """The features and targets of a training batch."""
        self._waiting.append((features, y))
        self._solution = None
        if len(self._waiting) * self.setting.batch_size >= _ROWS_AT_ONCE:
            self._sums, self._waiting = self._all_sums(), []

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(moved_to(self.setting.device, state))
        self._solution = None

    def load_extended(self, state: Any, grown: Any, previous: SettingView) -> None:
        self.load_state_dict(state)
        if self.setting.is_classification:
            count = len(self.setting.no_classes())
            self._sums |= {
                k: with_columns(self._sums[k], count) for k in {"y", "hy"} & {*self._sums}
            }
            self._waiting = [(features, with_columns(y, count)) for features, y in self._waiting]

    def get_features(self, observations: Observations) -> Tensor:
        return self._features(observations)

    def statistics(self) -> dict[str, float]:
        ClosedFormMethod.prepare_evaluation(self)
        solved = sum(part.numel() for part in (self._solution or ())[:2])
        own = [getattr(self, name) for name in {*self._saved_names()} - {*ClosedFormMethod.saved}]
        return {
            "parameters": count_parameters(self.encoder) + solved,
            "stored_bytes": stored_bytes([self._all_sums(), own], self.encoder),
        }

    def pretrained_models(self) -> list[Pretrained]:
        return pretrained_in(self.encoder)

    def count_cut_texts(self, texts: Sequence[str]) -> int | None:
        return count_cut_by(self.encoder, texts)

    def _features(self, observations: Observations) -> Tensor:
        with timed("forward"), torch.no_grad(), self._runner.arithmetic():
            features = self.encoder(observations.to(self.setting.device).x)
        if not torch.compiler.is_exporting() and not features.isfinite().all():
            raise TrainingDiverged("The encoder's features are NaN or infinite.")
        return features.double()

    def fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        space = train_env.action_space
        if self._adapted is not None and not self._adapted.is_trained:
            with self._runner.arithmetic():
                self._adapted.learn(Rows(*train_env.all_samples()), self._runner)
        for observations, rewards in train_env:
            if rewards is None:
                rewards = train_env.send(self.get_actions(observations, space))
            y = rewards.to(self.setting.device).y
            y = F.one_hot(y, int(space.n)) if isinstance(space, Discrete) else y.reshape(len(y), -1)
            self.take(self._features(observations), y.double())

    def _all_sums(self) -> Sums:
        if not self._waiting:
            return self._sums
        features, y = map(torch.cat, zip(*self._waiting, strict=True))
        h = self.lift(features)
        new = {"rows": h.new_tensor(len(h)), "y": y.sum(0), "hy": h.T @ y} | self.further_sums(h)
        new |= self.sums_by_class(h, y)
        return self._sums | {name: value + self._sums.get(name, 0) for name, value in new.items()}

    def prepare_evaluation(self) -> None:
        if self._solution is None and (sums := self._all_sums()):
            self._solution = (*self.solve(sums), sums["y"] > 0)

    def get_actions(self, observations: Observations, action_space: Space[Any]) -> Actions:
        ClosedFormMethod.prepare_evaluation(self)
        is_classes = isinstance(action_space, Discrete)
        shape = (int(action_space.n),) if isinstance(action_space, Discrete) else action_space.shape
        scores = torch.zeros(observations.batch_size, *(shape or ()), dtype=torch.float64)
        if self._solution is not None:
            weights, bias, met = self._solution
            h = self.lift(self._features(observations))
            scores = self.scores(h, weights, bias).cpu().view_as(scores)
            if is_classes:
                scores = scores.masked_fill(~met.cpu(), torch.finfo(scores.dtype).min)
        if not is_classes:
            return Actions(scores.float())
        if observations.task_labels is not None and self.setting.assumptions.test_task_labels:
            is_own = self.setting.classes_by_task()[observations.task_labels.cpu()]
            scores = scores.masked_fill(~is_own, -torch.inf)
        return Prediction(scores.argmax(1), Categorical(scores.clamp(min=MASKED)))
