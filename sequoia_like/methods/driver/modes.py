"""Running a network in evaluation mode, or with other weights, and leaving it as it was."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from sequoia_like.core.batch import Inputs, Observations, map_tensors, tensors_of

T = TypeVar("T")
_BATCH_SIZE = 256


@contextmanager
def evaluating(*networks: nn.Module) -> Iterator[None]:
    """Unlike a closing `train()`, this leaves a frozen layer in the mode that it had."""
    # This runs at each step of an agent, where `eval` and a module's `setattr` are too slow.
    changed, modules = [], list(networks)
    for module in modules:
        if module is not None:
            modules += module._modules.values()  # type: ignore[arg-type]
            if module.training:
                changed.append(vars(module))
    for attributes in changed:
        attributes["training"] = False
    try:
        yield
    finally:
        for attributes in changed:
            attributes["training"] = True


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    is_on = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


def layers_with_statistics(network: nn.Module) -> list[nn.Module]:
    return [layer for layer in network.modules() if getattr(layer, "track_running_stats", False)]


def sparing_batch_norm(network: nn.Module, x: Inputs) -> AbstractContextManager[None]:
    """A pass can end with a single sample, from which batch norm can learn nothing."""
    if (x if isinstance(x, Tensor) else next(tensors_of(x))).shape[0] > 1:
        return nullcontext()
    return evaluating(*(layer for layer in network.modules() if isinstance(layer, _BatchNorm)))


def in_batches(
    network: nn.Module, function: Callable[[Observations], T], observations: Observations
) -> T:
    """`function` on any number of rows, in evaluation mode and without a graph."""
    starts = range(0, observations.batch_size, _BATCH_SIZE)
    with evaluating(network), torch.no_grad():
        parts = [function(observations[start : start + _BATCH_SIZE]) for start in starts]
    return map_tensors(lambda *tensors: torch.cat(tensors), *parts)


class _Caller(nn.Module):
    """`functional_call` can only call a module's `forward`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


def with_weights(network: nn.Module, weights: Mapping[str, Tensor], function: Callable[[], T]) -> T:
    """Call `function` while these stand in for the network's parameters and buffers."""
    if not weights:
        return function()
    prefixed = {f"network.{name}": value for name, value in weights.items()}
    return torch.func.functional_call(_Caller(network), prefixed, (function,))


def copy_of_weights(network: nn.Module) -> dict[str, Tensor]:
    """Its parameters and buffers as they are now, for `with_weights`."""
    tensors = [*network.named_parameters(), *network.named_buffers()]
    return {name: tensor.detach().clone() for name, tensor in tensors}


class FreezeParameters:
    """Within this, gradients pass through the modules to their inputs, but not to their weights."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._parameters = [parameter for module in modules for parameter in module.parameters()]

    def __enter__(self) -> None:
        self._trainable = [parameter for parameter in self._parameters if parameter.requires_grad]
        for parameter in self._trainable:
            parameter.requires_grad_(False)

    def __exit__(self, *exception: object) -> None:
        for parameter in self._trainable:
            parameter.requires_grad_(True)
