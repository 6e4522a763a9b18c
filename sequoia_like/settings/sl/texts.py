"""A data set's texts. They are held as they are, and become rows of one width in each batch."""

import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.errors import UserError
from sequoia_like.core.text import rows_of_texts

# In most languages, that is more than 512 tokens.
DEFAULT_TEXT_BYTES = 4096


@dataclass(frozen=True)
class Texts:
    """It stands in for a tensor of inputs."""

    strings: np.ndarray
    width: int

    @classmethod
    def checked(cls, what: str, values: Iterable[Any], width: int | None) -> Self:
        strings = []
        for row, value in enumerate(values):
            if not isinstance(value, str) or not value.strip():
                raise UserError(f"{what} has {value!r} in row {row}, where a text should be.")
            # A text is the same on whichever system it was saved.
            strings.append(unicodedata.normalize("NFC", value.replace("\r\n", "\n").strip()))
        return cls(np.array(strings, dtype=object), width or DEFAULT_TEXT_BYTES)

    def __len__(self) -> int:
        return len(self.strings)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, strings=self.strings[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.width

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8

    @property
    def checksum(self) -> int:
        return zlib.crc32("\0".join(self.strings).encode(errors="replace"))

    def count_cut(self) -> int:
        return sum(len(text.encode(errors="replace")) > self.width for text in self.strings)

    def read_batches(self, batches: Sequence[np.ndarray]) -> Iterator[Tensor]:
        return (rows_of_texts(self.strings[rows].tolist(), self.width) for rows in batches)
