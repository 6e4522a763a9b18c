"""The device, the threads and the library versions of a run."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import torch

from sequoia_like.core.errors import UserError
from sequoia_like.core.switches import flushes_denormals
from sequoia_like.core.version import VERSION


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    indexed = "cuda:0" if name == "cuda" else name
    if indexed not in gpus:
        raise UserError(
            f"There is no device {name!r} here. Choose from: {', '.join(['auto', 'cpu', *gpus])}."
        )
    return torch.device(indexed)


def finish_work(device: torch.device) -> None:
    """Wait until the device has done all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def versions() -> dict[str, str]:
    libraries = ("torch", "pytorch-lightning", "gymnasium", "numpy")
    return {
        "python": platform.python_version(),
        "sequoia-like": VERSION,
        **{library: version(library) for library in libraries},
    }


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """The optimiser's moments for dead units decay into denormals, on which a CPU is very slow."""
    was_on = flushes_denormals()
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_on)
