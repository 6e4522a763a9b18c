"""CUDA graphs: recording a step's kernels once, to launch them all with one call.

A replay runs no Python. It repeats the kernels on the same memory, with whatever numbers the host
gave them at the time. A graph therefore serves only while its key, which describes all that, stays
the same, and its results are checked against the eager step's.
"""

import gc
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.seeding import global_fingerprint, kept_globals
from sequoia_like.methods.networks.torch_internals import free_cublas_workspaces

# Work on the device alone. It reads fixed tensors, and returns those that it has made.
Stage = Callable[[], Sequence[Tensor]]
# Capturing costs several steps, so it is for steps that have come this often, without a long gap.
_USUAL, _LONGEST_GAP = 3, 10
_PATIENCE = 50
# A GPU adds up in no fixed order, and half precision keeps three digits.
_TOLERANCE = 0.02
_NO_ROOM = "the graph does not fit into the GPU's memory beside an eager step"
_TURN_OFF = "Set cuda_graphs to false."


class NotCapturable(Exception):
    """Its text completes "runs without a CUDA graph, because"."""


@contextmanager
def _refusing_waits() -> Iterator[None]:
    """A wait within a capture would leave CUDA's state broken, so an eager run looks for one."""
    before = torch.cuda.get_sync_debug_mode()

    def refuse(device: Any = None) -> None:
        raise RuntimeError("called a synchronizing function")

    # The debug mode does not report this one.
    with warnings.catch_warnings(), patch.object(torch.cuda, "synchronize", refuse):
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _agree(replayed: Sequence[Tensor], eager: Sequence[Tensor]) -> bool:
    own, wanted = (torch.cat([t.flatten().float() for t in side]) for side in (replayed, eager))
    # With loss scaling, gradients may overflow, and which ones do is a matter of rounding.
    if not (counts := wanted.isfinite()).all():
        counts &= own.isfinite()
    return bool((own - wanted)[counts].norm() <= _TOLERANCE * wanted[counts].norm())


class Capture:
    """A graph for each stage. Making it changes neither `state` nor the random generators.

    `state` holds all tensors that the stages might change in place.
    """

    def __init__(self, stages: Sequence[Stage], state: Sequence[Tensor], device: torch.device):
        self._stages, self._state, self._device = stages, state, device
        self._stream, self._replays, self._next_check = torch.cuda.Stream(device), 0, 10
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self.outputs: list[Sequence[Tensor]] = []
        try:
            with kept_globals(device):
                self._rehearse()
                self._capture()
                if not self._is_right():
                    raise NotCapturable("its first replay differed from the eager result")
        except torch.OutOfMemoryError:
            raise NotCapturable(_NO_ROOM) from None

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """Eager runs too, since libraries prepare for each stream, but cannot in a capture."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)

    def _effects(self, stages: Sequence[Stage]) -> list[Sequence[Tensor]]:
        """Each stage's outputs, and the changes to the state, which are then undone."""
        before = [tensor.detach().clone() for tensor in self._state]
        random_state = torch.cuda.get_rng_state(self._device)
        with self._on_own_stream():
            try:
                effects = [[tensor.detach().clone() for tensor in stage()] for stage in stages]
                # By kind, so that a step count cannot outweigh the weights' small changes.
                changes = defaultdict(list)
                for now, old in zip(self._state, before, strict=True):
                    kind = now.device, type(now), now.requires_grad, now.ndim > 0
                    changes[kind].append(now.detach().float() - old.float())
                return [*effects, *changes.values()]
            finally:
                for tensor, old in zip(self._state, before, strict=True):
                    tensor.data.copy_(old)
                torch.cuda.set_rng_state(random_state, self._device)

    def _rehearse(self) -> None:
        hosts_generators = global_fingerprint()
        try:
            # The first run may wait, to compile or to choose its kernels.
            self._effects(self._stages)
            with _refusing_waits():
                self._effects(self._stages)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            if "synchronizing" in str(error):
                raise NotCapturable("it waits for the GPU, as to read a tensor's value") from None
            raise NotCapturable(f"a trial failed: {str(error).splitlines()[0]}") from None
        if global_fingerprint() != hosts_generators:
            raise NotCapturable("it draws random numbers on the CPU")

    def _capture(self) -> None:
        # cuBLAS then takes its workspace from the graph's own memory, which nothing else can free.
        free_cublas_workspaces()
        try:
            self._capture_stages()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # CUDA's generator and allocator may still be in the capture, so nothing can go on.
            cause = str(error).splitlines()[0]
            raise UserError(f"Capturing a CUDA graph failed: {cause}. {_TURN_OFF}") from error
        finally:
            free_cublas_workspaces()

    def _capture_stages(self) -> None:
        for stage in self._stages:
            graph, pool = torch.cuda.CUDAGraph(), self._graphs[0].pool() if self._graphs else None
            # Other threads, such as a data loader's, may go on using CUDA.
            options: Any = {"stream": self._stream, "capture_error_mode": "thread_local"}
            with (
                # Freeing an old graph in the middle of a capture would spoil it.
                _without_garbage_collection(),
                # A capture that fails does not put the usual stream back.
                self._on_own_stream(),
                torch.cuda.graph(graph, pool=pool, **options),
            ):
                self.outputs.append([tensor.detach() for tensor in stage()])
            self._graphs.append(graph)

    def _is_right(self) -> bool:
        replays = [lambda stage=stage: self._launch(stage) for stage in range(len(self._stages))]
        is_right = all(map(_agree, self._effects(replays), self._effects(self._stages)))
        # Only this stream could use again what the eager run has freed.
        torch.cuda.empty_cache()
        return is_right

    def _launch(self, stage: int) -> Sequence[Tensor]:
        self._graphs[stage].replay()
        return self.outputs[stage]

    def replay(self, stage: int = 0) -> Sequence[Tensor]:
        """The next replay overwrites what this returns."""
        self._replays += stage == 0
        if self._replays == self._next_check:
            self._next_check *= 10
            self._check_again()
        return self._launch(stage)

    def _check_again(self) -> None:
        """No key can show all that Python code reads, such as a global variable."""
        try:
            is_right = self._is_right()
        except torch.OutOfMemoryError:
            raise NotCapturable(_NO_ROOM) from None
        if not is_right:
            raise UserError(
                f"Replay {self._replays} of a CUDA graph differs from the eager result, so the "
                "updates before it may be wrong. The network depends on something that is not an "
                f"attribute of its modules, and has changed. {_TURN_OFF}"
            )


@dataclass
class _Entry:
    last_seen: int
    # Whatever the key has the `id` of, so that no new object can get it.
    held: Any
    sightings: int = 0
    graph: Any = None


class Graphs:
    """The graphs of one learner's usual steps. Any other step runs eagerly."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._update = self._unserved = 0
        # For each kind of step that has been given up, why.
        self.refused: dict[str, str] = {}
        self._said: set[str] = set()

    def next_update(self) -> None:
        self._update += 1
        oldest = self._update - _LONGEST_GAP
        if any(entry.last_seen < oldest for entry in self._entries.values()):
            self._entries = {k: e for k, e in self._entries.items() if e.last_seen >= oldest}

    def clear(self) -> None:
        self._entries = {}

    def say(self, what: str, reason: str) -> None:
        if (text := f"{what} runs without a CUDA graph, because {reason}.") not in self._said:
            self._said.add(text)
            warn(text)

    def run(
        self,
        what: str,
        key: Hashable,
        held: Any,
        make: Callable[[], Callable[..., Any]],
        batch: Any,
    ) -> Any:
        """What the step's graph makes of the batch, or None if the step has to run eagerly."""
        if what in self.refused:
            return None
        entry = self._entries.setdefault((what, key), _Entry(self._update - 1, held))
        entry.sightings += entry.last_seen < self._update
        entry.last_seen = self._update
        if entry.sightings < _USUAL:
            self._unserved += 1
            if self._unserved == _PATIENCE:
                self.say(what, "its shapes, tensors or attributes change from update to update")
            return None
        self._unserved = 0
        try:
            entry.graph = entry.graph or make()
            return entry.graph(batch)
        except NotCapturable as error:
            self.refused[what] = str(error)
            self.clear()
        self.say(what, self.refused[what])
        return None
