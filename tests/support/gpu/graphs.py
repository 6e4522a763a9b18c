"""CUDA graphs for simulated tensors.

As on a GPU, capturing computes nothing, and a replay runs no Python: it repeats the kernels on the
same memory, with the numbers that the host gave them at the time.
"""

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from tests.support.gpu.tensors import is_on_device, storage_of, tensors_in


def _fixed(value):
    return tree_map_only(Tensor, lambda t: t.detach() if is_on_device(t) else t.clone(), value)


class Graph:
    gpu = None

    def __init__(self):
        self._calls, self._found, self._made = [], {}, {}

    def pool(self):
        return None

    def begin(self):
        self._random_state = self.gpu.kernels.generator.get_state()

    def before(self, tensors):
        for storage in map(storage_of, filter(is_on_device, tensors)):
            if id(storage) not in self._made and id(storage) not in self._found:
                self._found[id(storage)] = storage, storage.clone()

    def record(self, func, args, kwargs, result):
        for tensor in tensors_in(result):
            if id(storage := storage_of(tensor)) not in self._found:
                self._made[id(storage)] = storage, tensor.is_floating_point()
        self._calls.append((func, *_fixed((args, kwargs, tensors_in(result)))))

    def end(self):
        self.gpu.kernels.generator.set_state(self._random_state)
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for storage, before in self._found.values():
                storage.copy_(before)
            for storage, holds_floats in self._made.values():
                if holds_floats:
                    # All bits set is NaN.
                    storage.fill_(255)

    def replay(self):
        self.gpu.replays += 1
        with (
            _disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch._C._DisableAutocast(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            for func, args, kwargs, outputs in self._calls:
                with self.gpu.kernels.drawing(func):
                    results = tensors_in(func(*args, **kwargs))
                for output, result in zip(outputs, results, strict=True):
                    if storage_of(output) is not storage_of(result):
                        output.copy_(result)
