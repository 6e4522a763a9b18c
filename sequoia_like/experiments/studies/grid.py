"""From a study's settings and methods to the options of each pair."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sequoia_like.core.absence import respelt
from sequoia_like.core.common_names import with_own_names
from sequoia_like.core.errors import NotApplicable, UserError
from sequoia_like.core.option_hints import suggest_option
from sequoia_like.core.options import coerce
from sequoia_like.core.plain import identified, to_plain
from sequoia_like.experiments.config_files import read_layers
from sequoia_like.experiments.engines.jobs import Registered, register
from sequoia_like.experiments.experiment import Choices
from sequoia_like.experiments.option_table import OF_MEMORY, SERVING, Option
from sequoia_like.experiments.presets import load_preset
from sequoia_like.experiments.studies.dry_run import CheckedRun, DryRunner
from sequoia_like.experiments.studies.request import method_name, refuse_single_run_options
from sequoia_like.methods.factory import Recipe, flattened
from sequoia_like.methods.registry import former_names
from sequoia_like.runs.directory import has_begun, read_manifest
from sequoia_like.settings import get_setting

_FILES = (".yaml", ".yml", ".json")
# The run's options that a method may have for itself.
_HARDWARE = ("device", "threads", "eval_batch_size")
_LONGEST_FOLDER_NAME = 80
# Control characters, line separators and lone surrogates.
_BREAKS_A_LINE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def folder_name(name: str) -> str:
    """Distinct names get distinct folders, even where the file system ignores case."""
    plain = re.sub(r"^\.|\.$|[^a-z0-9_+=.-]", "_", name.lower())[:_LONGEST_FOLDER_NAME]
    return name if plain == name else f"{plain}-{zlib.crc32(name.encode()):08x}"


@dataclass(frozen=True)
class Entry:
    """A row of the study's table."""

    name: str
    method: str
    options: dict[str, Any]
    # What its config file holds, and beneath that the options that a sweep held fixed.
    tuned: dict[str, Any]
    tuned_with: dict[str, Any]

    @classmethod
    def parse(cls, given: Any, directory: Path) -> "Entry":
        if isinstance(given, Path) or (isinstance(given, str) and given.lower().endswith(_FILES)):
            given = {"config": given}
        options = dict(given) if isinstance(given, Mapping) else {"method": given}
        file = options.pop("config", None)
        tuned_with, tuned = ({}, {}) if file is None else read_layers(coerce("config", file, Path))
        method = options.pop("method", tuned.get("method"))
        if method is None:
            raise UserError(
                f"Each of methods must name its method, and {to_plain(given)} does not."
            )
        method = method_name(method)
        name = options.pop("name", _usual_name(method, directory))
        if not isinstance(name, str) or not name.strip() or _BREAKS_A_LINE.search(name):
            raise UserError(f"A method's name must be one line of text, not {name!r}. Quote it.")
        refuse_single_run_options(options)
        return cls(name, method, options, tuned, tuned_with)

    def of_file(self) -> Choices:
        return Choices(self.tuned_with | self.tuned | {"method": self.method})


def _usual_name(method: str, directory: Path) -> str:
    """A study that has runs of a class under its former name goes on in their folders."""
    former = respelt(method, {new: old for old, new in former_names().items()})
    return former if any(directory.glob(f"*/{folder_name(former)}")) else method


@dataclass(frozen=True)
class Problem:
    setting: str | None
    preset: str | None

    @property
    def name(self) -> str:
        return "-".join(part for part in (self.preset, self.setting) if part)

    @property
    def options(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value}


def problems_of(settings: Sequence[str], presets: Sequence[str]) -> list[Problem]:
    if not settings and not presets:
        raise UserError("Choose a setting or a preset. `sequoia-like info` lists them.")
    names: list[Any] = [get_setting(setting).name for setting in settings]
    protocols: list[Any] = list(presets) or [None]
    problems = [Problem(name, preset) for preset in protocols for name in names or [None]]
    if len(set(problems)) < len(problems):
        raise UserError("A setting or a preset is listed twice.")
    return problems


@dataclass(frozen=True)
class Pair:
    problem: Problem
    name: str
    # The reason, if the pair is skipped.
    run: CheckedRun | str

    @property
    def folder(self) -> Path:
        return _folder(self.problem, self.name)


def _folder(problem: Problem, name: str) -> Path:
    return Path(problem.name, folder_name(name))


@dataclass
class Grid:
    problems: list[Problem]
    entries: list[Entry]
    shared: dict[str, Any]
    directory: Path
    classes: Registered
    # The study's own, as suggestions for one that is misspelt.
    own_options: list[str]
    notes: list[str] = field(default_factory=list)

    def plan(self, dry_runner: DryRunner) -> tuple[list[Pair], list[str]]:
        """The pairs, and what the user should be warned of."""
        register(self.classes)
        recipes = [Recipe.parse(entry.method) for entry in self.entries]
        self.shared = flattened(self.shared, *recipes)
        # By the entry that an option was given for, or None for all. Any use settles it.
        self._unused: dict[tuple[str | None, str], str] = {(None, name): "" for name in self.shared}
        for entry, recipe in zip(self.entries, recipes, strict=True):
            self._unused |= {(entry.name, name): "" for name in flattened(entry.options, recipe)}
        self._known = set(self.own_options)
        with dry_runner:
            pairs = [
                self._pair(dry_runner, problem, entry, recipe)
                for problem in self.problems
                for entry, recipe in zip(self.entries, recipes, strict=True)
            ]
        if all(isinstance(pair.run, str) for pair in pairs):
            raise UserError(" ".join(["No method applies.", *(str(pair.run) for pair in pairs)]))
        running = {None, *(pair.name for pair in pairs if not isinstance(pair.run, str))}
        for (owner, name), reason in self._unused.items():
            if owner not in running:
                continue
            if reason.startswith("Unknown") and name not in self._known:
                hint = suggest_option(name, sorted(self._known))
                raise UserError(f"Unknown option {name}. {hint}")
            whose = "No run of the study" if owner is None else f"No run of {owner}"
            raise UserError(f"{whose} uses {name}. {reason}".strip())
        return pairs, list(dict.fromkeys(self.notes))

    def _pair(self, dry_runner: DryRunner, problem: Problem, entry: Entry, recipe: Recipe) -> Pair:
        own = flattened(entry.options, recipe)
        earlier = list((self.directory / _folder(problem, entry.name)).glob("seed_*"))
        base = problem.options | {"method": entry.method}
        try:
            head = {n: v for n, v in (self.shared | own).items() if n == "output_head"}
            own_names = Choices(base | head).own_names
            typed = self._shared_names(own_names)
            shared = {name: self.shared[as_typed] for name, as_typed in typed.items()}
            typed_own = {own_names.get(name, name): name for name in own}
            own = with_own_names(own, own_names)
            choices = Choices(base | shared | own)
            self._known |= {*choices.table, *own_names}
            for name in own:
                if name in ("setting", "preset") or not _is_a_methods_own(name, choices):
                    raise UserError(f"{name} belongs to the whole study, not to one method.")
            beneath, tuned = self._from_file(entry, choices, problem)
            options = beneath | shared | tuned | own
            run = dry_runner.dry_run(base | options, options.keys(), earlier)
        except NotApplicable as error:
            return Pair(problem, entry.name, str(error))
        except UserError as error:
            raise UserError(f"{entry.name} on {problem.name}: {error}") from None
        for name in options:
            is_own = name in own or name in tuned
            key = (entry.name, typed_own.get(name, name)) if is_own else (None, typed.get(name, ""))
            if name not in run.dropped:
                self._unused.pop(key, None)
            elif key in self._unused and not self._unused[key].startswith(name):
                self._unused[key] = run.dropped[name]
            if is_own and name in shared and name not in run.dropped:
                self._note_override(entry, typed[name], options[name], choices.table[name])
        self._check_same_problem(entry, run)
        self._note_default_memory(entry, problem, run)
        return Pair(problem, entry.name, run)

    def _shared_names(self, own_names: Mapping[str, str]) -> dict[str, str]:
        """From one method's names for the study's options to the names that they were given by.

        A common name does not reach a method that is also given its own. Nor did it in release
        0.1.0, whose studies go on as they began.
        """
        return {
            own_names.get(name, name): name
            for name in self.shared
            if name not in own_names or not (own_names[name] in self.shared or self._is_old)
        }

    @cached_property
    def _is_old(self) -> bool:
        runs = filter(has_begun, self.directory.glob("*/*/seed_*"))
        return any("when_absent" not in read_manifest(run) for run in runs)

    def _note_override(self, entry: Entry, name: str, value: Any, option: Option) -> None:
        """The entry has its own `value` for an option that the whole study was given."""
        kind = option.annotation
        ours, theirs = (identified(coerce(name, v, kind)) for v in (self.shared[name], value))
        if ours == theirs:
            self._unused.pop((None, name), None)
            return
        self.notes.append(
            f"{entry.name} runs with its own {name} {theirs}, and not with the study's {ours}."
        )
        if (None, name) in self._unused:
            self._unused[None, name] = f"{entry.name} has its own value."

    def _from_file(self, entry: Entry, study: Choices, problem: Problem) -> list[dict[str, Any]]:
        """A config's options for its method: those that yield to the study's, and the others."""
        file, tuned = entry.of_file(), study.as_in_table(entry.tuned)
        for name in file.user_options:
            if name not in file.table and name not in study.table:
                raise file.unknown_option(name)
        preset = (entry.tuned_with | entry.tuned).get("preset")
        of_preset = {} if preset == problem.preset else file.preset_options
        own = {name: value for name, value in file.user_options.items() if name in tuned}
        return [
            {
                name: value
                for name, value in layer.items()
                if name not in _HARDWARE and _is_a_methods_own(name, file, study)
            }
            for layer in (of_preset | file.user_options, own)
        ]

    def _note_default_memory(self, entry: Entry, problem: Problem, run: CheckedRun) -> None:
        """The report would say that the budgets differ, but only after all the training."""
        if problem.preset is None:
            return
        methods = load_preset(problem.preset).methods.values()
        if not any(name.endswith(OF_MEMORY) for each in methods for name in flattened(each)):
            return
        choices = Choices(run.options)
        if any(name.endswith(OF_MEMORY) for name in choices.method_options()):
            return
        for name, size in flattened(run.resolved, choices.recipe).items():
            if name.endswith(".buffer_size"):
                self.notes.append(
                    f"The preset {problem.preset} has no values for {entry.name}, which keeps its "
                    f"default {name} of {size}."
                )

    def _check_same_problem(self, entry: Entry, run: CheckedRun) -> None:
        file = entry.of_file()
        theirs = file.owned_by("setting") | ({"setting": file.setting.name} if file.setting else {})
        for name, value in theirs.items():
            if name in file.table:
                value = coerce(name, value, file.table[name].annotation)
            if name == "dataset" and "dataset" in run.demands.files:
                value = Path(value).expanduser().absolute()
            ours = run.resolved.get(name)
            if name not in SERVING and value is not None and to_plain(value) != to_plain(ours):
                self.notes.append(
                    f"The config of {entry.name} is for {name} {value}, and is run with {ours}."
                )


def _is_a_methods_own(name: str, *tables: Choices) -> bool:
    owners = {each.table[name].owner for each in tables if name in each.table}
    return name in (*SERVING, *_HARDWARE, "tuning_trials") or not owners & {"setting", "run"}
