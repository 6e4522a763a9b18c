"""Pretrained image models from timm."""

from typing import Any

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.errors import UserError, require_extra, suggest, warn
from sequoia_like.methods.encoders.built_in import image_shape
from sequoia_like.methods.encoders.frozen import digest

PREFIX = "timm/"
# Interpolation and slight augmentation may leave [0, 1] by this much.
_OVERSHOOT = 0.25


def is_pretrained(encoder: object) -> bool:
    return isinstance(encoder, str) and encoder.startswith(PREFIX)


def _load(name: str) -> Any:
    require_extra("timm")
    import timm

    known = timm.list_pretrained()
    if ":" not in name and name not in (*known, *timm.list_models(pretrained=True)):
        raise UserError(
            f"timm has no pretrained model {name!r}. {suggest(name, known, listed=False)}"
        )
    try:
        return timm.create_model(name, pretrained=True, num_classes=0)
    except (OSError, RuntimeError, ValueError, AssertionError) as error:
        raise UserError(f"Cannot load the weights of {PREFIX}{name}: {error}") from error


class PretrainedEncoder(nn.Module):
    """Takes grey or colour images from 0 to 1, and prepares them as the model's training did."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, space: Space[Any], side: int | None) -> None:
        super().__init__()
        channels = image_shape(name, space)[0]
        self.network = _load(name.removeprefix(PREFIX))
        config = self.network.pretrained_cfg
        wanted, *self._size = config["input_size"]
        if channels not in (1, wanted):
            raise UserError(f"{name} takes 1 or {wanted} channels, but the images have {channels}.")
        # Resampled weights can differ in their last bits from machine to machine.
        self.hash_as_loaded: bytes | None = None
        if side is not None:
            self._size = [side, side]
            # A transformer has to resample its position embeddings.
            if hasattr(self.network, "set_input_size"):
                self.hash_as_loaded = digest(self.network.state_dict().values())
                self.network.set_input_size(img_size=(side, side))
        self._mode = "bilinear" if config.get("interpolation") == "bilinear" else "bicubic"
        self._checks_range = not (
            isinstance(space, Box)
            and space.is_bounded()
            and space.high.max() <= 1
            and space.low.min() >= 0
        )
        self.register_buffer("mean", torch.tensor(config["mean"]).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(config["std"]).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        if self._checks_range and (x - 0.5).abs().max() > 0.5 + _OVERSHOOT:
            warn("A pretrained encoder expects pixels from 0 to 1, but these lie outside that.")
        if list(x.shape[2:]) != self._size:
            x = F.interpolate(x, self._size, mode=self._mode, antialias=True)
        return self.network((x - self.mean) / self.std)
