"""From a table's columns to inputs, targets and tasks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sequoia_like.core.errors import NoEffect, UserError, suggest, warn
from sequoia_like.settings.sl.data import LabelledData, Part, check_memory
from sequoia_like.settings.sl.options import TABLE_OPTIONS, SLOptions
from sequoia_like.settings.sl.preparation import Preparation
from sequoia_like.settings.sl.readers.columns import MOST_UNDECLARED_CLASSES, Columns
from sequoia_like.settings.sl.readers.table_files import Cells, read_cells, require_columns
from sequoia_like.settings.sl.scaling import categories_of, scaled_like
from sequoia_like.settings.sl.texts import Texts

_FAR_OUT = 100


def _is_like_an_id(texts: np.ndarray) -> bool:
    return len(np.unique(texts)) > max(MOST_UNDECLARED_CLASSES, len(texts) / 2)


def _names(columns: Columns, name: str, setting: SLOptions) -> np.ndarray:
    is_text = name in setting.categorical_columns
    return columns.read(name, as_text=True) if is_text else columns.names_in(name)


def _targets(columns: Columns, setting: SLOptions, path: Path) -> np.ndarray:
    name, wanted = setting.target, setting.target_type
    assert name is not None
    is_open = wanted != "classification" and name not in setting.categorical_columns

    def quantities() -> np.ndarray:
        return columns.numbers(name, "set target_type to classification")[:, None].astype(
            np.float32
        )

    if is_open and wanted == "regression" and columns.is_numeric(name):
        return quantities()
    y = _names(columns, name, setting)
    count = len(np.unique(y))
    if y.dtype.kind == "f":
        y = quantities() if is_open else columns.read(name, as_text=True)
    elif is_open and y.dtype.kind == "U" and columns.could_be_quantities(name):
        typed, y = y, quantities()
        if count <= MOST_UNDECLARED_CLASSES or (y % 1 == 0).all():
            raise UserError(
                f"The column {name!r} of {path} could hold numbers or the names of classes: "
                f"{', '.join(np.unique(typed)[:6])}. Set target_type to classification or "
                "regression."
            )
    elif is_open and columns.is_numeric(name) and count > MOST_UNDECLARED_CLASSES:
        raise UserError(
            f"The column {name!r} of {path} has {count} different whole numbers. "
            "Set target_type to classification or regression."
        )
    if y.dtype.kind == "U" and _is_like_an_id(y):
        raise UserError(
            f"The column {name!r} of {path} has another text in most rows, such as "
            f"{str(y[0])!r}. For regression, give plain numbers."
        )
    return y


def encoded_like(
    files: Sequence[Cells], features: Sequence[dict[str, Any]], ignores_unknown: bool
) -> Tensor:
    """A further table's inputs, as an earlier run made and scaled its own."""
    wanted, inputs = categories_of(features), []
    require_columns(files[0].path, files[0].columns, wanted)
    columns = Columns(files, [name for name in files[0].columns if wanted.get(name) != []])
    for name, categories in wanted.items():
        if not categories:
            inputs.append(columns.numbers(name, "drop the row")[:, None])
            continue
        values = columns.read(name, as_text=True)
        inputs.append(values[:, None] == np.array(categories))
        if (is_unknown := np.isin(values, categories, invert=True)).any():
            first = str(values[is_unknown][0])
            if not ignores_unknown:
                hint = suggest(first, categories, listed=len(categories) <= 20)
                hint += " To give it no input, set unknown_categories to ignore."
                columns.refuse(name, is_unknown, f"is a category that training never saw. {hint}")
            warn(f"The model has no input for new categories of {name!r}, such as {first!r}.")
    x = scaled_like(torch.from_numpy(np.concatenate(inputs, 1, dtype=np.float64)), features)
    for place in (x.abs().median(0).values > _FAR_OUT).nonzero()[:, 0].tolist():
        warn(
            f"Most values of {features[place]['column']!r} lie over {_FAR_OUT} standard deviations "
            "from those of training. They may be in another unit."
        )
    return x


def _options_like(like: Preparation, setting: SLOptions, cells: Cells) -> SLOptions:
    """A later table need have only the target, and the columns that the model reads."""
    has_names = any(isinstance(label, str) for label in like.labels or ())
    named = {*setting.categorical_columns} & {setting.task_column}
    return replace(
        setting,
        task_column=setting.task_column if setting.task_column in cells.columns else None,
        ignore_columns=(),
        categorical_columns=(*named & {*cells.columns}, *[str(setting.target)] * has_names),
    )


def load_tables(
    paths: Sequence[Path], setting: SLOptions, like: Preparation | None = None
) -> LabelledData:
    """One table, or a training and a test table."""
    files = [read_cells(path, setting) for path in paths]
    if like is not None:
        setting = _options_like(like, setting, files[0])
    not_numbers = (*setting.ignore_columns, *setting.categorical_columns, setting.text_column or "")
    columns, path = Columns(files, not_numbers), paths[0]
    roles = [
        setting.target,
        *([setting.task_column] if setting.task_column else []),
        *([setting.text_column] if setting.text_column else []),
        *setting.ignore_columns,
    ]
    require_columns(path, columns.names, (*roles, *setting.categorical_columns))
    for name in (*roles, *setting.categorical_columns):
        if roles.count(name) > 1 or (
            name in setting.ignore_columns and name in setting.categorical_columns
        ):
            raise UserError(f"The column {name!r} is given two roles.")
    x: Tensor | Texts
    features: list[dict[str, Any]] | None
    y = _targets(columns, setting, path)
    tasks = _names(columns, setting.task_column, setting) if setting.task_column else None

    if like is not None and like.features is not None:
        x, features = encoded_like(files, like.features, ignores_unknown=True), like.features
    elif setting.text_column is None:
        x, features = _encoded(columns, roles, setting, path)
    else:
        x, features = _texts(columns, setting), None
    rows = np.concatenate([file.row_numbers for file in files])
    whole, count = Part(x, y, tasks, rows), len(files[0].row_numbers)
    train, test = (whole[:count], whole[count:]) if len(files) > 1 else (whole, None)
    is_text = any(file.path.suffix.lower() != ".parquet" for file in files)
    used = (*TABLE_OPTIONS, "encoding") if is_text else TABLE_OPTIONS
    return LabelledData(train, test, features=features, options_used=used, owns_inputs=True)


def _texts(columns: Columns, setting: SLOptions) -> Texts:
    name, target = setting.text_column, setting.target
    assert name is not None and target is not None
    if unused := {*setting.categorical_columns} - {target, setting.task_column}:
        raise NoEffect("categorical_columns", f"on {min(unused)!r}, since only the text is read")
    return Texts.checked(name, columns.sentences(name, target), setting.max_text_bytes)


def _encoded(
    columns: Columns, roles: Sequence[str | None], setting: SLOptions, path: Path
) -> tuple[Tensor | Texts, list[dict[str, Any]] | None]:
    """The columns that have no other role, with categories one-hot, and what each input is."""
    features: list[dict[str, Any]] = []
    inputs = []
    for name in (name for name in columns.names if name not in roles):
        values = columns.read(name, name in setting.categorical_columns)
        if values.dtype.kind == "f":
            if len(values) > 20 and (np.diff(values) == 1).all():
                warn(
                    f"The column {name!r} counts the rows, which can give the target away. See "
                    "ignore_columns."
                )
            features.append({"column": name})
            inputs.append(values[:, None])
            continue
        categories, codes = np.unique(values, return_inverse=True)
        if _is_like_an_id(values):
            raise UserError(
                f"The column {name!r} of {path} has {len(categories)} different texts in "
                f"{len(values)} rows, like a name or an id. List it in ignore_columns or, to learn "
                "from its words, name it with text_column."
            )
        features += [{"column": name, "category": category} for category in categories.tolist()]
        check_memory(
            f"{path}, one-hot up to the column {name!r},",
            8 * len(values) * len(features),
            setting.memory_limit_gb,
        )
        inputs.append(codes[:, None] == np.arange(len(categories)))
    if not inputs:
        raise UserError(f"{path} has no column left to learn from.")

    # Double precision until they are scaled: a timestamp would not survive single.
    return torch.from_numpy(np.concatenate(inputs, 1, dtype=np.float64)), features
