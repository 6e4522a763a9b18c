"""SPiRL's skills: a latent z for each sequence of actions, and a prior over z given the state.

Loss: reconstruction + β·KL(q(z|actions) ‖ N(0, I)) − log p(sg z|s₀).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.batch import Inputs, Observations, Trajectories
from sequoia_like.core.distributions import Normal
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, NonNegative, Positive
from sequoia_like.methods.agents.goal import STATE, has_goal
from sequoia_like.methods.agents.shared.action_codes import ActionCodes
from sequoia_like.methods.driver.optimisation import Optimisation
from sequoia_like.methods.driver.options import OptimiserOptions
from sequoia_like.methods.driver.update import check_finite
from sequoia_like.methods.encoders.making import EncoderOptions, make_encoder, output_size
from sequoia_like.methods.networks.layers import perceptron
from sequoia_like.methods.networks.normaliser import Normaliser

_LOG_STD_RANGE = (-5, 2)


@dataclass
class SkillDesign:
    # The number of actions in a skill.
    skill_length: Count = 10
    # The dimension of the latent skill, z.
    skill_size: Count = 10
    # The skill decoder: open_loop decodes z into a whole sequence of actions, and closed_loop
    # decodes each action from z and the current state.
    decoder: Literal["open_loop", "closed_loop"] = "open_loop"
    # The width of the skill model's layers.
    skill_hidden: Count = 128

    common_names = {"skill_length": "segment_length", "skill_size": "latent_size"}


@dataclass
class SkillTraining:
    # The number of gradient updates that train the skill model.
    skill_updates: Count = 3000
    # The number of action sequences in each minibatch of the skill model.
    skill_batch_size: Count = 128
    # The learning rate of the skill model's Adam optimiser. It decays linearly to 0.
    skill_learning_rate: Positive = 2e-3
    # The weight of the KL divergence to a unit Gaussian, beta.
    kl_scale: NonNegative = 0.01


def state_space_of(space: Space[Any]) -> Box:
    """Skills serve any goal, so they see none."""
    state = space[STATE] if has_goal(space) else space  # type: ignore[index]
    if not isinstance(state, Box):
        raise UserError(f"spirl needs arrays or goal dictionaries as observations, not {space}.")
    return state


def state_of(x: Inputs) -> Tensor:
    return x[STATE] if isinstance(x, dict) else x


def _normal(output: Tensor) -> Normal:
    mean, log_std = output.float().chunk(2, -1)
    return Normal(mean, log_std.clamp(*_LOG_STD_RANGE))


def unit_normal(like: Tensor) -> Normal:
    return Normal(torch.zeros_like(like), torch.zeros_like(like))


class SkillModel(nn.Module):
    def __init__(self, design: SkillDesign, state_space: Box, action_space: Space[Any]) -> None:
        super().__init__()
        self.codes, self.length = ActionCodes(action_space), design.skill_length
        self.is_closed_loop = design.decoder == "closed_loop"
        width, size, is_image = design.skill_hidden, design.skill_size, len(state_space.shape) == 3
        self.normaliser = None if is_image else Normaliser(state_space, 1)

        def state_encoder() -> nn.Module:
            return make_encoder(EncoderOptions("conv" if is_image else "mlp"), state_space, [width])

        self.reader = nn.LSTM(self.codes.size, width, batch_first=True)
        self.posterior = nn.Linear(width, 2 * size)
        self.prior_encoder = state_encoder()
        features = output_size(self.prior_encoder, state_space)
        self.prior_head = perceptron(features, [width, width], 2 * size, "relu")
        if self.is_closed_loop:
            self.state_encoder = state_encoder()
            self.decoder = perceptron(size + features, [width, width], self.codes.size, "relu")
        else:
            self.decoder = perceptron(size, [width, width], self.length * self.codes.size, "relu")

    def _seen(self, states: Tensor) -> Any:
        return states if self.normaliser is None else self.normaliser(states, 0)

    def prior(self, states: Tensor) -> Normal:
        return _normal(self.prior_head(self.prior_encoder(self._seen(states))))

    def queue(self, z: Tensor) -> Tensor:
        """An open-loop skill's action codes, or their logits, as [row, time]."""
        return self.decoder(z).float().unflatten(1, (self.length, -1))

    def action(self, z: Tensor, states: Tensor) -> Tensor:
        """The same for one step of a closed-loop skill."""
        return self.decoder(torch.cat([z, self.state_encoder(self._seen(states))], 1)).float()

    def loss(self, states: Tensor, codes: Tensor, kl_scale: float) -> Loss:
        """Of sequences as [row, time]. An open-loop decoder needs only the first state."""
        posterior = _normal(self.posterior(self.reader(codes)[0][:, -1]))
        z = posterior.rsample()
        if self.is_closed_loop:
            decoded = self.action(z.repeat_interleave(self.length, 0), states.flatten(0, 1))
        else:
            decoded = self.queue(z).flatten(0, 1)
        if self.codes.is_discrete:
            error = F.cross_entropy(decoded, codes.flatten(0, 1), reduction="sum")
        else:
            error = (decoded - codes.flatten(0, 1)).square().sum() / 2
        terms = {
            "reconstruction": error / len(z),
            "kl": kl_scale * posterior.kl(unit_normal(z)).mean(),
            "prior": -self.prior(states[:, 0]).log_prob(z.detach()).mean(),
        }
        return Loss.of_terms("skills", terms)

    def fit(
        self, data: Trajectories, options: SkillTraining, report: Callable[[Loss, int], None]
    ) -> None:
        """`report` is given each loss, and the number of updates made."""
        device, states = self.posterior.weight.device, state_of(data.x)
        codes, firsts = self.codes.encode(data.actions), windows(data.episode_starts, self.length)
        if self.normaliser is not None:
            self.normaliser.add(Observations(states.to(device)))
        settings = OptimiserOptions(options.skill_learning_rate, lr_schedule="linear")
        optimisation = Optimisation(list(self.parameters()), settings)
        for update in range(options.skill_updates):
            drawn = firsts[torch.randint(len(firsts), (options.skill_batch_size, 1))]
            steps = drawn + torch.arange(self.length)
            seen = states[steps if self.is_closed_loop else drawn]
            loss = self.loss(seen.to(device), codes[steps].to(device), options.kl_scale)
            check_finite(loss, update, device)
            optimisation.before_update(update / options.skill_updates)
            optimisation.minimise(loss.loss)
            report(loss.detach(), update + 1)


def windows(episode_starts: Tensor, length: int) -> Tensor:
    """The rows from which `length` steps lie within one episode."""
    episodes = episode_starts.cumsum(0)
    lasts = episodes[length - 1 :]
    firsts = (episodes[: len(lasts)] == lasts).nonzero()[:, 0]
    if not len(firsts):
        raise UserError(f"No episode of the demonstrations is as long as skill_length, {length}.")
    return firsts
