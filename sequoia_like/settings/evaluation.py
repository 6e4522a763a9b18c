"""Evaluating a method in a way that training cannot notice."""

import copy
from typing import Any

import torch
from gymnasium.spaces import Discrete, Space
from torch import Tensor

from sequoia_like.core import ranks
from sequoia_like.core.batch import Observations
from sequoia_like.core.config import Config
from sequoia_like.core.method import Method
from sequoia_like.core.profile import timed
from sequoia_like.core.seeding import derive_seed, seeded_globals
from sequoia_like.core.view import SettingView
from sequoia_like.settings.actions import checked_actions, checked_guesses, has_top5
from sequoia_like.settings.boundary import private_copy, shown
from sequoia_like.settings.probes import Probes
from sequoia_like.settings.source import Answers, Evaluation, Moment, Predictor, TaskSource


class Evaluator:
    def __init__(
        self, source: TaskSource, method: Method, view: SettingView, config: Config
    ) -> None:
        self._source, self._method, self._device = source, method, view.device
        self._action_space = copy.deepcopy(view.action_space)
        self._with_task_labels = view.assumptions.test_task_labels
        self._seed = derive_seed(config.seed, "evaluation")
        self._probes = Probes(config.probes, method)
        self._classes: Discrete | None = None
        self._has_top5 = has_top5(view)
        if view.is_classification and isinstance(space := view.action_space, Discrete):
            self._classes = space

    def _answers(self, observations: Observations, action_space: Space[Any]) -> Answers:
        widths: dict[str, int] = {}

        def act(shard: Observations) -> Tensor:
            answer = self._method.get_actions(shard, action_space)
            actions = checked_actions(answer, shard.batch_size, self._source.action_space)
            if self._classes is None:
                return actions
            guesses = checked_guesses(answer, shard.batch_size, self._classes, self._has_top5)
            widths.update({name: each.shape[1] for name, each in guesses.items()})
            # Side by side, so that the ranks exchange one tensor.
            return torch.column_stack([actions, *guesses.values()])

        joined = ranks.in_shards(act, observations)
        if self._classes is None:
            return Answers(joined)
        actions, *guesses = joined.split([1, *widths.values()], 1)
        return Answers(actions[:, 0], dict(zip(widths, guesses, strict=True)))

    def _scores(self, predict: Predictor, subset: int | None, until: Moment | None) -> Evaluation:
        source = self._source
        if until is None:
            return source.evaluate(predict, subset)
        begun = source.begun(until.row)
        # A probe's sample must stay the same from task to task. Only rank 0 has the probes.
        if ranks.largest(int(self._probes.want_observations)):
            return source.evaluate(predict, subset).of_tasks(begun)
        if not begun:
            return Evaluation([None] * source.nb_tasks)
        return source.evaluate(predict, subset, until)

    def evaluate(
        self, subset: int | None, until: Moment | None = None
    ) -> tuple[Evaluation, dict[str, float]]:
        """The scores, of all tasks or of those begun by `until`, and the probes' values."""
        method = self._method
        action_space = private_copy(self._action_space, self._seed)

        def predict(observations: Observations) -> Answers:
            observations = shown(observations, self._with_task_labels)
            self._probes.see(observations)
            return self._answers(observations, action_space)

        was_training, method.training = method.training, False
        try:
            # This can run inside a training step, whose modes must not reach the scores.
            with (
                timed("evaluation", whole=True),
                seeded_globals(self._seed, self._device),
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast(self._device.type, enabled=False),
            ):
                method.prepare_evaluation()
                return self._scores(predict, subset, until), self._probes.measure()
        finally:
            method.training = was_training
