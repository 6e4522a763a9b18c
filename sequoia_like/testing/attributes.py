"""Everything that a method holds, by the names that its author gave it."""

import inspect
import itertools
import logging
import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn

from sequoia_like.core.batch import Batch
from sequoia_like.core.method import Method
from sequoia_like.core.named import Configurable
from sequoia_like.core.state import checksum
from sequoia_like.core.user_code import is_built_in
from sequoia_like.methods.driver.method import DrivenMethod
from sequoia_like.methods.networks.learner import Learner

# A checksum of each value, by a path such as `Mine.heads[1].weight`.
Attributes = dict[str, Any]

_DEEPEST = 12
_PLAIN = (type(None), bool, int, float, str, bytes, np.generic, torch.dtype, torch.device)
_WHOLE = (Tensor, type, Trainer, logging.Logger, random.Random, torch.optim.Optimizer)
_NUMBERED = (nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
# What the package itself keeps in an object of each class, and restores in its own way.
_PLUMBING: dict[type, set[str]] = {
    Configurable: {"given", "optional", "_unused", "_settled", "training", "_has_learned"},
    DrivenMethod: {"updater", "routine", "strategies", "_fitting", "_resumed_fitting"}
    | {"_evaluation_state", "_evaluating_player", "_trial_weights"},
    nn.Module: {*vars(nn.Module())} - {"training"},
    LightningModule: {*vars(LightningModule())} - {"training"},
    Learner: {"optimizer", "augmentation", "progress", "_modes", "_idle_in"},
}


def _own_attributes(value: Any) -> dict[str, Any]:
    # A list in the class's body is shared by all runs, which is a fault worth naming.
    shared = {
        name: item
        for cls in reversed(type(value).__mro__)
        if isinstance(value, Configurable) and not is_built_in(cls)
        for name, item in vars(cls).items()
        if not name.startswith("__") and not hasattr(item, "__get__")
    }
    skipped = set().union(*(names for cls, names in _PLUMBING.items() if isinstance(value, cls)))
    return {name: item for name, item in (shared | vars(value)).items() if name not in skipped}


def _parts(value: Any) -> Iterable[tuple[str, Any]] | None:
    """Each with what it adds to the path. None for a value that is taken as a whole."""
    if isinstance(value, Mapping):
        keys = (key if isinstance(key, _PLAIN) else place for place, key in enumerate(value))
        return [(f"[{key!r}]", item) for key, item in zip(keys, value.values(), strict=True)]
    if isinstance(value, list | tuple | deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, nn.Module):
        held = value._parameters | value._buffers | value._modules
        form = "[{}]" if isinstance(value, _NUMBERED) else ".{}"
        plain = _own_attributes(value)
        if is_built_in(type(value)) or type(value).__module__.startswith("torch."):
            plain = {name: item for name, item in plain.items() if not name.startswith("_")}
        parts = [(form.format(name), item) for name, item in held.items()]
        return parts + [(f".{name}", item) for name, item in plain.items()]
    is_whole = (
        isinstance(value, (*_WHOLE, *_PLAIN))
        or inspect.isroutine(value)
        or inspect.ismodule(value)
        or not hasattr(value, "__dict__")
        or (is_built_in(type(value)) and not isinstance(value, Configurable | Batch))
    )
    return None if is_whole else [(f".{n}", item) for n, item in _own_attributes(value).items()]


def walk(method: Method) -> Iterator[tuple[str, Any]]:
    """The values at the ends of all paths. Where two paths meet, the later gives the earlier."""
    paths: dict[int, str] = {}

    def visit(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        parts = _parts(value)
        if isinstance(value, nn.Parameter) or (parts is not None and not isinstance(value, tuple)):
            if id(value) in paths:
                yield path, paths[id(value)]
                return
            paths[id(value)] = path
        if parts is None:
            yield path, value
        elif depth < _DEEPEST:
            if not parts or isinstance(value, Mapping | list | deque):
                yield path, len([*parts])
            for step, part in parts:
                yield from visit(path + step, part, depth + 1)

    if not isinstance(method, DrivenMethod):
        yield from visit(type(method).__name__, method, 0)
        return
    # The strategies' modules come last, so that they go by the strategies' names for them.
    modules, name = method.model.strategy_modules, type(method).__name__
    paths[id(modules)] = f"{name}.model.strategy_modules"
    yield from visit(name, method, 0)
    for strategy in method.strategies:
        yield from visit(type(strategy).__name__, strategy, 0)
    yield from visit(paths.pop(id(modules)), modules, 0)


def _digest(value: Any) -> Any:
    if isinstance(value, torch.Generator):
        return checksum(value.get_state())
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return checksum(value.get_state())
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return hash(value.getstate()[1])
    if isinstance(value, set | frozenset):
        return sorted(repr(item) for item in value if isinstance(item, (tuple, *_PLAIN)))
    try:
        if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
            flag = isinstance(value, nn.Parameter) and value.requires_grad
            return checksum(value.to_dense()), flag
        has_state = hasattr(value, "state_dict") and not isinstance(value, type)
        return checksum(value.state_dict() if has_state else value)
    except (TypeError, ValueError):
        return type(value).__name__


def attributes_of(method: Method) -> Attributes:
    return {path: _digest(value) for path, value in walk(method)}


def differing(first: Attributes, second: Attributes) -> list[str]:
    """A name for each attribute that differs, as exact as the difference allows."""
    by_attribute: dict[str, list[str]] = {}
    for path in first | second:
        if first.get(path) != second.get(path):
            by_attribute.setdefault(attribute_in(path), []).append(path)
    return [_shared_start(paths) for paths in by_attribute.values()]


def without_modes(attributes: Attributes) -> Attributes:
    """Whether a module is in training mode is seldom saved, since it is set when it is needed."""
    return {path: value for path, value in attributes.items() if not path.endswith(".training")}


def attribute_in(path: str) -> str:
    """`Mine.heads` of `Mine.heads[1].weight`."""
    return ".".join(path.partition("[")[0].split(".")[:2])


def _shared_start(paths: list[str]) -> str:
    columns = zip(*(path.replace("[", ".[").split(".") for path in paths), strict=False)
    shared = itertools.takewhile(lambda steps: len({*steps}) == 1, columns)
    return ".".join(steps[0] for steps in shared).replace(".[", "[")
