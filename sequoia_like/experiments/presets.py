"""Presets: protocols that ship with the package, with tuned values for each method."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.experiments.config_files import read_options

FOLDER = Path(__file__).parents[1] / "presets"


@dataclass(frozen=True)
class Preset:
    description: str
    options: dict[str, Any]
    # Further options, by the name of a learner, a strategy or a whole combination.
    methods: dict[str, dict[str, Any]]


def preset_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def load_preset(name: str) -> Preset:
    if name not in preset_names():
        raise UserError(f"Unknown preset {name!r}. {suggest(name, preset_names())}")
    options = read_options(FOLDER / f"{name}.yaml")
    description, methods = options.pop("description"), options.pop("methods", {})
    return Preset(description, options, methods)
