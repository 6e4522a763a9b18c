"""What methods and strategies have in common: a command-line name and checked options."""

import dataclasses
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import build, option_values


class Configurable:
    """Takes its options as keyword arguments, as an `HParams` object, or both."""

    @dataclasses.dataclass
    class HParams:
        pass

    # Defaults to the class's name in snake case, less `name_suffix`.
    name: str
    name_suffix: ClassVar[str] = ""
    hparams: Any = None
    # The options that were set. Each must have an effect, unless only a preset set it.
    given: Mapping[str, Any] = MappingProxyType({})
    from_preset: frozenset[str] = frozenset()

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is not None or "name" not in vars(cls):
            stem = cls.__name__.removesuffix(cls.name_suffix) or cls.__name__
            cls.name = (
                name or re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", stem).lower()
            )
        if "__dataclass_fields__" not in vars(cls.HParams):
            # Without the decorator its fields would silently be no options.
            dataclasses.dataclass(cls.HParams)

    def __init__(self, hparams: Any = None, **options: Any) -> None:
        self.given = changed_options(hparams) | options
        self.hparams = build(self.HParams, self.given, self.name, self.option_prefix())

    def option_prefix(self) -> str:
        """What stands before an option's name in a flag."""
        return ""

    def without_unused(self, unused: Mapping[str, str]) -> dict[str, Any]:
        """The given options that have an effect. `unused` says of the others why they have none."""
        for name, reason in unused.items():
            if self.given.get(name) is not None and name not in self.from_preset:
                raise UserError(f"{self.option_prefix()}{name} has no effect {reason}.")
        return {name: value for name, value in self.given.items() if name not in unused}


def changed_options(hparams: Any) -> dict[str, Any]:
    """The fields of an options object that differ from their defaults."""
    if hparams is None:
        return {}
    defaults = {field.name: field.default for field in dataclasses.fields(hparams)}
    return {key: value for key, value in option_values(hparams).items() if value != defaults[key]}
