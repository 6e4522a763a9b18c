"""From the `dataset` option to checked data with a test split."""

import os
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.core.user_code import call_factory, look_up
from sequoia_like.settings.sl.data import LabelledData, Part
from sequoia_like.settings.sl.domains import join_domains
from sequoia_like.settings.sl.fields import EXACT_IN_FLOAT32
from sequoia_like.settings.sl.held_out import with_checked_tasks, with_test_split, with_test_tasks
from sequoia_like.settings.sl.options import TABLE_OPTIONS, TABLE_SUFFIXES, SLOptions
from sequoia_like.settings.sl.preparation import Preparation
from sequoia_like.settings.sl.readers import from_continuum
from sequoia_like.settings.sl.readers.folders import image_folders, visible
from sequoia_like.settings.sl.readers.idx import load_idx_folder
from sequoia_like.settings.sl.readers.items import holds_records, load_items, splits_of
from sequoia_like.settings.sl.readers.named import NAMED
from sequoia_like.settings.sl.readers.npz import load_npz
from sequoia_like.settings.sl.readers.samples import load_samples
from sequoia_like.settings.sl.texts import Texts

# Options that only some data has a use for, and which data that is.
_ONLY_FOR = {
    **dict.fromkeys(TABLE_OPTIONS, "a table"),
    **dict.fromkeys(("test_fraction", "split_seed"), "data without a test split or test_tasks"),
    "encoding": "a table in a text file",
    "max_text_bytes": "text",
    "image_size": "image files, or domains of images",
    "folder_layout": "an image folder",
    **dict.fromkeys(("num_workers", "skip_broken_images"), "image files or a Dataset"),
}


def dataset_path(dataset: Any) -> Path | None:
    """Where the data lies, if `dataset` names a file or a folder."""
    is_path = isinstance(dataset, os.PathLike) or (
        isinstance(dataset, str) and dataset not in NAMED
    )
    return (
        Path(dataset).expanduser().absolute()
        if is_path and Path(dataset).expanduser().exists()
        else None
    )


def read_dataset(
    dataset: Any, setting: SLOptions, data_dir: Path, like: Preparation | None = None
) -> LabelledData:
    """A table is encoded and scaled `like` an earlier run's, if that is given."""
    return _with_target_type(_read(dataset, setting, data_dir, like), setting.target_type)


def load_dataset(
    setting: SLOptions,
    data_dir: Path,
    like: Preparation | None = None,
    may_be_unused: Container[str] = (),
) -> LabelledData:
    def read(dataset: Any) -> LabelledData:
        data = read_dataset(dataset, setting, data_dir, like)
        return data if setting.test_tasks else with_test_split(data, setting)

    if setting.domains:
        domains = zip(_domain_names(setting.domains), map(read, setting.domains), strict=True)
        data = join_domains(dict(domains), setting)
    else:
        data = read(setting.dataset)
    used = (*data.options_used, *(["max_text_bytes"] if data.is_text else []))
    for option, kind in _ONLY_FOR.items():
        value = getattr(setting, option)
        is_set = value not in (None, ()) and value is not False
        if is_set and option not in used and option not in may_be_unused:
            raise UserError(f"{option} has no effect on this dataset: it is for {kind}.")
    return (with_test_tasks if setting.test_tasks else with_checked_tasks)(data, setting)


def _domain_names(domains: Sequence[Any]) -> list[str]:
    """Their own names if those tell them apart, and otherwise their positions."""
    positions = [str(position) for position in range(len(domains))]
    names = [
        (dataset_path(each) or Path(each)).name if isinstance(each, str | os.PathLike) else position
        for each, position in zip(domains, positions, strict=True)
    ]
    return names if len(set(names)) == len(names) else positions


def _with_target_type(data: LabelledData, wanted: str | None) -> LabelledData:
    if wanted is None or (wanted == "regression") == data.is_regression:
        return data

    def converted(part: Part) -> Part:
        if wanted == "regression" and part.y.dtype.kind in "biu":
            return replace(part, y=part.y.astype(np.float32)[:, None])
        if wanted == "classification" and part.y.shape[1] == 1 and (part.y % 1 == 0).all():
            if np.abs(part.y).max() >= EXACT_IN_FLOAT32:
                raise UserError(
                    "Classes as large as these cannot be told apart as floats. Give them as "
                    "integers or text."
                )
            return replace(part, y=part.y[:, 0].astype(np.int64))
        raise UserError(
            f"target_type {wanted} does not suit targets such as {np.unique(part.y)[:3].tolist()}."
        )

    return replace(
        data, train=converted(data.train), test=None if data.test is None else converted(data.test)
    )


def _are_texts(x: Any) -> bool:
    """Numbers in quotes are numbers."""
    is_column = isinstance(x, Sequence) or getattr(x, "ndim", None) == 1
    if not is_column or isinstance(x, str) or not isinstance(next(iter(x), None), str):
        return False
    try:
        for value in x:
            float(value)
    except (TypeError, ValueError):
        return True
    return False


def _read(
    dataset: Any, setting: SLOptions, data_dir: Path, like: Preparation | None
) -> LabelledData:
    if (path := dataset_path(dataset)) is not None:
        return _read_path(path, setting, like)
    if isinstance(dataset, str | os.PathLike):
        name = os.fspath(dataset)
        if name in NAMED:
            return NAMED[name](data_dir)
        if name.startswith(from_continuum.PREFIX):
            dataset = from_continuum.from_catalogue(
                name.removeprefix(from_continuum.PREFIX), data_dir
            )
        elif all(part.replace(".", "").isidentifier() for part in name.partition(":")[::2]):
            dataset = look_up("dataset", name, {})
        else:
            hint = "" if Path(name).suffix or os.sep in name else suggest(name, NAMED)
            raise UserError(
                f"The dataset {name!r} is no file, folder or built-in name. {hint}".strip()
            )
    if callable(dataset):
        dataset = call_factory("dataset", dataset)
    if isinstance(dataset, Mapping):
        dataset = splits_of(dataset)
    is_several = isinstance(dataset, tuple | list) and not holds_records(dataset)
    given = list(dataset) if is_several else [dataset]
    given = [
        from_continuum.as_torch_dataset(item) if from_continuum.is_continuum(item) else item
        for item in given
    ]
    if len(given) in (1, 2) and all(isinstance(x, Dataset) or holds_records(x) for x in given):
        return load_items(given, setting)
    for place in (0, 2) if len(given) == 4 else (0,):
        if given and _are_texts(given[place]):
            given[place] = Texts.checked("x", given[place], setting.max_text_bytes)
    if len(given) == 4:
        return LabelledData.from_arrays(*given)
    if len(given) in (2, 3):
        return LabelledData(Part.checked("", *given))
    raise UserError(
        "dataset must be a name, a path, a Dataset or a pair of them, "
        "(x, y), (x, y, task) or (x_train, y_train, x_test, y_test)."
    )


def _read_path(path: Path, setting: SLOptions, like: Preparation | None) -> LabelledData:
    tables = [path]
    if path.is_dir():
        files = [file for file in visible(path) if file.is_file()]
        if any(re.search(r"idx\d", file.name.lower()) for file in files):
            return load_idx_folder(path, setting.memory_limit_gb)
        tables = [
            file
            for stem in ("train", "test")
            for file in files
            if file.stem.lower() == stem and file.suffix.lower() in TABLE_SUFFIXES
        ]
        has_folders = len(files) < len(visible(path))
        if [file.stem.lower() for file in tables] != ["train", "test"] or (
            has_folders and setting.target is None
        ):
            data = load_samples(image_folders(path, setting.folder_layout), setting)
            return replace(data, options_used=(*data.options_used, "folder_layout"))
    elif path.suffix.lower() == ".npz":
        return load_npz(path, setting.memory_limit_gb)
    elif path.suffix.lower() not in TABLE_SUFFIXES:
        raise UserError(
            f"Cannot read {path}. Give a folder, or a file ending in .npz, "
            f"{', '.join(TABLE_SUFFIXES)}."
        )
    from sequoia_like.settings.sl.readers.tables import load_tables

    return load_tables(tables, setting, like)
