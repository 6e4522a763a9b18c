"""Saying that work is done on the CPU while a GPU stands idle."""

import os
import sys
import warnings
from functools import cache


def has_gpu() -> bool:
    """Found without starting CUDA, after which the user's program could no longer fork."""
    import torch

    # torch counts through NVML, but would ask CUDA itself about the parts of a divided GPU.
    if os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-"):
        return torch.backends.cuda.is_built()
    with warnings.catch_warnings():
        # A broken driver is no concern of a run on the CPU.
        warnings.simplefilter("ignore")
        return torch.cuda.device_count() > 0


@cache
def say_gpu_is_idle() -> None:
    """Once in a process. It is no warning, since the run's numbers are as good as ever."""
    print("note: Running on the CPU. Add --device auto to use this machine's GPU.", file=sys.stderr)
