"""Soft actor-critic (Haarnoja et al., 2018), also for discrete actions (Christodoulou, 2019).

V(s) = E_a[min Q(s, a) − α log π(a|s)]: one reparameterised sample, or an exact sum if discrete.
The target has V(s′) by Q̄. Loss: (Q(s, a) − y)² for each critic, −V(s) for the actor, and
α·sg(H − H*) for the temperature. A continuous action is the tanh of a sample of the distribution.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.batch import Actions, ForwardPass, Inputs, Observations, Rewards
from sequoia_like.core.distributions import (
    Categorical,
    Normal,
    Prediction,
    distribution_of,
)
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Positive
from sequoia_like.methods.agents.shared.critics import Critics, bounded_size, of_actions
from sequoia_like.methods.agents.shared.earlier_heads import FromEarlierHeads
from sequoia_like.methods.agents.shared.off_policy import (
    OffPolicyHead,
    OffPolicyModel,
    Successors,
)
from sequoia_like.methods.baseline.heads.base import HeadSpec
from sequoia_like.methods.baseline.method import BaselineMethod
from sequoia_like.methods.networks.modes import FreezeParameters
from sequoia_like.settings import ContinualRLSetting

_LOG_STD_RANGE = (-20, 2)


def squashed_log_prob(policy: Normal, u: Tensor) -> Tensor:
    """The density of tanh(u), in a form that stays finite where the tanh is 1."""
    return policy.log_prob(u) - 2 * (math.log(2) - u - F.softplus(-2 * u)).sum(-1)


class SoftHead(OffPolicyHead):
    """SAC, but for what the temperature aims at."""

    @dataclass
    class HParams(OffPolicyHead.HParams):
        # The initial entropy coefficient (temperature), alpha.
        temperature: Positive = 1.0
        # Tune the temperature automatically, so that the policy approaches its target.
        learn_temperature: bool = True

    action_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box)
    loss_name = "sac"
    has_q_critics = True
    target_entropy: float

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        space, options = spec.action_space, self.hparams
        self._is_discrete = isinstance(space, Discrete)
        outputs = int(space.n) if isinstance(space, Discrete) else 2 * bounded_size(space)
        self.actor, self.critics = self.make_network(outputs), Critics(spec, 2)
        self.log_temperature = nn.Parameter(
            torch.tensor(math.log(options.temperature)), options.learn_temperature
        )

    def forward(self, observations: Observations, representations: Tensor) -> Prediction:
        output = self.actor(representations).float()
        if self._is_discrete:
            return Prediction(output.argmax(-1), Categorical(output))
        mean, log_std = output.chunk(2, -1)
        return Prediction(self.to_environment(mean), Normal(mean, log_std.clamp(*_LOG_STD_RANGE)))

    def squash(self, sample: Tensor) -> Tensor:
        return sample if self._is_discrete else sample.tanh()

    def unsquash(self, action: Tensor) -> Tensor:
        return (0.999999 * action).atanh()

    def entropy_at(self, policy: Any, u: Tensor) -> Tensor:
        """Of a continuous policy, from one sample."""
        return -squashed_log_prob(policy, u)

    def _value_and_entropy(self, policy: Any, q: Callable[..., Tensor]) -> tuple[Tensor, Tensor]:
        if self._is_discrete:
            expected, entropy = (policy.logits.softmax(-1) * q().amin(0)).sum(-1), policy.entropy()
        else:
            u = policy.rsample()
            expected, entropy = q(self.squash(u)).amin(0), self.entropy_at(policy, u)
        return expected + self.log_temperature.detach().exp() * entropy, entropy

    def next_value(self, successors: Successors) -> Tensor:
        def target_q(*actions: Tensor) -> Tensor:
            return successors.by_targets(lambda: self.critics(successors.x, *actions))

        return self._value_and_entropy(successors.policy(), target_q)[0]

    def _q_of(self, x: Inputs, actions: Actions | None) -> Tensor:
        assert actions is not None
        if self._is_discrete:
            return of_actions(self.critics(x), actions.y_pred)
        return self.critics(x, self.squash(actions.y_pred))

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        x = forward_pass.observations.x
        terms = {"critic": self.critic_loss(self._q_of(x, actions), rewards.y)}
        with FreezeParameters([self.critics]):
            value, entropy = self._value_and_entropy(
                distribution_of(forward_pass), lambda *chosen: self.critics(x, *chosen)
            )
        terms["actor"] = -value.mean()
        if self.hparams.learn_temperature:
            excess = entropy.detach().mean() - self._entropy_wanted(forward_pass.observations)
            terms["temperature"] = self.log_temperature.exp() * excess
        return Loss.of_terms(self.loss_name, terms)

    def _entropy_wanted(self, observations: Observations) -> Tensor | float:
        """Under a mask, the same share of the most that the legal actions can have."""
        if (allowed := observations.action_mask) is None or allowed.shape[1] == 1:
            return self.target_entropy
        return self.target_entropy * allowed.sum(1).log().mean() / math.log(allowed.shape[1])

    def actor_parameters(self) -> Iterator[nn.Parameter]:
        return self.actor.parameters()

    def critic_parameters(self) -> Iterator[nn.Parameter]:
        return self.critics.parameters()

    def critic_outputs(self, observations: Observations, representations: Tensor) -> list[Tensor]:
        chosen = self(observations, representations).distribution.mode()
        return [self._q_of(observations.x, Actions(chosen.detach()))]

    def diagnose(self, forward_pass: ForwardPass, actions: Actions | None) -> dict[str, Tensor]:
        x = forward_pass.observations.x
        q = self._q_of(x, actions).mean(0)
        # After the tanh, as the temperature sees it.
        _, entropy = self._value_and_entropy(
            distribution_of(forward_pass), lambda *chosen: self.critics(x, *chosen)
        )
        return {"q": q, "entropy": entropy, "temperature": self.log_temperature.exp().expand_as(q)}


class SACHead(SoftHead):
    @dataclass
    class HParams(SoftHead.HParams):
        # The entropy that the learned temperature aims for. Unset: minus the number of action
        # dimensions or, for discrete actions, half the log of the number of actions.
        target_entropy: float | None = None

    is_capturable = True

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        space, options = spec.action_space, self.hparams
        if isinstance(space, Discrete):
            most, usual = math.log(space.n), math.log(space.n) / 2
        else:
            most, usual = bounded_size(space) * math.log(2), -float(bounded_size(space))
        if options.target_entropy is None:
            options.target_entropy = usual
        if options.target_entropy > most:
            raise UserError(f"target_entropy is above {most:.3f}, the most that {space} can have.")
        self.target_entropy = options.target_entropy

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        own = {} if hparams.learn_temperature else {"target_entropy": "without learn_temperature"}
        return super().unused_options(hparams, multihead) | own


class SequenceSACHead(SACHead):
    """With what Continual World and ClonEx do at the start of a task."""

    @dataclass(kw_only=True)
    class HParams(SACHead.HParams):
        # The number of steps at the start of each task whose actions come from the exploration.
        # Updates begin after the warmup_steps all the same. Unset: warmup_steps.
        exploration_steps: Count | None = None
        # How those actions are chosen: uniformly or, after the first task, by the earlier head that
        # has the best return in this one, as in ClonEx.
        exploration: Literal["uniform", "best_head"] = "uniform"
        # Start a task's critics from the previous task's, except for their last layers. That is how
        # Continual World's shared critics behave.
        carry_critics: bool = False

        when_absent = {"exploration_steps": None, "exploration": "uniform", "carry_critics": False}

    routine = FromEarlierHeads
    is_capturable = True

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        idle = () if multihead else ("exploration", "carry_critics")
        return super().unused_options(hparams, multihead) | dict.fromkeys(idle, "without multihead")


class SAC(BaselineMethod, target_setting=ContinualRLSetting):
    """Soft actor-critic with a learned temperature, for continuous or discrete actions."""

    action_spaces = SACHead.action_spaces
    fixed_head = SequenceSACHead
    model_class = OffPolicyModel

    def on_task_switch(self, task_id: int) -> None:
        super().on_task_switch(task_id)
        if isinstance(self.routine, FromEarlierHeads):
            self.routine.start_task(task_id)
