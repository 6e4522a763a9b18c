"""Every learner is a distribution over actions. As batches, they split and merge by row."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.batch import Actions, Batch, ForwardPass

# The logit of an inactive class. With minus infinity, 0 · log 0 would be NaN.
MASKED = -1e9


class Distribution(Batch, ABC):
    @abstractmethod
    def mode(self) -> Tensor: ...

    @abstractmethod
    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """Draw on the CPU, so that one seed gives the same stream on any device."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self) -> Tensor: ...

    @abstractmethod
    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other) for each row."""

    @abstractmethod
    def outputs(self) -> Tensor:
        """What the network put out: the logits, with 0 for inactive classes, or the mean."""

    def active_outputs(self) -> Tensor:
        """Marks the entries of `outputs` that the network decides."""
        return torch.ones_like(self.outputs(), dtype=torch.bool)

    @abstractmethod
    def fisher_factors(self) -> Tensor:
        """Values s of shape [rows, k] such that a row's Fisher diagonal is Σ_k (∂s_k)²."""

    def active_factors(self) -> list[int]:
        """The columns of `fisher_factors` that can have a gradient."""
        return list(range(self.fisher_factors().shape[1]))


@dataclass(frozen=True, eq=False)
class Categorical(Distribution):
    logits: Tensor

    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        # The Gumbel-max trick: unlike torch.multinomial, it does not check its input at each step.
        noise = torch.empty(self.logits.shape).exponential_(generator=generator)
        scores = self.logits.float().numpy(force=True) - np.log(noise.numpy())
        return torch.as_tensor(scores.argmax(-1))

    def sample_uniformly(self, generator: torch.Generator | None = None) -> Tensor:
        """Among the active outputs, on the CPU."""
        if (active := self.active_outputs()).all():
            return torch.randint(active.shape[1], (len(active),), generator=generator)
        return torch.multinomial(active.float().cpu(), 1, generator=generator)[:, 0]

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.logits.log_softmax(-1).gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        log_p = self.logits.log_softmax(-1)
        return -(log_p.exp() * log_p).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_p, log_q = self.logits.log_softmax(-1), other.logits.log_softmax(-1)
        return (log_p.exp() * (log_p - log_q)).sum(-1)

    def outputs(self) -> Tensor:
        return self.logits * self.active_outputs()

    def active_outputs(self) -> Tensor:
        return self.logits > MASKED / 2

    def at_temperature(self, temperature: float) -> Self:
        return type(self)(torch.where(self.active_outputs(), self.logits / temperature, MASKED))

    def among(self, classes: Tensor) -> Self:
        """The distribution over the marked classes. A row that has none of them stays as it is."""
        can_choose = (classes & self.active_outputs()).any(-1, keepdim=True)
        return type(self)(self.logits.masked_fill(~classes & can_choose, MASKED))

    def fisher_factors(self) -> Tensor:
        log_p = self.logits.log_softmax(-1)
        roots = (log_p.detach() / 2).exp()
        factors = roots * log_p
        # Σ p ∂log p = 0, so reflecting √p onto the first axis leaves that axis no gradient.
        return factors[:, 1:] - roots[:, 1:] / (1 + roots[:, :1]) * factors[:, :1]

    def active_factors(self) -> list[int]:
        return self.active_outputs()[:, 1:].any(0).nonzero()[:, 0].tolist()


@dataclass(frozen=True, eq=False)
class MultiCategorical(Distribution):
    """Several independent choices. `logits` is [rows, choices, options], padded with `MASKED`."""

    logits: Tensor

    @property
    def _each(self) -> Categorical:
        return Categorical(self.logits)

    def mode(self) -> Tensor:
        return self._each.mode()

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        return self._each.sample(generator)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._each.log_prob(actions).sum(-1)

    def entropy(self) -> Tensor:
        return self._each.entropy().sum(-1)

    def kl(self, other: Self) -> Tensor:
        return self._each.kl(other._each).sum(-1)

    def outputs(self) -> Tensor:
        return self._each.outputs().flatten(1)

    def active_outputs(self) -> Tensor:
        return self._each.active_outputs().flatten(1)

    def fisher_factors(self) -> Tensor:
        factors = Categorical(self.logits.flatten(0, 1)).fisher_factors()
        return factors.reshape(len(self.logits), -1)


@dataclass(frozen=True, eq=False)
class Normal(Distribution):
    """Independent dimensions; both fields have shape [rows, dimensions]."""

    mean: Tensor
    log_std: Tensor

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        noise = torch.randn(self.mean.shape, generator=generator)
        return self.mean.detach().cpu() + self.log_std.detach().cpu().exp() * noise

    def rsample(self) -> Tensor:
        """A sample through which gradients pass, from the device's global generator."""
        return self.mean + self.log_std.exp() * torch.randn_like(self.mean)

    def log_prob(self, actions: Tensor) -> Tensor:
        z = (actions - self.mean) / self.log_std.exp()
        return -(z.square() / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) / other.log_std.exp()
        return (((2 * log_ratio).exp() + z.square() - 1) / 2 - log_ratio).sum(-1)

    def outputs(self) -> Tensor:
        return self.mean

    def fisher_factors(self) -> Tensor:
        return torch.cat([self.mean / self.log_std.detach().exp(), math.sqrt(2) * self.log_std], -1)


@dataclass(frozen=True, eq=False)
class Prediction(Actions):
    """What a head gives: the most likely action in the environment's units, and the distribution.

    A Normal is over actions scaled to [-1, 1].
    """

    distribution: Distribution


@dataclass(frozen=True, eq=False)
class Readouts(Prediction):
    """A prediction with the answers of further classifiers, which are scored beside it."""

    # By a classifier's name, such as head or nearest_mean, its predicted class for each row.
    others: dict[str, Tensor]


def distribution_of(forward_pass: ForwardPass) -> Distribution:
    assert isinstance(forward_pass.actions, Prediction)
    return forward_pass.actions.distribution


def categorical_of(forward_pass: ForwardPass) -> Categorical:
    distribution = distribution_of(forward_pass)
    assert isinstance(distribution, Categorical)
    return distribution
