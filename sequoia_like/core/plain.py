"""Values in the form in which JSON and YAML files hold them."""

import functools
import math
import numbers
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sequoia_like.core.digests import NOTE, digest

_OBJECT = "<python "
_DIGEST = re.compile(r" #[0-9a-f]{8}(?=>$)")
# By id, the descriptions of the objects that a run is using.
_IN_USE: ContextVar[Mapping[int, str]] = ContextVar("in_use")
_ORIGINALS: ContextVar[Mapping[str, str]] = ContextVar("originals")


@contextmanager
def standing_in(originals: Mapping[str, str]) -> Iterator[None]:
    """For a run on another machine: within this, its copies of files are recorded as the user's."""
    token = _ORIGINALS.set(originals)
    try:
        yield
    finally:
        _ORIGINALS.reset(token)


def as_recorded(path: str | os.PathLike[str]) -> str:
    return _ORIGINALS.get({}).get(os.fspath(path), os.fspath(path))


def to_plain(value: Any, for_json: bool = True) -> Any:
    """Objects are recorded by a description. JSON has no infinity, and only text as keys."""
    if value is None or isinstance(value, str | bool | int):
        return value
    if isinstance(value, numbers.Real):
        number = int(value) if isinstance(value, numbers.Integral) else float(value)
        return str(number) if for_json and not math.isfinite(number) else number
    if isinstance(value, os.PathLike):
        return as_recorded(value)
    if isinstance(value, Mapping):
        return {
            str(key) if for_json else to_plain(key): to_plain(item, for_json)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [to_plain(item, for_json) for item in value]
    return f"{_OBJECT}{_described(value)}>"


def _described(value: Any) -> str:
    """Stored runs hold this text, so it must stay as it is."""
    if isinstance(value, functools.partial):
        return f"{_described(value.func)} {to_plain(value.args)} {to_plain(value.keywords)}"
    name = getattr(value, "__qualname__", type(value).__qualname__)
    if hasattr(value, "named_modules") and not isinstance(value, type):
        layers = re.sub(r" at 0x\w+", "", repr(value))
        return f"{name} {zlib.crc32(layers.encode()):08x}"
    return name


def holds_object(value: Any) -> bool:
    """Whether `to_plain` has put a description in place of a Python object."""
    if isinstance(value, dict | list):
        return any(map(holds_object, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value.startswith(_OBJECT)


def _is_object(value: Any) -> bool:
    plain = str | numbers.Real | os.PathLike | Mapping | list | tuple
    return value is not None and not isinstance(value, plain)


def _objects_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _objects_in(item)
    elif _is_object(value):
        yield value


def identified(value: Any) -> Any:
    """With each object replaced by a description that tells it from others of its type."""
    if isinstance(value, Mapping):
        return {key: identified(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [identified(item) for item in value]
    if not _is_object(value):
        return value
    if id(value) in _IN_USE.get({}):
        return _IN_USE.get()[id(value)]
    now = _as_it_is(value)
    return getattr(value, "__dict__", {}).get(NOTE, {}).get(now, now)


def _as_it_is(value: Any) -> str:
    return f"{_OBJECT}{_described(value)} #{digest(value)}>"


@contextmanager
def described_as_given(options: Any) -> Iterator[None]:
    """What happens to the objects in `options` within this does not change their descriptions.

    A callback or a transform may keep state. One that has changed gets a note of what it was, which
    follows it into other processes, and holds until the user changes the object.
    """
    outer = _IN_USE.get({})
    objects = {id(each): each for each in _objects_in(options) if id(each) not in outer}
    given = {key: identified(each) for key, each in objects.items()}
    token = _IN_USE.set({**outer, **given})
    try:
        yield
    finally:
        _IN_USE.reset(token)
        for key, each in objects.items():
            attributes = getattr(each, "__dict__", None)
            if isinstance(attributes, dict) and (now := _as_it_is(each)) != given[key]:
                attributes.setdefault(NOTE, {})[now] = given[key]


def mean_the_same(first: Any, second: Any) -> bool:
    """Of plain values. A description without a digest, as in release 0.1.0, fits any digest."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            mean_the_same(item, second[key]) for key, item in first.items()
        )
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(mean_the_same, first, second))
    if isinstance(first, str) and isinstance(second, str) and first.startswith(_OBJECT):
        return first in (second, _DIGEST.sub("", second)) or _DIGEST.sub("", first) == second
    return first == second


def options_with_objects(options: Mapping[str, Any]) -> list[str]:
    return [name for name, value in options.items() if holds_object(value)]
