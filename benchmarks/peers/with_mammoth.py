"""Mammoth's own training loop on seq-cifar10, shortened, with images that are in memory.

It needs kornia. Importing Mammoth changes the working directory.
"""

import logging
import signal
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
from torchvision import transforms
from torchvision.datasets import CIFAR10

from peers.cifar import Data, Protocol, Scores
from peers.timing import Stopwatch, Timing, Window

# As in the preset seq_cifar10.
DERPP = {"alpha": 0.2, "beta": 0.5}
# Its main.py sets this on any machine.
THREADS = 2
_IN_ONE_QUIET_PROCESS = {"num_workers": 0, "non_verbose": 1}


def _serve(data: Data) -> None:
    """Make torchvision's CIFAR10 hold these images, so that it reads and downloads nothing."""

    def fill(self: Any, root: str, train: bool, transform: Any, target: Any, **_: Any) -> None:
        self.transform, self.target_transform = transform, target
        self.data, self.targets = data[:2] if train else data[2:]

    CIFAR10.__init__, CIFAR10._check_integrity = fill, lambda _: True


def build(
    code: Path,
    method: str,
    protocol: Protocol,
    data: Data,
    seed: int,
    scratch: str,
    flags: Mapping[str, Any] = _IN_ONE_QUIET_PROCESS,
) -> tuple[Any, Any]:
    """Mammoth's model and its data set."""
    if str(code) not in sys.path:
        sys.path.insert(0, str(code))
    # Importing Mammoth's other data sets would build CLIP models with this.
    sys.modules.setdefault("open_clip", MagicMock())
    logging.disable(logging.WARNING)
    threads = torch.get_num_threads()
    import main
    import models

    torch.set_num_threads(threads)
    models.get_all_models_legacy = lambda: {method: method}
    _serve(data)
    options = {
        "model": method,
        "dataset": "seq-cifar10",
        "backbone": "reduced-resnet18" if protocol.slim else "resnet18",
        "buffer_size": protocol.buffer_size,
        "batch_size": protocol.batch_size,
        "n_epochs": protocol.schedule.epochs,
        "lr": protocol.schedule.learning_rate,
        "seed": seed,
        "base_path": scratch,
        "checkpoint_path": scratch,
        **flags,
    } | (DERPP if method == "derpp" else {})
    arguments = main.parse_args([f"--{name}={value}" for name, value in options.items()])
    arguments.wandb_entity = arguments.wandb_project = None
    if not protocol.augment:
        from datasets.seq_cifar10 import SequentialCIFAR10 as Source

        Source.TRANSFORM = transforms.Compose(Source.TEST_TRANSFORM.transforms)
    model, dataset, _ = main.initialize(arguments)
    # Otherwise the environment could switch it on.
    arguments.nowand = 1
    return model, dataset


def learn(model: Any, dataset: Any) -> Scores:
    from utils import training

    scores: list[float] = []
    model.end_eval = lambda _, by_task: scores.append(sum(by_task[0]) / len(by_task[0]))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    training.train(model, dataset, model.args)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    # Mammoth returns normally when it is interrupted.
    if len(scores) < (model.args.stop_after or dataset.N_TASKS):
        raise RuntimeError("Mammoth stopped before its last task.")
    return {"head": scores}


def train(code: Path, method: str, protocol: Protocol, data: Data, seed: int) -> Scores:
    with tempfile.TemporaryDirectory() as scratch:
        model, dataset = build(code, method, protocol, data, seed, scratch)
        # Its networks have a `to` of their own, which takes only a device.
        torch.nn.Module.to(model.net, memory_format=torch.channels_last)
        return learn(model, dataset)


def time_derpp(
    code: Path, protocol: Protocol, data: Data, window: Window, device: str, seed: int = 0
) -> Timing:
    """With its own defaults: loader workers, memory layout, threads and choice of device."""
    torch.set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as scratch:
        flags = {"stop_after": len(protocol.increments)}
        model, dataset = build(code, "derpp", protocol, data, seed, scratch, flags)
        if model.device.type != device:
            raise RuntimeError(f"Mammoth chose {model.device}, and we run on {device}.")
        watch = Stopwatch(window, model.device)
        with watch.counting_optimiser_steps():
            scores = learn(model, dataset)
    return watch.timing(scores["head"][-1] / 100)
