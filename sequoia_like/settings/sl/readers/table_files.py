"""CSV, TSV, JSON Lines and Parquet files, as columns of text."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from charset_normalizer import CharsetMatch, from_bytes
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
    categorical: tuple[str, ...] = ()


@contextmanager
def reading(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise UserError(f"Cannot read {path}, which may be cut short: {error}") from error


def require_columns(path: Path, names: Collection[str], wanted: Iterable[str | None]) -> None:
    for name in wanted:
        if name not in names:
            raise _no_target(path, name, list(names))


def read_cells(path: Path, setting: SLOptions) -> Cells:
    target, suffix = setting.target, path.suffix.lower()
    delimiter, categorical = None, []
    with reading(path):
        if suffix == ".parquet":
            table = _read_parquet(path, setting)
            names, numbers = table.column_names, np.arange(1, len(table) + 1)
            categorical = [c.name for c in table.schema if pa.types.is_dictionary(c.type)]
            # As text, one set of rules serves all kinds of file.
            columns = [column.cast(pa.string()) for column in table.columns]
        else:
            check_memory(path, path.stat().st_size, setting.memory_limit_gb)
            text = _read_text(path, setting.encoding)
            if suffix in JSON_SUFFIXES:
                names, columns, numbers = parse_json(path, text, partial(_is_ignored, setting))
            else:
                lines = io.StringIO(text, newline=None)
                number, names, delimiter = find_header(path, lines, [target], fewest_cells=2)
                columns, numbers = parse_rows(path, lines.read(), number, names, delimiter)
    require_columns(path, names, [target])
    cells = cells_of(path, names, columns, numbers, delimiter, setting.text_column is not None)
    if not len(cells.row_numbers):
        raise UserError(f"{path} has no rows below its header.")
    return replace(cells, categorical=tuple(categorical))


def cells_of(
    path: Path,
    names: list[str],
    columns: list[Any],
    numbers: np.ndarray,
    delimiter: str | None = None,
    has_spare_columns: bool = False,
    keeps_blank_rows: bool = False,
) -> Cells:
    """`has_spare_columns` says that only columns which are asked for by name will be read."""
    columns = [compute.utf8_trim_whitespace(column.fill_null("")) for column in columns]
    filled = [compute.not_equal(column, "").to_numpy() for column in columns]
    kept, named = np.any(filled, axis=0) | keeps_blank_rows, {}
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        column = column.filter(pa.array(kept))
        if name in named:
            raise UserError(f"{path} has two columns named {name!r}.")
        if name and not re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", name):
            named[name] = column
        elif filled[position].any() and not (has_spare_columns or _is_row_index(column)):
            raise UserError(f"Column {position + 1} of {path} has values but no name.")
    return Cells(path, named, numbers[kept], delimiter)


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


def _is_ignored(setting: SLOptions, name: str) -> bool:
    roles = (setting.text_column, setting.target, setting.task_column)
    return name not in roles and (name in setting.ignore_columns or setting.text_column is not None)


def _json_records(path: Path, text: str, before: int) -> dict[int, Any]:
    """By the line's number or, in one array, the record's. Numbers stay as they were typed."""
    is_array, records = text.lstrip().startswith("["), {}
    for number, line in enumerate(
        [text] if is_array else io.StringIO(text, newline=None), before + 1
    ):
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


def parse_json(
    path: Path, text: str, is_ignored: Callable[[str], bool], lines_before: int = 0
) -> tuple[list[str], list[Any], np.ndarray]:
    if not (records := _json_records(path, text, lines_before)):
        raise UserError(f"{path} is empty.")
    for number, record in records.items():
        if not isinstance(record, dict):
            raise UserError(f'Row {number} of {path} is no object, such as {{"label": 1, …}}.')

    def cell(number: int, name: str) -> str:
        value = None if is_ignored(name) else records[number].get(name)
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
        if _is_ignored(setting, name):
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
    return str(decoded(path, path.read_bytes()))


def decoded(path: Path, content: bytes) -> CharsetMatch:
    # With no sample of the text to judge by its looks, the first encoding that fits is taken.
    match = from_bytes(
        content,
        steps=1,
        chunk_size=0,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise UserError(
            f"{path} is not text in a usual encoding. Save it in UTF-8, or set encoding."
        )
    return match


def parse_rows(
    path: Path, text: str, number: int, names: list[str], delimiter: str
) -> tuple[list[Any], np.ndarray]:
    """The columns and the rows' numbers. `number` is that of the row before the text."""
    skipped = []

    def on_ragged_row(row: Any) -> str:
        skipped.append(row)
        return "skip"

    keys = [str(position) for position in range(len(names))]
    table = arrow_csv.read_csv(
        io.BytesIO((text + "\n\n").encode()),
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
    return table.columns, number + numbers


def find_header(
    path: Path, lines: Iterator[str], wanted: Collection[Any], fewest_cells: int = 1
) -> tuple[int, list[str], str]:
    """The header is the first row that has all the `wanted` names among its cells."""
    widest: list[str] = []
    for number, line in zip(range(1, _MOST_LINES_ABOVE_HEADER + 1), lines, strict=False):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if {*wanted} <= {*cells} and sum(map(bool, cells)) >= fewest_cells:
                return number, cells, delimiter
            widest = max(widest, list(filter(None, cells)), key=len)
    if not widest:
        raise UserError(f"{path} is empty.")
    if len(widest) < fewest_cells:
        raise UserError(
            f"{path} has no row with several cells, separated by commas, semicolons, tabs or bars."
        )
    raise _no_target(path, min(wanted, key=widest.count), widest)
