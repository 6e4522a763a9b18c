"""What a child process needs. The fork server imports this once, for all its children."""

import gc
import os
from importlib import import_module

from sequoia_like.runs.garbage import collect_garbage_seldom

collect_garbage_seldom()
# None of these may start CUDA, which does not survive a fork. With this, asking whether there is a
# GPU does not. Lightning sets it too, but only once it is imported.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
for module in ("settings.launch", "methods.baseline.method", "experiments.engines.local"):
    import_module(f"sequoia_like.{module}")
gc.freeze()
