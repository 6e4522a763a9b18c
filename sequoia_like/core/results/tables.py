"""Results as tables for a terminal."""

import math

from rich.console import RenderableType

from sequoia_like.core.phrases import counted
from sequoia_like.core.results.scores import Scores
from sequoia_like.core.terminal import table

# A wider matrix goes on in further tables, so that no figure is cut short.
_TASKS_PER_TABLE = 10
# Where tasks are of one size, each of these is the same as another metric.
_TWINS = {"pooled_last": "objective", "pooled_average": "average_incremental", "a_auc": "anytime"}


def format_score(value: float, objective_name: str) -> str:
    if math.isnan(value):
        return "-"
    if objective_name == "accuracy":
        return f"{value:.4f}"
    return f"{value:.1f}" if abs(value) >= 100 else f"{value:.4g}"


def row_names(results: Scores) -> list[str]:
    return [
        "after training" if task is None else f"after task {task}" for task in results.row_tasks
    ]


def tasks_share_samples(results: Scores) -> bool:
    return results.config.get("shift") in ("permute", "rotate")


def _about_tasks(results: Scores) -> str:
    """How the data was divided, which the defaults may have decided."""
    count, tasks = len(results.initial_scores), results.tasks
    if train := sum(task.get("train_samples", 0) for task in tasks):
        classes = "" if results.labels is None else f", {counted(len(results.labels), 'class')}"
        low, high = (end(task.get("scored_samples", 0) for task in tasks) for end in (min, max))
        scored = f"{low:,} to " * (low < high) + counted(high, f"{results.evaluated_on} sample")
        train //= count if tasks_share_samples(results) else 1
        # An extension does not know whether the earlier tasks share their samples.
        in_last = f"{counted(tasks[-1].get('train_samples', 0), 'training sample')} in the last"
        samples = in_last if results.config.get("extends") else counted(train, "training sample")
        whole = f"{counted(count, 'task')}{classes} and {samples}"
        return f"\nThe run has {whole}. Each task has {scored}."
    if results.config.get("shift") == "permute" and count > 1 and not results.config.get("extends"):
        return "\nThe later tasks permute the observations and actions of task 0."
    return ""


def results_tables(results: Scores) -> list[RenderableType]:
    name = results.objective_name
    direction = ", lower is better" if results.lower_is_better else ""
    parts: list[RenderableType] = [
        f"{results.method} on {results.setting}, seed {results.seed}: "
        f"{results.evaluated_on} {name}{direction}{_about_tasks(results)}"
    ]
    titles = ["before training", *row_names(results)]
    scores = [results.initial_scores, *results.transfer_matrix]
    if all(map(math.isnan, results.initial_scores)):
        del titles[0], scores[0]
    for start in range(0, len(results.initial_scores), _TASKS_PER_TABLE):
        tasks = range(len(results.initial_scores))[start : start + _TASKS_PER_TABLE]
        rows = [
            [title, *(format_score(row[task], name) for task in tasks)]
            for title, row in zip(titles, scores, strict=True)
        ]
        parts.append(table(["", *(f"task {task}" for task in tasks)], rows, numeric=True))
    metrics = {"objective": results.objective, **results.metrics}
    shown = {key: format_score(value, name) for key, value in metrics.items() if value is not None}
    twins = {key: twin for key, twin in _TWINS.items() if key != results.config.get("headline")}
    rows = [[key, text] for key, text in shown.items() if shown.get(twins.get(key, "")) != text]
    rows += [[f"{key} seconds", f"{value:.1f}"] for key, value in results.seconds.items()]
    parts.append(table(["metric", "value"], rows, numeric=True))
    for limit in ("max_text_bytes", "max_tokens"):
        if count := results.statistics.get(f"texts_over_{limit}"):
            parts.append(f"{count:d} of {results.statistics['texts']:d} texts were cut at {limit}.")
    return parts
