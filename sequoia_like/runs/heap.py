"""Keeping freed memory for the next update, where the C library is glibc.

It would hand a network's activations back to the kernel after each backward pass, and the next
forward pass would fetch and clear them again, page by page.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_IN_TRAINING = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_THRESHOLD: 2**27}
# The values that glibc itself rises to once it has freed a large block. They cannot be read.
_AFTERWARDS = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25}


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    library = ctypes.CDLL(None)
    for option in _IN_TRAINING.items():
        library.mallopt(*option)
    try:
        yield
    finally:
        for option in _AFTERWARDS.items():
            library.mallopt(*option)
