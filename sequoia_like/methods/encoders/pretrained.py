"""What pretrained encoders share, and timm's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.errors import UserError, require_extra, suggest, warn
from sequoia_like.core.normalisation import are_pixels
from sequoia_like.core.options import AtLeastTwo, Count, Share
from sequoia_like.core.pretrained import PretrainedWeights
from sequoia_like.methods.encoders.built_in import image_shape

TIMM, HUGGING_FACE = "timm/", "hf/"


def is_pretrained(encoder: object, *libraries: str) -> bool:
    return isinstance(encoder, str) and encoder.startswith(libraries or (TIMM, HUGGING_FACE))


@dataclass(kw_only=True)
class PretrainedOptions:
    # For a pretrained image encoder, keep only this central share of each side, in training and at
    # test. With 0.875, an image is resized to 256 pixels and cropped to 224.
    encoder_crop: Share = 1.0
    # Normalise images with a pretrained encoder's own mean and deviation. If false, it gets pixels
    # from 0 to 1.
    encoder_normalize: bool = True
    # For a pretrained text encoder, the number of tokens at which a text is cut. Unset: the model's
    # own limit, up to 512.
    max_tokens: AtLeastTwo | None = None
    # Which of a pretrained text encoder's tokens represent the text: first, last, or their mean.
    # Unset: first if there is a class token, last in a causal model, and otherwise mean.
    encoder_pooling: Literal["first", "mean", "last"] | None = None

    when_absent: ClassVar[dict[str, Any]] = {
        "encoder_crop": 1.0,
        "encoder_normalize": True,
        "max_tokens": None,
        "encoder_pooling": None,
    }


class PretrainedEncoder(nn.Module):
    def __init__(self, name: str, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        # Before any resampling, whose last bits can differ from machine to machine.
        self.as_loaded = PretrainedWeights.of(name, network)


class ImageEncoder(PretrainedEncoder):
    """Takes grey or colour images from 0 to 1, and prepares them as the model's training did."""

    mean: Tensor
    std: Tensor

    def prepare_for(
        self,
        space: Space[Any],
        config: Mapping[str, Any],
        side: Count | None,
        options: PretrainedOptions,
    ) -> None:
        """`config` has `input_size`, `mean`, `std` and `interpolation`, as timm's does."""
        name, (wanted, *size) = self.as_loaded.name, config["input_size"]
        if (channels := image_shape(name, space)[0]) not in (1, wanted):
            raise UserError(f"{name} takes 1 or {wanted} channels, but the images have {channels}.")
        self._size: Sequence[int] = size if side is None else [side, side]
        self._resized = [round(length / options.encoder_crop) for length in self._size]
        self._mode = "bilinear" if config.get("interpolation") == "bilinear" else "bicubic"
        self._checks_range = not (
            isinstance(space, Box)
            and space.is_bounded()
            and space.high.max() <= 1
            and space.low.min() >= 0
        )
        for key, neutral in (("mean", 0.0), ("std", 1.0)):
            values = config[key] if options.encoder_normalize else neutral
            self.register_buffer(key, torch.tensor(values).expand(wanted).reshape(-1, 1, 1).clone())

    def prepared(self, x: Tensor) -> Tensor:
        if self._checks_range and not are_pixels(x):
            warn("A pretrained encoder expects pixels from 0 to 1, but these lie outside that.")
        if list(x.shape[2:]) != self._resized:
            x = F.interpolate(x, self._resized, mode=self._mode, antialias=True)
        for axis, length in enumerate(self._size, 2):
            x = x.narrow(axis, (x.shape[axis] - length) // 2, length)
        return (x - self.mean) / self.std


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
        raise UserError(f"Cannot load the weights of {TIMM}{name}: {error}") from error


class TimmEncoder(ImageEncoder):
    def __init__(
        self, name: str, space: Space[Any], side: int | None, options: PretrainedOptions
    ) -> None:
        network = _load(name.removeprefix(TIMM))
        config = network.pretrained_cfg
        # Without its tag, a name means other weights in other versions of timm.
        lacks_tag = config.get("tag") and not {".", ":"} & {*name}
        super().__init__(f"{name}.{config['tag']}" if lacks_tag else name, network)
        self.prepare_for(space, config, side, options)
        # A transformer has to resample its position embeddings.
        if side is not None and hasattr(network, "set_input_size"):
            network.set_input_size(img_size=(side, side))

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self.prepared(x))
