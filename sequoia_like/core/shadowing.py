"""A user's options that have the names of built-in options which were added later.

A subclass that was written for release 0.1.0 may have a `warmup_epochs` of its own. It keeps that
field, and the built-in option stays off.
"""

import dataclasses
from typing import Any

from sequoia_like.core.absence import declared_when_absent
from sequoia_like.core.options import default_of
from sequoia_like.core.user_code import is_built_in


def shadowed_by(options_class: type) -> dict[str, Any]:
    """The later built-in options that a user's dataclass declares anew, with their defaults."""
    base = next(filter(is_built_in, options_class.__mro__), None)
    if base is None or not dataclasses.is_dataclass(base):
        return {}
    later, inherited = declared_when_absent(base), set(dataclasses.fields(options_class))
    return {
        field.name: default_of(field)
        for field in dataclasses.fields(base)
        if field.name in later and field not in inherited
    }


class _Unshadowed:
    """Not a copy, since some options may change during a run."""

    def __init__(self, hparams: Any, defaults: dict[str, Any]) -> None:
        vars(self).update(defaults, _hparams=hparams)

    def __getattr__(self, name: str) -> Any:
        # Copying asks for private names before `_hparams` is there.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._hparams, name)


def as_built_in(hparams: Any) -> Any:
    """The options as the built-in code must read them."""
    defaults = shadowed_by(type(hparams))
    return _Unshadowed(hparams, defaults) if defaults else hparams
