"""CSV, TSV, JSON Lines and Parquet files, as columns of text."""

import csv
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes
from pyarrow import compute, parquet
from pyarrow import csv as arrow_csv

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.settings.sl.data import check_memory
from sequoia_like.settings.sl.options import JSON_SUFFIXES, SLOptions

_DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 50


@dataclass(frozen=True)
class Cells:
    """Each column is an Arrow array of trimmed text, in which an empty cell is ""."""

    path: Path
    columns: dict[str, Any]
    # Each row's number, as a spreadsheet would show it.
    row_numbers: np.ndarray
    # None in Parquet and JSON.
    delimiter: str | None
    # The columns whose type in Parquet says that they are categorical.
    categorical: tuple[str, ...]


def read_cells(path: Path, setting: SLOptions) -> Cells:
    target, limit_gb = setting.target, setting.memory_limit_gb
    delimiter, categorical = None, []
    try:
        if path.suffix.lower() == ".parquet":
            table = _read_parquet(path, setting)
            names, numbers = table.column_names, np.arange(1, len(table) + 1)
            categorical = [c.name for c in table.schema if pa.types.is_dictionary(c.type)]
            # As text, one set of rules serves both kinds of file.
            columns = [column.cast(pa.string()) for column in table.columns]
        elif path.suffix.lower() in JSON_SUFFIXES:
            check_memory(path, path.stat().st_size, limit_gb)
            names, columns, numbers = _read_json(path, setting)
        else:
            check_memory(path, path.stat().st_size, limit_gb)
            names, columns, numbers, delimiter = _read_delimited(path, target, setting.encoding)
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise UserError(f"Cannot read {path}, which may be cut short: {error}") from error
    if target not in names:
        raise _no_target(path, target, names)
    columns = [compute.utf8_trim_whitespace(column.fill_null("")) for column in columns]
    filled = [compute.not_equal(column, "").to_numpy() for column in columns]
    kept = np.any(filled, axis=0)
    if not kept.any():
        raise UserError(f"{path} has no rows below its header.")
    named = {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        column = column.filter(pa.array(kept))
        if name in named:
            raise UserError(f"{path} has two columns named {name!r}.")
        if name and not re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", name):
            named[name] = column
        elif filled[position].any() and not (setting.text_column or _is_row_index(column)):
            raise UserError(f"Column {position + 1} of {path} has values but no name.")
    return Cells(path, named, numbers[kept], delimiter, tuple(categorical))


def _is_row_index(column: Any) -> bool:
    """pandas and R save their row numbers unasked. In a sorted table they give the class away."""
    is_whole = compute.all(compute.utf8_is_digit(column)).as_py()
    return is_whole and len(column.unique()) == len(column)


def _no_target(path: Path, target: str | None, names: list[str]) -> UserError:
    if target is None:
        return UserError(
            f"Name the column of {path} to predict with target. It has: {', '.join(names[:20])}."
        )
    return UserError(f"{path} has no column {target!r}. {suggest(target, names)}")


def _is_ignored(name: str, setting: SLOptions) -> bool:
    roles = (setting.text_column, setting.target, setting.task_column)
    return name not in roles and (name in setting.ignore_columns or setting.text_column is not None)


def _json_records(path: Path, text: str) -> dict[int, Any]:
    """By the line's number or, in one array, the record's. Numbers stay as they were typed."""
    is_array, records = text.lstrip().startswith("["), {}
    for number, line in enumerate([text] if is_array else io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                records[number] = json.loads(
                    line, parse_int=str, parse_float=str, parse_constant=str
                )
        except json.JSONDecodeError as error:
            raise UserError(
                f"Line {error.lineno if is_array else number} of {path} is not JSON: {error.msg}. "
                "The file may be cut short. It needs one object on each line, or one array of them."
            ) from error
    return dict(enumerate(records[1], 1)) if is_array else records


def _read_json(path: Path, setting: SLOptions) -> tuple[list[str], list[Any], np.ndarray]:
    if not (records := _json_records(path, _read_text(path, setting.encoding))):
        raise UserError(f"{path} is empty.")
    for number, record in records.items():
        if not isinstance(record, dict):
            raise UserError(f'Row {number} of {path} is no object, such as {{"label": 1, …}}.')

    def cell(number: int, name: str) -> str:
        value = None if _is_ignored(name, setting) else records[number].get(name)
        if isinstance(value, list | dict):
            raise UserError(
                f"{path}, row {number}, column {name!r} holds several values, not a number or a "
                "text. It needs one object on each line, or one array of them."
            )
        # JSON can hold half of an emoji, which UTF-8 cannot.
        return "" if value is None else str(value).encode(errors="replace").decode()

    names = list(dict.fromkeys(name for record in records.values() for name in record))
    columns = [pa.chunked_array([[cell(number, name) for number in records]]) for name in names]
    return names, columns, np.array(list(records))


def _read_parquet(path: Path, setting: SLOptions) -> Any:
    metadata = parquet.read_metadata(path)
    check_memory(path, 8 * metadata.num_rows * metadata.num_columns, setting.memory_limit_gb)
    table = parquet.read_table(path)
    for position, name in enumerate(table.column_names):
        if _is_ignored(name, setting):
            table = table.set_column(position, name, pa.nulls(len(table)))
    for field in table.schema:
        if pa.types.is_nested(field.type) or "binary" in str(field.type):
            raise UserError(
                f"The column {field.name!r} of {path} holds {field.type}, not numbers or text."
            )
    return table


def _read_text(path: Path, encoding: str | None) -> str:
    if encoding is not None:
        try:
            return path.read_bytes().decode(encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise UserError(f"{path} is not in the encoding {encoding}: {error}.") from error
    # With no sample of the text to judge by its looks, the first encoding that fits is taken.
    decoded = from_bytes(
        path.read_bytes(),
        steps=1,
        chunk_size=0,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if decoded is None:
        raise UserError(
            f"{path} is not text in a usual encoding. Save it in UTF-8, or set encoding."
        )
    return str(decoded)


def _read_delimited(
    path: Path, target: str | None, encoding: str | None
) -> tuple[list[str], list[Any], np.ndarray, str]:
    lines = io.StringIO(_read_text(path, encoding), newline=None)
    number, names, delimiter = _find_header(path, lines, target)
    skipped = []

    def on_ragged_row(row: Any) -> str:
        skipped.append(row)
        return "skip"

    keys = [str(position) for position in range(len(names))]
    table = arrow_csv.read_csv(
        io.BytesIO((lines.read() + "\n\n").encode()),
        arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**24),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged_row,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    for row in skipped:
        if row.text.replace(delimiter, "").strip():
            raise UserError(
                f"Row {number + row.number} of {path} has {row.actual_columns} cells, but the "
                "header has "
                f"{len(names)}: {row.text[:60]!r}. The file may be cut short, or have a note or "
                f"a stray {delimiter!r}."
            )
    numbers = np.setdiff1d(
        np.arange(1, len(table) + len(skipped) + 1), [row.number for row in skipped]
    )
    # The blank line added above makes a row of its own, unless a quote has swallowed it.
    if table.columns[-1][-1].as_py():
        raise UserError(
            f"Row {number + numbers[-1]} of {path} opens a quote that never closes. It may be "
            "cut short."
        )
    return names, table.columns, number + numbers, delimiter


def _find_header(path: Path, lines: io.StringIO, target: str | None) -> tuple[int, list[str], str]:
    """The header is the first row that has the target as a cell, among others."""
    widest: list[str] = []
    for number, line in zip(range(1, _MOST_LINES_ABOVE_HEADER + 1), lines, strict=False):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if target in cells and sum(map(bool, cells)) > 1:
                return number, cells, delimiter
            widest = max(widest, list(filter(None, cells)), key=len)
    if not widest:
        raise UserError(f"{path} is empty.")
    if len(widest) == 1:
        raise UserError(
            f"{path} has no row with several cells, separated by commas, semicolons, tabs or bars."
        )
    raise _no_target(path, target, widest)
