"""Past readings from a table with a column for each site, or from a log with one reading a row."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from cbsp_ros import limits
from cbsp_ros.errors import FileError, InvalidInput
from cbsp_ros.formats.field.names import is_id_name, is_time_name
from cbsp_ros.formats.field.table import ColumnSpec, Table, is_sorted

MIN_READING_COUNT = 5
_MIN_INCREASING_COUNT = 8
"""Fewer readings than this can increase throughout by chance."""
_MIN_SORTED_COUNT = 30
_MIN_CONSTANT_STEP_FRACTION = 0.75
_STEP_TOLERANCE = 1e-3
_MIN_UNIX_TIMESTAMP = 1e9
_MIN_ID_RANGE_RATIO = 10
_MIN_READINGS_PER_TIME = 1.25
_DATE_OR_TIME_PATTERN = re.compile(r"\d[-/. ]\w{1,9}[-/. ]\d|\d[-/]\d\d?$|\b\d\d?:\d\d\b|\b(19|20)\d\d\b")
_NINES_PATTERN = re.compile(r"99+(\.9+)?|9\.9+|[67]999")
_LONG_FORMAT_HINT = "if this log has one reading a row (long format), give --long-format TIME,SITE,VALUE"


def assign_label_columns(table: Table) -> None:
    """Give the role `labels` to the label columns, and to a first column that counts upwards."""
    columns = table.free_columns
    labels = [
        column
        for column in columns
        if table.is_label(column) or (column == columns[0] and _counts_upwards(table, column))
    ]
    table.assign_role(labels, "labels")


def reject_ambiguous_columns(table: Table, readings: np.ndarray) -> None:
    """Raise `FileError` if a label column suggests a long log, or a free column might not be a site's readings.

    Args:
        table: A table whose label columns are assigned.
        readings: The free columns, of shape (row_count, free_column_count).
    """
    for column, role in table.roles.items():
        if role == "labels" and _is_category(table, column):
            name = table.format_columns([column])
            raise FileError(
                table.path, f"column {name} repeats: {_LONG_FORMAT_HINT}; else give --ignore-columns {name}"
            )

    columns = np.array(table.free_columns)
    values = [column[~np.isnan(column)] for column in readings.T]
    ranges = np.array([np.ptp(column) if len(column) >= MIN_READING_COUNT else 0 for column in values])
    is_integer = np.array([not (column % 1).any() for column in values]) & (ranges > 0)
    typical_range = np.quantile(ranges, 0.5, method="lower")
    is_distinct = np.array([len(np.unique(column)) == table.row_count for column in values])
    masks = {
        "the name of a time or a row number": [is_time_name(table.get_name(column)) for column in columns],
        "the steps of a counter or a clock": [_is_counter(column) for column in values],
        "only sorted values, like a time": [
            len(column) >= _MIN_SORTED_COUNT and is_sorted(column) for column in values
        ],
        "only integers, unlike the other columns": is_integer & (2 * is_integer.sum() <= (ranges > 0).sum()),
        "distinct integers, like ids": is_integer & is_distinct & (ranges > _MIN_ID_RANGE_RATIO * typical_range),
    }
    is_ambiguous = np.any(list(masks.values()), axis=0) & (ranges > 0)
    if is_ambiguous.any():
        first = int(is_ambiguous.argmax())
        finding = next(text for text, mask in masks.items() if mask[first])
        names = table.format_columns(columns[is_ambiguous].tolist())
        raise FileError(
            table.path,
            f"column {table.format_columns([columns[first]])} has {finding}, so it may not be a site. Give"
            f" --ignore-columns for {names}, or list the sites with --site-columns FIRST:LAST; {_LONG_FORMAT_HINT}",
        )


def reject_gap_codes(table: Table, readings: np.ndarray, not_missing: Sequence[float]) -> None:
    """Raise `FileError` for a likely missing-value code that lies further from the other readings than their range.

    A code is a number such as 99.0 or -9999, or the table's smallest or largest value if that occurs more than once.

    Args:
        table: The table, for errors.
        readings: Of shape (row_count, column_count), with NaN for missing values.
        not_missing: Values that are readings.
    """
    values, counts = np.unique(readings[~np.isnan(readings)], return_counts=True)
    rounded_values = values[(np.abs(values) > 9) & (np.round(values, 3) == values)]
    codes = [value for value in rounded_values.tolist() if _NINES_PATTERN.fullmatch(f"{abs(value):.10g}")]
    codes += [values[index] for index in (0, -1) if len(values) and counts[index] > 1]
    is_code = np.isin(readings, np.setdiff1d(codes, not_missing))
    others = np.ma.masked_array(readings, is_code | np.isnan(readings))
    if not is_code.any() or not others.count():
        return
    minima = others.min(axis=0)
    maxima = others.max(axis=0)
    margins = np.maximum(maxima - minima, np.ma.median(maxima - minima))
    is_far = (is_code & (margins > 0) & ((readings < minima - margins) | (readings > maxima + margins))).filled(False)
    if is_far.any():
        code = f"{readings[is_far][0]:.10g}"
        hint = f"if it marks a missing value, give --missing={code}; otherwise give --not-missing={code}"
        table.reject_rows(is_far.any(axis=1), f"{code} is far from the other readings; {hint}")


def pivot_long_log(
    table: Table, specs: Sequence[ColumnSpec], not_missing: Sequence[float]
) -> tuple[list[str], np.ndarray]:
    """Return the sites' names and their (time_count, site_count) readings, both in order of first appearance.

    Args:
        table: A log with one reading a row.
        specs: One or more columns of the time, then the column of the site and that of the value.
        not_missing: As for `reject_gap_codes`.
    """
    columns = table.find_columns(specs, "--long-format")
    if len(columns) < 3:
        raise InvalidInput(f"--long-format needs the columns TIME,SITE,VALUE, got {','.join(map(str, specs))}")
    *time_columns, site_column, value_column = columns
    table.assign_role(time_columns, "time")
    table.assign_role([site_column], "site")
    table.assign_role([value_column], "value")
    values = table.parse_numbers([value_column])
    reject_gap_codes(table, values, not_missing)
    site_names = table.get_texts(site_column)
    times = list(zip(*map(table.get_texts, time_columns)))
    table.reject_rows(
        np.array([not (name and all(time)) for name, time in zip(site_names, times)]), "the site or the time is empty"
    )
    site_indices = {name: index for index, name in enumerate(dict.fromkeys(site_names))}
    spellings: dict[str, str] = {}
    for name in site_indices:
        if (other := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)) != name:
            table.notes.append(f"{other!r} and {name!r} were read as two sites")
    time_indices = {time: index for index, time in enumerate(dict.fromkeys(times))}
    if table.row_count < _MIN_READINGS_PER_TIME * len(time_indices):
        raise FileError(table.path, "most readings have a time of their own; round the times to a common interval")
    shape = (len(time_indices), len(site_indices))
    limits.check_limit(f"times by sites in {table.path}", shape[0] * shape[1], limits.MAX_DENSE_STATES**2)

    indices = np.array([time_indices[time] * shape[1] + site_indices[name] for name, time in zip(site_names, times)])
    readings = np.full(shape, np.nan)
    readings.flat[indices] = values[:, 0]
    is_overwritten = ~np.isclose(readings.flat[indices], values[:, 0], rtol=0, atol=0, equal_nan=True)
    table.reject_rows(is_overwritten, "a later row has another value for this site and time; list every time column")
    return list(site_indices), readings


def _has_constant_step(values: np.ndarray) -> bool:
    """Return whether most steps are equal and not zero. A clock may wrap around or skip."""
    steps = np.diff(values)
    step = np.median(steps) if len(values) >= MIN_READING_COUNT else 0
    return bool(step and np.mean(np.abs(steps - step) < _STEP_TOLERANCE * abs(step)) >= _MIN_CONSTANT_STEP_FRACTION)


def _is_counter(values: np.ndarray) -> bool:
    is_long_sequence = len(values) >= _MIN_INCREASING_COUNT and is_sorted(values)
    return _has_constant_step(values) or (
        is_long_sequence and bool(not (values % 1).any() or values.min() > _MIN_UNIX_TIMESTAMP)
    )


def _counts_upwards(table: Table, column: int) -> bool:
    values = table.parse_plain_numbers(column) if table.lines else np.empty(0)
    return len(values) >= _MIN_INCREASING_COUNT and bool((np.diff(values) > 0).all()) and _is_counter(values)


def _is_category(table: Table, column: int) -> bool:
    """Return whether a column has a few values that are not times, in most rows, as the site of a long log does."""
    values = [cell for cell in table.get_texts(column) if cell.lower() not in table.missing_markers]
    name = table.get_name(column)
    if not 1 < len(set(values)) <= len(values) // 2 or 2 * len(values) < table.row_count:
        return False
    return is_id_name(name) or not (is_time_name(name) or all(map(_DATE_OR_TIME_PATTERN.search, set(values))))
