"""Optimiser steps and clipping for the CPU, where torch's own spend most of their time in Python.

The optimisers keep the state of the classes that they extend, so a checkpoint suits either.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

# The step number from which Adam corrects no bias.
_LONG_AGO = torch.tensor(1e9)
_ONE = torch.ones(())


class Direct(torch.optim.Optimizer):
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        self.move()
        return loss

    def move(self) -> None:
        """A step that calls no hook."""
        with torch.no_grad():
            for group in self.param_groups:
                if parameters := [each for each in group["params"] if each.grad is not None]:
                    options = {name: group[name] for name in ("lr", "weight_decay", "eps")}
                    self._move(parameters, group, amsgrad=False, maximize=False, **options)

    def _move(self, parameters: list[Any], group: dict[str, Any], **options: Any) -> None:
        raise NotImplementedError

    def _columns(self, parameters: list[Any], *moments: str) -> list[list[Tensor]]:
        """The gradients, each kind of moment, and the step counts."""
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros(())
                state.update({name: torch.zeros_like(parameter) for name in moments})
        columns = ([state[name] for state in states] for name in (*moments, "step"))
        return [[parameter.grad for parameter in parameters], *columns]


class Adam(Direct, torch.optim.Adam):
    def _move(self, parameters: list[Any], group: dict[str, Any], **options: Any) -> None:
        *tensors, steps = self._columns(parameters, "exp_avg", "exp_avg_sq")
        kernel: Any = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
        beta1, beta2 = group["betas"]
        torch._foreach_add_(steps, [_ONE] * len(steps))
        kernel(parameters, *tensors, [], steps, beta1=beta1, beta2=beta2, **options)


class AdamW(Adam, torch.optim.AdamW):
    pass


class RMSprop(Direct, torch.optim.RMSprop):
    """It is Adam without momentum and bias correction, and Adam has a fused kernel."""

    def _move(self, parameters: list[Any], group: dict[str, Any], **options: Any) -> None:
        gradients, squares, _ = self._columns(parameters, "square_avg")
        # With a beta1 of 0 the first moment is the gradient, plus any weight decay.
        means = [*map(torch.zeros_like, gradients)] if group["weight_decay"] else gradients
        tensors: Any = parameters, gradients, means, squares, [], [_LONG_AGO] * len(squares)
        torch._fused_adam_(*tensors, beta1=0.0, beta2=group["alpha"], **options)


def clip_gradients(parameters: Sequence[nn.Parameter], most: float) -> None:
    """Scale the gradients down to a global L2 norm of `most`."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if not gradients or not gradients[0].is_cpu or any(part.is_sparse for part in gradients):
        # Reading the norm would make a GPU wait.
        nn.utils.clip_grad_norm_(parameters, most)
        return
    flat = torch._utils._flatten_dense_tensors(gradients)
    if (factor := most / (flat.dot(flat).item() ** 0.5 + 1e-6)) < 1:
        torch._foreach_mul_(gradients, torch.tensor(factor))
