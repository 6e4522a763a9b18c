"""Tensors that say that they are on `cuda:0`, and keep CUDA's rules, while the CPU computes them.

A mark on its storage puts a tensor on the device. A function mode answers questions about devices
and makes the transfers. A dispatch mode refuses mixed devices, and notes what would wait.
"""

from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_ANSWERS = {Tensor.device: CUDA, Tensor.is_cuda: True, Tensor.is_cpu: False}
_READS = {"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "_linalg_check_errors"}
_FILLS = {"masked_fill", "masked_fill_", "index_fill", "index_fill_"}
_INDEXINGS = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
# On the CPU these check values or copy storages, in ways that they do not on a GPU.
_UNCHECKED = (torch.nn.functional.one_hot, Tensor.__deepcopy__, Tensor.__repr__)


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return []


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def is_on_device(tensor):
    return vars(storage_of(tensor)).get("place") == "device"


def placed(tensor, place):
    storage_of(tensor).place = place
    return tensor


def _is_pinned(tensor):
    return vars(storage_of(tensor)).get("place") == "pinned"


class Kernels(TorchDispatchMode):
    def __init__(self, wait):
        super().__init__()
        self._wait, self.generator = wait, torch.Generator()
        # Where new tensors go within the current function, and whether its arguments have no say.
        self.on_device = self.is_forced = self.is_unchecked = False
        self.capture = None

    @contextmanager
    def within(self, on_device, is_forced=False, is_unchecked=False):
        before = self.on_device, self.is_forced, self.is_unchecked
        self.on_device, self.is_forced, self.is_unchecked = on_device, is_forced, is_unchecked
        try:
            yield
        finally:
            self.on_device, self.is_forced, self.is_unchecked = before

    @contextmanager
    def drawing(self, func):
        """The device has a global generator of its own."""
        if torch.Tag.nondeterministic_seeded not in func.tags:
            yield
            return
        state = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(state)

    def _check_copy(self, target, source, non_blocking=False):
        if is_on_device(target) != is_on_device(source):
            if not (non_blocking and _is_pinned(source)):
                self._wait("a blocking copy")
            elif self.capture is not None:
                raise RuntimeError("A graph would read this memory of the host's in each replay.")

    def _check(self, func, args, kwargs, on_host):
        name = func.overloadpacket.__name__
        if name == "copy_":
            return self._check_copy(*args, **kwargs)
        if name in _INDEXINGS:
            if not is_on_device(args[0]):
                raise RuntimeError("A tensor on the CPU is indexed by one on cuda:0.")
            if any(tensor.ndim for tensor in on_host):
                self._wait("a blocking copy")
            if any(index.dtype == torch.bool for index in tensors_in(args[1])):
                self._wait("a data-dependent shape")
            return None
        is_written = func._schema.is_mutable and not all(map(is_on_device, tensors_in(args[0])))
        if is_written or any(tensor.ndim and tensor.numel() for tensor in on_host):
            raise RuntimeError(f"{name} found tensors on two devices, cuda:0 and cpu.")
        if name in _READS or (name in _FILLS and any(map(is_on_device, tensors_in(args[-1])))):
            self._wait("a read")
        elif torch.Tag.dynamic_output_shape in func.tags:
            self._wait("a data-dependent shape")
        return None

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(func, args, kwargs or {})

    def _run(self, func, args, kwargs):
        given = tensors_in((args, kwargs))
        on_host = [tensor for tensor in given if not is_on_device(tensor)]
        is_given_device = len(on_host) < len(given)
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if is_given_device and not (self.is_unchecked or self.is_forced or is_view):
            self._check(func, args, kwargs, on_host)
        if func is torch.ops.aten.copy_.default and not self.is_forced:
            is_given_device = is_on_device(args[0])
        if not (self.on_device if self.is_forced or not given else is_given_device):
            return func(*args, **kwargs)
        if kwargs.get("generator") is not None:
            raise RuntimeError("A generator of the CPU cannot draw on cuda:0.")
        if self.capture is not None:
            self.capture.before(given)
        with self.drawing(func):
            result = func(*args, **kwargs)
        old = {id(storage_of(tensor)) for tensor in given}
        # `to` and `reshape` count as views, but can give new memory.
        new = [tensor for tensor in tensors_in(result) if id(storage_of(tensor)) not in old]
        for tensor in new:
            placed(tensor, "device")
        if self.capture is not None and (new or not is_view):
            self.capture.record(func, args, kwargs, result)
        return result


class Placement(TorchFunctionMode):
    def __init__(self, kernels, wait):
        super().__init__()
        self._kernels, self._wait = kernels, wait

    def _moved(self, tensor, device, dtype=None, non_blocking=False, copy=False, **layout):
        here = is_on_device(tensor)
        there = here if device is None else torch.device(device).type == "cuda"
        if here != there:
            if not (non_blocking and _is_pinned(tensor)):
                self._wait("a blocking copy")
            elif self._kernels.capture is not None:
                raise RuntimeError("A graph would read this memory of the host's in each replay.")
        with self._kernels.within(there, is_forced=here != there):
            return tensor.to(dtype or tensor.dtype, copy=copy or here != there, **layout)

    def _to(self, tensor, *args, device=None, **options):
        for value in args:
            if isinstance(value, Tensor):
                device, options["dtype"] = CUDA if is_on_device(value) else CPU, value.dtype
            elif isinstance(value, torch.dtype):
                options["dtype"] = value
            elif isinstance(value, bool):
                options["non_blocking"] = value
            elif value is not None:
                device = value
        return self._moved(tensor, device, **options)

    def _check_index(self, index, *value):
        parts = index if isinstance(index, tuple) else (index,)
        is_scattered = any(t.ndim and t.dtype != torch.bool for t in tensors_in(parts))
        if any(isinstance(part, np.ndarray) for part in parts) or (
            value and is_scattered and not isinstance(value[0], Tensor)
        ):
            self._wait("a blocking copy")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            is_asked = func.__self__ in _ANSWERS and is_on_device(args[0])
            return _ANSWERS[func.__self__] if is_asked else func(*args)
        if func is Tensor.to:
            return self._to(*args, **kwargs)
        if func in (Tensor.cpu, Tensor.cuda):
            return self._moved(args[0], name)
        if func is Tensor.pin_memory:
            return placed(args[0].clone(), "pinned")
        if func is Tensor.is_pinned:
            return _is_pinned(args[0])
        if func in (torch.device, torch._C._nn._parse_to) or str(kwargs.get("device")) == "meta":
            return func(*args, **kwargs)
        on_device = any(map(is_on_device, tensors_in((args, kwargs))))
        if on_device and name in ("numpy", "__array__", "tolist"):
            if name != "tolist" and not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy.")
            self._wait("a read")
            with self._kernels.within(False, is_forced=True):
                return func(args[0].detach().clone(), *args[1:], **kwargs)
        if func in _FROM_DATA:
            device = kwargs.pop("device", None) or (CUDA if on_device else CPU)
            with self._kernels.within(False):
                return self._moved(func(*args, **kwargs), device)
        if on_device and name in ("__getitem__", "__setitem__"):
            self._check_index(*args[1:])
        is_forced = kwargs.get("device") is not None
        if is_forced:
            on_device, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        with self._kernels.within(on_device, is_forced, func in _UNCHECKED):
            result = func(*args, **kwargs)
        if on_device and func is Tensor.__deepcopy__:
            for tensor in tensors_in([result, result.grad]):
                placed(tensor, "device")
        return result
