"""Values in the form in which JSON and YAML files hold them."""

import functools
import math
import numbers
import os
import re
import zlib
from collections.abc import Mapping
from typing import Any

from sequoia_like.core.files import as_recorded

_OBJECT = "<python "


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
    """Enough to notice most changes to an object between a run and its resumption."""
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
