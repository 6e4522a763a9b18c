"""Starting, or joining, the processes of a distributed run."""

import os
import socket
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from torch import distributed

from sequoia_like.core import ranks
from sequoia_like.core.errors import OutOfMemory, UserError, WorkerFailed
from sequoia_like.core.ranks import Place
from sequoia_like.core.switches import read_switches, set_switches
from sequoia_like.runs.children import Child, stop_children
from sequoia_like.runs.runtime import resolve_device

# How long a broken connection may be ahead of the death that broke it.
_SECONDS_TO_DIE = 2


def under_torchrun() -> Place | None:
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    if not distributed.is_torchelastic_launched() or os.environ["WORLD_SIZE"] == "1":
        return None
    rank, size, local_rank, local_size = (int(os.environ[name]) for name in names)
    return Place(rank, size, local_rank, local_size)


def with_device(own: Place, name: str) -> Place:
    """GPUs are taken in order, from the first."""
    device = resolve_device(name)
    if device.type == "cuda" and own.size > 1:
        if device.index:
            raise UserError("For several GPUs use device cuda, and CUDA_VISIBLE_DEVICES to choose.")
        resolve_device(f"cuda:{own.local_size - 1}")
        device = torch.device("cuda", own.local_rank)
    return replace(own, device=device)


@contextmanager
def joining(own: Place, store: Path | None = None) -> Iterator[None]:
    """The ranks meet in the file `store`, or else where torchrun says."""
    if own.device.type == "cuda":
        torch.cuda.set_device(own.device)
    # The first interface is the loopback. Gloo would listen on the one of the host's name.
    local = {} if store is None else {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    with patch.dict(os.environ, local):
        distributed.init_process_group(
            distributed.get_default_backend_for_device(own.device),
            None if store is None else store.as_uri(),
            rank=own.rank,
            world_size=own.size,
        )
    try:
        with ranks.taking(own):
            yield
    finally:
        distributed.destroy_process_group()


def _follow(own: Place, store: Path, switches: dict[str, Any], run: Callable[[], Any]) -> None:
    # The user's script, which may have set them, has run in rank 0 alone.
    set_switches(switches)
    # Rank 0 gives the same ones.
    warnings.simplefilter("ignore")
    with joining(own, store):
        run()


@contextmanager
def leading(size: int, device: str, threads: int, run: Callable[[], Any]) -> Iterator[None]:
    """This process is rank 0, and new ones call `run` as the others."""
    first, *others = (with_device(Place(rank, size, rank, size), device) for rank in range(size))
    children: list[Child] = []
    with TemporaryDirectory() as folder:
        store = Path(folder, "store")
        try:
            children += (Child(threads) for _ in others)
            # A rank that cannot load its work would be waited for in vain.
            for child in children:
                child.start(partial(callable, run))
            for child, own in zip(children, others, strict=True):
                child.result()
                child.start(partial(_follow, own, store, read_switches(), run))
            with joining(first, store):
                try:
                    yield
                except RuntimeError as error:
                    _blame_a_rank(children, error)
                    raise
                for child in children:
                    child.result()
        finally:
            stop_children(children, at_once=True)


def _blame_a_rank(children: list[Child], error: RuntimeError) -> None:
    """Rank 0 sees another's failure only as a broken connection."""
    if "gloo" not in str(error).lower() and not isinstance(error, distributed.DistError):
        return
    for child in children:
        child.process.join(_SECONDS_TO_DIE)
        child.process.kill()
    causes = []
    for rank, child in enumerate(children, 1):
        try:
            child.result()
        except OutOfMemory:
            raise
        except (WorkerFailed, UserError) as cause:
            causes.append(f"Rank {rank}: {cause}")
    raise WorkerFailed("\n".join(causes)) from error
