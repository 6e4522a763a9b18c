"""Dreamer's three networks as one `Learner`, which is what strategies act on.

A row is one step, with the latent state and the action before it as its memory. The distribution
is over all that the world model and the actor predict at that step.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from gymnasium.spaces import Space
from torch import Tensor, nn

from sequoia_like.core.batch import ForwardPass, Inputs, Observations, Rewards, tensors_of
from sequoia_like.core.distributions import (
    Categorical,
    Distribution,
    Normal,
    Prediction,
    distribution_of,
)
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.methods.agents.shared.action_codes import ActionCodes
from sequoia_like.methods.data.recurrent_state import (
    STATE,
    has_memory,
    with_memory,
    without_memory,
)
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.dreamer.behaviour import Actor
from sequoia_like.methods.dreamer.rssm import Latent
from sequoia_like.methods.dreamer.sequences import Sequences
from sequoia_like.methods.dreamer.world import WorldModel
from sequoia_like.methods.driver.optimisation import Optimisation
from sequoia_like.methods.networks.layers import perceptron
from sequoia_like.methods.networks.learner import Learner, Network

NETWORKS = ("world", "actor", "critic")
# The world model decides the actions too, as an encoder does.
_PARTS = {"actor": ("world", "actor"), "critic": ("critic",), "both": NETWORKS}


@dataclass(frozen=True, eq=False)
class Joint(Distribution):
    """Independent parts. A sample has theirs side by side, with a column for each choice."""

    parts: dict[str, Any]

    def _joined(self, method: str, *arguments: Any) -> Tensor:
        values = (getattr(part, method)(*arguments) for part in self.parts.values())
        return torch.cat([value.reshape(len(value), -1).float() for value in values], 1)

    def mode(self) -> Tensor:
        return self._joined("mode")

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        return self._joined("sample", generator)

    def log_prob(self, actions: Tensor) -> Tensor:
        parts = self.parts.values()
        widths = [part.mean.shape[1] if isinstance(part, Normal) else 1 for part in parts]
        terms = [
            part.log_prob(own if isinstance(part, Normal) else own[:, 0].long())
            for part, own in zip(parts, actions.split(widths, 1), strict=True)
        ]
        return torch.stack(terms).sum(0)

    def entropy(self) -> Tensor:
        return self._joined("entropy").sum(1)

    def kl(self, other: Self) -> Tensor:
        return torch.stack([part.kl(other.parts[key]) for key, part in self.parts.items()]).sum(0)

    def outputs(self) -> Tensor:
        return self._joined("outputs")

    def fisher_factors(self) -> Tensor:
        return self._joined("fisher_factors")


class Networks(Learner):
    """Also a mapping from each network's name to it."""

    # The exact one takes a backward pass for each pixel, and no stored step has all the answers.
    fisher_estimates = ("sampled", "exact")

    def __init__(self, options: Any, space: Space[Any], codes: ActionCodes) -> None:
        super().__init__()
        self._state_sizes = [options.memory_size, options.latent_size, codes.size]
        self.world = WorldModel(options, space, codes.size)
        self.actor = Actor(options, codes)
        self.critic = perceptron(self.representation_size, options.hidden, 1, options.activation)
        self.memory_size = sum(self._state_sizes)
        self.optimisers: list[Optimisation] = []

    def __getitem__(self, name: str) -> nn.Module:
        return self.get_submodule(name)

    def __setitem__(self, name: str, network: nn.Module) -> None:
        self.add_module(name, network)

    def __iter__(self) -> Iterator[str]:
        return iter(NETWORKS)

    @property
    def encoder(self) -> nn.Module:  # type: ignore[override]
        return self.world.encoder

    @property
    def representation_size(self) -> int:
        return sum(self._state_sizes[:2])

    @property
    def nb_heads(self) -> int:
        return 1

    def as_rows(self, sequences: Sequences, latents: Latent) -> Rows:
        """`latents` are the posterior's, after each step."""
        before = nn.functional.pad(latents.features[:, :-1], (0, 0, 1, 0))
        state = torch.cat([before, sequences.actions], -1) * ~sequences.is_first[..., None]
        steps = sequences.map(lambda part: part.flatten(0, 1))
        observations = Observations(with_memory(steps.x, state.flatten(0, 1)), done=steps.is_first)
        return Rows(observations, Rewards(steps.rewards, steps.terminated))

    def _observe(self, x: Any) -> tuple[Latent, Normal]:
        """The most likely state, and the posterior. Without a memory, an episode starts."""
        some = next(tensors_of(x))
        state = x[STATE] if has_memory(x) else some.new_zeros(len(some), self.memory_size)
        h, z, action = state.split(self._state_sizes, 1)
        embedding = self.world.embed(without_memory(x))
        is_first = torch.zeros(len(h), dtype=torch.bool, device=h.device)
        return self.world.rssm.observe(Latent(h, z), action, embedding, is_first, sample=False)

    def _predictions(self, latent: Latent, posterior: Normal) -> Joint:
        world, features = self.world, latent.features
        made = [*world.decoder(features), world.reward(features)]
        mean = torch.cat([part.flatten(1) for part in made], 1)
        parts: dict[str, Any] = {
            "observation_and_reward": Normal(mean, torch.zeros_like(mean)),
            "prior": world.rssm.prior(latent.h),
            "posterior": posterior,
            "action": self.actor(features),
        }
        if world.pcont is not None:
            parts["goes_on"] = Categorical(nn.functional.pad(world.pcont(features), (1, 0)))
        return Joint(parts)

    def distribution(self, x: Inputs, task: int) -> Joint:
        return self._predictions(*self._observe(x))

    def forward(self, observations: Observations) -> ForwardPass:
        latent, posterior = self._observe(observations.x)
        joint = self._predictions(latent, posterior)
        action = self.actor.mode(joint.parts["action"])
        return ForwardPass(observations, latent.features, Prediction(action, joint))

    def represent(self, observations: Observations) -> Tensor:
        return self._observe(observations.x)[0].features

    def head_distribution(self, forward_pass: ForwardPass, task: int) -> Distribution:
        return distribution_of(forward_pass)

    def every_output(self, observations: Observations) -> list[Tensor]:
        latent, posterior = self._observe(observations.x)
        return [*tensors_of(self._predictions(latent, posterior)), self.critic(latent.features)]

    def get_loss(self, forward_pass: ForwardPass, rows: Rows) -> Loss:
        raise UserError("dreamer learns from sequences, so it has no loss on single steps.")

    def parameters_of(
        self, network: Network, trained: bool = True, frozen: bool = False
    ) -> dict[str, nn.Parameter]:
        return {
            name: parameter
            for part in _PARTS[network]
            for name, parameter in self[part].named_parameters(part)
            if frozen or parameter.requires_grad
        }

    def optimizer_state(self, parameter: Tensor) -> dict[str, Any]:
        states = (optimiser.optimizer.state for optimiser in self.optimisers)
        return next((state[parameter] for state in states if parameter in state), {})
