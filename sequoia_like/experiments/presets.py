"""Presets: protocols that ship with the package, with tuned values for each method."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.experiments.config_files import read_options

FOLDER = Path(__file__).parents[1] / "presets"
# In a preset's `published`, a source and each of its figures can have these.
_REMARKS = ("note", "differs")


@dataclass(frozen=True)
class Published:
    """What one source gives for one method."""

    method: str
    # By metric, as our results have them: an accuracy is from 0 to 1.
    values: dict[str, float]
    source: str
    # The source's options, where they are not the preset's.
    options: dict[str, Any]
    note: str
    # What the source did that no run here does.
    differs: str


@dataclass(frozen=True)
class Preset:
    description: str
    options: dict[str, Any]
    # Further options, by the name of a learner, a strategy or a whole combination.
    methods: dict[str, dict[str, Any]]
    published: tuple[Published, ...] = ()
    # How many `train` and `test` samples the published runs had.
    samples: dict[str, int] = field(default_factory=dict)


def preset_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def _figures(source: Mapping[str, Any]) -> Iterator[Published]:
    for figure in map(dict, source["figures"]):
        method, options = figure.pop("method"), figure.pop("with", {})
        remarks = [f"{source.get(key, '')} {figure.pop(key, '')}".strip() for key in _REMARKS]
        yield Published(method, figure, source["source"], options, *remarks)


def load_preset(name: str) -> Preset:
    if name not in preset_names():
        alike = [each for each in preset_names() if name.lower() in each]
        hint = f"Choose from: {', '.join(alike)}." if alike[1:] else suggest(name, preset_names())
        raise UserError(f"Unknown preset {name!r}. {hint}")
    options = read_options(FOLDER / f"{name}.yaml")
    description, methods = options.pop("description"), options.pop("methods", {})
    published = options.pop("published", {})
    figures = tuple(each for source in published.get("sources", ()) for each in _figures(source))
    return Preset(description, options, methods, figures, published.get("samples", {}))


def with_figures(name: str) -> Preset:
    """The preset that `compare_with` names."""
    if not (preset := load_preset(name)).published:
        raise UserError(f"compare_with has no effect: the preset {name} has no published figures.")
    return preset
