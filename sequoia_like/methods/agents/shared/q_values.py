"""What the heads that give a value for each action share."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from sequoia_like.core.batch import Actions, ForwardPass, Observations
from sequoia_like.core.distributions import Categorical, Prediction, categorical_of
from sequoia_like.core.options import Fraction, Share
from sequoia_like.core.search import tunable
from sequoia_like.methods.agents.shared.critics import of_actions
from sequoia_like.methods.baseline.heads.base import HeadSpec, OutputHead
from sequoia_like.methods.networks.learner import Learner


@dataclass(kw_only=True)
class EpsilonOptions:
    # The final epsilon of epsilon-greedy exploration. The probability of a random action falls
    # from 1 to this value.
    final_epsilon: Fraction = 0.05
    # The fraction of training over which epsilon falls. This starts again at each known task
    # boundary.
    exploration_share: Share = tunable(0.1, low=0.05, high=0.5)


class QHead(OutputHead):
    """Its options are named as in `EpsilonOptions`."""

    kind = "rl"
    action_spaces: ClassVar[tuple[type, ...]] = (Discrete,)

    def __init__(self, spec: HeadSpec, hparams: Any = None) -> None:
        super().__init__(spec, hparams)
        assert isinstance(spec.action_space, Discrete)
        self.network = self.make_network(int(spec.action_space.n))

    @classmethod
    def unused_options(cls, hparams: Any, multihead: bool) -> dict[str, str]:
        own = {"deterministic_evaluation": "with Q-values, which give no policy to sample"}
        return super().unused_options(hparams, multihead) | own

    def forward(self, observations: Observations, representations: Tensor) -> Prediction:
        q = self.network(representations).float()
        return Prediction(q.argmax(-1), Categorical(q))

    def explore(self, policy: Categorical, generator: torch.Generator, learner: Learner) -> Tensor:
        fallen = min(learner.progress.in_fit / self.hparams.exploration_share, 1)
        epsilon = 1 - fallen * (1 - self.hparams.final_epsilon)
        is_random = torch.rand(policy.batch_size, generator=generator) < epsilon
        return torch.where(is_random, policy.sample_uniformly(generator), policy.mode())

    def diagnose(self, forward_pass: ForwardPass, actions: Actions | None) -> dict[str, Tensor]:
        return {"q": self.q_of(forward_pass, actions)}

    def q_of(self, forward_pass: ForwardPass, actions: Actions | None) -> Tensor:
        assert actions is not None
        return of_actions(categorical_of(forward_pass).logits, actions.y_pred)
