"""Putting a table's inputs on one scale, without a look at test data or later tasks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from sequoia_like.settings.sl.data import Part


def scale_features(
    parts: dict[str, Part], features: list[dict[str, Any]], known_rows: np.ndarray
) -> tuple[dict[str, Part], list[dict[str, Any]]]:
    """Numbers are standardised by `known_rows`. A category met only at test gets no input."""
    x = parts["train"].x
    assert isinstance(x, Tensor)
    known, is_used = x[known_rows], x.any(0).tolist()
    mean, std = known.mean(0), known.std(0, correction=0)
    # A column that is constant so far has no spread to go by, but its size says something.
    std = std.where(known.amax(0) > known.amin(0), mean.abs().clamp(min=1))
    kept, described = [], []
    for index, feature in enumerate(features):
        if "category" not in feature:
            feature = feature | {"mean": mean[index].item(), "std": std[index].item()}
        if is_used[index] or "category" not in feature:
            kept.append(index)
            described.append(feature)

    def scaled(part: Part) -> Part:
        assert isinstance(part.x, Tensor)
        return replace(part, x=scaled_like(part.x[:, kept], described))

    return {name: scaled(part) for name, part in parts.items()}, described


def scaled_like(x: Tensor, features: Sequence[dict[str, Any]]) -> Tensor:
    """From double precision, with a column for each feature."""
    mean, std = (
        x.new_tensor([feature.get(key, neutral) for feature in features])
        for key, neutral in (("mean", 0), ("std", 1))
    )
    return ((x - mean) / std).float()


def categories_of(features: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    """For each column, in order. A column of numbers has none."""
    columns: dict[str, list[str]] = {feature["column"]: [] for feature in features}
    for feature in (feature for feature in features if "category" in feature):
        columns[feature["column"]].append(feature["category"])
    return columns
