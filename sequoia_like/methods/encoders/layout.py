"""Giving convolutional encoders their images channels last, in which layout they are quicker.

Each layer keeps its input's layout. The weights keep theirs, so that a strategy can still `view`
a parameter or its gradient.
"""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from gymnasium.spaces import Space
from torch import Tensor, nn
from torch.utils.hooks import unserializable_hook

from sequoia_like.core.seeding import seeded_globals
from sequoia_like.methods.networks.copying import copy_of_module
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.networks.structure import is_hooked, state_key
from sequoia_like.methods.networks.torch_internals import all_modules, gradient_hooks


def _kinds_of_users(modules: Iterable[nn.Module]) -> set[str]:
    kinds = (f"{kind.__module__}.{kind.__qualname__}" for kind in set(map(type, modules)))
    return {kind for kind in kinds if not kind.startswith(("torch.nn.", "sequoia_like."))}


@unserializable_hook
def _in_usual_layout(gradient: Tensor | None) -> Tensor | None:
    return gradient if gradient is None else gradient.contiguous()


def _keep_gradients_layout(modules: Iterable[nn.Module]) -> None:
    """`backward` sees to this, but `autograd.grad` would give the gradients channels last."""
    convolutions = (module for module in modules if isinstance(module, nn.Conv2d))
    for weight in (p for module in convolutions for p in module.parameters(recurse=False)):
        is_plain = isinstance(weight, nn.Parameter) and weight.requires_grad and weight.ndim == 4
        if is_plain and weight.is_contiguous() and _in_usual_layout not in gradient_hooks(weight):
            weight.register_hook(_in_usual_layout)


def _to_channels_last(
    tried: set[str], network: nn.Module, inputs: tuple[Any, ...]
) -> tuple[Any, ...] | None:
    if not inputs or not isinstance(x := inputs[0], Tensor) or x.ndim != 4:
        return None
    modules = all_modules([network])
    # A user's hook, or a layer that has been added since, may `view` the activations.
    if not _kinds_of_users(modules) <= tried:
        return None
    if not torch.compiler.is_compiling():
        if is_hooked(network, by_users=True):
            return None
        _keep_gradients_layout(modules)
    # `contiguous(memory_format=…)` does not work under `vmap`.
    return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2), *inputs[1:]


def _to_usual_layout(network: nn.Module, inputs: Any, output: Any) -> Any:
    return output.contiguous() if isinstance(output, Tensor) else output


def channels_last(network: nn.Module) -> nn.Module:
    tried = _kinds_of_users(network.modules())
    network.register_forward_pre_hook(partial(_to_channels_last, tried))
    return network


def _for_any_network(network: nn.Module) -> nn.Module:
    network.register_forward_hook(_to_usual_layout)
    return channels_last(network)


def _is_indifferent(network: nn.Module, x: Tensor) -> bool:
    """Whether it gives the same in both layouts, and keeps no activations for others to read."""
    with evaluating(network), torch.no_grad():
        usual = network(x)
        before, held = state_key(_for_any_network(network))
        other = network(x)
        keeps_nothing = before == state_key(network)[0]
    del held
    with torch.enable_grad():
        if (output := network(x)).requires_grad:
            output.square().sum().backward()
    return keeps_nothing and bool((other - usual).norm() <= 1e-3 * usual.norm())


def channels_last_if_it_can(network: nn.Module, space: Space[Any]) -> nn.Module:
    """For any network. A copy is tried, since code that calls `view` can fail in that layout."""
    convolutions = sum(isinstance(module, nn.Conv2d) for module in network.modules())
    # A transformer has one, for its patches.
    if convolutions < 2 or len(shape := space.shape or ()) != 3 or is_hooked(network):
        return network
    with (
        suppress(Exception),
        warnings.catch_warnings(action="ignore"),
        seeded_globals(0, torch.device("cpu")),
    ):
        if _is_indifferent(copy_of_module(network), torch.rand(2, *shape)):
            _for_any_network(network)
    return network
