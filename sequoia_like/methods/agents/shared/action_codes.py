"""Actions as a network's inputs: one-hot if discrete, and from -1 to 1 if continuous."""

from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.spaces import centre_and_radius
from sequoia_like.methods.agents.shared.critics import bounded_size


class ActionCodes:
    def __init__(self, space: Any) -> None:
        self.is_discrete, self._shape = isinstance(space, Discrete), space.shape
        self.size = int(space.n) if self.is_discrete else bounded_size(space)
        if not self.is_discrete:
            self._centre, self._radius = (
                torch.tensor(part).flatten() for part in centre_and_radius(space)
            )

    def encode(self, actions: Tensor) -> Tensor:
        if self.is_discrete:
            return F.one_hot(actions, self.size).float()
        return (actions.reshape(len(actions), -1) - self._centre) / self._radius

    def decode(self, codes: Tensor) -> Tensor:
        """In the environment's units, on the CPU."""
        if self.is_discrete:
            return codes.argmax(-1).cpu()
        return (self._centre + self._radius * codes.cpu()).reshape(len(codes), *self._shape)
