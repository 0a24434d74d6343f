"""The layout of a text table: its separator, its header and its data rows. The `csv` module splits the cells."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from cbsp_ros.errors import FileError
from cbsp_ros.formats.field.cells import MISSING_MARKERS, NUMBER_PATTERN, parse_number_or_nan
from cbsp_ros.formats.field.names import is_label_name
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.text import quote_value

_DECIMAL_COMMA_CELL = r"(-?\d+(,\d+)?([eE][-+]?\d+)?|NA|NaN|nan)"
_COMMENT_PATTERN = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|\d+( |$))")  # not a spreadsheet's #DIV/0!, nor the name #12
_SUMMARY_PATTERN = re.compile(r"((grand|sub) ?)?(total|sum|mean|average|median|min|max|std)s?:?", re.IGNORECASE)
_SAMPLE_SIZE = 100
_MIN_STATION_NUMBER_RATIO = 10


class Row(NamedTuple):
    """A row's line number, from 1, and its cells."""

    line: int
    cells: list[str]


def split_rows(path: FilePath, text: str) -> tuple[list[Row], str]:
    """Return the rows that are not empty, and the separator: the one that most lines contain, or a space."""
    lines = [line for line in text.split("\n") if line.strip()]
    lines = [line for line in lines if not _COMMENT_PATTERN.match(line)] or lines
    sample = [re.sub('"[^"]*"', "0", line) for line in take_sample(lines)]

    def matches_majority(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, line)) for line in sample) > len(sample)

    separator = next((candidate for candidate in "\t;|," if matches_majority(re.escape(candidate))), " ")
    if separator == "," and matches_majority(rf"(^|\s){_DECIMAL_COMMA_CELL} +{_DECIMAL_COMMA_CELL}\s*$"):
        separator = " "  # the commas are decimal marks
    if separator == " ":
        text = re.sub(r"(?m)^ | $", "", re.sub(r"[^\S\n]+", " ", text))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise FileError(path, f"this is not a table ({error})", reader.line_num) from error
    return [row for row in rows if any(row.cells)], separator


def take_sample[T](items: list[T]) -> list[T]:
    """Return up to 100 evenly spaced items."""
    return items[:: len(items) // _SAMPLE_SIZE + 1]


def find_header_and_body(
    path: FilePath, rows: list[Row], has_header: bool | None, has_comments: bool | None, notes: list[str]
) -> tuple[Row | None, list[Row]]:
    """Return the header and the data rows, all of one length. Titles, units, comments and footnotes are dropped.

    Args:
        path: The file, for errors.
        rows: The result of `split_rows`.
        has_header: Whether the first row of numbers is the header; None to detect that.
        has_comments: Whether a data row that starts with # is a comment; None to reject such a row.
        notes: A note is appended for the rows that are dropped, except comments in words.
    """
    uncommented_rows = [row for row in rows if has_comments is False or not _COMMENT_PATTERN.match(row.cells[0])]
    column_count, numeric_columns = _find_numeric_columns(path, uncommented_rows or rows)

    def get_values(row: Row) -> list[str]:
        return [cell for index in numeric_columns for cell in row.cells[index : index + 1] if not _is_missing(cell)]

    def is_data(row: Row) -> bool:
        values = get_values(row) or row.cells[:1]
        return 2 * sum(map(_is_number, values)) >= len(values)

    kept_lines = {row.line for row in uncommented_rows}
    comments = [row for row in rows if row.line not in kept_lines and len(row.cells) == column_count]
    for row in filter(is_data, comments):
        if has_comments is None and not re.match(r"#+( |$)", row.cells[0]):
            reason = f"{quote_value(row.cells[0])} starts a comment (give --comments) or a row (give --no-comments)"
            raise FileError(path, reason, row.line)
    _note_ignored_rows([row for row in comments if is_data(row)], "comments, although they hold numbers", notes)

    rows = uncommented_rows
    offsets = (index for index, row in enumerate(rows) if is_data(row) and not _is_title(row, column_count))
    if (body_offset := next(offsets, None)) is None:
        raise FileError(path, "there is no row of numbers")
    candidates = [
        row
        for row in rows[:body_offset]
        if not _is_title(row, column_count) and (get_values(row) or len(row.cells) < column_count)
    ] or [
        Row(row.line, [row.cells[0].lstrip("# "), *row.cells[1:]])  # NumPy writes its header as a comment
        for row in comments
        if row.line < rows[body_offset].line and row.cells[0] != "#" and not is_data(row)
    ]
    header = max(candidates, key=_count_distinct_words, default=None)
    if header:  # below it, a name and one number are data, as in the first row of a lower triangle
        body_offset = next(index for index, row in enumerate(rows) if row.line > header.line and is_data(row))
    body = rows[body_offset:]
    while not is_data(body[-1]) and _is_title(body[-1], column_count):
        body.pop()
    outer_rows = [row for row in rows[:body_offset] + rows[body_offset + len(body) :] if row is not header]
    _note_ignored_rows([row for row in body if _SUMMARY_PATTERN.fullmatch(row.cells[0])], "summaries", notes)
    _note_ignored_rows(outer_rows, "titles, units or footnotes", notes)
    body = [row for row in body if not _SUMMARY_PATTERN.fullmatch(row.cells[0])]

    if not header and body and (_has_numeric_header(body) if has_header is None else has_header):
        header = body.pop(0)
        notes += [f"line {header.line} was read as the column names"] if has_header is None else []
    if header:
        body = [row for row in body if row.cells != header.cells]  # concatenated exports repeat the header
        if len(header.cells) == column_count - 1:  # R omits the name of the label column
            header.cells.insert(0, "")
    if not body:
        raise FileError(path, "there is no row of numbers")
    for row in [header, *body] if header else body:
        if len(row.cells) < column_count or any(row.cells[column_count:]):
            raise FileError(path, f"this row has {len(row.cells)} cells, but most rows have {column_count}", row.line)
        del row.cells[column_count:]
    return header, body


def _is_number(cell: str) -> bool:
    return bool(NUMBER_PATTERN.fullmatch(cell))


def _is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_MARKERS


def _count_distinct_words(row: Row) -> int:
    return len({cell for cell in row.cells if cell and not _is_number(cell)})


def _note_ignored_rows(rows: list[Row], description: str, notes: list[str]) -> None:
    if rows:
        notes.append(f"rows ignored as {description}: {len(rows):,}, from line {rows[0].line}")


def _find_numeric_columns(path: FilePath, rows: list[Row]) -> tuple[int, list[int]]:
    """Return the most frequent length of the rows that have numbers, and the columns that are mostly numbers."""
    sample = take_sample([row.cells for row in rows if any(map(_is_number, row.cells))])
    if not sample:
        raise FileError(path, "there is no row of numbers; coordinates must be plain numbers or decimal degrees")
    column_count = Counter(map(len, reversed(sample))).most_common(1)[0][0]
    columns = zip(*(cells for cells in sample if len(cells) == column_count))
    values = [[cell for cell in column if not _is_missing(cell)] for column in columns]
    return column_count, [index for index, cells in enumerate(values) if 2 * sum(map(_is_number, cells)) > len(cells)]


def _is_title(row: Row, column_count: int) -> bool:
    """Return whether a row starts with a word, and has too few or too many cells to be the header or data."""
    values = list(filter(None, row.cells))
    if not re.search(r"[^\W\d]{2}", values[0]) or (len(row.cells) == column_count and all(row.cells[1:])):
        return False
    if any(row.cells[column_count:]):
        return True
    if len(values) == 2 and _is_number(values[1]):  # such as "Exported,2024"
        return len(row.cells) < column_count or (column_count > 3 and bool(row.cells[0] and row.cells[1]))
    return len(values) == 1 < column_count or len(row.cells) < column_count - 1


def _has_numeric_header(body: list[Row]) -> bool:
    """Return whether the first row holds station numbers: its corner is a heading, it counts, or it is much larger."""
    first_cells = body[0].cells
    corner = first_cells[0]
    sample = [row.cells for row in take_sample(body[1:])]
    first_column = [cells[0] for cells in sample]
    if re.fullmatch(r"[^\W\d]\D*", corner) and not _is_missing(corner):
        return bool(sample) and (is_label_name(corner) or all(cell[:1].isdecimal() for cell in first_column))
    if not sample or (corner and first_cells[1:] == first_column):  # a symmetric matrix
        return False
    names = {index: cell for index, cell in enumerate(first_cells) if cell}
    if len(set(names.values())) < max(len(names), 2) or not all(name.isdecimal() for name in names.values()):
        return False
    if not corner and all(cell.isdecimal() or not (_is_missing(cell) or _is_number(cell)) for cell in first_column):
        return True
    if first_cells in ([str(start + index) for index in range(len(first_cells))] for start in (0, 1)):
        return len(first_cells) > 2 or corner == "0"
    return len(sample) > 2 and not any(
        _MIN_STATION_NUMBER_RATIO * abs(parse_number_or_nan(cells[index])) >= parse_number_or_nan(name)
        for cells in sample
        for index, name in names.items()
        if index < len(cells)
    )
