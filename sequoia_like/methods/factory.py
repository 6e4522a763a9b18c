"""From a name such as `ppo+ewc` and its options to a method."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sequoia_like.core.absence import respelt
from sequoia_like.core.common_names import own_names
from sequoia_like.core.errors import UnknownOption, UserError, suggest
from sequoia_like.core.method import Method
from sequoia_like.core.named import former_name
from sequoia_like.core.options import option_types, refuse_unknown
from sequoia_like.core.user_code import look_up
from sequoia_like.methods.catalogue import ADDED_LATER
from sequoia_like.methods.registry import (
    METHODS,
    STRATEGIES,
    former_names,
    is_a_plugins,
    load_plugins,
)
from sequoia_like.methods.strategies.combining import check_combination


def find(name: str) -> Any:
    """The method or strategy class with this name, or at `module:Class`."""
    if ":" in name:
        found = look_up("method", name, {})
        if not (METHODS.accepts(found) or STRATEGIES.accepts(found)):
            raise UserError(f"{name} is neither a Method nor a Strategy class.")
        return found
    if name.endswith(".py"):
        raise UserError(f"Name a class of your own file as {name.removesuffix('.py')}:ClassName.")
    # Plugins are imported only when needed, so they cannot slow down or break a built-in method.
    known = (*METHODS.names(), *STRATEGIES.names(), *former_names())
    if name not in known or (name in ADDED_LATER and is_a_plugins(name)):
        load_plugins()
    found = METHODS.get(name) or STRATEGIES.get(name)
    if found is None:
        raise UserError(
            f"Unknown method {name!r}. {suggest(name, METHODS.names() + STRATEGIES.names())}"
        )
    return found


@dataclass(frozen=True)
class Recipe:
    """A learner and its strategies, as classes."""

    name: str
    learner_name: str
    learner: Any
    strategies: dict[str, Any]
    # From the names that release 0.1.0 gave to any of them, to their present ones.
    former_names: dict[str, str]

    @classmethod
    def parse(cls, name: str) -> "Recipe":
        if "der++" in name.lower():
            raise UserError(f"Unknown method {name!r}. DER++ is named derpp.")
        parts = [part.strip() for part in name.split("+")]
        found = [(part, find(part)) for part in parts]
        parts = [former_names().get(part, part) for part in parts]
        former = {old: new for old, new in former_names().items() if new in parts} | {
            each.first_name: each.name for part, each in found if ":" in part and former_name(each)
        }
        found = [
            (part_class.name if ":" in part else part, part_class)
            for part, (_, part_class) in zip(parts, found, strict=True)
        ]
        if not METHODS.accepts(found[0][1]):
            found.insert(0, ("baseline", find("baseline")))
        (learner_name, learner), *strategies = found
        for part, part_class in strategies:
            if METHODS.accepts(part_class):
                raise UserError(
                    f"In {name!r}, {part} is a learner. Only one learner may stand, and it comes "
                    "first."
                )
        if len(dict(strategies)) < len(strategies):
            raise UserError(f"{name!r} names a strategy twice.")
        if strategies and not hasattr(learner, "why_not_with"):
            raise UserError(f"{learner_name} takes no strategies, so {name!r} cannot work.")
        check_combination(dict(strategies))
        return cls("+".join(parts), learner_name, learner, dict(strategies), former)

    def why_not_applicable(self, setting: Any) -> str | None:
        for name, strategy in self.strategies.items():
            if reason := self.learner.why_not_with(strategy, setting):
                return reason.replace("it", name, 1)
        return self.learner.why_not_applicable(setting)

    def build(self, options: Mapping[str, Any], optional: Collection[str] = ()) -> Method:
        """`options` are flat: a strategy's carry its name, as in `ewc.coefficient`."""
        own: dict[str, dict[str, Any]] = {name: {} for name in ["", *self.strategies]}
        for key, value in options.items():
            owner, _, option = key.rpartition(".")
            if owner not in own:
                raise UnknownOption(f"{key} has no effect: {self.name} has no strategy {owner!r}.")
            own[owner][option] = value
        made: dict[str, Any] = {}
        for owner, part_class in {**self.strategies, "": self.learner}.items():
            if inspect.isabstract(part_class):
                missing = " and ".join(sorted(part_class.__abstractmethods__))
                raise UserError(f"{part_class.__name__} does not define {missing}.")
            if not owner:
                groups = part_class.option_groups(None, own[owner])
                known = [option for group in groups for option in option_types(group)]
                refuse_unknown(
                    own[owner], [*known, *own_names(groups), *self.strategies], self.name
                )
            extra = {"strategies": list(made.values())} if made and not owner else {}
            made[owner] = part = part_class(**own[owner], **extra)
            part.name = owner or self.name
            if part.first_name not in self.former_names:
                # It has one name, which a plugin's entry point may have chosen.
                part.first_name = part.name
            keys = (key.rpartition(".") for key in optional)
            part.optional |= frozenset(option for name, _, option in keys if name == owner)
        return made[""]


def flattened(options: Mapping[str, Any], *recipes: Recipe | None) -> dict[str, Any]:
    """`ewc: {coefficient: 1}` becomes `ewc.coefficient: 1`."""
    strategies = {*STRATEGIES.names(), *(name for r in recipes if r for name in r.strategies)}
    former = former_names() | {
        old: new for r in recipes if r for old, new in r.former_names.items()
    }
    flat: dict[str, Any] = {}
    for name, value in options.items():
        if "." in name or isinstance(value, Mapping):
            name = respelt(name, former)
        is_section = name in strategies and isinstance(value, Mapping)
        entries = (
            {f"{name}.{key}": item for key, item in value.items()} if is_section else {name: value}
        )
        for twice in entries.keys() & flat.keys():
            raise UserError(f"{twice} is given twice.")
        flat |= entries
    return flat


def make_method(name: str, /, **options: Any) -> Method:
    """Build what the command line builds: `make_method("a2c+ewc", ewc={"coefficient": 100})`."""
    recipe = Recipe.parse(name)
    for key in {*recipe.strategies, *recipe.former_names} & options.keys():
        if not isinstance(options[key], Mapping):
            raise UserError(
                f"{key} must be a mapping of that strategy's options, not {options[key]!r}."
            )
    return recipe.build(flattened(options, recipe))
