"""Reading a column of text as numbers, categories or names, and refusing to guess."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import compute

from sequoia_like.core.errors import UserError
from sequoia_like.settings.sl.readers.table_files import Cells

_NUMBER = r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?"
# Numbers dressed with separators, units or accountants' signs; dates and times too.
_NUMBER_LIKE = r"[^\pL\d]*\d[^\pL]*\pL{0,4}"
_CURRENCY = (
    r"\pL{0,3}\p{Sc}|USD|EUR|GBP|JPY|CHF|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|KRW|RUB|"
    r"ZAR|HKD|SGD|Rs\.?|kr\.?"
)
_MONEY = rf"[-+(]?({_CURRENCY})\pZ?[-+]?\d[^\pL]*\pL?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\.?"
_DATE = rf"\d{{4}}-\d\d-\d\dT\d.*|(\d\d?[-. ]+{_MONTH}|{_MONTH} \d\d?,?)[- ]\d{{2,4}}( .*)?"
# A number with words around it. A few of these are categories, such as "TLS 1.2" or "3 years".
_AMOUNT = r"\D*\d[\d,]*[.,]\d+(\D.*)?|[<>~≤≥+-]?\d+\pZ?\pL.*"
_MOST_AMOUNTS_AS_CATEGORIES = 12
# Numbers in a target are taken for classes up to this many different values.
MOST_UNDECLARED_CLASSES = 20
_MISSING = r"(?i)|[+-]?(nan|inf|infinity)|n/?a|null|[-?.–—]|#.*[!?a]"
_COULD_BE_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"


def _matches(column: Any, pattern: str) -> np.ndarray:
    return compute.match_substring_regex(column, f"^(?:{pattern})$").to_numpy()


def _holds_quantities(text: Any) -> bool:
    """Whether these are numbers, however they are dressed and whatever stands among them."""
    distinct = pa.chunked_array([text.unique()])
    if not len(distinct):
        return True
    amounts = _matches(distinct, _AMOUNT)
    return bool(
        _matches(text, f"{_NUMBER}|{_NUMBER_LIKE}").mean() >= 0.5
        # One word, such as "<LOD", may fill most of the rows.
        or _matches(distinct, f"{_NUMBER}|{_MONEY}|{_DATE}").mean() >= 0.5
        or (amounts.sum() > _MOST_AMOUNTS_AS_CATEGORIES and amounts.mean() >= 0.5)
    )


def _spelling_matters(typed: list[str]) -> bool:
    """Whether these numbers are codes, as 01 is beside 1, and 1.10 beside 1.1 or 1.9."""
    # Programs add .0 to whole numbers unasked.
    names = {re.sub(r"(?<=\d)[.,]0*$", "", name).lstrip("+") for name in typed}
    if len({float(name.replace(",", ".")) for name in names}) < len(names):
        return True
    if not all(re.fullmatch(r"\d+\.(0|[1-9]\d*)", name) for name in typed):
        return False
    decimals = [name.partition(".")[2] for name in typed]
    shortest = min(map(len, decimals))
    return any(len(digits) > shortest and digits.endswith("0") for digits in decimals)


def plain_spelling(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _holds_rows(text: str, delimiter: str | None, labels: set[str], place: int) -> bool:
    """Whether each line but one has a label, where a row has it: `place` cells after the text."""
    lines = text.split("\n")[:-1] if place > 0 else text.split("\n")[1:]
    if delimiter is None or not lines:
        return False
    rows = [[cell.strip() for cell in line.split(delimiter)] for line in lines if line]
    return all(labels & {*(cells[1:] if place > 0 else cells[:-1])} for cells in rows)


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

    def refuse(self, name: str, faulty: np.ndarray, fault: str) -> NoReturn:
        index = int(faulty.argmax())
        value = self._text(name)[index].as_py()
        for file in self._files:
            if index < len(file.row_numbers):
                break
            index -= len(file.row_numbers)
        raise UserError(
            f"{file.path}, row {file.row_numbers[index]}, column {name!r}: {value[:80]!r} {fault}"
        )

    def read(self, name: str, as_text: bool = False) -> np.ndarray:
        """An input: floats, or text where the column holds categories."""
        text = self._text(name)
        if as_text:
            return self._categories(name, text)
        is_text = name in self._files[0].categorical or not _holds_quantities(
            text.filter(pa.array(~_matches(text, _MISSING)))
        )
        self._refuse_missing(name, text, is_text)
        return self._categories(name, text) if is_text else self.numbers(name)

    def sentences(self, name: str, target: str | None) -> list[str]:
        text = self._text(name)
        if (is_empty := _matches(text, "")).any():
            self.refuse(name, is_empty, "is missing. Fill it in, or drop the row.")
        if target is None:
            return list(text.to_pylist())
        texts, labels = text.to_pylist(), set(self._text(target).unique().to_pylist())
        delimiters = [file.delimiter for file in self._files for _ in file.row_numbers]
        place = self.names.index(target) - self.names.index(name)
        swallows = [_holds_rows(*row, labels, place) for row in zip(texts, delimiters, strict=True)]
        if any(swallows):
            self.refuse(
                name,
                np.array(swallows),
                "holds whole rows of the table: a quote opens here, and closes in a later row. Put "
                "each text that has quotes within quotes, and double its own.",
            )
        return texts

    def names_in(self, name: str) -> np.ndarray:
        """Tasks or classes: numbers where that loses nothing, and otherwise the text as typed."""
        text = self._text(name)
        is_text = not _matches(text, _NUMBER).all()
        self._refuse_missing(name, text, is_text)
        if is_text:
            return self._categories(name, text)
        numbers, typed = self.numbers(name), text.unique().to_pylist()
        # Floats would merge long ids.
        exact = [Decimal(value.replace(",", ".")) for value in typed]
        if all(value == int(value) for value in exact):
            spellings = {re.sub(r"[.,]0*$", "", value).lstrip("+") for value in typed}
            if len(set(exact)) == len(spellings) and max(map(abs, exact)) < 2**63:
                positions = compute.index_in(text, text.unique()).to_numpy()
                return np.array(list(map(int, exact)))[positions]
        elif not _spelling_matters(typed):
            return numbers
        return self._categories(name, text)

    def could_be_quantities(self, name: str) -> bool:
        """Whether a column of names might as well be a target for regression."""
        text = self._text(name)
        distinct = pa.chunked_array([text.unique()])
        if _matches(distinct, r"[+-]?\d+").all():
            return False
        with_fraction = _matches(distinct, r"\D*\d*[.,]\d+\D*")
        return bool(
            _matches(text, _NUMBER).mean() >= 0.5
            or (
                _holds_quantities(text)
                and (with_fraction.any() or len(distinct) > MOST_UNDECLARED_CLASSES)
            )
        )

    def is_numeric(self, name: str) -> bool:
        return bool(_matches(self._text(name), _NUMBER).all())

    def _refuse_missing(self, name: str, text: Any, is_text: bool) -> None:
        if (is_missing := _matches(text, _MISSING)).any():
            keep = " To keep it as a category, list the column in categorical_columns."
            self.refuse(
                name,
                is_missing,
                f"is missing, NaN or infinite. Fill it in, or drop the row.{keep * is_text}",
            )

    def numbers(
        self, name: str, remedy: str = "list the column in categorical_columns or ignore_columns"
    ) -> np.ndarray:
        text = self._text(name)
        self._refuse_missing(name, text, is_text=False)
        if not (is_number := _matches(text, _NUMBER)).all():
            self.refuse(name, ~is_number, f"is not a plain number. Correct it, or {remedy}.")
        has_comma, has_point = _matches(text, ".*,.*"), _matches(text, r".*\..*")
        if self._has_decimal_commas and has_point.any():
            self.refuse(
                name,
                has_point,
                "has a point, in a table with decimal commas. Use one or the other.",
            )
        if not self._has_decimal_commas and has_comma.any():
            self.refuse(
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
            self.refuse(
                name,
                has_point,
                "could be a decimal or thousands. Save the table with commas between cells, and "
                "no separators.",
            )
        numbers = compute.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
        if (too_large := np.abs(numbers) > np.finfo(np.float32).max).any():
            self.refuse(name, too_large, "is too large.")
        return numbers

    def _categories(self, name: str, text: Any) -> np.ndarray:
        if (is_empty := _matches(text, "")).any():
            self.refuse(name, is_empty, "is missing. Fill it in, or drop the row.")
        if (is_header := compute.equal(text, name).to_numpy()).sum() == 1:
            self.refuse(name, is_header, "repeats the header.")
        # In some versions, Arrow's own NFC takes accents apart and leaves them so.
        typed = compute.unique(text)
        composed = np.array([unicodedata.normalize("NFC", each) for each in typed.to_pylist()], str)
        values = composed[compute.index_in(text, typed).to_numpy()]
        spellings: dict[str, str] = {}
        distinct, counts = np.unique(values, return_counts=True)
        for value in distinct[np.argsort(-counts)].tolist():
            usual = spellings.setdefault(plain_spelling(value), value)
            # Single letters are often codes in which case matters.
            if usual != value and len(value) > 1:
                self.refuse(name, values == value, f"is also spelt {usual!r}. Use one spelling.")
        return values
