"""A GPU for the tests: the real one, or a simulated one on a machine that has none.

Both list in `waits` where the host had to wait for the device, and count the `replays` of graphs.
The simulation follows CUDA's rules for devices, waits and graphs. It knows nothing of streams,
memory or speed, and its numbers are the CPU's.
"""

import traceback
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch

from tests.support.gpu.graphs import Graph
from tests.support.gpu.tensors import CUDA, Kernels, Placement, is_on_device, tensors_in


def _nothing(*args, **kwargs):
    return None


class _GPU(ExitStack):
    def __init__(self):
        super().__init__()
        self.waits, self.replays = [], 0

    def note_wait(self, what):
        stack = traceback.walk_stack(None)
        own = ((f.f_code, line) for f, line in stack if "sequoia_like" in f.f_code.co_filename)
        code, line = next(own, (None, 0))
        self.waits.append(what if code is None else f"{what} in {code.co_qualname}, line {line}")


class RealGPU(_GPU):
    def __enter__(self):
        super().__enter__()
        self.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("always", ".*synchronizing CUDA operation")
        show, replay = warnings.showwarning, torch.cuda.CUDAGraph.replay

        def noted(message, *where):
            is_wait = "synchronizing CUDA operation" in str(message)
            return self.note_wait("a wait") if is_wait else show(message, *where)

        def counted(graph):
            self.replays += 1
            replay(graph)

        warnings.showwarning = noted
        self.enter_context(patch.object(torch.cuda.CUDAGraph, "replay", counted))
        self.callback(torch.cuda.set_sync_debug_mode, 0)
        torch.cuda.set_sync_debug_mode(1)
        return self


class SimulatedGPU(_GPU):
    def __init__(self, memory=2**34):
        super().__init__()
        self.memory, self._debug_mode = memory, 0
        self.kernels = Kernels(self._wait)

    def _wait(self, what):
        if self.kernels.capture is not None:
            raise RuntimeError(f"operation not permitted when stream is capturing: {what}")
        if self._debug_mode in (2, "error"):
            raise RuntimeError("called a synchronizing CUDA operation")
        self.note_wait(what)

    @contextmanager
    def _capturing(self, graph, **options):
        graph.begin()
        self.kernels.capture = graph
        try:
            yield
        finally:
            self.kernels.capture = None
            graph.end()

    def _cuda(self):
        generator, stream = self.kernels.generator, SimpleNamespace(wait_stream=_nothing)
        return {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "get_device_capability": lambda device=None: (7, 0),
            "get_device_name": lambda device=None: "a simulated GPU",
            "is_bf16_supported": lambda *args, **kwargs: True,
            "mem_get_info": lambda device=None: (self.memory, self.memory),
            **dict.fromkeys(("set_device", "empty_cache", "_lazy_init"), _nothing),
            **dict.fromkeys(("device", "stream"), lambda which: nullcontext()),
            **dict.fromkeys(("Stream", "current_stream"), lambda device=None: stream),
            "synchronize": lambda device=None: self._wait("a wait"),
            "get_sync_debug_mode": lambda: self._debug_mode,
            "set_sync_debug_mode": lambda mode: setattr(self, "_debug_mode", mode),
            "default_generators": (generator,),
            **dict.fromkeys(("manual_seed", "manual_seed_all"), generator.manual_seed),
            "get_rng_state": lambda device=None: generator.get_state(),
            "set_rng_state": lambda state, device=None: generator.set_state(state),
            "get_rng_state_all": lambda: [generator.get_state()],
            "set_rng_state_all": lambda states: generator.set_state(states[0]),
            "CUDAGraph": type("CUDAGraph", (Graph,), {"gpu": self}),
            "graph": self._capturing,
            "is_current_stream_capturing": lambda: self.kernels.capture is not None,
        }

    def _patches(self):
        group, start = torch._C._group_tensors_by_device_and_dtype, torch.autocast.__init__
        is_casting = torch.is_autocast_enabled

        def grouped(*args):
            return {
                (CUDA if is_on_device(tensors_in(lists)[0]) else device, dtype): lists
                for (device, dtype), lists in group(*args).items()
            }

        def tag(storage):
            return "cuda:0" if vars(storage).get("place") == "device" else None

        def restore(storage, location):
            if not location.startswith("cuda"):
                return None
            storage.place = "device"
            return storage

        registry = [(0, tag, restore), *torch.serialization._package_registry]
        return [
            patch.multiple(torch.cuda, **self._cuda()),
            patch.object(torch._C, "_group_tensors_by_device_and_dtype", grouped),
            patch.object(torch._C, "_cuda_clearCublasWorkspaces", _nothing, create=True),
            patch.object(torch.backends.cudnn, "is_acceptable", lambda tensor: False),
            patch.object(torch.Tensor, "record_stream", _nothing),
            patch.object(torch.accelerator, "current_accelerator", _nothing),
            patch.object(torch.serialization, "_package_registry", registry),
            patch.object(torch, "is_autocast_enabled", lambda device=None: is_casting("cpu")),
            patch.object(
                torch.autocast,
                "__init__",
                lambda own, device_type, *args, **kwargs: start(own, "cpu", *args, **kwargs),
            ),
        ]

    def __enter__(self):
        super().__enter__()
        for context in (*self._patches(), self.kernels, Placement(self.kernels, self._wait)):
            self.enter_context(context)
        return self


def any_gpu():
    return RealGPU() if torch.cuda.is_available() else SimulatedGPU()
