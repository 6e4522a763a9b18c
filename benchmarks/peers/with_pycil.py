"""PyCIL's own learners on CIFAR-100, with a shortened protocol and images that are in memory.

PyCIL and Mammoth both have packages named `models` and `utils`, so each needs its own process.
"""

import importlib
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from peers.cifar import CLASS_ORDER_SEED, Data, Protocol, Scores
from peers.timing import Stopwatch, Timing, Window


def _without_workers(dataset: Any, batch_size: int, shuffle: bool, **_: Any) -> DataLoader:
    return DataLoader(dataset, batch_size, shuffle)


def _set_constants(module: Any, protocol: Protocol) -> None:
    first, later = protocol.first_schedule or protocol.schedule, protocol.schedule
    constants = {
        "init_epoch": first.epochs,
        "init_lr": first.learning_rate,
        "init_milestones": list(first.milestones),
        "init_weight_decay": first.weight_decay,
        "epochs": later.epochs,
        "lrate": later.learning_rate,
        "milestones": list(later.milestones),
        "weight_decay": later.weight_decay,
        "batch_size": protocol.batch_size,
    }
    vars(module).update(constants, tqdm=partial(tqdm, disable=True))


def build(
    code: Path,
    method: str,
    protocol: Protocol,
    data: Data,
    seed: int,
    device: str = "cpu",
    loader: Callable[..., DataLoader] = _without_workers,
) -> tuple[Any, Any]:
    """PyCIL's learner and its data manager."""
    if str(code) not in sys.path:
        sys.path.insert(0, str(code))
    from models import base
    from utils import data as sources
    from utils import data_manager, factory

    class InMemory(sources.iCIFAR100):
        def download_data(self) -> None:
            self.train_data, self.train_targets, self.test_data, self.test_targets = data

    if not protocol.augment:
        InMemory.train_trsf = InMemory.test_trsf
    module = importlib.import_module(f"models.{method}")
    data_manager.iCIFAR100, base.DataLoader, module.DataLoader = InMemory, loader, loader
    _set_constants(module, protocol)
    first, later = protocol.first_schedule or protocol.schedule, protocol.schedule
    options = json.loads((code / "exps" / f"{method}.json").read_text()) | {
        "convnet_type": "resnet32",
        "device": [torch.device(device)],
        "memory_size": protocol.buffer_size,
        "fixed_memory": protocol.rows_per_class is not None,
        "memory_per_class": protocol.rows_per_class,
        # Only FOSTER reads its schedule from here.
        "init_epochs": first.epochs,
        "init_lr": first.learning_rate,
        "init_weight_decay": first.weight_decay,
        "boosting_epochs": later.epochs,
        "compression_epochs": later.epochs,
        "lr": later.learning_rate,
        "weight_decay": later.weight_decay,
        "batch_size": protocol.batch_size,
    }
    manager = data_manager.DataManager(
        "cifar100", True, CLASS_ORDER_SEED, protocol.increments[0], protocol.increments[1]
    )
    torch.manual_seed(seed)
    learner = factory.get_model(method, options)
    # It scores the test set every few epochs, only for its log.
    learner._compute_accuracy = lambda *_: 0.0
    return learner, manager


def learn_task(learner: Any, manager: Any) -> dict[str, float]:
    learner.incremental_train(manager)
    head, nearest_mean = learner.eval_task()
    learner.after_task()
    return {
        "head": float(head["top1"]),
        "head_top5": float(head["top5"]),
        "nearest_mean": float(nearest_mean["top1"]),
        "nearest_mean_top5": float(nearest_mean["top5"]),
    }


def train(code: Path, method: str, protocol: Protocol, data: Data, seed: int) -> Scores:
    learner, manager = build(code, method, protocol, data, seed)
    learner._network.to(memory_format=torch.channels_last)
    by_task = [learn_task(learner, manager) for _ in protocol.increments]
    return {name: [scores[name] for scores in by_task] for name in by_task[0]}


def time_icarl(code: Path, protocol: Protocol, data: Data, window: Window, device: str) -> Timing:
    """With its own loader workers and memory layout, on one device."""
    # As in its trainer.py.
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    learner, manager = build(code, "icarl", protocol, data, 0, device, DataLoader)
    watch = Stopwatch(window, device)
    with watch.counting_optimiser_steps():
        by_task = [learn_task(learner, manager) for _ in protocol.increments]
    return watch.timing(by_task[-1]["nearest_mean"] / 100)
