"""Options are dataclass fields. Flags, files and Python arguments all pass through `coerce`."""

import dataclasses
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from sequoia_like.core.errors import UnknownOption, UserError
from sequoia_like.core.option_hints import suggest_option

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Check:
    """A condition on an option's value, for use in `Annotated`."""

    holds: Callable[[Any], bool]
    wanted: str


Count = Annotated[int, Check(lambda value: value >= 1, "a whole number, 1 or more")]
AtLeastTwo = Annotated[int, Check(lambda value: value >= 2, "a whole number, 2 or more")]
Index = Annotated[int, Check(lambda value: value >= 0, "a whole number, 0 or more")]
Positive = Annotated[float, Check(lambda value: value > 0, "a number above 0")]
NonNegative = Annotated[float, Check(lambda value: value >= 0, "a number, 0 or more")]
Fraction = Annotated[float, Check(lambda value: 0 <= value <= 1, "a number from 0 to 1")]
Share = Annotated[float, Check(lambda value: 0 < value <= 1, "above 0 and at most 1")]
ShareBelowOne = Annotated[float, Check(lambda value: 0 <= value < 1, "at least 0 and below 1")]
AtLeastOne = Annotated[float, Check(lambda value: value >= 1, "a number, 1 or more")]

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    type(None): "none",
    Mapping: "a mapping",
    dict: "a mapping",
}


class _Mismatch(Exception):
    """Its text, if it has one, names the item of a list or a mapping that is at fault."""


def _shown(value: Any) -> str:
    is_short = len(repr(value)) < 80 and " at 0x" not in repr(value)
    return repr(value) if is_short else f"a {type(value).__name__}"


def _convert_item(item: Any, annotation: Any) -> Any:
    try:
        return _convert(item, annotation)
    except _Mismatch as within:
        raise _Mismatch(
            str(within) or f" In it, {_shown(item)} is not {describe(annotation)}."
        ) from None


def _option_types(options_class: type) -> dict[str, Any]:
    """The annotation of each option of a dataclass."""
    hints = typing.get_type_hints(options_class, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(options_class)}


# Resolving annotations is slow, and the command line asks once for each flag.
option_types: Callable[[type], dict[str, Any]] = functools.cache(_option_types)


def option_values(options: Any) -> dict[str, Any]:
    """Like `dataclasses.asdict`, without copying the user's arrays and modules."""
    return {field.name: getattr(options, field.name) for field in dataclasses.fields(options)}


def default_of(field: dataclasses.Field[Any]) -> Any:
    has_factory = field.default_factory is not dataclasses.MISSING
    return field.default_factory() if has_factory else field.default  # type: ignore[operator]


def refuse_unknown(given: Iterable[str], known: Iterable[str], owner: str) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            raise UnknownOption(f"{owner} has no option {name!r}. {suggest_option(name, known)}")


def build(options_class: type[T], values: Mapping[str, Any], owner: str, prefix: str = "") -> T:
    """Make an options dataclass from values that a user gave."""
    annotations = option_types(options_class)
    refuse_unknown(values, annotations, owner)
    return options_class(
        **{name: coerce(prefix + name, value, annotations[name]) for name, value in values.items()}
    )


class CheckedOptions:
    """Base of frozen dataclasses that check their own arguments."""

    def __new__(cls, *args: Any, **options: Any) -> Any:
        refuse_unknown(options, option_types(cls), cls.__name__)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, annotation in option_types(type(self)).items():
            object.__setattr__(self, name, coerce(name, getattr(self, name), annotation))


def coerce(name: str, value: Any, annotation: Any) -> Any:
    """Convert `value` (text, if it came from a flag) to the annotated type, or explain why not."""
    try:
        return _convert(value, annotation)
    except _Mismatch as mismatch:
        item = str(mismatch) if isinstance(value, list | tuple | Mapping) else ""
        raise UserError(
            f"{name} must be {describe(annotation)}, not {_shown(value)}.{item}"
        ) from None


def declared_by(cls: type, attribute: str) -> dict[str, Any]:
    """The dicts of that name in a class and in its bases, merged."""
    lines = (vars(base).get(attribute, {}) for base in reversed(cls.__mro__))
    return {name: value for line in lines for name, value in line.items()}


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the annotation alone."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def is_sequence(annotation: Any) -> bool:
    if typing.get_origin(annotation) is Annotated:
        return is_sequence(typing.get_args(annotation)[0])
    return (typing.get_origin(annotation) or annotation) in (tuple, list, Sequence)


def describe(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if len(members := alternatives(annotation)) > 1:
        return " or ".join(map(describe, members))
    if origin is Annotated:
        checks = [extra.wanted for extra in arguments[1:] if isinstance(extra, Check)]
        return checks[0] if checks else describe(arguments[0])
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if is_sequence(annotation):
        typed = arguments and arguments[0] is not Any
        return f"a list (each {describe(arguments[0])})" if typed else "a list"
    return _DESCRIPTIONS.get(origin, f"a {getattr(origin, '__name__', origin)}")


def _convert(value: Any, annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if len(members := alternatives(annotation)) > 1:
        return _convert_union(value, members)
    if origin is Annotated:
        value = _convert(value, arguments[0])
        if all(extra.holds(value) for extra in arguments[1:] if isinstance(extra, Check)):
            return value
    elif origin is Literal:
        for choice in arguments:
            if isinstance(value, str | int) and str(choice) == str(value):
                return choice
    elif is_sequence(annotation):
        item_type = arguments[0] if arguments else Any
        items = [_convert_item(item, item_type) for item in _as_items(value)]
        return items if origin is list else tuple(items)
    elif origin in (Mapping, dict):
        if isinstance(value, Mapping):
            item_type = arguments[1] if arguments else Any
            return {key: _convert_item(item, item_type) for key, item in value.items()}
    elif origin in (int, float):
        return _convert_number(value, origin)
    elif origin is bool:
        if str(value).lower() in _WORDS:
            return _WORDS[str(value).lower()]
    elif origin is Path:
        if isinstance(value, str | os.PathLike):
            return Path(value).expanduser()
    elif origin is Any or not isinstance(origin, type) or isinstance(value, origin):
        return value
    raise _Mismatch


def _convert_union(value: Any, members: tuple[Any, ...]) -> Any:
    means_none = value is None or (isinstance(value, str) and value.lower() in ("none", "null"))
    if means_none and type(None) in members:
        return None
    item = ""
    for member in members:
        try:
            return _convert(value, member)
        except _Mismatch as mismatch:
            item = item or str(mismatch)
    raise _Mismatch(item)


def _as_items(value: Any) -> list[Any]:
    if value is None:
        raise _Mismatch
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _convert_number(value: Any, kind: type) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise _Mismatch
    try:
        # Whole numbers skip float, which would round a large seed.
        number: Any = int(value) if isinstance(value, str) and value.isdigit() else value
        number = float(number) if isinstance(number, str) else number
    except ValueError:
        raise _Mismatch from None
    if not math.isfinite(number) or (kind is int and number % 1 != 0):
        raise _Mismatch
    return kind(number)
