"""What a reader must know of how a table's runs were made, in sentences and as a list."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from sequoia_like.core.phrases import counted
from sequoia_like.core.results.pooled import ACCURACY
from sequoia_like.core.results.results import Results
from sequoia_like.core.results.tables import tasks_share_samples
from sequoia_like.experiments.flags import shown_value
from sequoia_like.experiments.option_table import SCORE_NEUTRAL
from sequoia_like.experiments.report.budgets import budgets_of, listed, unequal_budgets
from sequoia_like.experiments.report.gathering import Contender, method_options, problem_options
from sequoia_like.experiments.report.paths import without_folders

_SHARED = {
    "max_epochs": "{:,} epoch{s} a task",
    "first_task_epochs": "{:,} epoch{s} in the first task",
    "max_steps": "at most {:,} update{s} a task",
    "batch_size": "batches of {:,}",
    "encoder": "the encoder {}",
    "buffer_size": "a memory of {:,} sample{s}",
    "rows_per_class": "a memory of {:,} sample{s} a class",
}
_MOST_NAMED = 12


def _class_counts(run: Results) -> list[int]:
    return [len(task["classes"]) for task in run.tasks if "classes" in task]


def _tasks(run: Results, others: Sequence[Results]) -> str:
    text = counted(len(run.initial_scores), "task")
    sizes = _class_counts(run)
    are_fixed = all(_class_counts(other) == sizes for other in others)
    # Where the tasks have a class in common, their sizes say little.
    if sizes and are_fixed and sum(sizes) == len(run.labels or ()):
        runs = [(size, len(list(same))) for size, same in groupby(sizes)]
        many = ", ".join(f"{count} of {size}" for size, count in runs)
        text += f" of {sizes[0]} classes" if len(runs) == 1 else f" ({many} classes)"
    if None in run.row_tasks:
        return f"{text}, mixed"
    return text + (f" in {len(run.row_tasks)} visits" * (len(run.row_tasks) > len(run.first_rows)))


def _data(run: Results) -> str:
    if "train_steps_per_task" in run.config:
        steps, episodes = (run.config[f"{n}_per_task"] for n in ("train_steps", "test_episodes"))
        each = "in the last" if run.config.get("extends") else "a task"
        return f", with {steps:,} training steps and {counted(episodes, 'test episode')} {each}"
    train, scored = (sum(t.get(f"{n}_samples", 0) for t in run.tasks) for n in ("train", "scored"))
    if run.config.get("extends") and train:
        return f", with {run.tasks[-1]['train_samples']:,} training samples in the last"
    if tasks_share_samples(run) and (count := len(run.tasks)):
        each = f"{train // count:,} training and {scored // count:,} {run.evaluated_on} samples"
        return f", each of which has the same {each}"
    is_shared = run.config.get("shared_test_set") or run.config.get("test_tasks")
    if is_shared and run.evaluated_on == "test":
        return f", with {train:,} training samples and one test set for all"
    return f", with {train:,} training and {scored:,} {run.evaluated_on} samples" * bool(train)


def protocol_of(contenders: Sequence[Contender]) -> str:
    """The problem, and the budgets in which the rows agree."""
    run, unequal, parts = contenders[0].runs[0].results, unequal_budgets(contenders), []
    for name, rows in budgets_of(contenders).items():
        value = without_folders(name, next(iter(rows.values())))
        if name in _SHARED and name not in unequal and value is not None:
            whose = "" if len(rows) == len(contenders) else f" ({listed(list(rows))})"
            parts.append(_SHARED[name].format(value, s="s" * (value != 1)) + whose)
    # An extended run's options are those of its last task.
    whose = "The last task's training" if run.config.get("extends") else "Training"
    training = f" {whose} has {listed(parts, len(parts))}." if parts else ""
    tasks = _tasks(run, [each.results for row in contenders for each in row.runs])
    return f"The setting {run.setting} has {tasks}{_data(run)}.{training}"


def _answers_by_nearest_mean(run: Results) -> bool:
    means = run.pooled.get("nearest_mean")
    return means is not None and run.pooled.get("head") != means == run.pooled.get(ACCURACY)


def caveats_of(contenders: Sequence[Contender]) -> str:
    """What makes rows less comparable than they look, beside their budgets."""
    sentences = []
    by_means = [
        row.name for row in contenders if any(_answers_by_nearest_mean(r.results) for r in row.runs)
    ]
    if 0 < len(by_means) < len(contenders):
        sentences.append(
            f"For {listed(by_means)} the classifier is the nearest mean of the exemplars, and not "
            "the head. The metrics head_last and head_average score the head."
        )
    train = sum(task.get("train_samples", 0) for task in contenders[0].runs[0].results.tasks)
    memories = budgets_of(contenders).get("buffer_size", {})
    if whole := [name for name, size in memories.items() if 0 < train <= size]:
        sentences.append(f"The memory of {listed(whole)} is no smaller than the training set.")
    return " ".join(sentences)


def trials_of(contender: Contender) -> int | None:
    return max(run.results.config.get("tuning_trials") or 0 for run in contender.runs) or None


def tuning_of(contenders: Sequence[Contender]) -> str:
    by_trials: dict[int | None, list[str]] = {}
    for each in contenders:
        by_trials.setdefault(trials_of(each), []).append(each.name)
    others = by_trials.pop(None, [])
    if not by_trials:
        return "No tuning is recorded for any row."
    parts = [
        f"{listed(names, _MOST_NAMED)} with {counted(trials or 0, 'trial')}"
        for trials, names in by_trials.items()
    ]
    rest = f" No tuning is recorded for {listed(others, _MOST_NAMED)}." if others else ""
    return f"These were tuned: {'; '.join(parts)}.{rest}"


def option_text(name: str, value: Any) -> str:
    value = without_folders(name, value)
    return f"{value:.6g}" if isinstance(value, float) else shown_value(value)


def _in_words(options: Mapping[str, Any]) -> str:
    are_set = {name: value for name, value in options.items() if value not in (None, [], {})}
    kept = (name for name in are_set if name not in SCORE_NEUTRAL)
    return ", ".join(f"{name} = {option_text(name, are_set[name])}" for name in kept)


def hyperparameters(contenders: Sequence[Contender]) -> list[tuple[str, str]]:
    """The options of the problem, those that rows agree on, and then the rest of each row's."""
    own = [method_options(each.runs[0]) for each in contenders]
    by_name = {name: [each[name] for each in own if name in each] for one in own for name in one}
    shared = {name: v[0] for name, v in by_name.items() if len(v) > 1 and v.count(v[0]) == len(v)}
    entries = [("The problem", _in_words(problem_options(contenders[0].runs[0])))]
    entries += [("All methods that have these options", _in_words(shared))]
    for contender, options in zip(contenders, own, strict=True):
        seeds = {"seeds": [run.results.seed for run in contender.runs]}
        rest = {name: value for name, value in options.items() if name not in shared}
        entries += [
            (contender.name, _in_words(rest | seeds | {"tuning_trials": trials_of(contender)}))
        ]
    return [(title, text) for title, text in entries if text]
