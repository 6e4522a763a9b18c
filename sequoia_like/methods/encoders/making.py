"""From a learner's options to its encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from gymnasium.spaces import Dict, Space
from torch import Tensor, nn

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.options import Count
from sequoia_like.core.spaces import zeros_in
from sequoia_like.core.text import is_text, takes_tokens
from sequoia_like.core.user_code import look_up
from sequoia_like.core.view import SettingView
from sequoia_like.methods.encoders.built_in import ENCODERS, WITH_LAYER_NORM, image_shape, mlp
from sequoia_like.methods.encoders.by_part import ByPart, is_image
from sequoia_like.methods.encoders.frozen import CachedEncoder, FrozenEncoder
from sequoia_like.methods.encoders.hugging_face import ImageModel, TextModel
from sequoia_like.methods.encoders.layout import channels_last_if_it_can
from sequoia_like.methods.encoders.pretrained import (
    HUGGING_FACE,
    TIMM,
    PretrainedOptions,
    TimmEncoder,
    is_pretrained,
)
from sequoia_like.methods.encoders.users import users_encoder
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.networks.runner import EncoderRunner

DEFAULT_HIDDEN = (256, 256)


@dataclass
class EncoderOptions(PretrainedOptions):
    # The encoder (backbone): flatten, mlp, conv, grid, minatar, nature, continual_world, resnet18,
    # slim_resnet18, resnet32, cosine_resnet32 (without the last ReLU), a pretrained timm/NAME or
    # hf/NAME, or module:callable.
    encoder: str | Callable[..., Any] = "mlp"
    # The side length that images are resized to for a pretrained encoder. Unset: the size that it
    # was pretrained on.
    encoder_input_size: Count | None = None
    # A folder in which a frozen encoder's features are cached, so that runs can share them.
    # Unset: they are kept for one run only.
    feature_cache: Path | None = None

    def __post_init__(self) -> None:
        # From another directory, a relative folder would be taken for a name on the Hub.
        if is_pretrained(self.encoder, HUGGING_FACE):
            folder = Path(str(self.encoder).removeprefix(HUGGING_FACE)).expanduser()
            self.encoder = f"{HUGGING_FACE}{folder.absolute()}" if folder.is_dir() else self.encoder


def unused_encoder_options(
    options: EncoderOptions, space: Space[Any], why_no_cache: str | None
) -> dict[str, str]:
    """`why_no_cache` is the learner's own reason, if it has one."""
    unused, reads_tokens = {}, takes_tokens(space)
    if reads_tokens or not is_pretrained(options.encoder):
        for_images = ("encoder_input_size", "encoder_crop", "encoder_normalize")
        unused = dict.fromkeys(for_images, "without timm's or Hugging Face's image models")
    if not (reads_tokens and is_pretrained(options.encoder, HUGGING_FACE)):
        for_text = ("max_tokens", "encoder_pooling")
        unused |= dict.fromkeys(for_text, "without Hugging Face's text models")
    elif not is_text(space):
        unused["max_tokens"] = "on items that are tokenised already"
    if options.encoder in ("flatten", "mlp"):
        why_no_cache = f"with {options.encoder}, which is quicker than a cache"
    return unused | ({} if why_no_cache is None else {"feature_cache": why_no_cache})


def unused_speed_options(options: Any, setting: SettingView) -> dict[str, str]:
    """Only values other than the default count, so that one config serves all machines."""
    unused = {}
    if setting.device.type == "cpu":
        unused = {"precision": "as tf32 on the CPU"} if options.precision == "tf32" else {}
        unused |= {"cuda_graphs": "on the CPU"} if getattr(options, "cuda_graphs", False) else {}
    if takes_tokens(setting.observation_space):
        # A graph would go on replaying the first batch's tokens.
        chosen = (name for name in ("compile", "cuda_graphs") if getattr(options, name, False))
        unused |= dict.fromkeys(chosen, "on text, whose batches differ in length")
    if options.encoder == "flatten":
        asked = {"precision": options.precision in ("bf16", "16"), "compile": options.compile}
        unused |= {name: "with the encoder flatten" for name, is_set in asked.items() if is_set}
    return unused


def check_normalisable(encoder: Any) -> None:
    if encoder == "grid" or is_pretrained(encoder):
        raise UserError(f"normalize_observations would spoil the input of {encoder}.")


def make_encoder(
    options: EncoderOptions,
    space: Space[Any],
    hidden: Sequence[int] = DEFAULT_HIDDEN,
    activation: str = "relu",
    layer_norm: bool = False,
) -> nn.Module:
    name = options.encoder if isinstance(options.encoder, str) else ""
    side = options.encoder_input_size
    if is_pretrained(name, HUGGING_FACE) and takes_tokens(space):
        return TextModel(name, space, options)
    if is_text(space) and (is_pretrained(name) or name in ENCODERS):
        raise UserError(
            f"The encoder {name} cannot read text. Set encoder to a pretrained language model, "
            "such as hf/distilbert/distilbert-base-uncased."
        )
    if is_pretrained(options.encoder):
        image_shape(name, space)
        kind = TimmEncoder if is_pretrained(name, TIMM) else ImageModel
        return channels_last_if_it_can(kind(name, space, side, options), space)
    found = look_up("encoder", options.encoder, ENCODERS)
    if found is mlp:
        return mlp(space, hidden, activation, layer_norm)
    if found in ENCODERS.values():
        make = partial(found, layer_norm=layer_norm) if name in WITH_LAYER_NORM else found
        if (
            isinstance(space, Dict)
            and name not in ("flatten", "continual_world")
            and any(map(is_image, space.values()))
        ):
            return ByPart(space, make)
        return make(space)
    return channels_last_if_it_can(users_encoder(found, space), space)


def freeze(
    encoder: nn.Module, options: EncoderOptions, is_cached: bool, runner: EncoderRunner
) -> nn.Module:
    if isinstance(name := options.encoder, str) and name in ENCODERS and "resnet" in name:
        warn(
            f"The encoder {name} is not pretrained, and so is frozen with random weights. A "
            "pretrained one is named as in timm/resnet18.a1_in1k."
        )
    if is_cached:
        return CachedEncoder(encoder, options.feature_cache, runner)
    return FrozenEncoder(encoder, runner)


def output_size(encoder: nn.Module, space: Space[Any]) -> int:
    try:
        with evaluating(encoder), torch.no_grad():
            output = encoder(zeros_in(space, 2))
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        raise UserError(
            f"The encoder fails on samples of shape {space.shape or space}: {error}"
        ) from error
    if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != 2:
        raise UserError(
            "The encoder must return a tensor with a row for each sample: its features alone, "
            "since the method adds the heads."
        )
    return output[0].numel()
