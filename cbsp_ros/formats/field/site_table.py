"""Tables with a row for each site: their coordinate, name and value columns, and the match to a field's sites."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cbsp_ros.errors import FileError, InvalidInput
from cbsp_ros.formats.field.names import AXIS_WORDS, is_cost_name, is_id_name, split_words
from cbsp_ros.formats.field.sites import Sites
from cbsp_ros.formats.field.table import ColumnSpec, Table
from cbsp_ros.formats.text import quote_value

_GEOGRAPHIC_AXES = ("longitude", "latitude")
_PLANAR_AXES = ("x", "y")
_MIN_ROW_NUMBER_COUNT = 8
_COORDINATE_HINT = "give --coordinate-columns with one to three names, or numbers from 1"


def has_axis_names(table: Table) -> bool:
    """Return whether free columns are named longitude and latitude, or x and y. Sites may be called east and north."""
    columns = [column for column in table.free_columns if not _has_compass_name(table, column)]
    return any(all(_match_axis(table, columns, axis) for axis in axes) for axes in (_GEOGRAPHIC_AXES, _PLANAR_AXES))


def extract_sites(table: Table, specs: Sequence[ColumnSpec], is_geographic: bool) -> Sites:
    """Return the coordinates of each row.

    Args:
        table: A table with a row for each site.
        specs: The coordinate columns. If empty, they must be evident from the table.
        is_geographic: Whether they are longitude and latitude, even if their names do not say so.
    """
    columns = table.find_columns(specs, "--coordinate-columns") or _find_named_axes(table) or _find_unnamed_axes(table)
    if len(columns) > 3 or (is_geographic and len(columns) != 2):
        expected = "two with --geographic" if is_geographic else "one to three"
        raise InvalidInput(f"--coordinate-columns must be {expected}, got {table.format_columns(columns)}")
    longitudes, latitudes = (_match_axis(table, columns, axis) for axis in _GEOGRAPHIC_AXES)
    if len(columns) == 2 and len(longitudes) == len(latitudes) == 1:
        columns = longitudes + latitudes
        is_geographic = True
    elif (longitudes or latitudes) and not is_geographic:
        raise FileError(
            table.path, f"it needs both a longitude and a latitude column, and no other; {_COORDINATE_HINT}"
        )
    for column, axis in zip(columns, _GEOGRAPHIC_AXES if is_geographic else "xyz"):
        table.assign_role([column], axis)

    try:
        positions = table.parse_numbers(columns)
    except FileError as error:
        hint = ". Angles must be decimal degrees, negative to the west and south" if is_geographic else ""
        raise FileError(error.path, error.reason + hint, error.line) from error
    table.reject_rows(np.isnan(positions).any(axis=1), "a coordinate is missing")
    if is_geographic:
        table.reject_rows(np.abs(positions[:, 0]) > 360, "the longitude is beyond 360 degrees")
        table.reject_rows(np.abs(positions[:, 1]) > 90, "the latitude is beyond 90 degrees")
    return Sites(positions, is_geographic)


def extract_values(table: Table, quantity: str) -> np.ndarray:
    """Return the column that has the role `quantity`, or is called that, or else is the only numeric one."""
    columns = _get_role_columns(table, quantity)
    if not columns:
        numeric_columns = _list_numeric_columns(table)
        columns = [column for column in numeric_columns if split_words(table.get_name(column)) == [quantity]]
        columns = columns or numeric_columns
        if len(columns) != 1:
            found = table.format_columns(columns) or "none"
            raise FileError(
                table.path, f"{quantity} needs one column of numbers, got {found}; give --{quantity}-column"
            )
        table.assign_role(columns, quantity)
    values = table.parse_numbers(columns)[:, 0]
    table.reject_rows(~(values >= 0), f"{quantity} must be a number that is not negative")
    return values


def extract_names(table: Table) -> list[str] | None:
    """Return the stated name column, or else the first free column of text or ids that tells all rows apart."""
    columns = _get_role_columns(table, "name")
    if not columns:
        label_columns = [column for column in table.free_columns if _is_name_column(table, column)]
        columns = [column for column in label_columns if _is_distinct(table, column)][:1]
        columns = columns or [column for column in label_columns if is_id_name(table.get_name(column))][:1]
        table.assign_role(columns, "name")
    if not columns:
        return None
    names = table.get_texts(columns[0])
    counts = Counter(names)
    if invalid_names := [name for name in names if counts[name] > 1 or not name]:
        reason = f"two sites are called {quote_value(invalid_names[0])}" if invalid_names[0] else "a site has no name"
        table.reject_rows(np.array(names) == invalid_names[0], f"{reason}; give another --name-column")
    return names


def assign_matching_name_column(table: Table, site_names: Sequence[str], value_count: int) -> None:
    """Unless the name column is stated, give that role to a free column that has all of `site_names`, if any does.

    Names can be numbers, so `value_count` numeric columns and those that are named as axes are kept for the values.
    """
    if _get_role_columns(table, "name"):
        return
    numeric_columns = _list_numeric_columns(table)
    value_columns = [column for axis in AXIS_WORDS for column in _match_axis(table, numeric_columns, axis)]
    value_columns += numeric_columns if len(numeric_columns) <= value_count else []
    columns = [column for column in table.free_columns if column not in value_columns]
    columns = [column for column in columns if set(site_names) <= set(table.get_texts(column))]
    if len({tuple(table.get_texts(column)) for column in columns}) > 1:
        raise FileError(table.path, f"columns {table.format_columns(columns)} list the sites; give --name-column")
    table.assign_role(columns[:1], "name")


def match_rows(table: Table, site_names: Sequence[str] | None, file_site_count: int) -> np.ndarray | None:
    """Return the row for each of `site_names`, or None if the table has no names and its rows are the file's sites.

    Call this last, after `assign_matching_name_column`: a free column that could be names is an error.
    """
    if site_names is not None:
        columns = _get_role_columns(table, "name") or [
            column
            for column in table.free_columns
            if is_id_name(table.get_name(column)) or _could_be_names(table, column)
        ]
        if columns:
            texts = max(map(table.get_texts, columns), key=lambda texts: len(set(texts) & set(site_names)))
            counts = Counter(texts)
            if unmatched_name := next((name for name in site_names if counts[name] != 1), None):
                raise FileError(
                    table.path,
                    f"there is {'more than one' if counts[unmatched_name] else 'no'} row for site"
                    f" {quote_value(unmatched_name)} in column {table.format_columns(columns)}. Give --name-column,"
                    " or give --ignore-columns to match row by row",
                )
            rows_by_name = {name: row for row, name in enumerate(texts)}
            return np.array([rows_by_name[name] for name in site_names])
    if table.row_count != file_site_count:
        reason = f"it has {table.row_count:,} rows for {file_site_count:,} sites, and no names to match"
        raise FileError(table.path, reason)
    return None


def _has_compass_name(table: Table, column: int) -> bool:
    words = set(split_words(table.get_name(column)))
    return bool(words & {"east", "north"}) and not words & {*AXIS_WORDS["longitude"], *AXIS_WORDS["latitude"]}


def _get_role_columns(table: Table, role: str) -> list[int]:
    return [column for column, column_role in table.roles.items() if column_role == role]


def _match_axis(table: Table, columns: Sequence[int], axis: str) -> list[int]:
    """Return the columns that are called `axis`, or else those that have it as a word of their name."""
    words = {column: split_words(table.get_name(column)) for column in columns}
    matches = [column for column in columns if set(words[column]) & set(AXIS_WORDS[axis])]
    return [column for column in matches if len(words[column]) == 1] or matches


def _find_named_axes(table: Table) -> list[int]:
    for axes in (_GEOGRAPHIC_AXES, (*_PLANAR_AXES, "z")):
        matches = [_match_axis(table, table.free_columns, axis) for axis in axes]
        if not all(matches[:2]):
            continue
        columns = [column for axis_columns in matches for column in axis_columns]
        qualifiers = {
            frozenset(split_words(table.get_name(column))).difference(*AXIS_WORDS.values()) for column in columns
        }
        if max(map(len, matches)) > 1 or (len(columns) == 3 and len(qualifiers) > 1):  # as in x, y, z_score
            raise FileError(table.path, f"columns {table.format_columns(columns)} could be axes; {_COORDINATE_HINT}")
        return columns
    return []


def _find_unnamed_axes(table: Table) -> list[int]:
    """Return the numeric columns, if there are only one or two and neither could be an id or a cost."""
    columns = _list_numeric_columns(table)
    if len(columns) == 3 and table.row_count >= _MIN_ROW_NUMBER_COUNT and _is_row_number(table, columns[0]):
        columns = columns[1:]
    is_integer = [table.is_integer(column) for column in columns]
    suspects = columns[2:] or [
        column
        for column, has_integers in zip(columns, is_integer)
        if is_cost_name(table.get_name(column))
        or (len(columns) == 2 and _is_row_number(table, column))
        or (has_integers and not all(is_integer) and _is_distinct(table, column))
    ]
    if suspects or not columns:
        found = table.format_columns(columns) or "none"
        raise FileError(table.path, f"it is unclear which numeric columns are axes, of {found}; {_COORDINATE_HINT}")
    return columns


def _list_numeric_columns(table: Table) -> list[int]:
    return [column for column in table.free_columns if not _is_name_column(table, column)]


def _is_name_column(table: Table, column: int) -> bool:
    return is_id_name(table.get_name(column)) or table.is_label(column)


def _could_be_names(table: Table, column: int) -> bool:
    has_labels = table.is_text(column) or table.is_integer(column)
    return has_labels and _is_distinct(table, column) and not _is_row_number(table, column)


def _is_distinct(table: Table, column: int) -> bool:
    return len(set(table.get_texts(column)) - {""}) == table.row_count


def _is_row_number(table: Table, column: int) -> bool:
    texts = table.get_texts(column)
    counts_from = texts[0] in ("0", "1") and table.row_count > 2
    return counts_from and texts == [str(int(texts[0]) + row) for row in range(table.row_count)]
