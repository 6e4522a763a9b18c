"""How an encoder is run: in which precision, compiled, and as CUDA graphs.

All three stop at the encoder's output. Heads, losses and strategies stay eager and in full
precision, so a strategy's hooks may do anything.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import Inputs, map_tensors, tensors_of
from sequoia_like.methods.networks import torch_internals
from sequoia_like.methods.networks.compiling import run_compiled
from sequoia_like.methods.networks.graphed_pass import GraphedPass
from sequoia_like.methods.networks.graphs import Graphs
from sequoia_like.methods.networks.structure import is_hooked, state_key

_HALVES = {"bf16": torch.bfloat16, "16": torch.float16}
# Each graph keeps its activations, so only so many passes of one kind in an update get one.
_MOST_PASSES = 4
_WHAT = "The encoder"


@dataclass(kw_only=True)
class ArithmeticOptions:
    # The encoder's arithmetic, in training and evaluation: 32 is full precision, tf32 lets a GPU
    # round in all matrix products, and bf16 and 16 are mixed precision (AMP).
    precision: Literal["32", "tf32", "bf16", "16"] = "32"
    # Compile the encoder with torch.compile, once for the whole run.
    compile: bool = False

    when_absent: ClassVar[dict[str, Any]] = {"precision": "32", "compile": False}


@dataclass(kw_only=True)
class SpeedOptions(ArithmeticOptions):
    # On a GPU, replay CUDA graphs of the encoder's training passes, or of the whole update of
    # sac, td3, ddpg and dqn.
    cuda_graphs: bool = False

    when_absent: ClassVar[dict[str, Any]] = {"cuda_graphs": False}


@contextmanager
def _tensor_float32() -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


class EncoderRunner:
    def __init__(self, precision: str = "32", compile: bool = False, graphs: bool = False) -> None:
        self.precision, self.compiles = precision, compile
        self.graphs = Graphs() if graphs else None
        self._is_plain = self._is_always_plain = not (precision in _HALVES or compile or graphs)
        # Whether the loss of the passes now being made will be scaled, as float16 needs.
        self.is_loss_scaled = False
        self.is_updating = False
        # Within an update, how often each kind of pass has been made.
        self._passes: Counter[Any] | None = None

    def __reduce__(self) -> Any:
        return type(self), (self.precision, self.compiles, self.graphs is not None)

    def arithmetic(self) -> AbstractContextManager[None]:
        """Around all of training and prediction, since backward passes read this switch too."""
        return _tensor_float32() if self.precision == "tf32" else nullcontext()

    @contextmanager
    def _without_graphs(self, is_plain: bool) -> Iterator[None]:
        before, self._is_plain, self._passes = (self._is_plain, self._passes), is_plain, None
        try:
            yield
        finally:
            self._is_plain, self._passes = before

    def plainly(self) -> AbstractContextManager[None]:
        """Within this, the encoder runs eagerly and without mixed precision."""
        return self._without_graphs(is_plain=True)

    def as_usual(self) -> AbstractContextManager[None]:
        """For features that are cached, and so must not depend on who first asked for them."""
        return self._without_graphs(self._is_always_plain)

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Around one update. Only its passes get graphs."""
        self.is_updating = True
        if self.graphs is not None:
            self.graphs.next_update()
            self._passes = Counter()
        try:
            yield
        finally:
            self.is_updating, self._passes = False, None

    @property
    def _half(self) -> torch.dtype | None:
        """The type of mixed precision for a pass that is made now."""
        # Without loss scaling, small gradients would vanish in float16.
        would_underflow = torch.is_grad_enabled() and not self.is_loss_scaled
        if self.precision == "16" and would_underflow:
            return None
        return _HALVES.get(self.precision)

    def __call__(self, network: nn.Module, x: Inputs) -> Tensor:
        if self._is_plain or torch_internals.is_under_vmap_or_grad():
            return network(x)
        half, is_counted = self._half, self._passes is not None
        # A hook's Python must run in each pass, and neither a graph nor compiled code sees to that.
        must_be_eager = (self.compiles or is_counted) and is_hooked(network)
        run = partial(_run, network, half, self.compiles and not must_be_eager)
        output = self._replayed(network, x, run, must_be_eager) if is_counted else None
        return run(x) if output is None else output

    def _replayed(self, network: nn.Module, x: Inputs, run: Any, has_hooks: bool) -> Tensor | None:
        graphs, passes = self.graphs, self._passes
        assert graphs is not None and passes is not None
        if has_hooks or not isinstance(x, Tensor) or x.requires_grad:
            if not passes:
                inputs = "its input is a dict, or needs a gradient"
                graphs.say(_WHAT, "it has hooks or a patched forward" if has_hooks else inputs)
            return None
        state, held = state_key(network)
        kind = (x.shape, x.dtype, torch.is_grad_enabled(), self._half, state)
        # A pass keeps its activations until the backward pass, so the next needs another graph.
        passes[kind] = count = passes[kind] + 1
        if count > _MOST_PASSES or len(x) < 2:
            return None
        make = partial(GraphedPass, network, run, x)
        return graphs.run(_WHAT, (count, kind), held, make, x)


def _run(network: nn.Module, half: torch.dtype | None, compiles: bool, x: Inputs) -> Tensor:
    call = partial(run_compiled, network) if compiles else network
    if half is None:
        return call(x)
    # The cache would hold casts of weights that are about to change, or a graph's own memory.
    with torch.autocast(next(tensors_of(x)).device.type, half, cache_enabled=False):
        return map_tensors(Tensor.float, call(x))
