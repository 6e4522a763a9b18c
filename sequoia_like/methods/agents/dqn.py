"""Deep Q-learning (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016).

V(s′) = Q̄(s′, argmax Q(s′, ·)). Loss: Huber(Q(s, a) − y). Strategies see the softmax of Q.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from gymnasium.spaces import Discrete
from torch import Tensor

from sequoia_like.core.batch import Actions, ForwardPass, Rewards
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction, Positive, Share
from sequoia_like.core.search import DISCOUNTS, tunable
from sequoia_like.methods.agents.shared.critics import of_actions
from sequoia_like.methods.agents.shared.off_policy import OffPolicyHead, OffPolicyModel, Successors
from sequoia_like.methods.agents.shared.q_values import QHead
from sequoia_like.methods.baseline.method import BaselineMethod
from sequoia_like.settings import ContinualRLSetting

_DEFAULTS_OF_0_1_0 = {"gamma": 0.99, "n_steps": 3, "final_epsilon": 0.05, "huber_delta": 10.0}


class DQNHead(QHead, OffPolicyHead):
    @dataclass
    class HParams(OffPolicyHead.HParams):
        # The discount factor. The paper's 0.99 hardly sees a failure hundreds of steps away.
        gamma: Fraction = tunable(0.997, choices=DISCOUNTS)
        # The n of the n-step return in the TD target. The paper uses 1, which learns less steadily.
        n_steps: Count = tunable(5, choices=(1, 3, 5))
        # The number of transitions in each minibatch.
        minibatch_size: Count = 64
        # The number of gradient updates for each environment step (update-to-data ratio). It does
        # not depend on num_envs.
        updates_per_step: Positive = 0.25
        # The Polyak averaging coefficient: how far the target network moves toward the online
        # network. 1 makes a hard copy.
        tau: Share = 1.0
        # The number of gradient updates between two updates of the target network.
        target_update_every: Count = 100
        # The TD error beyond which the Huber loss is linear. If it is small, rare terminal
        # transitions count for too little.
        huber_delta: Positive | None = 100.0
        # The final epsilon of epsilon-greedy exploration. The probability of a random action falls
        # from 1 to this value.
        final_epsilon: Fraction = 0.2
        # The fraction of training over which epsilon falls. This starts again at each known task
        # boundary.
        exploration_share: Share = tunable(0.2, low=0.05, high=0.5)

    is_capturable = True
    learner_defaults: ClassVar[dict[str, Any]] = OffPolicyHead.learner_defaults | {
        "learning_rate": 2e-3,
        "lr_schedule": "linear",
        "max_grad_norm": 10.0,
    }

    def next_value(self, successors: Successors) -> Tensor:
        best = successors.policy().mode()
        return of_actions(successors.by_targets(successors.policy).logits, best)

    def get_loss(
        self, forward_pass: ForwardPass, actions: Actions | None, rewards: Rewards
    ) -> Loss:
        q = self.q_of(forward_pass, actions)
        return Loss("dqn", self.critic_loss(q, rewards.y))


class DQN(BaselineMethod, target_setting=ContinualRLSetting):
    """Double deep Q-learning, for discrete actions."""

    action_spaces = (Discrete,)
    fixed_head = DQNHead
    model_class = OffPolicyModel

    def former_defaults(self) -> dict[str, Any]:
        unset = {name: old for name, old in _DEFAULTS_OF_0_1_0.items() if name not in self.given}
        return super().former_defaults() | unset
