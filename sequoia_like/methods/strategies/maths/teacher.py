"""The learner as it once was."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor

from sequoia_like.core.batch import ForwardPass, Observations
from sequoia_like.core.state import Stateful
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.networks.weights import (
    carried_over,
    copy_of_weights,
    renamed_keys,
    with_weights,
)

T = TypeVar("T")


class Teacher(Stateful):
    """False until `freeze` has been called."""

    saved = ("_weights",)

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._weights: dict[str, Tensor] = {}

    def __bool__(self) -> bool:
        return bool(self._weights)

    def freeze(self) -> None:
        self._weights = copy_of_weights(self._learner)
        if self._learner.nb_heads > 1:
            # It would have no statistics for the tasks to come, and would see them raw.
            self._weights = {
                n: w for n, w in self._weights.items() if not n.startswith("normaliser.")
            }

    def follow(self, renamed: Mapping[str, str]) -> None:
        """The learner has changed. The teacher has its new parts as they were made, untrained."""
        if kept := renamed_keys(self._weights, renamed):
            self.freeze()
            self._weights = carried_over(kept, self._weights)

    def run(self, function: Callable[[], T]) -> T:
        """Within `function` the learner has the frozen weights, and is in evaluation mode."""
        with evaluating(self._learner), torch.no_grad():
            return with_weights(self._learner, self._weights, function)

    def __call__(self, observations: Observations) -> ForwardPass:
        return self.run(lambda: self._learner(observations))
