"""Reading a column of text as numbers or as categories, and refusing to guess between them."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import compute

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl.readers.table_files import Cells

_NUMBER = r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?"
# Numbers dressed with separators, units or accountants' signs; dates and times too.
_NUMBER_LIKE = r"[^\pL\d]*\d[^\pL]*\pL{0,4}"
_MISSING = r"(?i)|[+-]?(nan|inf|infinity)|n/?a|null|[-?.–—]|#.*[!?a]"
_COULD_BE_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"


def _matches(column: Any, pattern: str) -> np.ndarray:
    return compute.match_substring_regex(column, f"^(?:{pattern})$").to_numpy()


class Columns:
    """The rows of one or more files that have the same columns."""

    def __init__(self, files: Sequence[Cells], not_numbers: Sequence[str]) -> None:
        self._files = files
        self.names = list(files[0].columns)
        for other in files[1:]:
            if differing := sorted({*self.names} ^ {*other.columns}):
                raise UserError(
                    f"Only one of {files[0].path} and {other.path} has the columns {differing}."
                )
        self.rows = sum(len(file.row_numbers) for file in files)
        # Whether some value shows beyond doubt that this table writes 1.5 as 1,5.
        self._has_decimal_commas = any(
            _matches(column, _NUMBER).all()
            and (_matches(column, ".*,.*") & ~_matches(column, _COULD_BE_THOUSANDS)).any()
            for column in (self._text(name) for name in self.names if name not in not_numbers)
        )

    def _text(self, name: str) -> Any:
        return pa.chunked_array(
            [chunk for file in self._files for chunk in file.columns[name].chunks]
        )

    def _refuse(self, name: str, faulty: np.ndarray, fault: str) -> NoReturn:
        index = int(faulty.argmax())
        value = self._text(name)[index].as_py()
        for file in self._files:
            if index < len(file.row_numbers):
                break
            index -= len(file.row_numbers)
        raise UserError(
            f"{file.path}, row {file.row_numbers[index]}, column {name!r}: {value!r} {fault}"
        )

    def read(self, name: str, as_text: bool = False) -> np.ndarray:
        """Floats, or text where the column holds categories."""
        text = self._text(name)
        is_number, is_missing = _matches(text, _NUMBER), _matches(text, _MISSING)
        looks_numeric = (is_number | _matches(text, _NUMBER_LIKE))[~is_missing]
        is_text = len(looks_numeric) and looks_numeric.mean() < 0.5
        if is_missing.any() and not as_text:
            keep = (
                " To keep it as a category, list the column in categorical_columns."
                if is_text
                else ""
            )
            self._refuse(
                name, is_missing, f"is missing, NaN or infinite. Fill it in, or drop the row.{keep}"
            )
        if as_text or is_text:
            return self._categories(name, text)
        if not is_number.all():
            self._refuse(
                name,
                ~is_number,
                "is not a plain number. Correct it, or list the column in categorical_columns or "
                "ignore_columns.",
            )
        has_comma, has_point = _matches(text, ".*,.*"), _matches(text, r".*\..*")
        if self._has_decimal_commas and has_point.any():
            self._refuse(
                name,
                has_point,
                "has a point, in a table with decimal commas. Use one or the other.",
            )
        if not self._has_decimal_commas and has_comma.any():
            self._refuse(
                name,
                has_comma,
                "could be a decimal or thousands. Use decimal points and no separators.",
            )
        # Where semicolons separate cells, a point often separates thousands.
        has_semicolons = any(file.delimiter == ";" for file in self._files)
        if (
            has_semicolons
            and has_point.any()
            and _matches(text, r"[+-]?(0|[1-9]\d{0,2}(\.\d{3})?)").all()
        ):
            self._refuse(
                name,
                has_point,
                "could be a decimal or thousands. Save the table with commas between cells, and "
                "no separators.",
            )
        numbers = compute.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
        if (too_large := np.abs(numbers) > np.finfo(np.float32).max).any():
            self._refuse(name, too_large, "is too large.")
        return numbers

    def _categories(self, name: str, text: Any) -> np.ndarray:
        if (is_empty := _matches(text, "")).any():
            self._refuse(name, is_empty, "is missing. Fill it in, or drop the row.")
        if (is_header := compute.equal(text, name).to_numpy()).sum() == 1:
            self._refuse(name, is_header, "repeats the header.")
        values = compute.utf8_normalize(text, "NFC").to_numpy().astype(str)
        spellings: dict[str, str] = {}
        distinct, counts = np.unique(values, return_counts=True)
        for value in distinct[np.argsort(-counts)].tolist():
            usual = spellings.setdefault(" ".join(value.casefold().rstrip(".").split()), value)
            # Single letters are often codes in which case matters.
            if usual != value and len(value) > 1:
                self._refuse(name, values == value, f"is also spelt {usual!r}. Use one spelling.")
        return values
