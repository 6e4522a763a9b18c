"""Running a network in evaluation mode, or with frozen weights, and leaving it as it was."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import Inputs, Observations, map_tensors, tensors_of
from sequoia_like.core.batch_sizes import evaluation_batch_size
from sequoia_like.methods.networks.torch_internals import all_modules, flags_lowered

T = TypeVar("T")
_BATCH_SIZE = 256
_TRAIN = nn.Module.train
Modes = list[tuple[nn.Module, bool]]
BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm


def has_own_train(module: nn.Module) -> bool:
    return type(module).train is not _TRAIN or "train" in vars(module)


def clear_caches(modules: Iterable[nn.Module]) -> None:
    """Some modules keep results in evaluation mode, until their own `train` is called."""
    for module in modules:
        if not module.training:
            with evaluating(module):
                module.train()
                module.eval()


def evaluating(*networks: nn.Module) -> AbstractContextManager[None]:
    """Unlike a closing `train()`, this leaves a frozen layer in the mode that it had."""
    modules = all_modules(networks)
    if any(map(has_own_train, modules)):
        return _evaluating_by_calls(networks)
    return flags_lowered(modules)


def modes_of(networks: Iterable[nn.Module]) -> Modes:
    return [(module, module.training) for module in all_modules(networks)]


def restore_modes(modes: Modes) -> None:
    # Parents come first, so that each child has the last word on its own mode.
    for module, was_training in modes:
        if module.training != was_training:
            module.train(was_training)


@contextmanager
def _evaluating_by_calls(networks: Sequence[nn.Module]) -> Iterator[None]:
    """For modules whose own `train` does more, such as clearing a cache."""
    modes = modes_of(networks)
    for network in networks:
        network.eval()
    try:
        yield
    finally:
        restore_modes(modes)


def _meant_to_evaluate(module: nn.Module, parent_trains: bool) -> Iterator[nn.Module]:
    parameters = list(module.parameters())
    is_frozen = not any(parameter.requires_grad for parameter in parameters)
    is_singled_out = parent_trains and (is_frozen or hasattr(module, "track_running_stats"))
    if not module.training and (is_singled_out or (is_frozen and parameters)):
        yield module
    else:
        for child in module.children():
            yield from _meant_to_evaluate(child, module.training)


def start_training(network: nn.Module) -> nn.Module:
    """Put a network into training mode, although `from_pretrained` gives it in evaluation mode.

    A frozen block stays in evaluation mode, as does a normalisation or dropout layer that was put
    there by itself.
    """
    kept = list(_meant_to_evaluate(network, parent_trains=False))
    network.train()
    for module in kept:
        module.eval()
    return network


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    is_on = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


def layers_with_statistics(network: nn.Module) -> list[nn.Module]:
    return [layer for layer in network.modules() if getattr(layer, "track_running_stats", False)]


def sparing_batch_norm(network: nn.Module, x: Inputs) -> AbstractContextManager[None]:
    """A pass can end with a single sample, from which batch norm can learn nothing."""
    if (x if isinstance(x, Tensor) else next(tensors_of(x))).shape[0] > 1:
        return nullcontext()
    return evaluating(*(layer for layer in network.modules() if isinstance(layer, BatchNorm)))


def in_batches(
    network: nn.Module, function: Callable[[Observations], T], observations: Observations
) -> T:
    """`function` on any number of rows, in evaluation mode and without a graph."""
    inputs = list(tensors_of(observations.x))
    values = sum(x[:1].numel() for x in inputs)
    are_tokens = any(x.ndim == 2 and not x.is_floating_point() for x in inputs)
    size = min(_BATCH_SIZE, evaluation_batch_size(values, inputs[0].device, are_tokens))
    starts = range(0, observations.batch_size, size)
    with evaluating(network), torch.no_grad():
        parts = [function(observations[start : start + size]) for start in starts]
    return map_tensors(lambda *tensors: torch.cat(tensors), *parts)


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


def stop_dropout(networks: Iterable[nn.Module]) -> None:
    """Leave in training mode only the modules that keep statistics, or have their own `train`."""
    modes = modes_of(networks)
    needs_training = [has_own_train(m) or bool(list(m.buffers(recurse=False))) for m, _ in modes]
    pairs = zip(modes, needs_training, strict=True)
    restore_modes([(module, was and needs) for (module, was), needs in pairs])
