"""The manual's pages of options, methods and presets, as Markdown that is made from the code."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from sequoia_like.experiments.flags import describe_option, flag_of
from sequoia_like.experiments.info import applicability, preset_as_yaml
from sequoia_like.experiments.option_table import Option, option_table, options_of
from sequoia_like.experiments.option_topics import TOPIC_OF, by_topic
from sequoia_like.experiments.presets import load_preset, preset_names
from sequoia_like.experiments.report.options import ReportOptions
from sequoia_like.experiments.studies.study import StudyOptions
from sequoia_like.experiments.studies.sweep import SweepOptions
from sequoia_like.methods import catalogue
from sequoia_like.methods.factory import Recipe
from sequoia_like.methods.papers import papers_of
from sequoia_like.settings import SETTINGS

_KINDS = {"sl": "Supervised runs", "rl": "Reinforcement learning runs"}


def _text(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$]", r"\\\g<0>", words)


def _table(options: Mapping[str, Option]) -> str:
    rows = (
        f"| `{flag_of(name, option)}` | {_text(describe_option(option, option.default))} |"
        for name, option in options.items()
    )
    return "\n".join(["| Option | Meaning |", "| --- | --- |", *rows])


def _options_in(kind: str, name: str) -> dict[str, Option]:
    return option_table(SETTINGS[f"task_incremental_{kind}"], Recipe.parse(name), {})


def _options() -> Iterator[str]:
    yield "# All options"
    yield (
        "Each is a flag, a key of a config file, and an argument in Python. The learner's options "
        "are those of `baseline`, which most learners share. [All methods](methods.md) has each "
        "one's own."
    )
    for kind, title in _KINDS.items():
        yield f"## {title}"
        for topic, options in by_topic(_options_in(kind, "baseline"), "baseline").items():
            yield from (f"### {topic.capitalize()}", _table(options))
    for command, own in (
        ("study", StudyOptions),
        ("sweep", SweepOptions),
        ("report", ReportOptions),
    ):
        yield f"## The command {command}"
        yield _table({option.field.name: option for option in options_of(command, own, {})})


def _own_options(name: str, entry: catalogue.BuiltIn) -> dict[str, Option]:
    """Without the shared options that it has just as the baseline has them."""
    kind = entry.needs.kind or "sl"
    options, shared = _options_in(kind, name), _options_in(kind, "baseline")
    owner = name if name in catalogue.STRATEGIES else "learner"

    def is_shared(flag: str, option: Option) -> bool:
        is_listed = (owner, flag) in TOPIC_OF and flag in shared
        return is_listed and option.default == shared[flag].default

    return {n: o for n, o in options.items() if o.owner == owner and not is_shared(n, o)}


def _methods() -> Iterator[str]:
    yield "# All methods"
    yield (
        "A learner combines with strategies by `+`, as in `ppo+ewc`. A learner's table leaves out "
        "the [shared options](options.md) whose defaults it keeps. `sequoia-like info NAME` lists "
        "all that it has."
    )
    entries = catalogue.METHODS | catalogue.STRATEGIES
    for family, names in catalogue.by_family(entries).items():
        yield f"## {family[0].upper()}{family[1:]}"
        for name in names:
            yield from (f"### `{name}`", _text(entries[name].summary))
            yield from (f"Cite: {_text(str(paper))}" for paper in papers_of(name))
            if options := _own_options(name, entries[name]):
                yield _table(options)
    yield from ("## What applies where", f"```text\n{applicability()}\n```")


def _presets() -> Iterator[str]:
    yield "# All presets"
    yield "Flags override a preset. `sequoia-like info NAME` also gives its published figures."
    for name in preset_names():
        preset = load_preset(name)
        yield from (f"## `{name}`", preset.description, f"```yaml\n{preset_as_yaml(preset)}```")


def write_pages(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pages: dict[str, Iterable[str]] = {
        "options": _options(),
        "methods": _methods(),
        "presets": _presets(),
    }
    for name, paragraphs in pages.items():
        (folder / f"{name}.md").write_text("\n\n".join(paragraphs) + "\n", "utf-8")
