"""Which options a sweep searches, and the run that its trials vary."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sequoia_like.core.common_names import with_own_names
from sequoia_like.core.errors import UserError
from sequoia_like.core.options import coerce
from sequoia_like.core.search import Space, declared_space
from sequoia_like.experiments.engines.jobs import Registered, register
from sequoia_like.experiments.experiment import Choices
from sequoia_like.experiments.option_table import SERVING
from sequoia_like.experiments.studies.dry_run import CheckedRun, DryRunner
from sequoia_like.experiments.studies.trials import Dimension
from sequoia_like.methods.factory import flattened

# For a preset that trains on all its data.
_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Search:
    run: CheckedRun
    dimensions: dict[str, Dimension]
    # The effective options of trial 0, by the flags' names.
    defaults: dict[str, Any]


def plan_search(
    options: Mapping[str, Any],
    overrides: Mapping[str, Any],
    classes: Registered,
    dry_runner: DryRunner,
    design: Mapping[str, Any] | None = None,
) -> Search:
    """`design` is that of a sweep that has begun. Options added since then stay as they were."""
    register(classes)
    choices = Choices(options)
    options = {**options, "evaluate_on": "validation"}
    if choices.preset_options.get("val_fraction") == 0:
        options.setdefault("val_fraction", _VALIDATION_SHARE)
    overrides = with_own_names(flattened(overrides, choices.recipe), choices.own_names)
    old_values = {} if design is None else choices.values_to_keep(design)
    known: Mapping[str, Any] = choices.table
    if design is not None:
        known = flattened(design, choices.recipe) | flattened(design["space"], choices.recipe)
    with dry_runner:
        run = dry_runner.dry_run(options | old_values, old_values)
        if former := run.defaults_to_keep(design or {}):
            old_values |= former
            run = dry_runner.dry_run(options | old_values, old_values)
        # An old value that makes no difference here is recorded as the default.
        old_values = {
            name: v
            for name, v in old_values.items()
            if name not in run.dropped and run.resolved.get(name, v) != choices.table[name].default
        }
        options |= old_values
        spaces = {
            name: space
            for name, option in choices.table.items()
            if (space := declared_space(option.field)) and name not in choices.user_options
            if name in known
        }
        for name, given in overrides.items():
            _check_searchable(name, choices)
            if given is None or str(given).lower() == "none":
                spaces.pop(name, None)
            else:
                spaces[name] = Space.parse(name, given)
        dimensions = {name: _dimension(name, space, choices) for name, space in spaces.items()}
        examples = {name: _ends(space)[0] for name, space in spaces.items()}
        idle = dry_runner.dry_run(options | examples, spaces.keys() - overrides.keys()).dropped
    dimensions = {name: each for name, each in dimensions.items() if name not in idle}
    if not dimensions:
        raise UserError(
            "No option is left to search. Name one, as in: --space '{NAME: {low: 0, high: 1}}'"
        )
    defaults = flattened(run.resolved, choices.recipe)
    return Search(replace(run, old_values=old_values), dimensions, defaults)


def _check_searchable(name: str, choices: Choices) -> None:
    if name not in choices.table:
        raise choices.unknown_option(name)
    if name in choices.user_options:
        raise UserError(f"{name} is both set and in the space. Leave out one.")
    if choices.table[name].owner in ("setting", "run") and name not in SERVING:
        raise UserError(f"{name} cannot be searched: it changes the problem, not the method.")


def _ends(space: Space) -> tuple[Any, ...]:
    return space.choices or (space.low, space.high)


def _dimension(name: str, space: Space, choices: Choices) -> Dimension:
    values = [coerce(name, value, choices.table[name].annotation) for value in _ends(space)]
    return Dimension(space, is_whole=all(isinstance(value, int) for value in values))
