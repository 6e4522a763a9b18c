"""What `sequoia-like info` prints. The overview imports torch only if a plugin does."""

import inspect
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import yaml
from rich.console import Group, RenderableType

from sequoia_like.core.assumptions import Needs
from sequoia_like.core.errors import UserError, suggest
from sequoia_like.core.search import declared_space
from sequoia_like.core.terminal import render, table, unwrapped
from sequoia_like.core.user_code import is_built_in
from sequoia_like.experiments.flags import as_flag, describe_option, flag_of
from sequoia_like.experiments.option_table import Option, option_table
from sequoia_like.experiments.option_topics import by_topic
from sequoia_like.experiments.presets import Preset, Published, load_preset, preset_names
from sequoia_like.methods.catalogue import by_family
from sequoia_like.methods.factory import Recipe
from sequoia_like.methods.papers import Paper, papers_of
from sequoia_like.methods.registry import (
    METHODS,
    STRATEGIES,
    Registry,
    former_names,
    is_users,
    load_plugins,
)
from sequoia_like.settings import ALIASES, SETTINGS, Setting, get_setting

# Gives the reason why something does not apply to a setting, or None.
Refusal = Callable[[type[Setting]], str | None]


def _fitted(parts: Iterable[RenderableType]) -> str:
    return render(parts, max(80, shutil.get_terminal_size((120, 0)).columns))


def summary_of(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]


def _refusal(needs: Needs) -> Refusal:
    return lambda setting: needs.unmet_by(setting.assumptions)


class _Entry(NamedTuple):
    summary: str
    refusal: Refusal
    needs: Needs


def _entries(registry: Registry) -> dict[str, _Entry]:
    entries = {
        name: _Entry(entry.summary, _refusal(entry.needs), entry.needs)
        for name, entry in registry.built_in.items()
        if name in registry.names() and name not in registry.added
    }
    for name in (name for name in registry.names() if name not in entries):
        cls = registry.get(name)
        if registry is METHODS:
            entries[name] = _Entry(summary_of(cls), cls.why_not_applicable, Needs())
        else:
            entries[name] = _Entry(summary_of(cls), _refusal(cls.needs), cls.needs)
    return entries


def _yes_no(flag: bool) -> str:
    return "yes" if flag else "no"


def _settings_table(settings: Iterable[type[Setting]]) -> RenderableType:
    rows = []
    for setting in settings:
        told = setting.assumptions
        boundaries = "-" if told.stream == "mixed" else _yes_no(told.boundaries_told)
        labels = f"{_yes_no(told.train_task_labels)} / {_yes_no(told.test_task_labels)}"
        rows.append([setting.name, told.stream, boundaries, labels])
    return table(["setting", "stream", "boundaries told", "task labels: train / test"], rows)


def applicability() -> str:
    """What applies where, as a table. A column stands for a setting's SL and RL variants."""
    families: dict[str, list[type[Setting]]] = {}
    for name, setting in SETTINGS.items():
        family = name.rpartition("_")[0].removesuffix("_incremental").removesuffix("_task_agnostic")
        families.setdefault(family, []).append(setting)
    rows = []
    for name, entry in (_entries(METHODS) | _entries(STRATEGIES)).items():
        cells = [
            " ".join(s.assumptions.kind.upper() for s in settings if entry.refusal(s) is None)
            for settings in families.values()
        ]
        data = [need for need in ("classes", "images", "transformer") if getattr(entry.needs, need)]
        rows.append([name, *(cell or "-" for cell in cells), ", ".join(data)])
    return render([table(["", *families, "needs"], rows)])


def _papers(name: str) -> list[Paper]:
    """A user's class may have taken a built-in name."""
    return [] if is_users(name) else papers_of(name)


def overview() -> str:
    load_plugins()
    parts = [_settings_table(SETTINGS.values())]
    entries = _entries(METHODS) | _entries(STRATEGIES)
    built_in = {**METHODS.built_in, **STRATEGIES.built_in}
    built_in = {name: entry for name, entry in built_in.items() if not is_users(name)}
    families = by_family(built_in) | {"your own": [name for name in entries if is_users(name)]}
    for family, names in families.items():
        rows = [
            [name, next((paper.short for paper in _papers(name)), ""), entries[name].summary]
            for name in names
        ]
        parts += [Group(f"{family}:", table(["name", "paper", "what it is"], rows))] if rows else []
    parts.append(unwrapped(applicability()))
    parts.append(
        table(
            ["preset", "what it is"],
            [[name, load_preset(name).description] for name in preset_names()],
        )
    )
    return _fitted(
        [*parts, "Combine with +, as in a2c+ewc. For options and details: sequoia-like info NAME"]
    )


def _options_tables(options: dict[str, Option], learner: str = "") -> list[RenderableType]:
    return [
        table(
            [topic, "meaning"],
            [
                [flag_of(name, o), describe_option(o, o.default) + _swept(o)]
                for name, o in own.items()
            ],
        )
        for topic, own in by_topic(options, learner).items()
    ]


def _swept(option: Option) -> str:
    space = declared_space(option.field)
    return "" if space is None else f" A sweep tries {space}."


def _about_setting(setting: type[Setting]) -> list[Any]:
    load_plugins()
    entries = _entries(METHODS) | _entries(STRATEGIES)
    applicable = [name for name, entry in entries.items() if entry.refusal(setting) is None]
    options = {
        name: o for name, o in option_table(setting, None, {}).items() if o.owner == "setting"
    }
    return [
        f"{setting.__name__}: {summary_of(setting)}",
        _settings_table([setting]),
        f"Methods and strategies that apply: {', '.join(applicable)}",
        *_options_tables(options),
    ]


def _introduction(name: str, cls: type) -> str:
    papers = papers_of(name) if is_built_in(cls) else []
    return "\n".join([f"{name}: {summary_of(cls)}", *(f"  Cite: {paper}" for paper in papers)])


def _about_method(recipe: Recipe) -> list[Any]:
    parts = {recipe.learner_name: recipe.learner, **recipe.strategies}
    named = recipe.name.split("+")
    has_learner = len(named) == len(parts)
    introduced = parts if has_learner else recipe.strategies
    owners = {*recipe.strategies, *(["learner"] if has_learner else [])}
    reasons = {name: recipe.why_not_applicable(setting) for name, setting in SETTINGS.items()}
    # Options and defaults can depend on the setting; these are for the first one that applies.
    example = next((SETTINGS[name] for name, reason in reasons.items() if reason is None), None)
    options = {
        name: o for name, o in option_table(example, recipe, {}).items() if o.owner in owners
    }
    if len({SETTINGS[name].assumptions.kind for name, why in reasons.items() if not why}) > 1:
        options = {name: replace(option, applies=True) for name, option in options.items()}
    return [
        *(_introduction(name, cls) for name, cls in introduced.items()),
        table(
            ["setting", "applies"],
            [[name, f"no: {why}" if why else "yes"] for name, why in reasons.items()],
        ),
        *(_options_tables(options, recipe.learner_name) or ["It has no options."]),
        f"For the options in one setting: sequoia-like --setting NAME --method {recipe.name} "
        "--help",
    ]


def _published(figures: Sequence[Published]) -> list[RenderableType]:
    sources = [f"{each.source}. {each.note} {each.differs}".strip() for each in figures]
    numbers = {text: number for number, text in enumerate(dict.fromkeys(sources), 1)}
    rows = [
        [
            each.method,
            " ".join(as_flag(name, value) for name, value in each.options.items()),
            ", ".join(f"{metric} {value:g}" for metric, value in each.values.items()),
            f"[{numbers[source]}]",
        ]
        for each, source in zip(figures, sources, strict=True)
    ]
    notes = "\n".join(f"[{number}] {text}" for text, number in numbers.items())
    return [table(["method", "with", "published", "source"], rows), notes] if rows else []


def preset_as_yaml(preset: Preset) -> str:
    return yaml.safe_dump(preset.options | {"methods": preset.methods}, sort_keys=False)


def about(name: str) -> str:
    """A setting, a preset, a method, a strategy or a combination."""
    if name in SETTINGS | ALIASES:
        return _fitted(_about_setting(get_setting(name)))
    if name in preset_names():
        preset = load_preset(name)
        options = unwrapped(preset_as_yaml(preset))
        return _fitted([preset.description, options, *_published(preset.published)])
    load_plugins()
    methods = METHODS.names() + STRATEGIES.names()
    if name not in (*methods, *former_names()) and not set(name) & set("+:"):
        raise UserError(
            f"Nothing is named {name!r}. {suggest(name, [*SETTINGS, *methods, *preset_names()])}"
        )
    return _fitted(_about_method(Recipe.parse(name)))
