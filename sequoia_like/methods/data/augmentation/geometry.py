"""Steps that move or hide pixels. They draw on the CPU, and compute on the batch's device."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from sequoia_like.core.options import Check, Count, Positive, Share
from sequoia_like.core.transfers import to_device

_BOXES_TRIED = 10


def _is_range(ends: tuple[float, ...]) -> bool:
    return len(ends) == 2 and ends[0] <= ends[1]


_Shares = Annotated[tuple[Share, ...], Check(_is_range, "[low, high], above 0 and at most 1")]
_Ratios = Annotated[tuple[Positive, ...], Check(_is_range, "[low, high], above 0")]


@dataclass(frozen=True)
class Flip:
    """Mirror each image left to right, with probability 1/2."""

    def __call__(self, x: Tensor, generator: Generator) -> Tensor:
        mirrored = torch.rand(len(x), 1, 1, 1, generator=generator) < 0.5
        return torch.where(to_device(mirrored, x.device), x.flip(-1), x)


@dataclass(frozen=True)
class Crop:
    """Move each image by up to `padding` pixels, filling with zeros."""

    # Unset: an eighth of the side, which is 4 pixels of 32.
    padding: Count | None = None

    def __call__(self, x: Tensor, generator: Generator) -> Tensor:
        count, _, height, width = x.shape
        margin = self.padding or max(1, min(height, width) // 8)
        corners = torch.randint(2 * margin + 1, (2, count), generator=generator)
        top, left = to_device(corners, x.device)
        windows = F.pad(x, (margin,) * 4).unfold(2, height, 1).unfold(3, width, 1)
        return windows[torch.arange(count, device=x.device), :, top, left]


@dataclass(frozen=True)
class ResizedCrop:
    """Enlarge a random box of each image to the image's size, as RandomResizedCrop does."""

    # The box's share of the image, and its width over its height.
    area: _Shares = (0.08, 1.0)
    aspect: _Ratios = (3 / 4, 4 / 3)

    def boxes(self, count: int, height: int, width: int, generator: Generator) -> Tensor:
        """[top, left, height, width] for each image: the first of ten draws that fits."""
        tries = torch.empty(2, count, _BOXES_TRIED)
        area = tries[0].uniform_(*self.area, generator=generator) * height * width
        low, high = self.aspect
        aspect = tries[1].uniform_(math.log(low), math.log(high), generator=generator).exp()
        sizes = torch.stack([area / aspect, area * aspect], -1).sqrt().round()
        whole = torch.tensor([height, width])
        fits = ((sizes >= 1) & (sizes <= whole)).all(-1)
        size = sizes[torch.arange(count), fits.byte().argmax(1)]
        corner = (torch.rand(count, 2, generator=generator) * (whole - size + 1)).floor()
        # If none fits, it is the largest central box of an allowed shape.
        largest = torch.tensor([width / low, height * high]).round().clamp(min=1).minimum(whole)
        central = torch.cat([(whole - largest) // 2, largest])
        return torch.where(fits.any(1, keepdim=True), torch.cat([corner, size], 1), central)

    def __call__(self, x: Tensor, generator: Generator) -> Tensor:
        count, _, height, width = x.shape
        top, left, tall, wide = self.boxes(count, height, width, generator).T[..., None]
        places = _places(top, tall, height), _places(left, wide, width)
        rows, columns = (to_device(each.to(x.dtype), x.device) for each in places)
        grid = torch.stack(torch.broadcast_tensors(columns[:, None], rows[..., None]), -1)
        return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def _places(start: Tensor, length: Tensor, side: int) -> Tensor:
    """Where each new pixel lies in the old image, from -1 to 1. None mixes in what is outside."""
    inside = ((torch.arange(side) + 0.5) * length / side).clamp(min=0.5).minimum(length - 0.5)
    return 2 * (start + inside) / side - 1


@dataclass(frozen=True)
class Cutout:
    """Blacken a square around a random pixel. It may reach over the image's edge."""

    # The square's side, in pixels. Unset: half the image's.
    size: Count | None = None

    def __call__(self, x: Tensor, generator: Generator) -> Tensor:
        size = self.size or max(1, min(x.shape[2:]) // 2)

        def covered(side: int) -> Tensor:
            start = torch.randint(side, (len(x), 1, 1), generator=generator) - size // 2
            offsets = torch.arange(side) - start
            return to_device((offsets >= 0) & (offsets < size), x.device)

        rows, columns = map(covered, x.shape[2:])
        return x.masked_fill(rows[..., None] & columns[:, :, None], 0)
