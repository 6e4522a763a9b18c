"""Steps that change the colours of images with one or three channels, from 0 to 1."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Generator, Tensor

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import Check, NonNegative, Share
from sequoia_like.core.transfers import to_device

_Turn = Annotated[float, Check(lambda value: 0 <= value <= 0.5, "a number from 0 to 0.5")]


def _luma(x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        return x
    red, green, blue = x.split(1, 1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def brightness(x: Tensor, factor: Tensor) -> Tensor:
    return (x * factor).clamp_(0, 1)


def contrast(x: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(_luma(x).mean((2, 3), keepdim=True), x, factor).clamp_(0, 1)


def saturation(x: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(_luma(x), x, factor).clamp_(0, 1)


def hue(x: Tensor, turn: Tensor) -> Tensor:
    """Turn each pixel round the colour hexagon, which keeps its highest and its lowest value."""
    if x.shape[1] == 1:
        return x
    red, green, blue = x.split(1, 1)
    highest, lowest = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    chroma = highest - lowest
    # In sixths of a turn from red, either way: 1 is yellow or magenta, and 3 is cyan.
    away = ((highest - red) + (green - lowest) + (blue - lowest)).div_(chroma.clamp(min=1e-12))
    angle = away.copysign_(green - blue).add_(6 * turn)
    # A channel is at its highest within a sixth of its own hue, and at its lowest beyond two.
    gaps = angle - torch.arange(0, 6, 2, device=x.device).view(3, 1, 1)
    gaps = gaps.sub_((gaps / 6).round_(), alpha=6).abs_()
    return torch.addcmul(highest, chroma, gaps.sub_(1).clamp_(0, 1), value=-1)


@dataclass(frozen=True)
class ColorJitter:
    """Four random changes in a random order, as in torchvision. Each is at most its strength."""

    brightness: NonNegative | None = None
    contrast: NonNegative | None = None
    saturation: NonNegative | None = None
    hue: _Turn | None = None
    probability: Share = 1.0

    def __post_init__(self) -> None:
        if not any(self.strengths):
            raise UserError("augment color_jitter has no effect when all its strengths are 0.")

    @property
    def strengths(self) -> list[float]:
        given = [self.brightness, self.contrast, self.saturation, self.hue]
        return [0.4, 0.4, 0.4, 0.1] if given == [None] * 4 else [each or 0.0 for each in given]

    def draws(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """For each image, the four amounts, and the place of each in its order (-1: left out)."""
        strengths, neutral = torch.tensor(self.strengths), torch.tensor([1.0, 1, 1, 0])
        low = (neutral - strengths).clamp(min=neutral - 1)
        amounts = low.lerp(neutral + strengths, torch.rand(count, 4, generator=generator))
        order = torch.rand(count, 4, generator=generator).masked_fill(strengths == 0, 2)
        is_changed = torch.rand(count, 1, generator=generator) < self.probability
        return amounts, order.argsort(1).argsort(1).where(is_changed & (strengths > 0), -1)

    def __call__(self, x: Tensor, generator: Generator) -> Tensor:
        amounts, places = self.draws(len(x), generator)
        x, amounts = x.clone(), to_device(amounts.to(x.dtype), x.device)[..., None, None, None]
        for place in range(4):
            for kind, change in enumerate((brightness, contrast, saturation, hue)):
                chosen = (places[:, kind] == place).nonzero()[:, 0]
                if len(chosen):
                    chosen = to_device(chosen, x.device)
                    changed = change(x.index_select(0, chosen), amounts[chosen, kind])
                    x.index_copy_(0, chosen, changed)
        return x


@dataclass(frozen=True)
class Grey:
    """Take the colour out of an image. It keeps its channels."""

    probability: Share = 0.2

    def __call__(self, x: Tensor, generator: Generator) -> Tensor:
        is_grey = torch.rand(len(x), 1, 1, 1, generator=generator) < self.probability
        return torch.where(to_device(is_grey, x.device), _luma(x), x)
