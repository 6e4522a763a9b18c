"""Going on from a finished run, with newly arrived data as its next task."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sequoia_like.core.errors import UserError
from sequoia_like.core.method import Method
from sequoia_like.core.phrases import counted, listed
from sequoia_like.core.plain import holds_object, options_with_objects
from sequoia_like.core.results.results import Results
from sequoia_like.core.results.tables import format_score
from sequoia_like.core.terminal import render, table
from sequoia_like.core.user_code import importing_from
from sequoia_like.experiments.experiment import Choices, Experiment
from sequoia_like.experiments.stored import stored_options
from sequoia_like.runs.directory import read_manifest
from sequoia_like.settings import SETTINGS, get_setting
from sequoia_like.settings.definition import DIVIDING_OPTIONS

# They were about the earlier run's own tasks, or where it found things.
_NOT_INHERITED = (
    *DIVIDING_OPTIONS,
    *("dataset", "task_schedule", "reference_runs", "compare_with", "extends"),
    "threads",
)


def _one_at_a_time(name: str) -> str:
    """A run that mixed all its tasks goes on in the setting that has them in turn."""
    assumptions = get_setting(name).assumptions
    if assumptions.stream != "mixed":
        return name
    wanted = replace(assumptions, stream="switches")
    return next(each.name for each in SETTINGS.values() if each.assumptions == wanted)


def extend_run(
    directory: str | Path,
    dataset: Any = None,
    output_dir: str | Path | None = None,
    *,
    method: Method | None = None,
    **options: Any,
) -> Results:
    """Train a finished run on `dataset` as its next task. `directory` is not changed.

    The options are the run's, unless they are given here. Those that it was given as Python objects
    must be given again, or else a `method` that is built in the same way.
    """
    directory = Path(directory).expanduser().absolute()
    manifest = read_manifest(directory)
    stored = stored_options(directory, manifest)
    if fixed := sorted(options.keys() & {"setting", "preset", "config", "extends"}):
        raise UserError(f"An extension takes its {fixed[0]} from the run that it extends.")
    if isinstance(method, str):
        raise UserError("An extension takes its method from the run that it extends.")
    if dataset is None and "task_schedule" not in options:
        raise UserError("Give the new task's data, or its environment, as dataset.")
    if output_dir is None:
        raise UserError("Give an output_dir for the extended run. The run itself is not changed.")
    given = options | {"output_dir": output_dir, "extends": directory}
    given["dataset"] = stored["dataset"] if dataset is None else dataset
    inherited = {name: value for name, value in stored.items() if name not in _NOT_INHERITED}
    inherited |= {"setting": _one_at_a_time(stored["setting"]), "data_dir": manifest["data_dir"]}
    inherited["old_datasets"] = [x for x in stored.get("old_datasets", ()) if not holds_object(x)]
    with importing_from(manifest["working_directory"]):
        return _experiment(inherited, given, method).run()


def _experiment(
    inherited: dict[str, Any], given: dict[str, Any], method: Method | None
) -> Experiment:
    names = {
        "setting": inherited["setting"],
        "method": "baseline" if method else inherited["method"],
    }
    choices = Choices(names | given, inherited=inherited)
    needed = choices.owned_by("setting", "run") | ({} if method else choices.method_options())
    if objects := [k for k in options_with_objects(needed) if k not in choices.user_options]:
        raise UserError(
            f"The run was given Python objects as {', '.join(objects)}. Give them again."
        )
    if method is not None and (own := choices.user_options.keys() - needed.keys()):
        raise UserError(f"{min(own)} has no effect beside method. Give it to the method itself.")
    choices.preset_options |= choices.values_to_keep(inherited)
    return choices.build(method)


def gains_and_losses(results: Results) -> str:
    """What an extended run's last task has done to each task's score."""
    name, (before, after) = results.objective_name, results.transfer_matrix[-2:]
    changes, last = after - before, len(after) - 1

    def shown(score: float, signed: bool = False) -> str:
        text = format_score(score, name)
        return "not scored" if np.isnan(score) else f"+{text}" if signed and score > 0 else text

    rows = [
        [f"task {task}" + " (new)" * (task == last), *map(shown, pair), shown(change, True)]
        for task, (*pair, change) in enumerate(zip(before, after, changes, strict=True))
    ]
    lines = [f"On the new task, {name} went from {shown(before[last])} to {shown(after[last])}."]
    if (is_known := ~np.isnan(changes[:last])).any():
        losses = np.where(
            is_known, changes[:last] * (1 if results.lower_is_better else -1), -np.inf
        )
        worst, mean = int(losses.argmax()), float(changes[:last][is_known].mean())
        lines.append(
            f"On the earlier tasks that were scored, its mean changed by {shown(mean, True)}."
        )
        lines.append(
            f"Most was forgotten of task {worst}: {shown(changes[worst], True)}."
            if losses[worst] > 0
            else "None of them got worse."
        )
    if not is_known.all():
        lines.append(
            f"What was forgotten of the tasks {np.flatnonzero(~is_known).tolist()} is unknown."
        )
    changed = table(["", "before", "after", "change"], rows, numeric=True)
    return render([changed, " ".join(lines), *_about_classes(results)])


def _about_classes(results: Results) -> Iterator[str]:
    """A misspelt class would be a new one, and a task's score can hide a class that fails."""
    if not (results.labels and results.confusion_file):
        return
    earlier = {label for task in results.tasks[:-1] for label in task["classes"]}
    new = [repr(label) for label in results.tasks[-1]["classes"] if label not in earlier]
    accuracy = results.class_accuracy().iloc[-1].dropna()
    weakest = accuracy.index.tolist()[accuracy.argmin()]
    samples = counted(int(results.confusion_matrix().loc[weakest].sum()), "test sample")
    yield (
        (f"The new classes are: {listed(new, 20)}." if new else "No class is new.")
        + f" Of all classes, {weakest!r} does worst: {accuracy.min():.2f} on {samples}."
    )
