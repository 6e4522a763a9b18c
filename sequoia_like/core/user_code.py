"""Finding and calling the code that an option names."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sequoia_like.core.errors import UserError, require_missing_extra, suggest
from sequoia_like.core.switches import lasting_switches

T = TypeVar("T")


def is_built_in(code: object) -> bool:
    """Whether a class, an instance of it, or a function comes from this package."""
    return str(getattr(code, "__module__", "")).startswith("sequoia_like.")


def look_up(option: str, value: Any, built_in: Mapping[str, Any]) -> Any:
    """Resolve a built-in name or `module:attribute`; any other object stands for itself."""
    if not isinstance(value, str):
        return value
    if value in built_in:
        return built_in[value]
    if ":" not in value:
        raise UserError(f"Unknown {option} {value!r}. {suggest(value, built_in)}")
    try:
        with lasting_switches():
            return pkgutil.resolve_name(value)
    except (ImportError, AttributeError, ValueError) as error:
        require_missing_extra(error)
        hint = " Leave out the .py of the file's name." * (".py:" in value)
        raise UserError(f"Cannot load the {option} {value!r}: {error}.{hint}") from error


@contextmanager
def importing_from(folder: str | Path) -> Iterator[None]:
    """Let `module:attribute` find the files in `folder`, as `python -m` there would."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def call_factory(option: str, factory: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Call a user's factory, or say that it does not take what it would be given."""
    try:
        inspect.signature(factory).bind(*arguments, **keywords)
    except TypeError as error:
        raise UserError(
            f"Cannot call the {option} {factory!r}: {error}. Give a function that fills in the "
            "rest."
        ) from error
    return factory(*arguments, **keywords)
