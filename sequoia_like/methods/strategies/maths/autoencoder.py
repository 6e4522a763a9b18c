"""A variational autoencoder (Kingma and Welling, 2014) that generates a setting's inputs."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.distributions import Normal
from sequoia_like.core.errors import NotApplicable
from sequoia_like.core.text import is_text
from sequoia_like.core.transfers import to_device
from sequoia_like.core.view import SettingView
from sequoia_like.methods.networks.layers import perceptron


class Autoencoder(nn.Module):
    """Pixels from 0 to 1 have a Bernoulli likelihood, and other inputs a Gaussian one."""

    def __init__(self, setting: SettingView, hidden: Sequence[int], latent_size: int) -> None:
        super().__init__()
        space = setting.observation_space
        if not isinstance(space, Box) or is_text(space):
            raise NotApplicable("An autoencoder generates arrays of numbers, not text or dicts.")
        self._shape, self._latent_size = space.shape, latent_size
        self._normalisation = setting.normalisation
        in_unit_range = np.all(space.low >= 0) and np.all(space.high <= 1)
        self._has_pixels = in_unit_range or setting.normalisation is not None
        size = math.prod(space.shape)
        self.posterior = perceptron(size, hidden, 2 * latent_size, "relu")
        self.decoder = perceptron(latent_size, hidden[::-1], size, "relu")

    def _noise(self, count: int, generator: torch.Generator) -> Tensor:
        noise = torch.randn(count, self._latent_size, generator=generator)
        return to_device(noise, next(self.parameters()).device)

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        x = self.decoder(self._noise(count, generator)).float().view(count, *self._shape)
        x = x.sigmoid() if self._has_pixels else x
        return x if self._normalisation is None else self._normalisation.apply(x)

    def loss(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """The negative evidence lower bound, divided by the size of an input."""
        x = (x if self._normalisation is None else self._normalisation.undo(x)).flatten(1)
        mean, log_variance = self.posterior(x).chunk(2, 1)
        posterior = Normal(mean, log_variance / 2)
        decoded = self.decoder(mean + posterior.log_std.exp() * self._noise(len(x), generator))
        if self._has_pixels:
            error = F.binary_cross_entropy_with_logits(decoded, x)
        else:
            error = F.mse_loss(decoded, x) / 2
        return error + posterior.kl(posterior.map(torch.zeros_like)).mean() / x.shape[1]
