"""Conversion of a table's cells to numbers, with one decimal mark for the whole table. Ambiguity is an error."""

import re

import numpy as np

from cbsp_ros.errors import FileError
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.text import quote_value

MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "–", "—", "?", "."})
MAX_MAGNITUDE = 1e100
NUMBER_PATTERN = re.compile(r"[-+−]?(\d[\d.,'’\s]*|[.,]\d+)([eE][-+−]?\d+)?")
QUANTITY_PATTERN = re.compile(
    rf"(?!\d+\.\d\d?\.\d\d)[($€£<>~]?{NUMBER_PATTERN.pattern}(°.?|[-)%]|[^\W\d]{{1,3}}(/\w+)?)?"
)
"""A number, not a dotted date, with an optional unit or sign of accounting. Its column is never ignored as text."""
_GROUPED_DIGITS_TEMPLATE = r"[-+]?[1-9]\d{0,2}([%s]\d{3})+"
_SPACE_GROUPED_PATTERN = re.compile(_GROUPED_DIGITS_TEMPLATE % r"'’\s" + r"([.,]\d+)?")
_DECIMAL_MARK_HINT = "save the table with one decimal mark and no thousands separator"


def parse_number_or_nan(cell: str) -> float:
    """Parse a number with either decimal mark, or return NaN."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def parse_cells(
    path: FilePath,
    texts: np.ndarray,
    lines: list[int],
    column_labels: list[str],
    missing_markers: frozenset[str],
    separator: str,
) -> np.ndarray:
    """Convert rows of cells to numbers.

    Args:
        path: The file, for errors.
        texts: Strings, of shape (row_count, column_count).
        lines: The line number of each row.
        column_labels: Each column's name, for errors.
        missing_markers: Lower-case texts that mark a missing value.
        separator: The table's cell separator, which determines the usual decimal mark.

    Returns:
        An array of shape (row_count, column_count), with NaN for missing values.

    Raises:
        FileError: A cell is not a finite number, or the decimal mark is ambiguous.
    """
    raw_cells = texts.ravel().tolist()

    def make_error(index: int, reason: str) -> FileError:
        row, column = divmod(index, len(column_labels))
        return FileError(
            path, f"{quote_value(raw_cells[index])} in column {column_labels[column]} {reason}", lines[row]
        )

    cells = ["nan" if cell.lower() in missing_markers else cell.replace("−", "-") for cell in raw_cells]
    indices_by_mark = {mark: [index for index, cell in enumerate(cells) if mark in cell] for mark in ".,"}
    if indices_by_mark["."] and indices_by_mark[","]:
        mixed_cell = next((cells[index] for index in indices_by_mark[","] if "." in cells[index]), "")
        group_mark, decimal_mark = ",." if mixed_cell.rfind(".") > mixed_cell.rfind(",") else ".,"
        grouped_pattern = _GROUPED_DIGITS_TEMPLATE % group_mark + rf"([{decimal_mark}]\d+)?"
        for index in indices_by_mark[group_mark]:
            if not mixed_cell or not re.fullmatch(grouped_pattern, cells[index]):
                reason = "is in a table with both points and commas in its numbers"
                raise make_error(index, f"{reason}: {_DECIMAL_MARK_HINT}")
            cells[index] = cells[index].replace(group_mark, "")
    elif unusual_indices := indices_by_mark["." if separator == ";" else ","]:
        could_be_grouped = all(re.fullmatch(_GROUPED_DIGITS_TEMPLATE % ".,", cells[index]) for index in unusual_indices)
        if could_be_grouped and any(re.fullmatch(r"-?\d{1,3}", cell) for cell in cells):
            raise make_error(unusual_indices[0], f"could be a fraction or thousands: {_DECIMAL_MARK_HINT}")

    numbers = np.array([parse_number_or_nan(cell) for cell in cells])
    for index in np.flatnonzero(~(np.abs(numbers) <= MAX_MAGNITUDE)).tolist():
        if _SPACE_GROUPED_PATTERN.fullmatch(cells[index]):
            numbers[index] = parse_number_or_nan(re.sub(r"['’\s]", "", cells[index]))
        if cells[index] != "nan" and not abs(numbers[index]) <= MAX_MAGNITUDE:
            raise make_error(index, "is not a plain, finite number; correct it, or use --missing or --ignore-columns")
    return numbers.reshape(texts.shape)
