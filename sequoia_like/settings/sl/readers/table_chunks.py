"""A table without labels, so many rows at a time: its size is then no matter."""

import codecs
import itertools
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl.options import JSON_SUFFIXES
from sequoia_like.settings.sl.readers import table_files
from sequoia_like.settings.sl.readers.table_files import Cells

ROWS_AT_ONCE = 10_000
_BYTES_FOR_ENCODING = 2**22


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    if encoding is None:
        with path.open("rb") as file:
            # Up to a line's end, so that no character is cut in two.
            start = file.read(_BYTES_FOR_ENCODING) + file.readline()
            # In UTF-16, the end of a line has a second byte.
            start += file.read(len(start) % 2 * start.startswith(codecs.BOM_UTF16_LE))
        encoding = table_files.decoded(path, start).encoding
    try:
        with path.open(encoding=encoding) as text:
            yield text.readline().removeprefix("\ufeff")
            yield from text
    except UnicodeError as error:
        raise UserError(f"{path} is not in the encoding {encoding}. Set encoding.") from error


def _runs_of(lines: Iterable[str], has_quotes: bool) -> Iterator[list[str]]:
    run, is_in_quotes = list[str](), False
    for line in lines:
        run.append(line)
        is_in_quotes ^= has_quotes and line.count('"') % 2 == 1
        if len(run) >= ROWS_AT_ONCE and not is_in_quotes:
            yield run
            run = []
    yield from [run] if run else []


def _delimited(path: Path, wanted: Collection[str], encoding: str | None) -> Iterator[Cells]:
    lines = _lines(path, encoding)
    number, names, delimiter = table_files.find_header(path, lines, wanted)
    for run in _runs_of(lines, has_quotes=True):
        text = "".join(run).removesuffix("\n")
        columns, numbers = table_files.parse_rows(path, text, number, names, delimiter)
        # The last row is the blank one that the parser adds.
        number = int(numbers[-1]) - 1
        yield table_files.cells_of(path, names, columns, numbers, delimiter, has_spare_columns=True)


def _json(path: Path, wanted: Collection[str], encoding: str | None) -> Iterator[Cells]:
    lines, before = _lines(path, encoding), 0
    first = next(lines)
    is_array, lines = first.lstrip().startswith("["), itertools.chain([first], lines)
    for run in [list(lines)] if is_array else _runs_of(lines, has_quotes=False):
        if (text := "".join(run)).strip():
            found = table_files.parse_json(path, text, lambda name: name not in wanted, before)
            yield table_files.cells_of(path, *found, has_spare_columns=True)
        before += len(run)


def _of_arrow(name: Path, batches: Iterable[Any]) -> Iterator[Cells]:
    before = 0
    for table in (pa.Table.from_batches([batch]) for batch in batches):
        columns = [column.cast(pa.string()) for column in table.columns]
        numbers = np.arange(before, before := before + len(table)) + 1
        yield table_files.cells_of(
            name, table.column_names, columns, numbers, keeps_blank_rows=True
        )


def _named(name: Path, found: Iterable[Any], wanted: Collection[str]) -> list[Any]:
    """The columns that are wanted, as the table has them."""
    own = {str(column).strip(): column for column in found}
    table_files.require_columns(name, own, wanted)
    return [own[column] for column in wanted]


def _chunks(table: Any, wanted: Collection[str], encoding: str | None) -> Iterator[Cells]:
    if not isinstance(table, Path):
        name = Path("DataFrame")
        own = table[_named(name, table.columns, wanted)].set_axis(list(wanted), axis=1)
        arrow = pa.Table.from_pandas(own, preserve_index=False)
        yield from _of_arrow(name, arrow.to_batches(ROWS_AT_ONCE))
    elif table.suffix.lower() == ".parquet":
        with parquet.ParquetFile(table) as file:
            names = _named(table, file.schema_arrow.names, wanted)
            yield from _of_arrow(table, file.iter_batches(ROWS_AT_ONCE, columns=names))
    else:
        read = _json if table.suffix.lower() in JSON_SUFFIXES else _delimited
        yield from read(table, wanted, encoding)


def table_chunks(table: Any, wanted: Collection[str], encoding: str | None) -> Iterator[Cells]:
    """Of a file or a DataFrame that has the `wanted` columns."""
    with table_files.reading(table if isinstance(table, Path) else "the DataFrame"):
        for cells in _chunks(table, wanted, encoding):
            if len(cells.row_numbers):
                table_files.require_columns(cells.path, cells.columns, wanted)
                yield cells
