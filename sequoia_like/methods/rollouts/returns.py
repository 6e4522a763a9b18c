"""Returns and advantages on [time, lane] arrays."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sequoia_like.methods.data.rows import Rollout


def discounted_sums(values: ArrayLike, discounts: ArrayLike, horizon: int | None = None) -> Tensor:
    """S_t = v_t + d_t S_{t+1}, over at most `horizon` terms."""
    terms, factors = np.asarray(values).astype(float), np.asarray(discounts).astype(float)
    sums = terms.copy()
    if horizon is None:
        for t in reversed(range(len(sums) - 1)):
            sums[t] += factors[t] * sums[t + 1]
    else:
        for _ in range(min(horizon, len(sums)) - 1):
            sums[:-1] = terms[:-1] + factors[:-1] * sums[1:]
    return torch.from_numpy(sums.astype(np.float32))


def episode_returns(rollout: Rollout, gamma: float) -> Tensor:
    """The discounted rewards from each step to the end of its episode."""
    return discounted_sums(rollout.rewards.y, gamma * ~rollout.ended)


def advantages(
    rollout: Rollout, gamma: float, gae_lambda: float, horizon: int | None = None
) -> Tensor:
    """Generalised advantage estimates. A time limit ends the sum, but not the value."""
    assert (
        rollout.values is not None
        and rollout.next_values is not None
        and rollout.rewards.terminated is not None
    )
    future = gamma * np.where(rollout.rewards.terminated.numpy(), 0, rollout.next_values.numpy())
    errors = rollout.rewards.y.numpy() + future - rollout.values.numpy()
    return discounted_sums(errors, gamma * gae_lambda * ~rollout.ended.numpy(), horizon)


def lambda_returns(rollout: Rollout, gamma: float, weight: float) -> Tensor:
    """G = r + γ(λG′ + (1 − λ)V′). At a time limit and at the rollout's end, G = r + γV′."""
    assert rollout.next_values is not None and rollout.rewards.terminated is not None
    carried = weight * ~rollout.ended.numpy()
    carried[-1] = 0
    future = np.where(rollout.rewards.terminated.numpy(), 0, rollout.next_values.numpy())
    return discounted_sums(
        rollout.rewards.y.numpy() + gamma * (1 - carried) * future, gamma * carried
    )


def standardised(values: Tensor, used: Tensor) -> Tensor:
    """Mean 0 and deviation 1 over the used steps. A single step is left as it is."""
    if used.sum() < 2:
        return values
    std, mean = torch.std_mean(values[used])
    return (values - mean) / (std + 1e-8)
