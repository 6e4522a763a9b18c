"""What methods and strategies have in common: a command-line name and checked options."""

import dataclasses
import pkgutil
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, ClassVar

from sequoia_like.core.absence import options_when_absent
from sequoia_like.core.errors import NoEffect
from sequoia_like.core.options import build, option_values
from sequoia_like.core.plain import to_plain

_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# LoRA, LwF, iCaRL, QLoRA and DERpp are each one word, and MyEWC is two.
_MIXED_CASE_ACRONYM = re.compile(
    r"(?:^[a-z]|[A-Z]*)(?:(?!My|No)[A-Z][a-z][A-Z]+?(?=[A-Z][a-z]|[^A-Za-z]|$)|[A-Z]{2}pp(?![a-z]))"
)


def _names_of(stem: str) -> tuple[str, str]:
    """A class's name in snake case, and its name in release 0.1.0."""
    former = _BETWEEN_WORDS.sub("_", stem).lower()
    joined = _MIXED_CASE_ACRONYM.sub(lambda acronym: acronym[0].capitalize(), stem)
    name = _BETWEEN_WORDS.sub("_", joined).lower()
    if name == former:
        return name, former
    # A user's own LwF must not pass for the built-in one, in a preset or in a report.
    catalogue = pkgutil.resolve_name("sequoia_like.methods.catalogue")
    return former if name in catalogue.METHODS | catalogue.STRATEGIES else name, former


def _are_spellings(first: str, second: str) -> bool:
    return first != second and first.replace("_", "") == second.replace("_", "")


def _is_other(value: Any, settled: Any) -> bool:
    # A number does not keep its identity on the way to another process.
    if type(value) is type(settled) and isinstance(value, int | float):
        return value != settled
    return value is not settled


def former_name(part: Any) -> str | None:
    """The other name of a method or a strategy, or of its class, if it has one."""
    cls: Any = part if isinstance(part, type) else type(part)
    return part.first_name if _are_spellings(part.first_name, cls.name) else None


class Configurable:
    """Takes its options as keyword arguments, as an `HParams` object, or both."""

    @dataclasses.dataclass
    class HParams:
        pass

    # Defaults to the class's name in snake case, less `name_suffix`.
    name: str
    # The name in release 0.1.0, which split DoRA into do_ra. Programs and stored runs may use it.
    first_name: str = ""
    name_suffix: ClassVar[str] = ""
    hparams: Any = None
    # The options that were set. Each must have an effect, unless it is among the optional ones:
    # those of a preset, and those left at their defaults in an `HParams` object.
    given: Mapping[str, Any] = MappingProxyType({})
    optional: frozenset[str] = frozenset()
    # The options without effect in the configured run, each with the reason.
    _unused: Mapping[str, str] = MappingProxyType({})
    # What `hparams` held when this object last wrote to it.
    _settled: Mapping[str, Any] = MappingProxyType({})

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name := name or vars(cls).get("name"):
            cls.name = cls.first_name = name
        else:
            stem = cls.__name__.removesuffix(cls.name_suffix) or cls.__name__
            cls.name, cls.first_name = _names_of(stem)
        if "__dataclass_fields__" not in vars(cls.HParams):
            # Without the decorator its fields would silently be no options.
            dataclasses.dataclass(cls.HParams)

    def __init__(self, hparams: Any = None, **options: Any) -> None:
        fields = () if hparams is None else dataclasses.fields(hparams)
        values = {field.name: getattr(hparams, field.name) for field in fields}
        self.given = values | options
        untouched = {field.name for field in fields if values[field.name] == field.default}
        self.optional = frozenset(untouched - options.keys())
        with self.settling_options():
            self.hparams = self.checked_hparams(self.given)

    @property
    def lasting_name(self) -> str:
        """The name that seeds its generator and keys its state, whichever way it is spelt."""
        return self.first_name if _are_spellings(self.first_name, self.name) else self.name

    def checked_hparams(self, given: Mapping[str, Any]) -> Any:
        return build(self.HParams, given, self.name, self.option_prefix())

    @contextmanager
    def settling_options(self) -> Iterator[None]:
        """Within this, `hparams` may be rebuilt. The user's edits to it count as given."""
        edits = self._edits_since_settling()
        self.given, self.optional = {**self.given, **edits}, self.optional.difference(edits)
        try:
            yield
        finally:
            self._settled = {} if self.hparams is None else option_values(self.hparams)

    @contextmanager
    def also_given(self, options: Mapping[str, Any]) -> Iterator[None]:
        """Within this the options count as set, and a later run knows nothing of them."""
        given, self.given = self.given, {**self.given, **options}
        try:
            yield
        finally:
            self.given = given

    def _edits_since_settling(self) -> dict[str, Any]:
        return {
            name: getattr(self.hparams, name)
            for name, value in self._settled.items()
            if _is_other(getattr(self.hparams, name), value)
        }

    def take_edits(self) -> dict[str, Any]:
        """The options that were assigned to during a run. The next run starts without them."""
        edits = self._edits_since_settling()
        if edits:
            before, self._settled = self._settled, {**self._settled, **edits}
            edits = {name: v for name, v in edits.items() if to_plain(v) != to_plain(before[name])}
        return edits

    def effective_options(self) -> dict[str, Any]:
        """The options that took effect in the configured run, as a config file would give them."""
        return {name: v for name, v in self.own_options().items() if name not in self._unused}

    def own_options(self) -> dict[str, Any]:
        return option_values(self.hparams) if dataclasses.is_dataclass(self.hparams) else {}

    def options_when_absent(self) -> dict[str, Any]:
        """For each effective option, what a run from before it existed counts as."""
        if not dataclasses.is_dataclass(self.hparams):
            return {}
        return options_when_absent(type(self.hparams), self.given, self.effective_options())

    def option_prefix(self) -> str:
        """What stands before an option's name in a flag."""
        return ""

    def without_unused(self, unused: Mapping[str, str]) -> dict[str, Any]:
        """The given options that have an effect. `unused` says of the others why they have none."""
        for name, reason in unused.items():
            if self.given.get(name) is not None and name not in self.optional:
                raise NoEffect(self.option_prefix() + name, reason)
        return {name: value for name, value in self.given.items() if name not in unused}
