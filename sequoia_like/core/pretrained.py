"""Pretrained weights, which results name, and which checkpoints refer to in place of a copy."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from sequoia_like.core.devices import map_state
from sequoia_like.core.errors import UserError
from sequoia_like.core.state import map_marked

# The only key of what stands in for a tensor. Its value is the model's name and the tensor's hash.
_REFERENCE = "__pretrained__"
# A reference to a smaller tensor saves nothing.
_FEWEST_VALUES = 64


def digest(tensors: Iterable[Tensor], key: bytes = b"") -> bytes:
    total = hashlib.sha256(key)
    for tensor in tensors:
        total.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return total.digest()


def _hash_of(tensor: Tensor) -> str:
    return digest([tensor], f"{tuple(tensor.shape)} {tensor.dtype}".encode()).hex()


def _tensors_in(network: nn.Module) -> list[Tensor]:
    return [value for value in network.state_dict().values() if isinstance(value, Tensor)]


@dataclass(frozen=True)
class PretrainedWeights:
    name: str
    # Of each tensor as it was loaded. Sorted, since a library may rename or reorder its layers.
    hashes: tuple[str, ...]

    @classmethod
    def of(cls, name: str, network: nn.Module) -> Self:
        return cls(name, tuple(sorted(map(_hash_of, _tensors_in(network)))))

    @property
    def hash(self) -> bytes:
        return hashlib.sha256("".join(self.hashes).encode()).digest()


# With the network that was given them.
Pretrained = tuple[PretrainedWeights, nn.Module]


def changed_weights() -> UserError:
    return UserError(
        "The encoder's frozen weights are not the ones that this run was trained with, and its "
        "checkpoint does not hold them. Give it the pretrained model that its results name."
    )


def with_references(state: Any, models: Sequence[Pretrained]) -> Any:
    """Each copy of a frozen model's tensor, a teacher's too, is replaced by its hash."""
    frozen = [each for each in models if not any(p.requires_grad for p in each[1].parameters())]
    names = {own: weights.name for weights, _ in frozen for own in weights.hashes}
    shapes = {tensor.shape for _, network in frozen for tensor in _tensors_in(network)}

    def referring(tensor: Tensor) -> Any:
        is_candidate = tensor.shape in shapes and tensor.numel() >= _FEWEST_VALUES
        own = _hash_of(tensor) if is_candidate else ""
        return {_REFERENCE: f"{names[own]} {own}"} if own in names else tensor

    return map_state(referring, state) if frozen else state


def without_references(state: Any, models: Sequence[Pretrained]) -> Any:
    """For a method that has just been configured, and so has the weights as they were loaded."""
    loaded: dict[str, Tensor] = {}

    def resolved(value: dict[str, Any]) -> Tensor:
        if not loaded:
            loaded.update({_hash_of(t): t for _, network in models for t in _tensors_in(network)})
        if (tensor := loaded.get(value[_REFERENCE].rpartition(" ")[2])) is None:
            raise changed_weights()
        return tensor

    return map_marked(_REFERENCE, resolved, state)
