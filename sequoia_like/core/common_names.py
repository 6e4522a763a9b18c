"""Options that do the same thing have one name in all methods.

Where a released option had a name of its own, its dataclass gives the common one in a line:
`common_names = {"t_max": "rollout_length"}`. Users may write either. The field keeps its own name,
and so do stored runs, as programs read both.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import declared_by, option_types


def own_names(groups: Iterable[type]) -> dict[str, str]:
    """From the common names to the fields of these dataclasses."""
    groups = list(groups)
    fields = {name for group in groups for name in option_types(group)}
    return {
        common: own
        for group in groups
        for own, common in declared_by(group, "common_names").items()
        # A user's subclass may have a field of that name.
        if common not in fields
    }


def with_own_names(options: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    for common, own in names.items():
        if common in options and own in options:
            raise UserError(f"{common} and {own} are the same option. Give one of them.")
    return {names.get(name, name): value for name, value in options.items()}
