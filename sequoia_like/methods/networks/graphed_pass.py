"""A network's forward and backward passes as CUDA graphs, within eager code."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sequoia_like.core.errors import UserError
from sequoia_like.methods.networks.graphs import Capture, NotCapturable
from sequoia_like.methods.networks.structure import count_uses, held_tensors, state_key
from sequoia_like.methods.networks.weights import WeightSwap


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphed: "GraphedPass", output: Tensor, *parameters: Tensor) -> Tensor:
        ctx.graphed, ctx.number = graphed, graphed.passes
        return output.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if torch.is_grad_enabled() or ctx.number != ctx.graphed.passes:
            raise UserError(
                "With cuda_graphs, a pass through the encoder can be differentiated only once "
                "over, and only within its own update. Set cuda_graphs to false."
            )
        return None, None, *ctx.graphed.gradients(gradient)


class _Stages:
    """It works on parameters that share the real ones' memory. The real ones' places in autograd
    belong to the usual stream, on which a capture must not depend.
    """

    def __init__(self, network: nn.Module, run: Callable[[Tensor], Tensor], x: Tensor) -> None:
        is_learning = torch.is_grad_enabled()
        trained = {n: p for n, p in network.named_parameters() if is_learning and p.requires_grad}
        self.parameters, self.x = list(trained.values()), x.clone()
        self._leaves = [nn.Parameter(parameter.detach()) for parameter in self.parameters]
        self._run = partial(WeightSwap(network, trained).call, self._leaves, partial(run, self.x))
        self.gradient: Tensor | None = None
        self.is_reached: list[bool] = []

    def forward(self) -> Sequence[Tensor]:
        self._output = self._run()
        if not count_uses(self._output).keys() <= set(self._leaves):
            raise NotCapturable("it reaches a parameter through a list, or outside its modules")
        if self.parameters and not self._output.requires_grad:
            raise NotCapturable("its output does not depend on its trainable parameters")
        return [self._output]

    def backward(self) -> Sequence[Tensor]:
        if self.gradient is None:
            # Any will do for the first check. An even one would vanish in a normalising layer.
            steps = torch.arange(self._output.numel(), device=self.x.device)
            self.gradient = steps.sin().view(self._output.shape).to(self._output.dtype)
        # The activations are kept, so that a strategy may differentiate the pass again.
        gradients = torch.autograd.grad(
            self._output, self._leaves, self.gradient, retain_graph=True, allow_unused=True
        )
        self.is_reached = [gradient is not None for gradient in gradients]
        joined = torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])
        # Not sooner, or the graph would put `joined` where the activations are.
        del self._output
        return [joined]


class GraphedPass:
    """For inputs of one shape. All that it gives out is a copy, which no replay overwrites."""

    def __init__(self, network: nn.Module, run: Callable[[Tensor], Tensor], x: Tensor) -> None:
        self._stages = own = _Stages(network, run, x)
        stages = [own.forward, own.backward] if own.parameters else [own.forward]
        key, _held = state_key(network)
        self._capture = Capture(stages, held_tensors(network), x.device)
        if state_key(network)[0] != key:
            raise NotCapturable("a pass changes its modules' attributes, as in torch's RNNs")
        self._reached = [p for p, does in zip(own.parameters, own.is_reached, strict=True) if does]
        self._sizes, self.passes = [parameter.numel() for parameter in self._reached], 0

    def __call__(self, x: Tensor) -> Tensor:
        self._stages.x.copy_(x)
        [output] = self._capture.replay()
        self.passes += 1
        return _Replay.apply(self, output, *self._reached) if self._reached else output.clone()

    def gradients(self, of_output: Tensor) -> list[Tensor]:
        assert self._stages.gradient is not None
        self._stages.gradient.copy_(of_output)
        [joined] = self._capture.replay(1)
        parts = joined.clone().split(self._sizes)
        return [part.view(p.shape) for part, p in zip(parts, self._reached, strict=True)]
