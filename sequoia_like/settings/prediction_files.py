"""What `save_predictions` writes: a CSV file for each row of the transfer matrix."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sequoia_like.core.files import atomic_write, writing
from sequoia_like.core.spreadsheets import csv_lines

FOLDER = "predictions"


def save_predictions(directory: Path, row: int, columns: Mapping[str, Sequence[Any]]) -> None:
    with writing(folder := directory / FOLDER):
        folder.mkdir(exist_ok=True)
    with atomic_write(folder / f"row_{row:03}.csv") as file:
        file.write(csv_lines([list(columns), *zip(*columns.values(), strict=True)]))
