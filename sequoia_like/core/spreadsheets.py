"""CSV files in which no name is read as a formula."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(map(_as_text, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    names = list({name: None for record in records for name in record})
    return csv_lines([names, *(map(record.get, names) for record in records)]).decode()


def prediction_columns(title: str, values: Any) -> dict[str, Any]:
    """An array has a column for each of its targets."""
    if values.ndim == 1 or values.shape[1] == 1:
        return {title: values.reshape(-1)}
    return {f"{title} {number}": own for number, own in enumerate(values.T)}
