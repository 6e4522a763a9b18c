"""Putting a `Transformer` around an encoder."""

from torch import nn

from sequoia_like.core.batch import map_tensors
from sequoia_like.core.errors import UserError
from sequoia_like.core.spaces import zeros_in
from sequoia_like.core.view import SettingView
from sequoia_like.methods.encoders.frozen import CachedEncoder, FrozenEncoder
from sequoia_like.methods.encoders.transformer.adapted import Transformer
from sequoia_like.methods.encoders.transformer.anatomy import Unreachable
from sequoia_like.methods.networks.runner import EncoderRunner


def as_transformer(
    encoder: nn.Module, setting: SettingView, runner: EncoderRunner, is_augmented: bool, asker: str
) -> Transformer:
    if isinstance(encoder, Transformer):
        return encoder
    # Compiled code would not notice the hooks that each pass attaches.
    if runner.compiles:
        raise UserError(f"{asker} reaches into the encoder, which cannot then be compiled.")
    if not isinstance(encoder, CachedEncoder):
        network = encoder.network if isinstance(encoder, FrozenEncoder) else encoder
        encoder = CachedEncoder(network, None, EncoderRunner(runner.precision))
    example = map_tensors(lambda x: x.to(setting.device), zeros_in(setting.observation_space, 2))
    try:
        return Transformer(encoder, example, runner if is_augmented else None).to(setting.device)
    except Unreachable as reason:
        raise UserError(
            f"{asker} needs a transformer as its encoder, such as timm/vit_tiny_patch16_224, and "
            f"cannot reach into this one: {reason}."
        ) from None
