"""Methods and strategies by name: built in, registered, or installed as plugins."""

import functools
import pkgutil
import re
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any, TypeVar, overload

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.named import former_name
from sequoia_like.methods import catalogue

Class = TypeVar("Class", bound=type)


class Registry:
    def __init__(self, group: str, base: str, built_in: Mapping[str, catalogue.BuiltIn]) -> None:
        self.group = group
        self.built_in = built_in
        self.added: dict[str, Any] = {}
        self._base = base

    def accepts(self, candidate: object) -> bool:
        return isinstance(candidate, type) and issubclass(
            candidate, pkgutil.resolve_name(self._base)
        )

    def get(self, name: str) -> Any:
        if name in self.built_in and not is_users(name):
            return pkgutil.resolve_name(f"sequoia_like.methods.{self.built_in[name].path}")
        return self.added.get(name)

    def former_names(self) -> dict[str, str]:
        """From the names that release 0.1.0 gave to the added classes, to their present ones."""
        return {
            name: cls.name
            for name, cls in self.added.items()
            if self.added.get(cls.name) == cls and name == former_name(cls)
        }

    def add(self, cls: Any, name: str | None = None) -> None:
        if not self.accepts(cls):
            raise UserError(f"{cls!r} is not a subclass of {self._base.partition(':')[2]}.")
        if name is None and (former := former_name(cls)):
            self.add(cls, former)
            if self._is_taken(cls.name, cls):
                cls.name = former
        name = name or cls.name
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise UserError(f"The name {name!r} may hold only letters, digits, '_', '.' and '-'.")
        if self._is_taken(name, cls):
            raise UserError(f"The name {name!r} is taken. Give {cls.__name__} another.")
        if name in catalogue.ADDED_LATER:
            warn(f"{name} now means {cls.__module__}.{cls.__name__}, and not the built-in {name}.")
        self.added[name] = cls

    def _is_taken(self, name: str, cls: Any) -> bool:
        other = STRATEGIES if self is METHODS else METHODS
        # Running a notebook cell again defines the same class again, which is no clash.
        earlier = self.added.get(name, cls)
        reserved = {*self.built_in, *other.built_in} - catalogue.ADDED_LATER
        return name in reserved or name in other.added or repr(earlier) != repr(cls)

    def names(self) -> list[str]:
        built_in = [name for name in self.built_in if not is_users(name)]
        return [*built_in, *sorted(self.added.keys() - self.former_names().keys())]

    @overload
    def register(self, cls: Class) -> Class: ...
    @overload
    def register(self, *, name: str) -> Callable[[Class], Class]: ...
    def register(self, cls: Any = None, *, name: str | None = None) -> Any:
        """A class decorator, with or without `name=`."""
        if cls is None:
            return functools.partial(self.register, name=name)
        self.add(cls, name)
        if name:
            cls.name = cls.first_name = name
        return cls


METHODS = Registry("sequoia_like.methods", "sequoia_like.core.method:Method", catalogue.METHODS)
STRATEGIES = Registry(
    "sequoia_like.strategies", "sequoia_like.methods.strategies.base:Strategy", catalogue.STRATEGIES
)
register_method = METHODS.register
register_strategy = STRATEGIES.register


def is_users(name: str) -> bool:
    return name in METHODS.added or name in STRATEGIES.added


def former_names() -> dict[str, str]:
    return METHODS.former_names() | STRATEGIES.former_names()


@functools.cache
def is_a_plugins(name: str) -> bool:
    """Whether an entry point has this name. It imports none."""
    return any(entry_points(group=each.group, name=name) for each in (METHODS, STRATEGIES))


@functools.cache
def load_plugins() -> None:
    """Import every entry point: a class, or a module that registers its own."""
    for registry in (METHODS, STRATEGIES):
        for entry in entry_points(group=registry.group):
            try:
                loaded = entry.load()
                if not isinstance(loaded, ModuleType):
                    registry.add(loaded, entry.name)
            except (Exception, SystemExit) as error:
                warn(
                    f"Skipping the plugin {entry.name!r} ({entry.value}): "
                    f"{type(error).__name__}: {error}"
                )
