"""A table of cells from a text or .npy file, and the roles that its columns were given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cbsp_ros.errors import FileError
from cbsp_ros.formats.field.arrays import read_dense_matrix
from cbsp_ros.formats.field.cells import (
    MAX_MAGNITUDE,
    MISSING_MARKERS,
    QUANTITY_PATTERN,
    parse_cells,
    parse_number_or_nan,
)
from cbsp_ros.formats.field.layout import find_header_and_body, split_rows, take_sample
from cbsp_ros.formats.field.names import is_label_name
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.text import decode_file, quote_value

type ColumnSpec = str | int
"""A column's name, its number from 1, or a range `first:last` of either."""

_MAX_LISTED_COLUMNS = 8


@dataclass(frozen=True)
class Table:
    """The data rows of a table.

    Attributes:
        path: The file.
        header: The column names, or None if there is no header.
        cells: Of shape (row_count, column_count): strings, or the numbers of an array file.
        lines: The line number of each row; empty for an array file.
        separator: The character between cells.
        missing_markers: Lower-case texts that mark a missing value.
        notes: What was ignored or assumed.
        roles: The role of each column that is used or ignored so far, by column index.
    """

    path: FilePath
    header: list[str] | None
    cells: np.ndarray
    lines: list[int]
    separator: str
    missing_markers: frozenset[str]
    notes: list[str]
    roles: dict[int, str] = field(default_factory=dict)

    @property
    def row_count(self) -> int:
        """Number of data rows."""
        return len(self.cells)

    @property
    def free_columns(self) -> list[int]:
        """The indices of the columns that have no role yet."""
        return [index for index in range(self.cells.shape[1]) if index not in self.roles]

    def get_name(self, column: int) -> str:
        """Return a column's name, or "" if it has none."""
        return self.header[column] if self.header else ""

    def get_texts(self, column: int) -> list[str]:
        """Return a column's cells as text."""
        cells = self.cells[:, column].tolist()
        return cells if self.lines else [f"{number:.15g}" for number in cells]

    def is_text(self, column: int) -> bool:
        """Return whether a column has words or dates and no number, so that it cannot be a reading or an axis."""
        cells = self.get_texts(column) if self.lines else []
        values = (cell for cell in cells if cell.lower() not in self.missing_markers)
        if (first_value := next(values, None)) is None or QUANTITY_PATTERN.fullmatch(first_value):
            return False
        return not any(map(QUANTITY_PATTERN.fullmatch, values))

    def is_label(self, column: int) -> bool:
        """Return whether a column is text, or has both the name and the values of a time or an id."""
        if self.is_text(column):
            return True
        is_unnamed_index = self.header is not None and not any(self.header[: column + 1])
        if not (is_label_name(self.get_name(column)) or is_unnamed_index):
            return False
        values = self.parse_plain_numbers(column)
        return not (values % 1).any() or is_sorted(values)

    def is_integer(self, column: int) -> bool:
        """Return whether a sample of a column's values are written as integers."""
        cells = take_sample(self.get_texts(column))
        values = [cell for cell in cells if cell.lower() not in self.missing_markers]
        return bool(values) and all(cell.lstrip("-").isdecimal() for cell in values)

    def find_columns(self, specs: Iterable[ColumnSpec], option: str) -> list[int]:
        """Return the indices of the columns that `specs` name. `option` is for errors."""
        columns: list[int] = []
        for spec in map(str, specs):
            ends = [spec] if spec in (self.header or ()) else spec.split(":", 1)
            first, last = (self._find_column(ends[index].strip(), option) for index in (0, -1))
            columns += range(min(first, last), max(first, last) + 1)
        return columns

    def assign_role(self, columns: Iterable[int], role: str) -> None:
        """Record the role of `columns`, and raise `FileError` if one has another already."""
        for column in columns:
            if column in self.roles:
                roles = f"{self.roles[column]} and {role}"
                raise FileError(self.path, f"column {self.format_columns([column])} is given two roles, {roles}")
            self.roles[column] = role

    def summarize_roles(self) -> dict[str, list[str]]:
        """Return the names or numbers of the columns by role. Columns with no role are listed as ignored."""
        names_by_role: dict[str, list[str]] = {}
        for column, role in [*self.roles.items(), *((column, "ignored") for column in self.free_columns)]:
            if role != "empty":
                names_by_role.setdefault(role, []).append(self.get_name(column) or str(column + 1))
        return dict(sorted(names_by_role.items(), key=lambda item: item[0] == "ignored"))

    def format_columns(self, columns: Sequence[int]) -> str:
        """Return the quoted names, or the numbers from 1, of the first few `columns`."""
        names = [quote_value(self.get_name(column) or column + 1) for column in columns[:_MAX_LISTED_COLUMNS]]
        return ", ".join(names + ["…"] * (len(columns) > _MAX_LISTED_COLUMNS))

    def parse_numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return `columns` as an array of shape (row_count, len(columns)), with NaN for missing values."""
        cells = self.cells[:, columns]
        if self.lines:
            labels = [self.format_columns([column]) for column in columns]
            numbers = parse_cells(self.path, cells, self.lines, labels, self.missing_markers, self.separator)
        else:
            numbers = cells
            self.reject_rows((np.abs(numbers) > MAX_MAGNITUDE).any(axis=1), "a number is infinite or too large")
        # Markers are also compared as numbers, so that -999 matches -999.0.
        numbers[np.isin(numbers, [parse_number_or_nan(marker) for marker in self.missing_markers])] = np.nan
        return numbers

    def parse_plain_numbers(self, column: int) -> np.ndarray:
        """Return those of a column's cells that are plain numbers."""
        numbers = np.array([parse_number_or_nan(cell) for cell in self.get_texts(column)])
        return numbers[np.abs(numbers) <= MAX_MAGNITUDE]

    def reject_rows(self, is_invalid: np.ndarray, reason: str) -> None:
        """Raise `FileError` at the first row for which the mask `is_invalid` is true, if there is one."""
        if is_invalid.any():
            row = int(is_invalid.argmax())
            if self.lines:
                raise FileError(self.path, reason, self.lines[row])
            raise FileError(self.path, f"row {row}: {reason}")

    def _find_column(self, name: str, option: str) -> int:
        column_count = self.cells.shape[1]
        matches = [column for column in range(column_count) if name and self.get_name(column) == name]
        if len(matches) == 1:
            return matches[0]
        if not matches and name.isdecimal() and 1 <= int(name) <= column_count:
            return int(name) - 1
        found = f"{len(matches)} columns" if matches else "no column"
        available = self.format_columns(range(column_count))
        raise FileError(self.path, f"{option} {quote_value(name)} matches {found} of {available}")


def is_sorted(values: np.ndarray) -> bool:
    """Return whether `values` never decrease or never increase."""
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def read_table(
    path: FilePath,
    *,
    header: bool | None = None,
    comments: bool | None = None,
    missing: Sequence[str] = (),
    encoding: str = "utf-8",
) -> Table:
    """Read a CSV, whitespace-separated or .npy file. The options are those of `read_field`.

    Raises:
        FileError: The table is malformed, or its layout is ambiguous.
    """
    missing_markers = MISSING_MARKERS | {marker.lower() for marker in missing}
    if Path(path).suffix.lower() == ".npy":
        return Table(path, None, read_dense_matrix(path), [], "", missing_markers, [])
    notes: list[str] = []
    rows, separator = split_rows(path, decode_file(path, encoding))
    header_row, body = find_header_and_body(path, rows, header, comments, notes)
    cells = np.array([row.cells for row in body], dtype=object)
    lines = [row.line for row in body]
    table = Table(path, header_row.cells if header_row else None, cells, lines, separator, missing_markers, notes)
    empty_columns = [column for column in table.free_columns if not (table.get_name(column) or any(cells[:, column]))]
    table.assign_role(empty_columns, "empty")
    return table
