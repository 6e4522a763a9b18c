"""Every use of torch's private API, but for `Transformer._apply`.

Small networks spend most of their time in torch's Python wrappers, and most of these go round them.
Each saves at least 5% of some run's time, as `benchmarks/torch_internals.py` measures, and each is
tested against the public way. The optimisers keep the state of the classes that they extend. Those
from `hooks_of` on do what torch has no public way for.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# The step number from which Adam corrects no bias.
_LONG_AGO = torch.tensor(1e9)
_ONE = torch.ones(())
# What the optimisers below read of a parameter group.
HONOURED = {"params", "lr", "weight_decay", "eps", "betas", "alpha"}
_IN_PLACE: dict[type, Any] = {nn.ReLU: torch.relu_, nn.Tanh: torch.tanh_}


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


class Chain(nn.Sequential):
    """Calling a small layer as a module costs more than its work, so only hooks bring that on."""

    def forward(self, x: Any) -> Tensor:
        layer: Any
        # Nothing else has seen the output of a layer without hooks, so it can be overwritten.
        fresh = None
        for layer in self._modules.values():
            if (
                layer._forward_hooks
                or layer._forward_pre_hooks
                or layer._backward_hooks
                or layer._backward_pre_hooks
            ):
                x = layer(x)
            elif type(layer) is nn.Linear:
                weights: Any = layer._parameters
                x = fresh = F.linear(x, weights["weight"], weights["bias"])
            elif x is fresh and type(layer) in _IN_PLACE:
                x = _IN_PLACE[type(layer)](x)
            else:
                x = layer.forward(x)
        return x


def all_modules(networks: Iterable[nn.Module]) -> list[nn.Module]:
    """Each parent before its children. One that is shared comes several times."""
    modules: list[Any] = list(networks)
    for module in modules:
        modules += [child for child in module._modules.values() if child is not None]
    return modules


@contextmanager
def flags_lowered(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Evaluation mode, for modules whose `train` does nothing but set `training`."""
    changed = [vars(module) for module in modules if module.training]
    for attributes in changed:
        attributes["training"] = False
    try:
        yield
    finally:
        for attributes in changed:
            attributes["training"] = True


def tensor_slots(network: nn.Module) -> dict[str, tuple[Any, str]]:
    """For each name of a parameter or a buffer, the dictionary that holds it, and its key there."""
    return {
        f"{prefix}.{key}" if prefix else key: (holder, key)
        for prefix, module in network.named_modules(remove_duplicate=False)
        for holder in (module._parameters, module._buffers)
        for key, tensor in holder.items()
        if tensor is not None
    }


def hooks_of(modules: Iterable[nn.Module]) -> list[int]:
    """A number for each forward hook on the modules. Torch has no public way to list them."""
    return [
        key for m in modules for hooks in (m._forward_pre_hooks, m._forward_hooks) for key in hooks
    ]


def hook_functions(module: nn.Module) -> list[Any]:
    """Those of its forward and its backward passes."""
    forward = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    return [*forward, *module._backward_pre_hooks.values(), *module._backward_hooks.values()]


def lerp_each(starts: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """In place, and on a GPU with one launch."""
    if starts:
        torch._foreach_lerp_(starts, ends, weight)


def gradient_hooks(parameter: Tensor) -> Iterable[Any]:
    return (parameter._backward_hooks or {}).values()


def free_cublas_workspaces() -> None:
    torch._C._cuda_clearCublasWorkspaces()


def is_under_vmap_or_grad() -> bool:
    return torch._C._are_functorch_transforms_active()


def mark_rows_as_dynamic(x: Tensor) -> None:
    """For `torch.compile`, whose public switch would make an image's sides dynamic too."""
    torch._dynamo.maybe_mark_dynamic(x, 0)


@contextmanager
def compiler_settings() -> Iterator[type[Exception]]:
    """Gives the class of the compiler's errors."""
    from torch import _dynamo, _functorch

    # One function serves all encoders, and a strategy may differentiate a pass twice.
    with _dynamo.config.patch(recompile_limit=64), _functorch.config.patch(donated_buffer=False):
        yield _dynamo.exc.TorchDynamoException
