"""The public names and flags, a line for each. To pin additions: python -m tests.support.surface"""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

from sequoia_like.core.options import describe
from sequoia_like.experiments.option_table import option_table, options_of
from sequoia_like.experiments.presets import preset_names
from sequoia_like.experiments.studies.study import StudyOptions
from sequoia_like.experiments.studies.sweep import SweepOptions
from sequoia_like.main import COMMANDS
from sequoia_like.methods import catalogue
from sequoia_like.methods.factory import Recipe
from sequoia_like.settings import ALIASES, SETTINGS, Setting

PINNED = Path(__file__).parents[1] / "stored/surface.txt"


def documented():
    """From each module of the reference page to its names, each with its members."""
    page = (Path(__file__).parents[2] / "docs/reference/api.md").read_text("utf-8")
    return {
        module: {
            name: re.findall(r"`(\w+)`", members)
            for name, members in re.findall(r"^\| `(\w+)` \|(.*?)\|", text, re.M)
        }
        for module, text in re.findall(r"^## `(.*?)`\n(.*?)(?=^## |\Z)", page, re.M | re.S)
    }


def _arguments(value):
    """Without annotations, which may change."""
    is_class = isinstance(value, type) and not issubclass(value, BaseException | Setting)
    if not (inspect.isroutine(value) or is_class):
        return ""
    signature = inspect.signature(value.__init__ if is_class else value)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature([p for p in parameters if p.name != "self"]))


def _member(cls, name):
    if hasattr(cls, name):
        return _arguments(getattr(cls, name)) if name != "HParams" else ""
    for base in (base for base in cls.__mro__ if base.__module__.startswith("sequoia_like")):
        is_set = re.search(rf"self\.{name}\b[\w., :\[\]]* = ", inspect.getsource(base))
        if is_set or name in vars(base).get("__annotations__", {}):
            return ""
    raise AttributeError(f"{cls.__name__} has no {name}.")


def _names():
    for module, names in documented().items():
        for name, members in names.items():
            value = getattr(import_module(module), name)
            yield f"{module}.{name}{_arguments(value)}"
            yield from (f"{module}.{name}.{each}{_member(value, each)}" for each in members)


def _flag(owner, name, option):
    default = "" if option.default is dataclasses.MISSING else f" = {option.default!r}"
    return f"{owner} --{name}: {describe(option.annotation)}{default}"


def _flags():
    yield from (f"command {name}" for name in COMMANDS)
    yield from (f"setting {name}" for name in SETTINGS | ALIASES)
    yield from (f"preset {name}" for name in preset_names())
    for command, own in (("study", StudyOptions), ("sweep", SweepOptions)):
        yield from (_flag(command, each.field.name, each) for each in options_of(command, own, {}))
    for kind in ("sl", "rl"):
        setting = SETTINGS[f"task_incremental_{kind}"]
        for method in (*catalogue.METHODS, *catalogue.STRATEGIES):
            recipe = Recipe.parse(method)
            if recipe.why_not_applicable(setting) is not None:
                continue
            yield f"method {method}"
            owners = {"run": "run", "setting": kind, method: "strategy"}
            owners |= {} if recipe.strategies else {"learner": f"{kind} {method}"}
            for name, option in option_table(setting, recipe, {}).items():
                if option.owner in owners:
                    for each in {name, option.common_name or name}:
                        yield _flag(owners[option.owner], each, option)


def surface():
    return sorted({*_names(), *_flags()})


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()), "utf-8")
