"""Finding the test samples of earlier runs' tasks again, if need be without their training data."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl.data import LabelledData, LazyInputs, Part, row_checksums
from sequoia_like.settings.sl.datasets import dataset_path, load_dataset, read_dataset
from sequoia_like.settings.sl.domains import JoinedInputs
from sequoia_like.settings.sl.options import TABLE_SUFFIXES, SLOptions
from sequoia_like.settings.sl.preparation import Preparation
from sequoia_like.settings.sl.readers.folders import HELD_OUT, visible
from sequoia_like.settings.sl.readers.idx import load_idx_test_set
from sequoia_like.settings.sl.sample_format import SampleFormat
from sequoia_like.settings.sl.task_order import task_names


def in_format(data: LabelledData, part: Part, preparation: Preparation) -> LazyInputs | Any:
    """The part's inputs, as the first run held its own."""
    wanted, own = preparation.format, SampleFormat.of(data)
    assert wanted is not None
    if (data.is_text, data.fields) != (preparation.is_text, preparation.fields):
        raise UserError(
            "The data's inputs are of another kind than the run's. Dicts must have the same keys "
            "and shapes, so pad tokens to the run's length."
        )
    if (data.features is None) != (preparation.features is None):
        raise UserError("Only one of the data and the run's own data is a table.")
    if own.has_pixels != wanted.has_pixels:
        kinds = ("floats", "bytes") if own.has_pixels else ("bytes", "floats")
        raise UserError("The run was trained on {}, but the data has {}.".format(*kinds))
    wanted.check_takes(own.shape)
    # Neither 16-bit files nor arrays say what a full pixel is, and the run's data has settled that.
    x = data.train.x
    is_as_dim = own.dtype == torch.uint16 or (
        isinstance(x, Tensor) and own.scale > wanted.scale >= x.max()
    )
    own = replace(own, scale=wanted.scale) if own.dtype == wanted.dtype and is_as_dim else own
    if own == wanted:
        return part.x
    rows = np.arange(len(part.y))
    return JoinedInputs([part.x], [own], wanted, np.stack([0 * rows, rows], 1))


def class_numbers(y: np.ndarray, labels: Sequence[Any]) -> np.ndarray:
    """-1 for an unknown label. They go by their spelling, so 3 and "3" are one class."""
    own = {str(label): number for number, label in enumerate(labels)}
    # macOS stores a letter and its accent apart.
    number_of = {
        normalize(form, name): n for form in ("NFC", "NFD") for name, n in own.items()
    } | own
    present, inverse = np.unique(y, return_inverse=True)
    return np.array([number_of.get(str(label), -1) for label in present.tolist()])[inverse]


@dataclass(frozen=True)
class TestSet:
    x: Any
    # Numbers of classes, or targets.
    y: np.ndarray
    # For each task that it serves, its rows.
    rows: dict[int, np.ndarray]
    names: np.ndarray | None

    def checksums(self) -> dict[int, np.ndarray]:
        of_rows = row_checksums(self.x, self.y)
        return {task: of_rows[rows] for task, rows in self.rows.items()}


def _readings(
    setting: SLOptions, data_dir: Path, like: Preparation
) -> Iterator[tuple[LabelledData, Part]]:
    """What may be the test set: first by itself, which spares reading the training set."""
    folder = dataset_path(setting.dataset)
    for path in visible(folder) if folder is not None and folder.is_dir() else ():
        is_table = path.suffix.lower() in TABLE_SUFFIXES and path.stem.lower() == "test"
        with suppress(UserError):
            if is_table or (path.is_dir() and path.name.lower() in HELD_OUT):
                data = read_dataset(path, setting, data_dir, like)
                yield data, data.train
    with suppress(UserError):
        if folder is not None and folder.is_dir():
            data = load_idx_test_set(folder)
            yield data, data.train
    with suppress(UserError):
        data = load_dataset(setting, data_dir, like, may_be_unused=vars(setting))
        assert data.test is not None
        yield data, data.test


def find_test_sets(
    setting: SLOptions,
    wanted: dict[int, tuple[dict[str, Any], int | None]],
    like: Preparation,
    data_dir: Path,
) -> Iterator[TestSet]:
    """`wanted` has each task's description and checksum. Those that are found are taken from it."""
    if setting.domains and not setting.test_tasks and not setting.shared_test_set:
        for domain in setting.domains:
            alone = replace(setting, domains=(), dataset=domain)
            yield from find_test_sets(alone, wanted, like, data_dir)
        return
    for data, part in _readings(setting, data_dir, like):
        with suppress(UserError):
            x = in_format(data, part, like)
            y = part.y if like.labels is None else class_numbers(part.y, like.labels)
            checksums, found = row_checksums(x, y), {}
            for task, (about, checksum) in wanted.items():
                in_task = np.ones(len(y), dtype=bool)
                if "name" in about and part.tasks is not None and not setting.shared_test_set:
                    in_task = task_names(part.tasks).astype(str) == str(about["name"])
                masks = [in_task]
                if like.labels is not None:
                    classes = class_numbers(np.array(about["classes"], str), like.labels)
                    # Its test samples may also have classes that only other tasks train on.
                    masks = [in_task & np.isin(y, classes), in_task & (y >= 0)]
                for is_own in masks:
                    is_same = checksum in (None, checksums[is_own].sum())
                    if is_same and is_own.sum() == about["scored_samples"]:
                        found[task] = np.flatnonzero(is_own)
                        break
            for task in found:
                del wanted[task]
            if found:
                yield TestSet(x, y, found, part.names)
                return
