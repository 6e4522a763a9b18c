"""The options of a setting and a method, under the names that flags and files use."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sequoia_like.core.common_names import own_names
from sequoia_like.core.config import Config
from sequoia_like.core.method import LEARNER_PREFIX
from sequoia_like.core.options import declared_by, default_of, option_types
from sequoia_like.core.shadowing import shadowed_by
from sequoia_like.methods.factory import Recipe
from sequoia_like.settings import Setting

# The setting's options that say how its data is served. Methods may differ in them.
SERVING = ("batch_size", "num_envs", "env_workers", "num_workers", "memory_limit_gb")
# The endings of the strategies' flags that size their memory.
OF_MEMORY = (".buffer_size", ".rows_per_class")
# They say how a run is carried out or logged, and change no score.
SCORE_NEUTRAL = (
    "num_workers",
    "env_workers",
    "memory_limit_gb",
    "feature_cache",
    "diagnostics_every",
)


@dataclass(frozen=True)
class Option:
    # "run", "setting", "learner", or a strategy's name.
    owner: str
    declared_in: type
    field: dataclasses.Field[Any]
    default: Any
    # Its flag in release 0.1.0, if that was another.
    former_name: str | None = None
    # Its name in other methods, which is the one to show.
    common_name: str | None = None
    # False where its dataclass's `only_in` names the other kind of setting. Help leaves it out.
    applies: bool = True

    @property
    def annotation(self) -> Any:
        return option_types(self.declared_in)[self.field.name]


def options_of(owner: str, group: type, defaults: Mapping[str, Any]) -> Iterator[Option]:
    for field in dataclasses.fields(group):
        yield Option(owner, group, field, defaults.get(field.name, default_of(field)))


def option_table(
    setting: type[Setting] | None, recipe: Recipe | None, given: Mapping[str, Any]
) -> dict[str, Option]:
    """`given` matters because one option, such as the head, can bring others."""
    kind = None if setting is None else setting.assumptions.kind
    table = {option.field.name: option for option in options_of("run", Config, {})}
    if setting is not None:
        table |= {option.field.name: option for option in options_of("setting", setting, {})}
    if recipe is not None:
        taken = {*table, "setting", "method", "preset", "config", "help"}
        defaults = recipe.learner.option_defaults(kind, given)
        groups = recipe.learner.option_groups(kind, given)
        for group in groups:
            for option in options_of("learner", group, defaults):
                name = option.field.name
                table.setdefault(LEARNER_PREFIX + name if name in taken else name, option)
        for common, name in own_names(groups).items():
            table[name] = dataclasses.replace(table[name], common_name=common)
        for owner, strategy in recipe.strategies.items():
            former = next((old for old, new in recipe.former_names.items() if new == owner), None)
            for option in options_of(owner, strategy.HParams, {}):
                name = option.field.name
                table[f"{owner}.{name}"] = dataclasses.replace(
                    option, former_name=former and f"{former}.{name}"
                )
    for name, option in table.items():
        only_in = declared_by(option.declared_in, "only_in").get(option.field.name)
        is_refused = only_in and kind and only_in != kind
        if is_refused and option.field.name not in shadowed_by(option.declared_in):
            table[name] = dataclasses.replace(option, applies=False)
    return table
