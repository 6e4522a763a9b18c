"""The data of an update. A supervised batch and a rollout both become rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sequoia_like.core.batch import Actions, Batch, Observations, Rewards


@dataclass(frozen=True, eq=False)
class Rows(Batch):
    """A batch of training samples in SL, or of transitions in RL."""

    observations: Observations
    # Labels in SL; in RL, the head's `Targets`.
    rewards: Rewards
    # In RL, the actions taken, as samples. A `Prediction` also has the policy that acted.
    actions: Actions | None = None
    # Whatever a strategy wants to store with each row, such as logits.
    extras: dict[str, Tensor] | None = None


@dataclass(frozen=True, eq=False)
class Targets(Rewards):
    """What an RL head learns from. `y` is the return."""

    advantages: Tensor | None = None
    # Each row's factor in the loss.
    weights: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Rollout(Batch):
    """Consecutive steps of all lanes, on the CPU. Every tensor starts with [time, lane]."""

    observations: Observations
    actions: Actions
    rewards: Rewards
    # The steps to learn from now. The others only lend their rewards, or are to be ignored.
    used: Tensor
    # V(s) and V(s′), for heads with a critic.
    values: Tensor | None = None
    next_values: Tensor | None = None
    # With several heads, the steps of the head that is being asked for its targets.
    own: Tensor | None = None

    @property
    def own_used(self) -> Tensor:
        return self.used if self.own is None else self.used & self.own

    @property
    def ended(self) -> Tensor:
        assert self.rewards.terminated is not None and self.rewards.truncated is not None
        return self.rewards.terminated | self.rewards.truncated

    @property
    def successors(self) -> Observations:
        """Each is valued by the head of the task in which its step was played."""
        after = self.rewards
        return replace(self.observations, x=after.next_x, action_mask=after.next_action_mask)

    def episode_starts(self) -> Tensor:
        """Marks the first used step of each episode."""
        used = self.used.numpy()
        starts = used.copy()
        starts[1:] &= self.ended.numpy()[:-1] | ~used[:-1]
        return torch.from_numpy(starts)

    def as_rows(self, targets: Rewards) -> tuple[Rows, Tensor]:
        """The used steps, lane by lane, and which of them follow the row before in an episode."""
        lanes, times = self.used.numpy().T.nonzero()
        continues = torch.from_numpy(~self.episode_starts().numpy()[times, lanes])
        steps = Rows(self.observations, targets, self.actions)
        if len(times) == self.used.numel():
            return steps.map(lambda tensor: tensor.transpose(0, 1).flatten(0, 1)), continues
        return steps[torch.from_numpy(times), torch.from_numpy(lanes)], continues
