"""Running a network through `torch.compile`, with one compilation for batches of all sizes."""

from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from sequoia_like.core.batch import Inputs, map_tensors, tensors_of
from sequoia_like.core.errors import UserError
from sequoia_like.methods.networks import torch_internals


def _call(network: nn.Module, x: Inputs) -> Tensor:
    return network(x)


@cache
def _compiled() -> Any:
    """The weights are among its inputs, so teachers, later tasks and later runs share the code."""
    return torch.compile(_call, dynamic=False)


def _with_any_rows(x: Tensor) -> Tensor:
    # Another layout, or a tensor from inference mode, would be compiled for anew.
    own = x.clone(memory_format=torch.contiguous_format)
    torch_internals.mark_rows_as_dynamic(own)
    return own


def run_compiled(network: nn.Module, x: Inputs) -> Tensor:
    # Torch would compile anew for a single row.
    if len(next(tensors_of(x))) < 2:
        return network(x)
    gradients = torch.is_grad_enabled()
    outside = torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()
    with outside, torch.set_grad_enabled(gradients), torch_internals.compiler_settings() as failure:
        try:
            return _compiled()(network, map_tensors(_with_any_rows, x))
        except failure as error:
            cause = " ".join(str(error).strip().split("\n\n")[0].split())
            raise UserError(f"torch.compile fails on the encoder: {cause}") from error
