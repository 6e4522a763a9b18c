"""What every head has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn

from sequoia_like.core.batch import Actions, ForwardPass, Observations, Rewards, map_tensors
from sequoia_like.core.distributions import Prediction
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Index
from sequoia_like.core.spaces import centre_and_radius
from sequoia_like.core.user_code import is_built_in
from sequoia_like.methods.data.rows import Rollout, Targets
from sequoia_like.methods.driver.routine import Routine
from sequoia_like.methods.networks.layers import perceptron
from sequoia_like.methods.networks.learner import Network
from sequoia_like.methods.rollouts.cuts import Cut


@dataclass(frozen=True)
class HeadSpec:
    """What an output head is built from: the size of its input, the spaces, and its classes."""

    input_size: int
    observation_space: Space[Any]
    action_space: Space[Any]
    activation: str = "relu"
    # The classes of this head's task; None in a head that serves all tasks.
    classes: tuple[int, ...] | None = None
    # The widths of the encoder, if it is the built-in MLP.
    mlp_hidden: tuple[int, ...] | None = None
    # The size of a recurrent encoder's state.
    memory_size: int = 0
    # For a critic that wants a copy of its own.
    encoder: nn.Module | None = None
    # Whether `on_task_start` will be called.
    boundaries_told: bool = False


def _private_inputs(head: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """A user's head may work in place, and a representation can be a view of a stored row."""
    return tuple(map_tensors(Tensor.clone, each) for each in inputs)


class OutputHead(nn.Module, ABC):
    """The base class of output heads. The fields of its `HParams` become options of the method."""

    @dataclass
    class HParams:
        # The number of hidden layers in each output head.
        hidden_layers: Index = 0
        # The width of the hidden layers in each output head.
        hidden_neurons: Count = 64

    kind: ClassVar[str] = "sl"
    action_spaces: ClassVar[tuple[type, ...]] = (Space,)
    # Values of the learner's options that suit this head.
    learner_defaults: ClassVar[dict[str, Any]] = {}
    # Its loss compares the policy with the one that acted, which had no dropout.
    is_policy_gradient: ClassVar[bool] = False
    has_critic: ClassVar[bool] = False
    # Its critics are networks of their own, which score actions.
    has_q_critics: ClassVar[bool] = False
    # How it explores, and which updates it makes of its data.
    routine: ClassVar[type[Routine]] = Routine

    centre: Tensor
    radius: Tensor

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__()
        self.spec = spec
        self.hparams: Any = hparams or self.HParams()
        if not is_built_in(self):
            self.register_forward_pre_hook(_private_inputs)
        if isinstance(spec.action_space, Box):
            centre, radius = centre_and_radius(spec.action_space)
            self.register_buffer("centre", torch.tensor(centre).flatten())
            self.register_buffer("radius", torch.tensor(radius).flatten())

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        """Options that do nothing, each with words to follow "has no effect"."""
        return (
            {}
            if getattr(hparams, "hidden_layers", 1)
            else {"hidden_neurons": "without hidden_layers"}
        )

    @classmethod
    def uses_activation(cls, hparams: Any) -> bool:
        return bool(getattr(hparams, "hidden_layers", 0))

    def make_network(self, outputs: int) -> nn.Sequential:
        """The hidden layers that the options ask for, and a linear output."""
        hidden = [self.hparams.hidden_neurons] * self.hparams.hidden_layers
        return perceptron(self.spec.input_size, hidden, outputs, self.spec.activation)

    @abstractmethod
    def forward(self, observations: Observations, representations: Tensor) -> Prediction: ...

    @abstractmethod
    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        """A mean over the rows, all of which are this head's. `actions` is None in SL."""

    def loss_of(
        self, network: Network, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        """The part of the loss that trains the actor, or the critic, for a routine that asks."""
        raise NotImplementedError

    def on_task_start(self, classes: tuple[int, ...] | None) -> None:
        """Called before each task, with its classes if it has any, where boundaries are told."""

    def observe(self, rewards: Rewards) -> None:
        """See the labels of incoming rows before the forward pass."""

    def to_environment(self, sample: Tensor) -> Tensor:
        space = self.spec.action_space
        if not isinstance(space, Box):
            return sample
        centre, radius = self.centre.to(sample.device), self.radius.to(sample.device)
        return (centre + radius * sample).reshape(sample.shape[0], *space.shape)

    def from_environment(self, y: Tensor) -> Tensor:
        if not isinstance(self.spec.action_space, Box):
            return y
        return (y.reshape(len(y), -1) - self.centre) / self.radius

    def actor_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that decide the distribution."""
        return self.parameters()

    def critic_parameters(self) -> Iterator[nn.Parameter]:
        actor = set(self.actor_parameters())
        return (parameter for parameter in self.parameters() if parameter not in actor)

    def make_cut(self, lanes: int) -> Cut:
        """In RL, return the rule by which steps are cut into rollouts for updates."""
        raise NotImplementedError

    def targets(self, rollout: Rollout) -> Targets:
        """In RL, what `get_loss` will be given as rewards, as [time, lane] tensors."""
        raise NotImplementedError

    def value(self, observations: Observations, representations: Tensor) -> Tensor:
        """V(s), in a head with a critic."""
        raise NotImplementedError

    @property
    def critic_reads_encoder(self) -> bool:
        """If not, the encoder is not run just for the critic, which gets empty representations."""
        return True

    def critic_outputs(self, observations: Observations, representations: Tensor) -> list[Tensor]:
        """Something from each of the head's critics, by which their units are found."""
        return [self.value(observations, representations)] if self.has_critic else []

    def diagnose(self, forward_pass: ForwardPass, actions: Actions | None) -> dict[str, Tensor]:
        """Values for each row, for `diagnostics_every`."""
        if not self.has_critic:
            return {}
        return {"value": self.value(forward_pass.observations, forward_pass.representations)}
