"""Running a network in evaluation mode, or with other weights, and leaving it as it was."""

from collections.abc import Callable, Iterator, Mapping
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
    modes = [(module, module.training) for network in networks for module in network.modules()]
    for network in networks:
        network.eval()
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def layers_with_statistics(network: nn.Module) -> list[nn.Module]:
    return [layer for layer in network.modules() if getattr(layer, "track_running_stats", False)]


def sparing_batch_norm(network: nn.Module, x: Inputs) -> AbstractContextManager[None]:
    """A pass can end with a single sample, from which batch norm can learn nothing."""
    if len(next(tensors_of(x))) > 1:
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
