"""Taking in a user's encoder, whatever it does to its inputs and whichever type it wants."""

import inspect
from contextlib import suppress
from typing import Any

import torch
from gymnasium.spaces import Space
from torch import Tensor, nn

from sequoia_like.core.batch import map_tensors
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.spaces import zeros_in
from sequoia_like.core.user_code import call_factory
from sequoia_like.methods.networks.copying import copy_of_module
from sequoia_like.methods.networks.modes import evaluating, start_training

# Inputs are single-precision floats, which hold every whole number below this.
_EXACT_IDS = 2**24


def _private_inputs(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """An encoder that works in place must not reach stored rows, or the critic's inputs."""
    return (*(map_tensors(Tensor.clone, x) for x in inputs[:1]), *inputs[1:])


def _as_ids(x: Tensor) -> Tensor:
    # Not in a pass with gradients, where the check would keep `vmap` from the Fisher.
    if not torch.is_grad_enabled() and ((x != x.round()) | (x.abs() >= _EXACT_IDS)).any():
        raise UserError(
            f"The encoder takes integer ids, but its inputs are not whole numbers below "
            f"{_EXACT_IDS}. A table's numbers are standardised, and images are scaled."
        )
    return x.long()


def _integer_inputs(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*(map_tensors(_as_ids, x) for x in inputs[:1]), *inputs[1:])


def _runs(encoder: nn.Module, space: Space[Any]) -> bool:
    with suppress(Exception), evaluating(encoder), torch.no_grad():
        encoder(zeros_in(space, 2))
        return True
    return False


def _give_ids_if_needed(encoder: nn.Module, space: Space[Any]) -> None:
    tables = [m for m in encoder.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)]
    with torch.random.fork_rng([]):
        # First the embeddings alone, since other columns may be floats.
        for takers in (tables, [encoder]):
            if _runs(encoder, space):
                return
            hooks = [taker.register_forward_pre_hook(_integer_inputs) for taker in takers]
            for hook in () if _runs(encoder, space) else hooks:
                hook.remove()


def _from_factory(factory: Any, space: Space[Any]) -> nn.Module:
    """A factory that has a required argument is given the observation space."""
    if not callable(factory):
        raise UserError(f"encoder must be a name, an nn.Module or a factory, not {factory!r}.")
    try:
        inspect.signature(factory).bind()
    except TypeError:
        try:
            made = call_factory("encoder", factory, space)
        except TypeError as error:
            raise UserError(
                f"The encoder {factory!r} was given the observation space, {space}, as its "
                f"argument, and failed: {error}"
            ) from error
    else:
        made = factory()
    if not isinstance(made, nn.Module):
        raise UserError(f"The encoder factory must return an nn.Module, not {made!r}.")
    return made


def _warn_if_trained_before(encoder: nn.Module) -> None:
    """A factory may give the same object each time, and it is not copied."""
    changed = False
    for parameter in filter(lambda parameter: parameter.requires_grad, encoder.parameters()):
        now = float(parameter.detach().cpu().double().square().sum())
        changed |= vars(parameter).setdefault("_as_first_given", now) != now
    if changed:
        warn(
            "The encoder factory gave weights that an earlier run has trained. Let it build a new "
            "network, or pass the module itself, which each run copies."
        )


def users_encoder(given: Any, space: Space[Any]) -> nn.Module:
    if isinstance(given, nn.Module):
        # Training the user's own object would leak one run's weights into the next.
        encoder = copy_of_module(given)
    else:
        encoder = _from_factory(given, space)
        _warn_if_trained_before(encoder)
    # It can be on a GPU already, and is tried on the CPU.
    encoder = start_training(encoder.cpu())
    # By the base class, since a TorchScript module hides this method.
    nn.Module.register_forward_pre_hook(encoder, _private_inputs, prepend=True)
    _give_ids_if_needed(encoder, space)
    return encoder
