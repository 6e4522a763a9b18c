"""Finding a transformer's blocks and projections by watching it run, and not by their names."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from sequoia_like.core.batch import Inputs, tensors_of

Place = Literal["query", "key", "value", "mlp"]
_PROJECTIONS: tuple[Place, ...] = ("query", "key", "value")


class Unreachable(Exception):
    """Its text says why the encoder cannot be reached into."""


@dataclass(frozen=True)
class Site:
    """A branch reads the input of one module, and adds to some columns of another's output."""

    reads: str
    adds_to: str
    inputs: int
    columns: range


@dataclass(frozen=True)
class Anatomy:
    """Modules go by their names, so that it also describes a copy of the network."""

    blocks: tuple[str, ...]
    sites: tuple[dict[Place, Site], ...]
    width: int
    # The layer norm that follows the last block, if one does.
    final_norm: str | None
    # Why tokens and prefixes cannot be added, if that is so.
    no_prompts: str | None


class OnAttention(TorchFunctionMode):
    """Within this, `handle(query, key, value, mask, **options)` stands in for the fused kernel."""

    def __init__(self, handle: Callable[..., Tensor]) -> None:
        super().__init__()
        self._handle = handle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.scaled_dot_product_attention:
            return func(*args, **kwargs or {})
        names = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        arguments = [given.pop(name, None) for name in names[:4]]
        return self._handle(*arguments, **given)


def hidden_states(values: Sequence[Any]) -> Tensor | None:
    """Among a block's arguments or outputs, the first of shape [rows, tokens, width]."""
    floats = (v for v in values if isinstance(v, Tensor) and v.is_floating_point())
    return next((value for value in floats if value.ndim == 3), None)


@dataclass
class _Call:
    name: str
    module: nn.Module
    input: Tensor | None
    output: Tensor | None = None
    # The calls of layers without children, and of the fused kernel, that it has made.
    layers: list["_Call"] = field(default_factory=list)
    attentions: list["_Attention"] = field(default_factory=list)


@dataclass
class _Attention:
    # The query, the key and the value.
    arguments: tuple[Tensor, ...]
    mask: Tensor | None
    is_causal: bool


def _watch(network: nn.Module, x: Inputs) -> list[_Call]:
    """All calls, in the order of their starts. Each linear layer's output starts a new graph."""
    calls, running = list[_Call](), list[_Call]()
    names = {module: name for name, module in network.named_modules()}

    def enter(module: nn.Module, args: Any, kwargs: Any) -> None:
        running.append(_Call(names[module], module, hidden_states([*args, *kwargs.values()])))
        calls.append(running[-1])

    def leave(module: nn.Module, args: Any, output: Any) -> Any:
        call = running.pop()
        if isinstance(module, nn.Linear):
            call.output = output.detach().requires_grad_()
            output = call.output.clone()
        else:
            call.output = hidden_states(output if isinstance(output, tuple) else [output])
        for outer in running if next(module.children(), None) is None else ():
            outer.layers.append(call)
        return output

    def attend(*arguments: Any, **options: Any) -> Tensor:
        seen = _Attention(arguments[:3], arguments[3], options.get("is_causal", False))
        for outer in running:
            outer.attentions.append(seen)
        return F.scaled_dot_product_attention(*arguments, **options)

    with ExitStack() as hooks, torch.enable_grad(), OnAttention(attend):
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave))
        network(x)
    return calls


def _stacks(calls: Sequence[_Call], network: nn.Module) -> Iterator[list[_Call]]:
    """Each list of modules that are all called once, and attend once."""
    for container in network.modules():
        if isinstance(container, nn.ModuleList | nn.Sequential):
            members = set(container)
            own = [call for call in calls if call.module in members and call.attentions]
            if [len(call.attentions) for call in own] == [1] * len({c.module for c in own}):
                yield own


def _projection(block: _Call, result: Tensor) -> Site | None:
    """The columns of the one linear layer from which `result` is made."""
    layers = [call for call in block.layers if isinstance(call.module, nn.Linear)]
    if not (layers and result.requires_grad):
        return None
    outputs: Any = [call.output for call in layers]
    weights = torch.randn(result.shape, generator=torch.Generator().manual_seed(0)).to(result)
    gradients = torch.autograd.grad(result, outputs, weights, retain_graph=True, allow_unused=True)
    feeding = [(call, g) for call, g in zip(layers, gradients, strict=True) if g is not None]
    if len(feeding) != 1:
        return None
    [(call, gradient)] = feeding
    used = gradient.flatten(0, -2).any(0).nonzero()[:, 0].tolist()
    if not used or used != list(columns := range(used[0], used[-1] + 1)):
        return None
    return Site(call.name, call.name, call.module.in_features, columns)  # type: ignore[arg-type]


def _beside_mlp(block: _Call, width: int) -> Site | None:
    """From the residual stream before the MLP, and its layer norm, to the stream after it."""
    norms = [call for call in block.layers if isinstance(call.module, nn.LayerNorm)]
    linear = [call for call in block.layers if isinstance(call.module, nn.Linear)]
    if not norms or len(linear) < 2:
        return None
    if norms[-1].output is not block.output:
        # Other norms lie within the MLP, or after it.
        feeding = (n for n in reversed(norms) if any(call.input is n.output for call in linear))
        norm = next((n for n in feeding if n.module.normalized_shape == (width,)), None)
        return None if norm is None else Site(norm.name, block.name, width, range(width))
    # As in BERT, the norm comes after the sum.
    is_plain = linear[-2].module.in_features == linear[-1].module.out_features == width
    return Site(linear[-2].name, linear[-1].name, width, range(width)) if is_plain else None


def _why_no_prompts(attentions: Sequence[_Attention], width: int) -> str | None:
    if any(attention.is_causal for attention in attentions):
        return "its attention is causal"
    masks = [attention.mask for attention in attentions if attention.mask is not None]
    if any((mask != mask[..., :1, :]).any() for mask in masks):
        return "its attention has a mask or a bias that depends on the tokens' positions"
    keys = [part for attention in attentions for part in attention.arguments[1:]]
    if any(key.ndim != 4 or key.shape[1] * key.shape[3] != width for key in keys):
        return "its keys and values are not as wide as its tokens"
    return None


def find_anatomy(network: nn.Module, x: Inputs) -> Anatomy:
    calls = _watch(network, x)
    if not (attentions := calls[0].attentions):
        raise Unreachable(
            "it never calls torch's scaled_dot_product_attention, as the transformers of timm and "
            "Hugging Face do"
        )
    blocks = max(_stacks(calls, network), key=len, default=[])
    shapes = {None if t is None else t.shape for b in blocks for t in (b.input, b.output)}
    # One more attention may pool the tokens.
    if len(blocks) < len(attentions) - 1 or len(shapes) != 1 or (shape := shapes.pop()) is None:
        raise Unreachable("its blocks are not one stack that keeps the shape [rows, tokens, width]")
    rows = len(next(tensors_of(x)))
    if shape[0] != rows or any(len(b.attentions[0].arguments[0]) != rows for b in blocks):
        raise Unreachable("it attends within windows, or has its tokens before its rows")
    sites = []
    for block in blocks:
        results = zip(_PROJECTIONS, block.attentions[0].arguments, strict=True)
        found = {place: _projection(block, result) for place, result in results}
        found["mlp"] = _beside_mlp(block, shape[2])
        sites.append({place: site for place, site in found.items() if site is not None})
    norms = (c for c in calls if isinstance(c.module, nn.LayerNorm))
    final = next((call.name for call in norms if call.input is blocks[-1].output), None)
    no_prompts = _why_no_prompts([block.attentions[0] for block in blocks], shape[2])
    return Anatomy(tuple(b.name for b in blocks), tuple(sites), shape[2], final, no_prompts)
