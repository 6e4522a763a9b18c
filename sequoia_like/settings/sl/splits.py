"""Ordering classes, dividing them among tasks, and holding out validation data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sequoia_like.core.errors import UserError


def order_classes(
    classes: list[Any], class_order: str | Sequence[Any] | None, rng: np.random.Generator
) -> list[Any]:
    """The original labels in order of arrival, given all of them, sorted."""
    if class_order is None:
        return classes
    if class_order == "random":
        return [classes[index] for index in rng.permutation(len(classes))]
    # A flag gives every label as text.
    by_text = {str(label): label for label in classes}
    wanted = [str(label) for label in class_order]
    faults = {
        "has labels that the data lacks": [text for text in wanted if text not in by_text],
        "repeats": sorted({text for text in wanted if wanted.count(text) > 1}),
        "leaves out": [text for text in by_text if text not in wanted],
    }
    for fault, labels in faults.items():
        if labels:
            is_retyped = isinstance(classes[0], str) and any(
                isinstance(label, bool | float) for label in class_order
            )
            raise UserError(
                f"class_order must list each class once, but it {fault}: {', '.join(labels)}."
                + (" Put labels such as 1.10 or yes in quotes." if is_retyped else "")
            )
    return [by_text[text] for text in wanted]


def to_indices(y: np.ndarray, labels: list[Any], what: str) -> np.ndarray:
    """Each sample's position in `labels`."""
    index_of = {label: index for index, label in enumerate(labels)}
    present, inverse = np.unique(y, return_inverse=True)
    if unknown := [label for label in present.tolist() if label not in index_of]:
        remedy = " If all tasks share it, set shared_test_set." if what == "tasks" else ""
        raise UserError(f"The test set has {what} that the training set lacks: {unknown}.{remedy}")
    return np.array([index_of[label] for label in present.tolist()], dtype=np.int64)[inverse]


def explicit_increments(increment: int | Sequence[int], n_classes: int) -> list[int]:
    if isinstance(increment, int):
        if n_classes % increment:
            raise UserError(
                f"increment {increment} does not divide the {n_classes} classes. Give one "
                "increment for each task."
            )
        return [increment] * (n_classes // increment)
    if sum(increment) != n_classes:
        raise UserError(
            f"The increments add up to {sum(increment)}, but there are {n_classes} classes."
        )
    return list(increment)


def equal_sizes(total: int, count: int) -> np.ndarray:
    """Where the total does not divide evenly, the first parts get one more."""
    return total // count + (np.arange(count) < total % count)


def even_increments(nb_tasks: int, n_classes: int) -> list[int]:
    if nb_tasks > n_classes:
        raise UserError(
            f"{n_classes} classes cannot make {nb_tasks} tasks. Lower nb_tasks, or use shift "
            "permute."
        )
    return equal_sizes(n_classes, nb_tasks).tolist()


def strata(classes: np.ndarray | None, tasks: np.ndarray | None, count: int) -> np.ndarray:
    """A number for each pair of class and task."""
    codes = [
        np.zeros(count, int) if part is None else np.unique(part, return_inverse=True)[1]
        for part in (classes, tasks)
    ]
    return codes[0] * (codes[1].max() + 1) + codes[1]


def places(strata: np.ndarray) -> np.ndarray:
    """For each sample, how many of its stratum come before it."""
    order = np.argsort(strata, kind="stable")
    return order.argsort() - np.searchsorted(strata[order], strata)


def hold_out(strata: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of held-out samples: `fraction` of each stratum, but never its last sample."""
    order = np.lexsort((rng.random(len(strata)), strata))
    _, starts, counts = np.unique(strata[order], return_index=True, return_counts=True)
    held = np.clip(np.round(counts * fraction), int(fraction > 0), None).clip(max=counts - 1)
    rank = np.arange(len(strata)) - np.repeat(starts, counts)
    mask = np.empty(len(strata), dtype=bool)
    mask[order] = rank < np.repeat(held, counts)
    return mask
