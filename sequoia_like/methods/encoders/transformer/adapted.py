"""A frozen transformer with the branches and the prompts that strategies have given it."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sequoia_like.core.batch import Inputs, map_tensors, tensors_of
from sequoia_like.core.errors import UserError
from sequoia_like.core.pretrained import PretrainedWeights, changed_weights
from sequoia_like.methods.encoders.frozen import CachedEncoder
from sequoia_like.methods.encoders.pretrained import PretrainedEncoder
from sequoia_like.methods.encoders.transformer.anatomy import Place, Site, find_anatomy
from sequoia_like.methods.encoders.transformer.prompts import PromptedPass, Prompts, with_states
from sequoia_like.methods.networks.modes import evaluating, without_autocast
from sequoia_like.methods.networks.runner import EncoderRunner
from sequoia_like.methods.networks.torch_internals import is_under_vmap_or_grad

M = TypeVar("M", bound=nn.Module)


class Transformer(nn.Module):
    """A frozen transformer that a strategy can add branches and prompts to.

    The network itself is not changed, and is not among this module's parts. So checkpoints and
    teachers hold only what has been added, with a hash of the frozen weights.
    """

    backbone_hash: Tensor
    _frozen: CachedEncoder

    def __init__(
        self, frozen: CachedEncoder, example: Inputs, augmenter: EncoderRunner | None = None
    ) -> None:
        """`augmenter` is the learner's runner, if the inputs of its updates are augmented."""
        super().__init__()
        vars(self)["_frozen"] = frozen
        self._anatomy = find_anatomy(frozen.network, example)
        self._example, self._augmenter = example, augmenter
        self.branches, self.prompters = nn.ModuleList(), nn.ModuleList()
        self._sites: list[Site] = []
        # The shape of each extra output, for one sample.
        self._extras: dict[str, torch.Size] = {}
        network = frozen.network
        is_named = isinstance(network, PretrainedEncoder)
        weights: Any = network.as_loaded if is_named else PretrainedWeights.of("", network)
        self.register_buffer("backbone_hash", torch.tensor(list(weights.hash)))
        self.register_load_state_dict_pre_hook(Transformer._check_backbone)

    def _check_backbone(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        stored = state.get(f"{prefix}backbone_hash")
        if stored is not None and stored.tolist() != self.backbone_hash.tolist():
            raise changed_weights()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._frozen._apply(fn)
        self._example = map_tensors(fn, self._example)
        return super()._apply(fn, recurse)

    @property
    def backbone(self) -> nn.Module:
        """The frozen network. It is always in evaluation mode."""
        return self._frozen.network

    @property
    def depth(self) -> int:
        """The number of blocks."""
        return len(self._anatomy.blocks)

    @property
    def width(self) -> int:
        """The size of a token."""
        return self._anatomy.width

    @property
    def query_size(self) -> int:
        """The size of a query, which is the frozen network's own representation."""
        return self.query(self._example).shape[1]

    def _check_block(self, block: int) -> None:
        if not 0 <= block < self.depth:
            raise UserError(f"The encoder has the blocks 0 to {self.depth - 1}, and no {block}.")

    def add_branch(self, block: int, place: Place, make: Callable[[int, int], M]) -> M:
        """Put `make(inputs, outputs)` beside a block's query, key or value projection, or its mlp.

        The module gets that layer's input, and its output is added to the layer's.
        """
        self._check_block(block)
        if (site := self._anatomy.sites[block].get(place)) is None:
            raise UserError(f"The {place} of the encoder's block {block} is no layer of its own.")
        self._sites.append(site)
        self.branches.append(branch := make(site.inputs, len(site.columns)))
        return branch.to(self.backbone_hash.device)

    def add_prompts(self, prompter: M) -> M:
        """In each pass, the module is given the samples' queries, and returns `Prompts`."""
        if reason := self._anatomy.no_prompts:
            raise UserError(f"The encoder cannot take prompts: {reason}.")
        self.prompters.append(prompter.to(self.backbone_hash.device))
        with evaluating(self), torch.no_grad():
            usual = self.query(self._example)
            prompts = prompter(usual)
            if not isinstance(prompts, Prompts):
                raise UserError(f"{type(prompter).__name__} must return Prompts.")
            if twice := self._extras.keys() & prompts.extras.keys():
                raise UserError(f"Two prompt modules have an extra output named {min(twice)!r}.")
            self._extras |= {name: extra.shape[1:] for name, extra in prompts.extras.items()}
            try:
                size = self(self._example).shape[1]
            except RuntimeError as error:
                raise UserError(f"The encoder fails with these prompts: {error}") from error
        if size != usual.shape[1]:
            raise UserError("read_tokens needs an encoder whose output is as wide as its tokens.")
        return prompter

    def query(self, x: Inputs) -> Tensor:
        """The frozen network's representations, without prompts, branches or a gradient."""
        with torch.no_grad():
            # A teacher is given augmented inputs too, but in evaluation mode.
            is_fixed = self._augmenter is None or not (self.training or self._augmenter.is_updating)
            if is_fixed and not is_under_vmap_or_grad():
                return self._frozen(x)
            return self.backbone(x).flatten(1).float()

    def _attach_branches(self, hooks: ExitStack) -> None:
        read: dict[int, Tensor] = {}

        def note(number: int, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            read[number] = inputs[0]

        def add(number: int, module: nn.Module, inputs: Any, output: Any) -> Any:
            own, columns = self.branches[number](read.pop(number)), self._sites[number].columns
            return with_states(
                output, lambda y: y + F.pad(own, (columns.start, y.shape[-1] - columns.stop))
            )

        for number, site in enumerate(self._sites):
            reads, adds_to = map(self.backbone.get_submodule, (site.reads, site.adds_to))
            hooks.enter_context(reads.register_forward_pre_hook(partial(note, number)))
            hooks.enter_context(adds_to.register_forward_hook(partial(add, number)))

    def _prompts(self, x: Inputs) -> list[Prompts]:
        query = self.query(x) if self.prompters else None
        # Which prompts are nearest must not depend on half precision's rounding.
        with without_autocast(next(tensors_of(x)).device):
            prompts = [prompter(query) for prompter in self.prompters]
        for block in (block for each in prompts for block in each.prefixes):
            self._check_block(block)
        return prompts

    def outputs(self, x: Inputs) -> tuple[Tensor, dict[str, Tensor]]:
        """The representations, and the prompts' extra outputs."""
        prompts = self._prompts(x)
        with ExitStack() as hooks:
            self._attach_branches(hooks)
            run = PromptedPass(self.backbone, self._anatomy, prompts) if prompts else self.backbone
            features = run(x).flatten(1)
        extras = {name: extra for each in prompts for name, extra in each.extras.items()}
        if extras.keys() != self._extras.keys():
            raise UserError("A prompt module must return the same extras in every pass.")
        return features, extras

    def forward(self, x: Inputs) -> Tensor:
        return self.outputs(x)[0]

    def split(self, joined: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The inverse of what `WithExtras` does."""
        sizes = list(map(math.prod, self._extras.values()))
        features, *extras = joined.split([joined.shape[1] - sum(sizes), *sizes], 1)
        pairs = zip(self._extras.items(), extras, strict=True)
        return features, {name: own.reshape(-1, *shape) for (name, shape), own in pairs}


class WithExtras(nn.Module):
    """The extra outputs as further columns, so that shards and graphs have one tensor to carry."""

    def __init__(self, transformer: Transformer) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, x: Inputs) -> Tensor:
        features, extras = self.transformer.outputs(x)
        columns = (extra.reshape(extra.shape[0], -1).float() for extra in extras.values())
        return torch.cat([features.float(), *columns], 1)
