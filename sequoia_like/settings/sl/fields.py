"""Inputs that are dicts of arrays. They are held as one row, and taken apart in each batch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict
from torch import Tensor

from sequoia_like.core.errors import UserError

# Rows are single-precision floats, which hold every whole number below this.
EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class Fields:
    shapes: dict[str, tuple[int, ...]]
    # Those that hold whole numbers, such as the ids of tokens.
    whole: frozenset[str]

    @classmethod
    def of(cls, items: Sequence[Mapping[str, Any]]) -> tuple[Self, np.ndarray]:
        """With the items' rows. Beside an attention_mask, short sequences are padded with zeros."""
        names, columns = sorted(items[0]), {}
        for row, item in enumerate(items):
            if sorted(item) != names:
                raise UserError(f"Item {row} has the inputs {sorted(item)}, but item 0 {names}.")
        for name in names:
            values = [np.asarray(item[name]) for item in items]
            if any(value.dtype.kind not in "biuf" for value in values):
                raise UserError(
                    f"The items have the inputs {names}, and {name!r} is no array of numbers. Name "
                    "a text with text_column, or list the others in ignore_columns."
                )
            if "attention_mask" in names and all(value.ndim == 1 for value in values):
                longest = max(map(len, values))
                values = [np.pad(value, (0, longest - len(value))) for value in values]
            if len({value.shape for value in values}) > 1:
                raise UserError(f"The items' {name!r} differ in shape.")
            columns[name] = column = np.stack(values)
            if column.dtype.kind in "iu" and np.abs(column).max() >= EXACT_IN_FLOAT32:
                raise UserError(f"The items' {name!r} has whole numbers above {EXACT_IN_FLOAT32}.")
        whole = frozenset(name for name in names if columns[name].dtype.kind != "f")
        flat = [column.reshape(len(items), -1) for column in columns.values()]
        shapes = {name: column.shape[1:] or (1,) for name, column in columns.items()}
        return cls(shapes, whole), np.concatenate(flat, 1, dtype=np.float32)

    def apart(self, x: Tensor) -> dict[str, Tensor]:
        parts = x.split([math.prod(shape) for shape in self.shapes.values()], 1)
        return {
            name: (part.long() if name in self.whole else part.clone()).reshape(-1, *shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def space(self) -> Dict:
        return Dict(
            {
                name: Box(-EXACT_IN_FLOAT32, EXACT_IN_FLOAT32, shape, np.int64)
                if name in self.whole
                else Box(-np.inf, np.inf, shape)
                for name, shape in self.shapes.items()
            }
        )
