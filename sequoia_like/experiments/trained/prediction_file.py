"""Writing a model's predictions to a CSV file, as they are made."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sequoia_like.core.errors import UserError
from sequoia_like.core.files import atomic_write
from sequoia_like.core.spreadsheets import csv_lines, prediction_columns
from sequoia_like.experiments.trained.model import Answered, Model
from sequoia_like.settings.sl.readers.folders import is_image
from sequoia_like.settings.sl.unlabelled import Unlabelled


def _columns(model: Model, part: Answered, for_each_class: bool) -> dict[str, Any]:
    columns: dict[str, Any] = {"file" if isinstance(part.names[0], str) else "row": part.names}
    columns |= prediction_columns("prediction", part.predictions)
    if for_each_class:
        pairs = zip(model.labels or (), model.probabilities_of(part).T, strict=False)
        return columns | {f"probability of {label}": own for label, own in pairs}
    return columns | ({} if part.confidences is None else {"probability": part.confidences})


def write_predictions(
    model: Model,
    inputs: Sequence[Path],
    output: Path,
    task: int | None,
    for_each_class: bool,
    reader: Unlabelled,
) -> int:
    """Returns the number of samples. The file appears only when it is whole."""
    if output.suffix.lower() != ".csv" or output.resolve() in map(Path.resolve, inputs):
        raise UserError("The output must be a .csv file, and another one than the input.")
    if len(inputs) > 1 and not all(map(is_image, inputs)):
        raise UserError("Give one folder, table or array, or else any number of images.")
    count = 0
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty())
    with atomic_write(output) as file, progress:
        bar = progress.add_task("predicting", total=None)
        for part in model.answers(reader, inputs if len(inputs) > 1 else inputs[0], task):
            own = _columns(model, part, for_each_class)
            file.write(csv_lines([*([] if count else [own]), *zip(*own.values(), strict=True)]))
            count += len(part.names)
            progress.update(bar, completed=count, total=reader.count)
    return count
