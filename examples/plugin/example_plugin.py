"""After `pip install examples/plugin`:

sequoia-like --setting incremental_sl --method nearest_mean --norm 1
sequoia-like --setting incremental_sl --method er+confidence_penalty
"""

import math
from dataclasses import dataclass

import torch
from gymnasium.spaces import Discrete, Space

from sequoia_like import Actions, Environment, Loss, Method, Observations, SettingView
from sequoia_like.methods import Step, Strategy
from sequoia_like.settings import ContinualSLSetting


class NearestMean(Method, target_setting=ContinualSLSetting):
    """Predict the class whose mean input is nearest."""

    @dataclass
    class HParams:
        # The order of the distance.
        norm: float = 2.0

    action_spaces = (Discrete,)

    def configure(self, setting: SettingView) -> None:
        classes = setting.action_space.n
        self.sums = torch.zeros(classes, math.prod(setting.observation_space.shape))
        self.counts = torch.zeros(classes)

    def fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        for observations, rewards in train_env:
            if rewards is None:
                rewards = train_env.send(self.get_actions(observations, train_env.action_space))
            self.sums.index_add_(0, rewards.y, observations.x.flatten(1))
            self.counts += rewards.y.bincount(minlength=len(self.counts))

    def get_actions(self, observations: Observations, action_space: Space) -> Actions:
        means = self.sums / self.counts.clamp(min=1)[:, None]
        distances = torch.cdist(observations.x.flatten(1), means, p=self.hparams.norm)
        return Actions(distances.masked_fill(self.counts == 0, math.inf).argmin(1))


class ConfidencePenalty(Strategy):
    """Reward entropy in the learner's predictions, in SL or RL."""

    @dataclass
    class HParams:
        # The weight of the entropy.
        coefficient: float = 0.1

    def extra_loss(self, step: Step) -> Loss:
        entropy = step.forward_pass.actions.distribution.entropy().mean()
        return Loss(self.name, -self.hparams.coefficient * entropy)
