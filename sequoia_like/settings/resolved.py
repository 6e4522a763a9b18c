"""The effective options of a run, in the form of a config file."""

from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from sequoia_like.core.absence import (
    FORMER_NAMES,
    PREFIXED_SINCE,
    RecordedOptions,
    declared_when_absent,
    options_when_absent,
)
from sequoia_like.core.config import Config
from sequoia_like.core.method import LEARNER_PREFIX, Method
from sequoia_like.core.named import Configurable, former_name
from sequoia_like.core.options import default_of, option_values
from sequoia_like.core.plain import described_as_given, identified, to_plain
from sequoia_like.runs.runtime import resolve_device
from sequoia_like.settings.definition import Definition
from sequoia_like.settings.source import TaskSource

# Where this run's files lie and how it was started are no part of the experiment.
_LOCAL = ("output_dir", "data_dir", "progress", "profile", "resume", "loggers")


def _without_data(setting: Definition, options: dict[str, Any]) -> dict[str, Any]:
    """A data set in memory is known by its checksum, and may differ from seed to seed."""
    is_data = setting.assumptions.kind == "sl"
    left_out = ("dataset", "domains") if is_data else ()
    return {name: value for name, value in options.items() if name not in left_out}


def _absolute(dataset: Any) -> Any:
    is_there = isinstance(dataset, str | Path) and Path(dataset).expanduser().exists()
    return Path(dataset).expanduser().absolute() if is_there else dataset


def _parts(method: Method) -> list[Configurable]:
    parts = [method, *getattr(method, "strategies", ())]
    return [part for part in parts if isinstance(part, Configurable)]


def using_options(
    setting: Definition, method: Method, config: Config
) -> AbstractContextManager[None]:
    """Around a run, so that its objects are recorded as they were before it used them."""
    own = [(part.given, Configurable.own_options(part)) for part in _parts(method)]
    return described_as_given([_without_data(setting, option_values(setting)), config.probes, own])


def resolved_config(
    setting: Definition, source: TaskSource, method: Method, config: Config
) -> RecordedOptions:
    run = {name: value for name, value in option_values(config).items() if name not in _LOCAL}
    options = (
        option_values(setting)
        | source.resolved_options
        | run
        | {"threads": torch.get_num_threads()}
        | ({} if config.extends is None else {"extends": config.extends.absolute()})
        | {"old_datasets": list(map(_absolute, config.old_datasets))}
        # A run cannot be resumed on another kind of device.
        | ({"device": resolve_device("auto").type} if config.device == "auto" else {})
    )
    # Runs that differ only in these are one experiment, whichever release made them.
    moot = {f.name: default_of(f) for f in fields(setting) if f.name in source.moot_options}
    options |= moot
    resolved = {"setting": setting.name, "method": method.name, **options}
    when_absent: dict[str, Any] = {}
    for part in (setting, config):
        when_absent |= options_when_absent(type(part), option_values(part), options)
    when_absent |= moot
    for target, values in (
        (resolved, method.effective_options()),
        (when_absent, method.options_when_absent()),
    ):
        for name, value in values.items():
            target[LEARNER_PREFIX + name if name in options else name] = value
    added = declared_when_absent(type(setting)) | declared_when_absent(Config)
    if prefixed := [name for name in added if LEARNER_PREFIX + name in resolved]:
        when_absent[PREFIXED_SINCE] = {name: LEARNER_PREFIX + name for name in prefixed}
    if former := {p.first_name: type(p).name for p in _parts(method) if former_name(p)}:
        when_absent[FORMER_NAMES] = former
    resolved |= identified(_without_data(setting, resolved))
    return RecordedOptions(
        to_plain(resolved, for_json=False), to_plain(when_absent), method.former_defaults()
    )
