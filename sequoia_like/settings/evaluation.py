"""Evaluating a method in a way that training cannot notice."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from gymnasium.spaces import Discrete, Space
from torch import Tensor

from sequoia_like.core import ranks
from sequoia_like.core.batch import Observations, Rewards
from sequoia_like.core.config import Config
from sequoia_like.core.method import Method
from sequoia_like.core.profile import timed
from sequoia_like.core.seeding import derive_seed, seeded_globals
from sequoia_like.core.view import SettingView
from sequoia_like.settings.actions import checked_actions, checked_guesses, confidence_in, has_top5
from sequoia_like.settings.boundary import private_copy, shown
from sequoia_like.settings.probes.built_in import Subject
from sequoia_like.settings.probes.running import Probes, Values
from sequoia_like.settings.source import Answers, Evaluation, Moment, Predictor, TaskSource


class Evaluator:
    # Of the latest evaluation.
    probe_seconds = 0.0

    def __init__(
        self,
        source: TaskSource,
        method: Method,
        view: SettingView,
        config: Config,
        memory: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        """`memory` gives what the probes keep from task to task."""
        self._source, self._method, self._device = source, method, view.device
        self._action_space = copy.deepcopy(view.action_space)
        self._with_task_labels = view.assumptions.test_task_labels
        self._seed = derive_seed(config.seed, "evaluation")
        self._probes = Probes(
            config.probes, Subject(method, source, view, config, self._score_for_probe, memory)
        )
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
            confidence = confidence_in(answer, actions, self._classes).double()
            return torch.column_stack([confidence, actions, *guesses.values()])

        joined = ranks.in_shards(act, observations)
        if self._classes is None:
            return Answers(joined)
        actions, *guesses = joined[:, 1:].long().split([1, *widths.values()], 1)
        return Answers(actions[:, 0], dict(zip(widths, guesses, strict=True)), joined[:, 0])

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

    def _predictor(self, is_probed: bool) -> Predictor:
        action_space = private_copy(self._action_space, self._seed)

        def predict(observations: Observations, labels: Rewards | None = None) -> Answers:
            observations = shown(observations, self._with_task_labels)
            if is_probed:
                self._probes.see(observations, labels)
            return self._answers(observations, action_space)

        return predict

    def _score_for_probe(self, subset: int, until: Moment) -> Evaluation:
        return self._source.evaluate(self._predictor(is_probed=False), subset, until)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        method = self._method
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
                yield
        finally:
            method.training = was_training

    def evaluate(
        self, subset: int | None, until: Moment | None = None, ended_row: int | None = None
    ) -> tuple[Evaluation, Values]:
        """The scores, of all tasks or of those begun by `until`, and the probes' values."""
        with self._evaluating():
            scores = self._scores(self._predictor(is_probed=True), subset, until)
            began = time.perf_counter()
            values = self._probes.measure(ended_row)
            self.probe_seconds = time.perf_counter() - began
            return scores, values

    def watches_gap(self, row: int, steps: int) -> bool:
        """Whether `stability_gap` wants a measurement, this many steps into a row."""
        return self._probes.gap is not None and self._probes.gap.is_due(row, steps)

    def measure_gap(self, row: int, steps: int) -> Values:
        assert self._probes.gap is not None
        with self._evaluating():
            return self._probes.gap.within(row, steps)
