"""Merging defaults, a preset, a config file and flags into one run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sequoia_like.core.absence import declared_when_absent
from sequoia_like.core.common_names import with_own_names
from sequoia_like.core.config import REPORTING, Config
from sequoia_like.core.errors import NotApplicable, UnknownOption, UserError
from sequoia_like.core.headlines import OF_ALL_TASKS
from sequoia_like.core.method import LEARNER_PREFIX, Method
from sequoia_like.core.option_hints import our_name_for, suggest_option
from sequoia_like.core.options import coerce
from sequoia_like.core.plain import to_plain
from sequoia_like.experiments.config_files import read_options
from sequoia_like.experiments.option_table import option_table
from sequoia_like.experiments.presets import Preset, load_preset, with_figures
from sequoia_like.methods.factory import Recipe, flattened
from sequoia_like.methods.registry import STRATEGIES
from sequoia_like.settings import SETTINGS, Setting, get_setting

if TYPE_CHECKING:
    from sequoia_like.core.results.results import Results


@dataclass(frozen=True)
class Experiment:
    setting: Setting
    method: Method
    config: Config

    def run(self) -> Results:
        return self.setting.apply(self.method, self.config)


def _needs_all_tasks(options: Mapping[str, Any]) -> bool:
    has_references = coerce("reference_runs", options.get("reference_runs", False), bool)
    return has_references or options.get("headline") in OF_ALL_TASKS


class Choices:
    """What has been asked for, not yet checked. Precedence: preset < config file < `options`."""

    def __init__(
        self,
        options: Mapping[str, Any],
        default_method: str | None = "baseline",
        inherited: Mapping[str, Any] | None = None,
    ) -> None:
        """`inherited` options, from an earlier run, take the place of a preset."""
        options = dict(options)
        file = options.pop("config", None)
        from_file = {} if file is None else read_options(Path(file))
        chosen = from_file | options
        preset = (
            Preset("", dict(inherited or {}), {})
            if chosen.get("preset") is None
            else load_preset(str(chosen["preset"]))
        )
        chosen = preset.options | chosen
        setting, method = chosen.get("setting"), chosen.get("method", default_method)
        self.setting = None if setting is None else get_setting(str(setting))
        self.recipe = None if method is None else Recipe.parse(str(method))

        by_user = self._flattened(from_file) | self._flattened(options)
        self.preset_options = self._flattened(preset.options)
        if preset.published:
            self.preset_options["compare_with"] = str(chosen["preset"])
        if self.recipe is not None:
            for name in (self.recipe.learner_name, *self.recipe.strategies, self.recipe.name):
                self.preset_options |= self._flattened(preset.methods.get(name, {}))
        given = self.preset_options | by_user
        if "evaluate_tasks" in self.preset_options and _needs_all_tasks(given):
            self.preset_options["evaluate_tasks"] = "all"
        self.table = option_table(self.setting, self.recipe, given)
        self.own_names = {o.common_name: name for name, o in self.table.items() if o.common_name}
        self.user_options = self.as_in_table(from_file) | self.as_in_table(options)
        self.user_options = {self._meant_by(n): value for n, value in self.user_options.items()}

    def as_in_table(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Flat, and under the names of the method's own fields."""
        return with_own_names(self._flattened(options), self.own_names)

    def _meant_by(self, name: str) -> str:
        """A method keeps its option's flag when a later release gives the run one of that name."""
        own = LEARNER_PREFIX + name
        if own not in self.table or own in self.user_options:
            return name
        return own if name in declared_when_absent(self.table[name].declared_in) else name

    def values_to_keep(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """To go on with the config `stored`: the old values of options that were added since.

        Those are left out that the user has set, or that have their old value anyway.
        """
        known, values = self._flattened(stored).keys() | {*self.user_options, *REPORTING}, {}
        for name, option in self.table.items():
            declared = declared_when_absent(option.declared_in)
            if name not in known and option.field.name in declared:
                old = declared[option.field.name]
                if to_plain(old) != to_plain(self.preset_options.get(name, option.default)):
                    values[name] = old
        return values | self._kept_against_preset(stored)

    def _kept_against_preset(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """A run stays on the CPU, and scores the same tasks, whatever its preset now says."""
        kept = {"evaluate_tasks": stored.get("evaluate_tasks", "all")} if stored else {}
        kept |= {"device": "cpu"} if stored.get("device") == "cpu" else {}
        return {
            name: value
            for name, value in kept.items()
            if name not in self.user_options and self.preset_options.get(name, value) != value
        }

    def as_stored(self) -> Self:
        """For a stored run's config. Like a preset's, the old values need not have an effect."""
        self.preset_options |= self.values_to_keep({})
        return self

    def _flattened(self, options: Mapping[str, Any]) -> dict[str, Any]:
        flat = flattened(options, self.recipe)
        return {
            name: value
            for name, value in flat.items()
            if name not in ("preset", "setting", "method")
        }

    def unknown_option(self, name: str, prefix: str = "") -> UnknownOption:
        names = (*self.table, *self.own_names, "setting", "method", "preset")
        hint = suggest_option(name, names, prefix)
        unknown = UnknownOption(f"Unknown option {prefix}{name}. {hint}")
        if self.recipe is None:
            return unknown
        owner = name.rpartition(".")[0]
        if owner in STRATEGIES.names() and owner not in self.recipe.strategies:
            return UnknownOption(
                f"{prefix}{name} has no effect: {self.recipe.name} does not use {owner}."
            )
        elsewhere = (
            option_table(setting, self.recipe, {}) for setting in (None, *SETTINGS.values())
        )
        if any(name in table for table in elsewhere):
            return UnknownOption(
                f"{prefix}{name} has no effect with {self.recipe.name} on "
                f"{self._require_setting().name}. {our_name_for(name, names, prefix)}".strip()
            )
        return unknown

    def _require_setting(self) -> type[Setting]:
        if self.setting is None:
            raise UserError(
                f"Choose a setting or a preset. The settings are: {', '.join(SETTINGS)}."
            )
        return self.setting

    def owned_by(self, *owners: str) -> dict[str, Any]:
        # A preset serves many methods, so it may hold options that this one lacks.
        options = self.preset_options | self.user_options
        return {
            name: value
            for name, value in options.items()
            if name in self.table and self.table[name].owner in owners
        }

    def method_options(self) -> dict[str, Any]:
        return self.owned_by("learner", *(self.recipe.strategies if self.recipe else ()))

    def build_method(self) -> Method:
        setting, recipe, options = self._require_setting(), self.recipe, self.method_options()
        if recipe is None:
            raise UserError("method has no value.")
        if reason := recipe.why_not_applicable(setting):
            raise NotApplicable(f"{recipe.name} does not apply to {setting.name}: {reason}.")
        for name in self.user_options:
            if name not in self.table:
                raise self.unknown_option(name)
        return recipe.build(
            {name.removeprefix(LEARNER_PREFIX): value for name, value in options.items()},
            optional=[
                name.removeprefix(LEARNER_PREFIX)
                for name in options
                if name not in self.user_options
            ],
        )

    def build(self, method: Method | None = None) -> Experiment:
        method = method or self.build_method()
        setting = self._require_setting()(**self.owned_by("setting"))
        config = Config(**self.owned_by("run"))
        # A run that has begun must outlive the preset.
        if config.resume:
            from sequoia_like.runs.directory import config_to_resume

            config = replace(config, **self._kept_against_preset(config_to_resume(config)))
        elif config.compare_with is not None:
            with_figures(config.compare_with)
        return Experiment(setting, method, config)


def make_experiment(**options: Any) -> Experiment:
    """What the command line runs: `make_experiment(preset="cartpole_conflict", seed=1)`."""
    return Choices(options).build()
