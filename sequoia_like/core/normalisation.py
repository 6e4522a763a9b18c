"""The normalisation that a setting's `transforms` apply to pixels, and the way back to those.

Methods are given normalised inputs. Augmentation must see pixels from 0 to 1, and replay buffers
keep bytes, so both step back to the pixels. The transforms are any Python code, so their
normalisation is measured: it is what they make of a uniformly grey image.
"""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from sequoia_like.core.transfers import Constant, Notes

# Resampling may leave [0, 1] by this much.
_OVERSHOOT = 0.25
# Batches of images on a GPU that were made of bytes, with whether they were then normalised.
MADE_OF_BYTES = Notes[bool]()


def pixels_of(stored: Tensor, most: int = 255) -> Tensor:
    """Whole numbers from 0 to `most`, as floats from 0 to 1."""
    # Given a number, a GPU would multiply by its reciprocal, and round otherwise than the CPU.
    divisor = most if stored.is_cpu else torch.full((), float(most), device=stored.device)
    return stored.float().div_(divisor)


def are_pixels(x: Tensor) -> bool:
    """Whether all values lie from 0 to 1, or nearly. False for NaN."""
    return bool(((x - 0.5).abs() <= 0.5 + _OVERSHOOT).all())


class Normalisation:
    """x = black + (white − black)·pixel, in each channel of a batch of images."""

    def __init__(self, levels: Tensor) -> None:
        # For each channel, the exact value that each of the 256 bytes becomes.
        self.levels = levels
        black, white = levels[:, :1, None], levels[:, 255:, None]
        self._levels, self._black, self._range = map(Constant, (levels, black, white - black))

    @classmethod
    def measured(cls, transform: Callable[[Tensor], Tensor], images: Tensor) -> Self | None:
        """None if `transform` does not normalise, or does so in a way that has no way back."""
        made = transform(images.clone())
        if images.ndim != 4 or made.ndim != 4 or images.min() < 0 or images.max() > 1:
            return None

        def at_centre(pixel: Tensor) -> Tensor:
            image = transform(torch.empty_like(images[:1]).fill_(pixel))
            return image[0, :, made.shape[2] // 2, made.shape[3] // 2]

        pixels = torch.arange(256).float().div_(255)
        black, white = at_centre(pixels[0]), at_centre(pixels[255])
        if black.abs().max() < 1e-3 and (white - 1).abs().max() < 1e-3:
            return None
        found = cls(torch.stack([at_centre(pixel) for pixel in pixels], 1))
        # False for NaN too, as where each image is standardised by its own deviation.
        return found if are_pixels(found.undo(made)) else None

    def apply(self, pixels: Tensor) -> Tensor:
        return torch.addcmul(self._black.on(pixels.device), self._range.on(pixels.device), pixels)

    def undo(self, x: Tensor) -> Tensor:
        pixels = (x - self._black.on(x.device)) / self._range.on(x.device)
        # Rounding must not leave black a little below 0.
        nearest = (255 * pixels).round_().div_(255).add_(0.0)
        return torch.where((pixels - nearest).abs() < 1e-5, nearest, pixels)

    def of_bytes(self, stored: Tensor) -> Tensor:
        levels = self._levels.on(stored.device)
        starts = torch.arange(0, levels.numel(), 256, device=stored.device, dtype=torch.int32)
        places = (stored + starts[:, None, None]).flatten()
        return levels.flatten().index_select(0, places).view(stored.shape)
