"""What a stored run means by an option or a piece of state that did not exist when it began.

A class says so in a line: `when_absent = {"noise": 0.0}`. That serves an options dataclass, a
class with `saved` attributes, and a module with a new buffer. An option without such a line counts
as its default. State has no default, so without the line it is an error.
"""

import dataclasses
import enum
import re
from collections.abc import Mapping
from typing import Any

from sequoia_like.core.config import INCIDENTAL
from sequoia_like.core.options import declared_by, default_of
from sequoia_like.core.plain import mean_the_same, to_plain


class _Marker(enum.Enum):
    AS_CONFIGURED = enum.auto()


# For state that keeps what `configure` gave it, such as a new generator or module.
AS_CONFIGURED = _Marker.AS_CONFIGURED
# Among a run's `when_absent`: from the former names of its method and strategies to their own.
FORMER_NAMES = "former names"
# And from the method's options whose names the run or the setting has since taken, to their flags.
PREFIXED_SINCE = "prefixed since"


def respelt(text: str, former_names: Mapping[str, str]) -> str:
    """A method's name or a flag's, such as `er+lo_ra` or `lo_ra.rank`, with the present names."""
    return re.sub(r"(?<![^+])[^+.]+", lambda name: former_names.get(name[0], name[0]), text)


def declared_when_absent(cls: type) -> dict[str, Any]:
    return declared_by(cls, "when_absent")


def options_when_absent(
    options_class: type,
    asked: Mapping[str, Any],
    settled: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """For each option of the class that is in `settled`, what an older run counts as.

    `asked` holds the values that were set before the run settled them. Where a run was asked for
    the old value and made something of it, as it does of None, an older run would have done so too.
    `defaults` take the place of the class's own.
    """
    declared, values = declared_when_absent(options_class), {}
    for field in dataclasses.fields(options_class):
        if (name := field.name) in settled:
            default = (defaults or {}).get(name, default_of(field))
            old = declared.get(name, default)
            is_asked_for = to_plain(asked.get(name, default)) == to_plain(old)
            values[name] = settled[name] if is_asked_for else old
    return values


@dataclasses.dataclass(frozen=True)
class RecordedOptions:
    """A run's options as its files hold them. Comparing two needs none of their classes."""

    # As in a config file, with a section for each strategy.
    config: Mapping[str, Any]
    # By the flags' names. A run of release 0.1.0 has none.
    when_absent: Mapping[str, Any]
    # See `Method.former_defaults`. No file holds them.
    former_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "RecordedOptions":
        return cls(record["config"], record.get("when_absent", {}))

    @property
    def former_names(self) -> dict[str, str]:
        return dict(self.when_absent.get(FORMER_NAMES, {}))

    def _with_names(self, former_names: Mapping[str, str]) -> "RecordedOptions":
        """With the present names of its method and strategies."""
        config = {
            former_names.get(name, name) if isinstance(value, Mapping) else name: value
            for name, value in self.config.items()
        }
        if "method" in config:
            config["method"] = respelt(config["method"], former_names)
        when_absent = {
            respelt(flag, former_names) if "." in flag else flag: value
            for flag, value in self.when_absent.items()
            if flag != FORMER_NAMES
        }
        return RecordedOptions(config, when_absent)

    def defaults_to_keep(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The former defaults that this run must be given, to go on with the config `stored`."""
        return {
            name: old
            for name, old in self.former_defaults.items()
            if stored.get(name) == old != self.config.get(name)
        }

    def as_seen_beside(self, *others: "RecordedOptions") -> dict[str, Any]:
        """By the flags' names, with the options that only the others know filled in.

        Those that do not tell two experiments apart are left out.
        """
        former = {old: new for run in (self, *others) for old, new in run.former_names.items()}
        own, *theirs = (run._with_names(former) if former else run for run in (self, *others))
        filled = {name: v for other in theirs for name, v in other.when_absent.items()}
        prefixed = filled.pop(PREFIXED_SINCE, {})
        sections = {name.rpartition(".")[0] for name in (*filled, *own.when_absent)}
        for name, value in own.config.items():
            if name in sections and isinstance(value, Mapping):
                filled |= {f"{name}.{key}": item for key, item in value.items()}
            else:
                # A run from before that had only the method's option of this name.
                is_methods = name in prefixed and prefixed[name] not in own.config
                filled[prefixed[name] if is_methods and not own.when_absent else name] = value
        return to_plain({name: value for name, value in filled.items() if name not in INCIDENTAL})

    def differences(self, other: "RecordedOptions") -> dict[str, tuple[Any, Any]]:
        """The options that differ in meaning, each with this run's value and the other's."""
        own, theirs = self.as_seen_beside(other), other.as_seen_beside(self)
        pairs = {name: (own.get(name), theirs.get(name)) for name in own | theirs}
        return {name: pair for name, pair in pairs.items() if not mean_the_same(*pair)}
