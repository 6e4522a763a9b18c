"""Trust region policy optimisation (Schulman et al., 2015).

Maximise mean(ρA), less the strategies' penalties, subject to KL(π_old ‖ π) ≤ δ. With g the gradient
and F the Fisher, conjugate gradient solves (F + damping) x = g. The step is x·√(2δ / xᵀFx), halved
until it gains and keeps the bound. The critic is then fitted to A + V_old in minibatches.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import Actions
from sequoia_like.core.distributions import Distribution, distribution_of
from sequoia_like.core.errors import UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.options import Count, Fraction, Positive
from sequoia_like.core.search import GAE_LAMBDAS, tunable
from sequoia_like.methods.agents.ppo import probability_ratio
from sequoia_like.methods.agents.shared.actor_critic import ActorCriticHead
from sequoia_like.methods.baseline.method import BaselineMethod
from sequoia_like.methods.data.feeds import Portion
from sequoia_like.methods.data.minibatches import minibatches
from sequoia_like.methods.data.recurrent_state import as_sequences
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.driver.routine import Routine
from sequoia_like.methods.networks.modes import evaluating, layers_with_statistics
from sequoia_like.methods.rollouts.cuts import Cut, FixedLength
from sequoia_like.settings import ContinualRLSetting


def _flat(tensors: Any) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def conjugate_gradient(times: Callable[[Tensor], Tensor], target: Tensor, steps: int) -> Tensor:
    """Approaches the x with times(x) = target."""
    x, residual, direction = torch.zeros_like(target), target, target
    size = first_size = residual.dot(residual)
    for _ in range(steps):
        if size <= 1e-10 * first_size:
            break
        image = times(direction)
        length = size / direction.dot(image)
        x, residual = x + length * direction, residual - length * image
        size, earlier = residual.dot(residual), size
        direction = residual + size / earlier * direction
    return x


class TrustRegion(Routine):
    saved = ("rejected",)

    def configure(self) -> None:
        if any(layer.training for layer in layers_with_statistics(self.learner)):
            raise UserError("Batch norm would move the policy past max_kl. Use freeze_encoder.")
        self.rejected = 0

    def learn(self, portion: Portion, most: int) -> Iterator[Loss]:
        options, continues = self.options, portion.continues
        assert continues is not None
        within_run = torch.arange(len(continues)) % options.sequence_length > 0
        rows = as_sequences(portion.rows, continues & within_run)
        with self.learner.focusing_on("actor"):
            policy_loss = self.updater.update(rows, is_new=True, own_step=partial(self._step, rows))
        yield policy_loss
        for _ in range(options.critic_epochs):
            for part in minibatches(portion, options.minibatch_size, 1, self.generator):
                with self.learner.focusing_on("critic"):
                    critic_loss = self.updater.update(part)
                yield policy_loss + critic_loss.losses[TRPOHead.loss_name]

    def _policy(self, rows: Rows) -> Distribution:
        return distribution_of(self.learner(rows.observations))

    def _step(self, rows: Rows) -> list[nn.Parameter]:
        with evaluating(self.learner), torch.enable_grad():
            policy = self._policy(rows)
            old = policy.detach().map(Tensor.clone)
            candidates = [p for p in self.learner.parameters() if p.grad is not None]
            slopes = torch.autograd.grad(
                old.kl(policy).mean(), candidates, create_graph=True, allow_unused=True
            )
            # What the policy does not depend on, such as a decoder, is left to the optimiser.
            slope_of = {p: s for p, s in zip(candidates, slopes, strict=True) if s is not None}
            parameters, slope = list(slope_of), _flat(slope_of.values())
            descent = -_flat(parameter.grad for parameter in parameters)
            # A weight that a strategy keeps fixed has no gradient, and must stay out of the step.
            is_free = descent != 0

            def fisher_times(vector: Tensor) -> Tensor:
                image = torch.autograd.grad(slope.dot(vector), parameters, retain_graph=True)
                return _flat(image) * is_free + self.options.damping * vector

            direction = conjugate_gradient(fisher_times, descent, self.options.cg_steps)
            curvature = direction.dot(fisher_times(direction))
            if curvature > 0:
                step = direction * (2 * self.options.max_kl / curvature).sqrt()
                self.rejected += not self._search(rows, old, parameters, step)
        return parameters

    @torch.no_grad()
    def _search(
        self, rows: Rows, old: Distribution, parameters: list[nn.Parameter], step: Tensor
    ) -> bool:
        start, loss = _flat(parameters), self.updater.loss_on(rows).loss

        def move_to(vector: Tensor) -> None:
            parts = vector.split([parameter.numel() for parameter in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.copy_(part.view_as(parameter))

        for halvings in range(self.options.line_search_steps):
            move_to(start + step / 2**halvings)
            is_near = old.kl(self._policy(rows)).mean() <= self.options.max_kl
            if is_near and self.updater.loss_on(rows).loss < loss:
                return True
        move_to(start)
        return False

    def statistics(self) -> dict[str, float]:
        return {"steps_rejected": self.rejected}


class TRPOHead(ActorCriticHead):
    @dataclass
    class HParams(ActorCriticHead.HParams):
        # The number of steps that each parallel environment contributes to a rollout.
        rollout_length: Count = 128
        # The size of the trust region, delta: a bound on the mean KL divergence of a policy step.
        max_kl: Positive = tunable(0.01, low=1e-3, high=0.1, log=True)
        # The damping that is added to the diagonal of the Fisher information matrix.
        damping: Positive = 0.01
        # The number of conjugate gradient iterations.
        cg_steps: Count = 10
        # The number of step sizes that the backtracking line search tries, each half the last.
        line_search_steps: Count = 10
        # The number of epochs for which the critic is trained on each rollout. learning_rate
        # applies to these updates.
        critic_epochs: Count = 10
        common_names = {"critic_epochs": "epochs"}
        # The number of transitions in each minibatch of the critic.
        minibatch_size: Count = 256
        # The lambda of generalised advantage estimation (GAE). 1 gives plain n-step returns, and
        # lower values rely more on the critic.
        gae_lambda: Fraction = tunable(0.97, choices=GAE_LAMBDAS)
        # Standardise the advantages of each rollout.
        normalize_advantages: bool = True
        # For a recurrent policy, the maximum number of steps of backpropagation through time.
        sequence_length: Count = 16

    loss_name = "trpo"
    routine = TrustRegion
    learner_defaults: ClassVar[dict[str, Any]] = ActorCriticHead.learner_defaults | {
        "learning_rate": 2e-3,
        "max_grad_norm": None,
    }

    def make_cut(self, lanes: int) -> Cut:
        return FixedLength(lanes, self.hparams.rollout_length)

    def objective(self, policy: Distribution, actions: Actions, advantages: Tensor) -> Tensor:
        return probability_ratio(policy, actions) * advantages


class TRPO(BaselineMethod, target_setting=ContinualRLSetting):
    """Trust region policy optimisation."""

    fixed_head = TRPOHead
