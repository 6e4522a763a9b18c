"""The options that give one row of a table more training, memory or network than another."""

from collections.abc import Mapping, Sequence
from typing import Any

from sequoia_like.core import phrases
from sequoia_like.experiments.report.gathering import Contender
from sequoia_like.experiments.report.paths import without_folders

_OF_THE_LEARNER = (
    *("max_epochs", "first_task_epochs", "max_steps", "updates_per_batch"),
    *("batch_size", "encoder"),
)
_OF_MEMORY = ("buffer_size", "rows_per_class")
_MOST_NAMED = 3


def _budgets(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those that have an effect. An agent's buffer and its strategies' count together."""
    budgets = {name: config[name] for name in _OF_THE_LEARNER if name in config}
    sections = [config, *(section for section in config.values() if isinstance(section, Mapping))]
    for name in _OF_MEMORY:
        sizes = [size for section in sections if isinstance(size := section.get(name), int)]
        budgets |= {name: sum(sizes)} if sizes else {}
    return budgets


def budgets_of(contenders: Sequence[Contender]) -> dict[str, dict[str, Any]]:
    """Each budget, with its value by the name of each row that has one."""
    by_budget: dict[str, dict[str, Any]] = {}
    for contender in contenders:
        for name, value in _budgets(contender.runs[0].results.config).items():
            by_budget.setdefault(name, {})[contender.name] = value
    return by_budget


def unequal_budgets(contenders: Sequence[Contender]) -> dict[str, dict[str, Any]]:
    by_budget = budgets_of(contenders)
    return {name: rows for name, rows in by_budget.items() if len({*map(str, rows.values())}) > 1}


def listed(rows: Sequence[str], most: int = _MOST_NAMED) -> str:
    return f"{len(rows)} rows" if len(rows) > most else phrases.listed(rows, most)


def in_words(budgets: Mapping[str, Mapping[str, Any]]) -> str:
    sentences = []
    for name, rows in budgets.items():
        by_value: dict[str, list[str]] = {}
        for row, value in rows.items():
            text = "unset" if value is None else str(without_folders(name, value))
            by_value.setdefault(text, []).append(row)
        parts = [f"{value} for {listed(own)}" for value, own in by_value.items()]
        sentences.append(f"{name} is {', '.join(parts)}")
    return f"The budgets differ: {'; '.join(sentences)}."
