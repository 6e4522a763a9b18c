"""Measurements around an update, which leave training as it would have been."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sequoia_like.core.distributions import distribution_of
from sequoia_like.core.seeding import kept_globals
from sequoia_like.core.state import Stateful
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import evaluating

MICROBATCHES = 8


class Diagnostics(Stateful):
    saved = ("_next",)

    def __init__(self, learner: Learner, every: int) -> None:
        self._learner, self._every, self._next = learner, every, 0
        # By the number of the update.
        self._values: dict[int, dict[str, float]] = {}

    def is_due(self, updates: int) -> bool:
        """An update that trains only the critic passes its turn on to the next."""
        return updates >= self._next and self._learner.focus != "critic"

    @contextmanager
    def _unnoticed(self) -> Iterator[None]:
        with kept_globals(self._learner.device), evaluating(self._learner):
            yield

    def before_update(self, rows: Rows, updates: int) -> None:
        learner = self._learner
        self._next = (updates // self._every + 1) * self._every
        self._latest = self._values[updates + 1] = {}
        with self._unnoticed():
            values = self._gradient_spread(rows)
            with torch.no_grad():
                forward_pass = learner(rows.observations)
                # A Normal's deviation can be a view of a parameter.
                self._policy = distribution_of(forward_pass).map(Tensor.clone)
                values |= {"entropy": self._policy.entropy().mean()}
                values |= learner.diagnose(forward_pass, rows)
        self._note(values)

    def _gradient_spread(self, rows: Rows) -> dict[str, Tensor]:
        """Of the learner's own loss: over parameters, the mean of |mean| and of the variance."""
        learner, parts = self._learner, []
        parameters = list(learner.parameters_of("both", trained=False).values())
        for indices in torch.arange(rows.batch_size).chunk(MICROBATCHES):
            part = rows[indices]
            loss = learner.get_loss(learner(part.observations), part).loss
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            parts.append(torch.cat([gradient.flatten() for gradient in gradients]))
        stacked = torch.stack(parts)
        # Idle heads would dilute both.
        stacked = stacked[:, stacked.any(0)]
        if len(parts) < 2 or not stacked.numel():
            return {}
        variance, mean = torch.var_mean(stacked, 0)
        return {"gradient_mean": mean.abs().mean(), "gradient_variance": variance.mean()}

    def before_clipping(self) -> None:
        learner = self._learner
        # A strategy's modules, such as further columns, are trained with the actor.
        actor = [*learner.parameters_of("actor").values(), *learner.strategy_modules.parameters()]
        critic = list(learner.parameters_of("critic").values())
        for network, parameters in (("actor", actor), ("critic", critic)):
            if gradients := [p.grad for p in parameters if p.grad is not None]:
                self._note({f"{network}_gradient_norm": nn.utils.get_total_norm(gradients)})

    def after_update(self, rows: Rows) -> None:
        with self._unnoticed(), torch.no_grad():
            now = distribution_of(self._learner(rows.observations))
        self._note({"kl_to_previous": self._policy.kl(now).mean()})

    def _note(self, values: dict[str, Tensor]) -> None:
        self._latest |= {f"diagnostics/{name}": value.item() for name, value in values.items()}

    def take(self) -> dict[int, dict[str, float]]:
        """What has been measured since the last call."""
        values, self._values = self._values, {}
        return values
