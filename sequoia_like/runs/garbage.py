"""The garbage collector's settings, for a process that is ours alone."""

import atexit
import gc


def collect_garbage_seldom() -> None:
    """torch and Lightning import half a million objects, and each full collection visits all."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
