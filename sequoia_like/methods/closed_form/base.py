"""What the closed-form learners share: one pass that adds up sums, and a linear predictor."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Discrete, Space
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.batch import Actions, Observations
from sequoia_like.core.devices import moved_to
from sequoia_like.core.environment import Environment
from sequoia_like.core.errors import TrainingDiverged
from sequoia_like.core.method import Method
from sequoia_like.core.profile import timed
from sequoia_like.core.seeding import derive_seed, seeded_globals
from sequoia_like.core.state import Stateful
from sequoia_like.core.view import SettingView
from sequoia_like.methods.encoders.making import (
    EncoderOptions,
    freeze,
    make_encoder,
    output_size,
    unused_encoder_options,
    unused_speed_options,
)
from sequoia_like.methods.networks.runner import ArithmeticOptions, EncoderRunner
from sequoia_like.settings import ContinualSLSetting

Sums = dict[str, Tensor]
# Adding to a large matrix costs about as much for a few rows as for this many.
_ROWS_AT_ONCE = 1024


class ClosedFormMethod(Method, Stateful, target_setting=ContinualSLSetting):
    """It scores h·W + b, where h is `lift` of the encoder's features. Sums are float64."""

    @dataclass
    class HParams(ArithmeticOptions, EncoderOptions):
        # The encoder (backbone), which is always frozen: flatten for the raw inputs, timm/NAME, or
        # any other encoder.
        encoder: str | Callable[..., Any] = "flatten"

    action_spaces: ClassVar[tuple[type, ...]] = (Discrete,)
    saved: ClassVar[tuple[str, ...]] = ("encoder", "_sums", "_waiting")

    @property
    def takes_batches_on_device(self) -> bool:
        # A subclass's own code may count on the CPU.
        return self._has_built_in("fit", "get_actions")

    def lift(self, features: Tensor) -> Tensor:
        return features

    def further_sums(self, h: Tensor) -> Sums:
        """Sums over rows, beside `rows` (their number), `y` (Σy) and `hy` (Σhyᵀ).

        For classes y is one-hot, so `y` counts each class and `hy` sums its features.
        """
        return {}

    @abstractmethod
    def solve(self, sums: Sums) -> tuple[Tensor, Tensor]:
        """W and b."""

    def configure(self, setting: SettingView) -> None:
        self.setting = setting
        with self.settling_options():
            asked = self.checked_hparams(self.given)
            self._unused = unused_encoder_options(asked, None)
            self._unused |= unused_speed_options(asked, setting.device)
            self.hparams = self.checked_hparams(self.without_unused(self._unused))
        with seeded_globals(derive_seed(setting.seed, "weights"), setting.device):
            encoder = make_encoder(self.hparams, setting.observation_space)
        self.feature_size = output_size(encoder, setting.observation_space)
        is_cached = "feature_cache" not in self._unused
        self._runner = EncoderRunner(self.hparams.precision, self.hparams.compile)
        self.encoder = freeze(encoder, self.hparams, is_cached, self._runner).to(setting.device)
        self._sums: Sums = {}
        # Features and targets that have not been added yet.
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._solution: tuple[Tensor, Tensor, Tensor] | None = None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(moved_to(self.setting.device, state))
        self._solution = None

    def _features(self, observations: Observations) -> Tensor:
        with timed("forward"), torch.no_grad(), self._runner.arithmetic():
            features = self.encoder(observations.to(self.setting.device).x)
        if not features.isfinite().all():
            raise TrainingDiverged("The encoder's features are NaN or infinite.")
        return features.double()

    def fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        space = train_env.action_space
        for observations, rewards in train_env:
            if rewards is None:
                rewards = train_env.send(self.get_actions(observations, space))
            y = rewards.to(self.setting.device).y
            y = F.one_hot(y, int(space.n)) if isinstance(space, Discrete) else y.reshape(len(y), -1)
            self._waiting.append((self._features(observations), y.double()))
            self._solution = None
            if len(self._waiting) * train_env.batch_size >= _ROWS_AT_ONCE:
                self._sums, self._waiting = self._all_sums(), []

    def _all_sums(self) -> Sums:
        if not self._waiting:
            return self._sums
        features, y = map(torch.cat, zip(*self._waiting, strict=True))
        h = self.lift(features)
        new = {"rows": h.new_tensor(len(h)), "y": y.sum(0), "hy": h.T @ y} | self.further_sums(h)
        return {name: value + self._sums.get(name, 0) for name, value in new.items()}

    def get_actions(self, observations: Observations, action_space: Space[Any]) -> Actions:
        if self._solution is None and (sums := self._all_sums()):
            self._solution = (*self.solve(sums), sums["y"] > 0)
        is_classes = isinstance(action_space, Discrete)
        shape = (int(action_space.n),) if isinstance(action_space, Discrete) else action_space.shape
        scores = torch.zeros(observations.batch_size, *(shape or ()), dtype=torch.float64)
        if self._solution is not None:
            weights, bias, met = self._solution
            scores = (
                (self.lift(self._features(observations)) @ weights + bias).cpu().view_as(scores)
            )
            if is_classes:
                scores[:, ~met.cpu()] = torch.finfo(scores.dtype).min
        if not is_classes:
            return Actions(scores.float())
        if observations.task_labels is not None and self.setting.assumptions.test_task_labels:
            scores[~self.setting.classes_by_task()[observations.task_labels.cpu()]] = -torch.inf
        return Actions(scores.argmax(1))
