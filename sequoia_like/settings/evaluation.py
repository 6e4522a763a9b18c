"""Evaluating a method in a way that training cannot notice."""

import torch
from torch import Tensor

from sequoia_like.core import ranks
from sequoia_like.core.batch import Observations
from sequoia_like.core.config import Config
from sequoia_like.core.method import Method
from sequoia_like.core.metrics import Metrics
from sequoia_like.core.seeding import derive_seed, seeded_globals
from sequoia_like.core.view import SettingView
from sequoia_like.settings.actions import checked_actions
from sequoia_like.settings.boundary import private_copy, shown
from sequoia_like.settings.probes import Probes
from sequoia_like.settings.source import TaskSource


class Evaluator:
    def __init__(
        self, source: TaskSource, method: Method, view: SettingView, config: Config
    ) -> None:
        self._source, self._method, self._device = source, method, view.device
        self._with_task_labels = view.assumptions.test_task_labels
        self._seed = derive_seed(config.seed, "evaluation")
        self._probes = Probes(config.probes, method)

    def evaluate(self, subset: int | None) -> tuple[list[Metrics], dict[str, float]]:
        """The metrics of each task, and the probes' values."""
        method = self._method
        action_space = private_copy(self._source.action_space, self._seed)

        def act(observations: Observations) -> Tensor:
            answer = method.get_actions(observations, action_space)
            return checked_actions(answer, observations.batch_size, self._source.action_space)

        def predict(observations: Observations) -> Tensor:
            observations = shown(observations, self._with_task_labels)
            self._probes.see(observations)
            return ranks.in_shards(act, observations)

        was_training, method.training = method.training, False
        try:
            # This can run inside a training step, whose modes must not reach the scores.
            with (
                seeded_globals(self._seed, self._device),
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast(self._device.type, enabled=False),
            ):
                method.prepare_evaluation()
                return self._source.evaluate(predict, subset), self._probes.measure()
        finally:
            method.training = was_training
