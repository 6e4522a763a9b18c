"""Asynchronous advantage actor-critic (Mnih et al., 2016).

A worker takes the shared weights, plays up to `t_max` steps, and differentiates
Σ_t [−A log π − βH + ¼(R − V)²]. Its gradient is clipped and applied by the one optimiser.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from sequoia_like.core.environment import Environment
from sequoia_like.core.errors import UserError
from sequoia_like.core.options import Count, Fraction, NonNegative
from sequoia_like.core.search import DISCOUNTS, GAE_LAMBDAS, tunable
from sequoia_like.core.view import SettingView
from sequoia_like.methods.agents.shared.actor_critic import ActorCriticHead
from sequoia_like.methods.agents.shared.workers import WorkerFeed
from sequoia_like.methods.baseline.method import BaselineMethod
from sequoia_like.methods.data.feeds import Feed
from sequoia_like.methods.data.rows import Rollout, Targets
from sequoia_like.methods.rollouts.cuts import Cut, Cutting
from sequoia_like.settings import ContinualRLSetting


class Segments(Cut):
    """A segment ends after `length` steps, or with the episode of any of the lanes."""

    def __init__(self, lanes: int, length: int) -> None:
        super().__init__(lanes)
        self._length = length

    def is_due(self, ended: np.ndarray) -> bool:
        self.now += 1
        return bool(ended.any()) or self.now - self.keep_from == self._length

    def take(self, is_last: bool) -> Cutting:
        steps, self.keep_from = self.now - self.keep_from, self.now
        return Cutting(np.ones((steps, self.lanes), dtype=bool))


class A3CHead(ActorCriticHead):
    @dataclass
    class HParams(ActorCriticHead.HParams):
        # The discount factor.
        gamma: Fraction = tunable(0.98, choices=DISCOUNTS)
        # The weight of the entropy bonus, beta.
        entropy_loss_coef: NonNegative = tunable(0.003, low=1e-4, high=0.1, log=True)
        # The weight of the value loss, which is the critic's squared error.
        critic_loss_coef: NonNegative = 0.25
        # The number of worker processes. They share the num_envs environments equally.
        workers: Count = 2
        # With round_robin the workers take turns, which is exactly reproducible. With asynchronous
        # they all run at once.
        mode: Literal["round_robin", "asynchronous"] = "round_robin"
        # The maximum number of steps in a worker's rollout segment.
        t_max: Count = 5
        common_names = {"t_max": "rollout_length"}
        # How the losses of a segment's n steps are combined: sum adds them, t_max multiplies that
        # sum by t_max/n, and mean divides it by n.
        rescale_loss: Literal["sum", "t_max", "mean"] = "sum"
        # The lambda of generalised advantage estimation (GAE). 1 gives plain n-step returns, and
        # lower values rely more on the critic.
        gae_lambda: Fraction = tunable(1.0, choices=GAE_LAMBDAS)
        # Standardise the advantages of each segment.
        normalize_advantages: bool = False

    loss_name = "a3c"
    learner_defaults: ClassVar[dict[str, Any]] = ActorCriticHead.learner_defaults | {
        "optimizer": "rmsprop",
        "learning_rate": 7e-4,
        "lr_schedule": "linear",
        # The loss is a sum. A tight clip would shrink just the updates that hold an ending.
        "max_grad_norm": 1000.0,
    }

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        own = {"updates_per_batch": "in a3c, where each segment gives one gradient"}
        return super().unused_options(hparams, multihead) | own

    def make_cut(self, lanes: int) -> Cut:
        return Segments(lanes, self.hparams.t_max)

    def targets(self, rollout: Rollout) -> Targets:
        # The loss is a mean over rows, so a weight of n makes it a sum over each lane's steps.
        options, targets = self.hparams, super().targets(rollout)
        weight = {"sum": len(rollout.used), "t_max": options.t_max, "mean": 1}[options.rescale_loss]
        return replace(targets, weights=torch.full_like(targets.y, weight))


class A3C(BaselineMethod, target_setting=ContinualRLSetting, name="a3c"):
    """Asynchronous advantage actor-critic: worker processes train one shared model."""

    fixed_head = A3CHead

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        if setting.batch_size % self.head_hparams.workers:
            raise UserError(
                f"The {setting.batch_size} lanes (num_envs) cannot be shared equally among "
                f"{self.head_hparams.workers} workers."
            )
        if setting.device.type != "cpu" or self._trainers.precision != "32-true":
            raise UserError("The workers of a3c run on the CPU, in 32-bit precision.")

    def busy_workers(self) -> int:
        options = self.head_hparams
        return options.workers if options.mode == "asynchronous" else 0

    def make_feed(self, env: Environment) -> Feed:
        options = self.head_hparams
        cut = self.make_cut(env.batch_size // options.workers)
        in_turns = options.mode == "round_robin"
        return WorkerFeed(env, self.model, cut, self._acting_generator, options.workers, in_turns)
