"""What a method's encoder holds, also where a `Transformer` keeps it apart from its modules."""

from collections.abc import Iterator, Sequence

from torch import nn

from sequoia_like.core.pretrained import Pretrained
from sequoia_like.methods.encoders.hugging_face import TextModel
from sequoia_like.methods.encoders.pretrained import PretrainedEncoder
from sequoia_like.methods.encoders.transformer.adapted import Transformer


def _modules(network: nn.Module) -> Iterator[nn.Module]:
    for module in network.modules():
        yield from module.backbone.modules() if isinstance(module, Transformer) else [module]


def count_parameters(network: nn.Module) -> int:
    own = {
        parameter for module in (network, *_modules(network)) for parameter in module.parameters()
    }
    return sum(parameter.numel() for parameter in own)


def pretrained_in(network: nn.Module) -> list[Pretrained]:
    return [(m.as_loaded, m.network) for m in _modules(network) if isinstance(m, PretrainedEncoder)]


def count_cut_by(network: nn.Module, texts: Sequence[str]) -> int | None:
    return next((m.count_cut(texts) for m in _modules(network) if isinstance(m, TextModel)), None)
