"""Storing images as the bytes that they were made from, in a quarter of the memory."""

from typing import TypeVar

import torch
from torch import Tensor

from sequoia_like.core.batch import Batch, Observations, tensors_of
from sequoia_like.core.errors import UserError
from sequoia_like.core.normalisation import MADE_OF_BYTES, Normalisation, pixels_of
from sequoia_like.core.transfers import HOST_COPIES

B = TypeVar("B", bound=Batch)


def _is_image(tensor: Tensor) -> bool:
    return tensor.ndim >= 4


def _images(batch: Batch) -> list[Tensor]:
    return [tensor for tensor in tensors_of(batch) if _is_image(tensor)]


def as_floats(batch: B, normalisation: Normalisation | None = None) -> B:
    def restored(tensor: Tensor) -> Tensor:
        if not _is_image(tensor) or tensor.dtype != torch.uint8:
            return tensor
        x = pixels_of(tensor) if normalisation is None else normalisation.of_bytes(tensor)
        return x if x.is_cpu else MADE_OF_BYTES.put(x, normalisation is not None)

    return batch.map(restored)


def is_known_as_bytes(batch: Batch, normalisation: Normalisation | None) -> bool:
    """Whether the host can tell that its images are made of bytes. Comparing makes a GPU wait."""

    def is_known(image: Tensor) -> bool:
        if (copy := HOST_COPIES.get(image)) is None:
            return MADE_OF_BYTES.get(image) == (normalisation is not None)
        return as_bytes(own := Observations(copy), normalisation) is not own

    return all(not image.is_cpu and is_known(image) for image in _images(batch))


def as_bytes(batch: B, normalisation: Normalisation | None = None, is_known: bool = False) -> B:
    """The batch itself, unless `as_floats` would bring all its images back to the bit."""
    images = _images(batch)
    if not images or not all(image.dtype == torch.float32 for image in images):
        return batch
    if normalisation is not None and any(i.shape[-3] != len(normalisation.levels) for i in images):
        return batch

    def packed_image(tensor: Tensor) -> Tensor:
        pixels = tensor if normalisation is None else normalisation.undo(tensor)
        return (255 * pixels).round_().byte()

    packed = batch.map(lambda tensor: packed_image(tensor) if _is_image(tensor) else tensor)
    if is_known:
        return packed
    restored = _images(as_floats(packed, normalisation))
    return packed if all(map(torch.equal, images, restored)) else batch


def check_notes(batch: Batch, normalisation: Normalisation | None) -> None:
    """Torch does not count a change through `.data`, so what the host knows may be out of date."""
    copies = [(tensor, HOST_COPIES.get(tensor)) for tensor in tensors_of(batch)]
    is_stale = any(copy is not None and not torch.equal(t.cpu(), copy) for t, copy in copies)
    if _images(batch) and is_known_as_bytes(batch, normalisation):
        is_stale |= as_bytes(batch, normalisation) is batch
    if is_stale:
        raise UserError(
            "A strategy has changed a batch through `.data`. On a GPU, the heads and the replay "
            "buffers cannot notice that. Change the tensor itself, under torch.no_grad()."
        )
