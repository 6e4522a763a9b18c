"""What the policy-gradient heads share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor, nn

from sequoia_like.core.batch import Observations
from sequoia_like.core.distributions import (
    MASKED,
    Categorical,
    MultiCategorical,
    Normal,
    Prediction,
)
from sequoia_like.core.options import Count, Fraction, NonNegative
from sequoia_like.core.search import DISCOUNTS, tunable
from sequoia_like.core.spaces import options_of_choices
from sequoia_like.methods.baseline.heads.base import HeadSpec, OutputHead
from sequoia_like.methods.networks.layers import initialise_orthogonally
from sequoia_like.methods.rollouts.cuts import Cut, WholeEpisodes


@dataclass
class EpisodeOptions:
    # The number of episodes that every parallel environment must finish before an update.
    min_episodes_before_update: Count = 1
    # The maximum number of steps of an episode to learn from. Earlier steps are dropped.
    max_episode_window_length: Count = 1000
    # If an environment goes this many steps without an update, cut the episodes short and update.
    max_steps_between_updates: Count | None = None
    # Make one backward pass for each update. If false, make one for each episode, which needs less
    # memory.
    accumulate_losses_before_backward: bool = True

    def whole_episodes(self, lanes: int) -> Cut:
        return WholeEpisodes(
            lanes,
            self.min_episodes_before_update,
            self.max_episode_window_length,
            self.max_steps_between_updates,
            backward_per_episode=not self.accumulate_losses_before_backward,
        )


@dataclass
class MemoryOptions:
    # Use a recurrent policy, with a GRU on top of the encoder, for tasks that need memory.
    recurrent: bool = False
    # The size of the GRU's hidden state.
    memory_size: Count = 64


class ActorHead(OutputHead):
    """A policy of one or several choices, or a Normal whose deviation is not the state's."""

    @dataclass
    class HParams(OutputHead.HParams):
        # The discount factor.
        gamma: Fraction = tunable(0.99, choices=DISCOUNTS)
        # The weight of the entropy bonus.
        entropy_loss_coef: NonNegative = tunable(0.0, low=1e-4, high=0.1, log=True)

    kind = "rl"
    is_policy_gradient = True
    action_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box, MultiDiscrete, MultiBinary)
    learner_defaults: ClassVar[dict[str, Any]] = {
        "hidden": (64, 64),
        "activation": "tanh",
        "max_grad_norm": 0.5,
    }
    is_padding: Tensor

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        space = spec.action_space
        self._has_choices = isinstance(space, MultiDiscrete | MultiBinary)
        if isinstance(space, MultiDiscrete | MultiBinary):
            counts = torch.tensor(options_of_choices(space))
            is_padding = torch.arange(int(counts.max())) >= counts[:, None]
            self.register_buffer("is_padding", is_padding, persistent=False)
            outputs = is_padding.numel()
        else:
            outputs = int(space.n) if isinstance(space, Discrete) else len(self.centre)
        self.actor = self.make_network(outputs)
        # A small last layer starts the policy near uniform.
        initialise_orthogonally(self.actor, output_gain=0.01)
        self.log_std = nn.Parameter(torch.zeros(outputs)) if isinstance(space, Box) else None

    def forward(self, observations: Observations, representations: Tensor) -> Prediction:
        output = self.actor(representations).float()
        if self._has_choices:
            logits = output.unflatten(1, self.is_padding.shape).masked_fill(self.is_padding, MASKED)
            return Prediction(self.to_environment(logits.argmax(-1)), MultiCategorical(logits))
        if self.log_std is None:
            return Prediction(output.argmax(-1), Categorical(output))
        return Prediction(
            self.to_environment(output), Normal(output, self.log_std.expand_as(output))
        )

    def to_environment(self, sample: Tensor) -> Tensor:
        if not self._has_choices:
            return super().to_environment(sample)
        space: Any = self.spec.action_space
        start = torch.as_tensor(getattr(space, "start", 0), device=sample.device)
        return sample.reshape(len(sample), *space.shape) + start

    def actor_parameters(self) -> Iterator[nn.Parameter]:
        yield from self.actor.parameters()
        if self.log_std is not None:
            yield self.log_std

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        is_idle = not getattr(hparams, "recurrent", False)
        unused = dict.fromkeys(("memory_size", "sequence_length") * is_idle, "without recurrent")
        return super().unused_options(hparams, multihead) | unused
