"""The floor of every table."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete, Space

from sequoia_like.core.batch import Actions, Observations
from sequoia_like.core.environment import Environment
from sequoia_like.core.method import Method
from sequoia_like.core.state import Stateful
from sequoia_like.core.view import SettingView


class RandomMethod(Method, Stateful):
    """Chance level: random actions, and no learning.

    Given task labels, it guesses among that task's classes.
    """

    def configure(self, setting: SettingView) -> None:
        self._allowed: torch.Tensor | None = None
        if setting.task_classes is not None and setting.assumptions.test_task_labels:
            self._allowed = setting.classes_by_task().float()

    def fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        # It plays the stream through, so that the online score is at chance level too.
        for observations, rewards in train_env:
            if rewards is None:
                train_env.send(self.get_actions(observations, train_env.action_space))

    def get_actions(self, observations: Observations, action_space: Space[Any]) -> Actions:
        rows = observations.batch_size
        if self._allowed is not None:
            return Actions(torch.multinomial(self._allowed[observations.task_labels], 1)[:, 0])
        if observations.action_mask is not None:
            return Actions(torch.multinomial(observations.action_mask.float(), 1)[:, 0])
        if isinstance(action_space, Discrete):
            return Actions(torch.randint(int(action_space.n), (rows,)))
        return Actions(torch.from_numpy(np.stack([action_space.sample() for _ in range(rows)])))
