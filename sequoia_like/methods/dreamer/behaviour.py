"""The actor and the critic, which learn from imagined steps alone.

R_t = r_t + p_t[(1 − λ)v_{t+1} + λR_{t+1}], with the predicted discount p. w_t = sg(Π_{i<t} p_i).
The actor maximises mean(wR) through the frozen world model and critic. The critic fits sg(R).
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.distributions import Categorical, Distribution
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import AtLeastTwo, Count, Fraction, NonNegative
from sequoia_like.methods.agents.shared.action_codes import ActionCodes
from sequoia_like.methods.dreamer.rssm import Latent, gaussian
from sequoia_like.methods.dreamer.world import WorldModel
from sequoia_like.methods.networks.layers import perceptron
from sequoia_like.methods.networks.modes import FreezeParameters

# A mean or a deviation far beyond this would leave an action's tanh without a gradient.
_OUTPUT_RANGE = 5.0


@dataclass
class BehaviourOptions:
    # The imagination horizon: the number of steps imagined from each start state.
    horizon: AtLeastTwo = 15
    # The maximum number of start states for imagination in an update. They are drawn from the steps
    # of its sequences. Unset: all of them.
    imagined_starts: Count | None = None
    # The lambda of the lambda-return. 1 gives plain imagined returns, and lower values rely more on
    # the critic.
    return_lambda: Fraction = 0.95
    # The weight of the actor's entropy bonus. The entropy is measured before the tanh.
    entropy_loss_coef: NonNegative = 0.0
    # The exploration noise in training. For continuous actions, which range from -1 to 1, it is a
    # standard deviation. For discrete ones it is the epsilon of epsilon-greedy.
    exploration_noise: NonNegative = 0.3


def lambda_returns(rewards: Tensor, discounts: Tensor, values: Tensor, mix: float) -> Tensor:
    """Time comes first. The last step only lends its value, and gets no return."""
    returns = [values[-1]]
    for time in reversed(range(len(values) - 1)):
        future = (1 - mix) * values[time + 1] + mix * returns[-1]
        returns.append(rewards[time] + discounts[time] * future)
    return torch.stack(returns[:0:-1])


def step_weights(discounts: Tensor) -> Tensor:
    """For each step that has a return."""
    return torch.cat([torch.ones_like(discounts[:1]), discounts[:-2]]).cumprod(0).detach()


class Actor(nn.Module):
    """It gives action codes: one-hot, or from -1 to 1."""

    def __init__(self, options: Any, codes: ActionCodes) -> None:
        super().__init__()
        self._codes = codes
        features = options.memory_size + options.latent_size
        outputs = codes.size * (1 if codes.is_discrete else 2)
        self.network = perceptron(features, options.hidden, outputs, options.activation)

    def forward(self, features: Tensor) -> Distribution:
        output = self.network(features)
        if self._codes.is_discrete:
            return Categorical(output)
        return gaussian(_OUTPUT_RANGE * (output / _OUTPUT_RANGE).tanh())

    def mode(self, policy: Distribution) -> Tensor:
        return (
            self._codes.encode(policy.mode()) if self._codes.is_discrete else policy.mode().tanh()
        )

    def sample(self, policy: Any) -> Tensor:
        """Gradients pass: by reparameterisation, or straight through to the probabilities."""
        if not self._codes.is_discrete:
            return policy.rsample().tanh()
        probabilities = policy.logits.softmax(-1)
        drawn = F.one_hot(torch.multinomial(probabilities, 1)[:, 0], self._codes.size)
        return drawn + (probabilities - probabilities.detach())

    def at_random(self, policy: Distribution) -> Tensor:
        if isinstance(policy, Categorical):
            return self._codes.encode(policy.sample_uniformly())
        return 2 * torch.rand(policy.batch_size, self._codes.size) - 1

    def explore(self, policy: Distribution, noise: float) -> Tensor:
        actions = self.sample(policy).cpu()
        if not self._codes.is_discrete:
            return (actions + noise * torch.randn_like(actions)).clamp(-1, 1)
        is_random = torch.rand(len(actions), 1) < noise
        return torch.where(is_random, self.at_random(policy), actions)


def behaviour_losses(
    world: WorldModel, actor: Actor, critic: nn.Module, starts: Latent, options: Any
) -> tuple[Loss, Loss]:
    """The actor's and the critic's. Each has a gradient for its own network alone."""
    latent, imagined, policies = starts, [], []
    with FreezeParameters([world, critic]):
        for _ in range(options.horizon):
            policy = actor(latent.features.detach())
            latent = world.rssm.imagine(latent, actor.sample(policy))
            imagined.append(latent.features)
            policies.append(policy)
        features = torch.stack(imagined)
        discounts, values = world.discounts(features), critic(features)[..., 0]
        rewards = world.reward(features)[..., 0]
    returns = lambda_returns(rewards, discounts, values, options.return_lambda)
    weights = step_weights(discounts)
    entropy = Distribution.stack(policies).entropy().mean()
    gain = (weights * returns).mean() + options.entropy_loss_coef * entropy
    missed = critic(features[:-1].detach())[..., 0] - returns.detach()
    return (
        Loss("actor", -gain, metrics={"entropy": entropy, "imagined_reward": rewards.mean()}),
        Loss("critic", (weights * missed.square()).mean() / 2, metrics={"value": values.mean()}),
    )
