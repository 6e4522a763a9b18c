"""The shape and the scale of one sample, and bringing images from one such format to another."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl.data import LabelledData

# Pillow's weights of red, green and blue.
GREY = (0.299, 0.587, 0.114)


def fitted(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Images of floats, with the channels and the size of `shape`."""
    if (images.shape[1], shape[0]) == (3, 1):
        images = (images * images.new_tensor(GREY)[:, None, None]).sum(1, keepdim=True)
    if torch.compiler.is_exporting() or images.shape[2:] != shape[1:]:
        images = F.interpolate(images, shape[1:], mode="bilinear", antialias=True)
    return images.expand(-1, *shape)


@dataclass(frozen=True)
class SampleFormat:
    shape: tuple[int, ...]
    dtype: torch.dtype
    # The value of a full pixel.
    scale: int

    @classmethod
    def of(cls, data: LabelledData) -> Self:
        x = data.train.x
        is_scaled = not (x.dtype.is_floating_point or data.is_text)
        return cls(tuple(x.shape[1:]), x.dtype, data.pixel_max if is_scaled else 1)

    @property
    def has_pixels(self) -> bool:
        """Whether it holds whole numbers, which a method gets from 0 to 1."""
        return self.scale > 1

    def check_takes(self, shape: tuple[int, ...]) -> None:
        """Pixels can be resized, and made grey or coloured. Nothing else changes its shape."""
        can_convert = self.has_pixels and len(shape) == 3
        if shape != self.shape and not (
            can_convert and (shape[0] in (1, self.shape[0]) or (shape[0], self.shape[0]) == (3, 1))
        ):
            raise UserError(
                f"The model takes samples of shape {self.shape}, but these have shape {shape}."
            )

    def converted(self, x: Tensor, source: Self) -> Tensor:
        if source == self:
            return x
        x = x.float() * (self.scale / source.scale)
        x = x if source.shape == self.shape else fitted(x, self.shape)
        return (x if self.dtype.is_floating_point else x.round()).to(self.dtype)
