"""A field of scalar sites from a covariance, an information matrix, past readings, or coordinates and a kernel."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cbsp_ros import limits
from cbsp_ros.belief.belief import Belief
from cbsp_ros.errors import CbspError, FileError, InvalidInput
from cbsp_ros.formats.field import readings, site_table
from cbsp_ros.formats.field.arrays import read_sparse_matrix
from cbsp_ros.formats.field.cells import MAX_MAGNITUDE
from cbsp_ros.formats.field.join import SiteTables, ignore_stated_columns
from cbsp_ros.formats.field.moments import estimate_moments
from cbsp_ros.formats.field.readings import MIN_READING_COUNT
from cbsp_ros.formats.field.sites import Sites
from cbsp_ros.formats.field.table import ColumnSpec, Table, read_table
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.text import quote_value

FIELD_KINDS = ("covariance", "information", "readings", "coordinates")
MAX_VARIANCE_INFLATION = 2e-3
"""How far below zero printing with about four digits can move an eigenvalue of a correlation matrix."""
_INFLATION_MARGIN = 1.01
_SYMMETRY_TOLERANCE = 1e-5
_TRUNCATED_SYMMETRY_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Field:
    """A Gaussian field with one state for each site.

    Attributes:
        belief: The distribution over the sites that were kept.
        kind: One of `FIELD_KINDS`.
        file_site_count: Number of sites in the file, including those that were dropped.
        file_indices: Each site's index among the file's sites, of shape (site_count,).
        names: Each site's name, or its file index if the file has no names.
        has_names: Whether the file names its sites.
        sites: The coordinates, if they are known.
        sigmas: Each site's sensor noise, of shape (site_count,), if a table gives it.
        costs: Each site's cost, of shape (site_count,), if a table gives it.
        columns: For each table's path, the names or numbers of its columns by role.
        notes: What was ignored or assumed.
    """

    belief: Belief
    kind: str
    file_site_count: int
    file_indices: np.ndarray
    names: list[str]
    has_names: bool
    sites: Sites | None
    sigmas: np.ndarray | None
    costs: np.ndarray | None
    columns: dict[str, dict[str, list[str]]]
    notes: list[str]


class _SiteMatrix(NamedTuple):
    """A covariance or information matrix over the sites at `file_indices`, and the names of all the file's sites."""

    matrix: Any
    file_site_count: int
    file_indices: np.ndarray
    file_names: list[str] | None


def read_field(
    path: FilePath,
    kind: str | None = None,
    *,
    length_scale: float | None = None,
    kernel: str = "matern32",
    variance: float = 1.0,
    coordinates: FilePath | None = None,
    sigmas: FilePath | None = None,
    costs: FilePath | None = None,
    name_column: ColumnSpec | None = None,
    coordinate_columns: Sequence[ColumnSpec] = (),
    geographic: bool = False,
    cost_column: ColumnSpec | None = None,
    sigma_column: ColumnSpec | None = None,
    site_columns: Sequence[ColumnSpec] = (),
    long_format: Sequence[ColumnSpec] = (),
    ignore_columns: Sequence[ColumnSpec] = (),
    header: bool | None = None,
    comments: bool | None = None,
    missing: Sequence[str] = (),
    not_missing: Sequence[float] = (),
    encoding: str = "utf-8",
) -> Field:
    """Read a field. A column is given by its name, its number from 1, or a range `first:last`.

    Args:
        path: A text table, a .npy array or a sparse .npz matrix.
        kind: One of `FIELD_KINDS`. By default a sparse matrix is information, and a table is coordinates if there is
            a `length_scale`, a covariance if it is square, and otherwise readings with a column for each site.
        length_scale: For coordinates: in their unit, or in kilometres for longitude and latitude.
        kernel: For coordinates: "matern32", "matern52", "exponential" or "gaussian".
        variance: For coordinates: the variance of every site.
        coordinates: A second table with the sites' coordinates, matched by name or else by row.
        sigmas: A table with each site's sensor noise, matched likewise.
        costs: A table with each site's cost, matched likewise.
        name_column: The sites' names, in every table with a row for each site.
        coordinate_columns: One to three axes, in the table of coordinates.
        geographic: Whether the two axes are longitude and latitude, even if their names do not say so.
        cost_column: The costs, in `costs` or else in the table of coordinates.
        sigma_column: The sensor noise, in `sigmas` or else in the table of coordinates.
        site_columns: The columns of `path` that are sites. The others are ignored.
        long_format: For a log with one reading a row: the columns of the time, then of the site and of the value.
        ignore_columns: Columns of `path` to ignore. A name also applies to the other tables.
        header: Whether a numeric first row of `path` holds the sites' names. By default this is detected.
        comments: Whether a row of numbers that starts with # is a comment. By default that is an error.
        missing: Additional markers of a missing value.
        not_missing: Readings that only look like markers of a missing value.
        encoding: The encoding of every text table.

    Raises:
        FileError: A file is missing or invalid, or a column's role is neither stated nor evident.
    """
    if kind not in (None, *FIELD_KINDS):
        raise InvalidInput(f"kind must be one of {', '.join(FIELD_KINDS)}, got {kind!r}")
    kind = _resolve_stated_kind(path, kind, length_scale, site_columns, long_format)
    read_other_table = partial(read_table, comments=comments, missing=missing, encoding=encoding)
    table = None if Path(path).suffix.lower() == ".npz" else read_other_table(path, header=header)
    # One file may give several quantities, and is then one table.
    other_tables = {str(other): read_other_table(other) for other in (coordinates, sigmas, costs) if other is not None}
    tables = [*filter(None, [table]), *other_tables.values()]
    ignore_stated_columns(tables, ignore_columns)
    if table and kind is None and not site_columns and site_table.has_axis_names(table):
        kind = "coordinates"
    if kind == "coordinates" and length_scale is None:
        raise FileError(path, "these are coordinates, so give the kernel's length scale (--length-scale)")
    if kind == "coordinates" and coordinates is not None:
        raise InvalidInput(f"{path} has the coordinates already, so omit --coordinates {coordinates}")

    own_site_table = table if kind == "coordinates" else None
    coordinate_table = own_site_table if coordinates is None else other_tables[str(coordinates)]
    value_tables = {
        name: None if file is None else other_tables[str(file)] for name, file in (("sigma", sigmas), ("cost", costs))
    }
    site_tables = SiteTables(own_site_table, list(other_tables.values()), coordinate_table, value_tables)
    site_tables.assign_stated_roles(name_column, {"sigma": sigma_column, "cost": cost_column})
    if (coordinate_columns or geographic) and not coordinate_table:
        raise InvalidInput("--coordinate-columns and --geographic need --length-scale or --coordinates")

    sites = None
    if table is None:
        matrix = read_sparse_matrix(path)
        site_matrix = _SiteMatrix(matrix, matrix.shape[0], np.arange(matrix.shape[0]), None)
    elif length_scale is not None:
        sites = site_table.extract_sites(table, coordinate_columns, geographic)
        matrix = sites.compute_covariance(kernel, length_scale, variance)
        site_matrix = _SiteMatrix(matrix, len(matrix), np.arange(len(matrix)), site_table.extract_names(table))
    elif long_format:
        site_matrix = _estimate_covariance(table, *readings.pivot_long_log(table, long_format, not_missing))
    else:
        kind, site_matrix = _read_site_columns(table, kind, site_columns, not_missing)
    assert kind is not None

    matrix, file_site_count, file_indices, file_names = site_matrix
    if file_names and (duplicates := [name for name, count in Counter(file_names).items() if count > 1]):
        raise FileError(path, f"two sites are called {quote_value(duplicates[0])}")
    names = [file_names[index] if file_names else str(index) for index in file_indices.tolist()]

    joined_sites, values = site_tables.join_rows(
        names if file_names else None, file_indices, file_site_count, coordinate_columns, geographic
    )

    notes = [note for source in tables for note in source.notes]
    columns: dict[str, dict[str, list[str]]] = {}
    for source in tables:
        columns[str(source.path)] = source.summarize_roles() | columns.get(str(source.path), {})
    return Field(
        _build_belief(path, matrix, kind, notes),
        kind,
        file_site_count,
        file_indices,
        names,
        bool(file_names),
        sites or joined_sites,
        values.get("sigma"),
        values.get("cost"),
        columns,
        notes,
    )


def _resolve_stated_kind(
    path: FilePath,
    kind: str | None,
    length_scale: float | None,
    site_columns: Sequence[ColumnSpec],
    long_format: Sequence[ColumnSpec],
) -> str | None:
    """Return the kind that the options and the file's suffix imply, or None if they imply none."""
    is_sparse = Path(path).suffix.lower() == ".npz"
    if is_sparse and (kind not in (None, "information") or length_scale is not None or site_columns or long_format):
        raise FileError(path, "a sparse matrix must be an information matrix; save anything else as .npy")
    if length_scale is not None and kind not in (None, "coordinates"):
        raise InvalidInput(f"length_scale applies only to coordinates, got kind {kind!r}")
    if long_format and kind not in (None, "readings"):
        raise InvalidInput(f"long_format applies only to readings, got kind {kind!r}")
    if (length_scale is not None) + bool(site_columns) + bool(long_format) > 1:
        raise InvalidInput("give only one of --length-scale, --site-columns and --long-format")
    if is_sparse:
        return "information"
    return "readings" if long_format else "coordinates" if length_scale is not None else kind


def _read_site_columns(
    table: Table, kind: str | None, specs: Sequence[ColumnSpec], not_missing: Sequence[float]
) -> tuple[str, _SiteMatrix]:
    """Return the kind and the matrix of a table with a column for each site: a square matrix or readings."""
    if specs:
        columns = [column for column in table.find_columns(specs, "--site-columns") if column not in table.roles]
    else:
        readings.assign_label_columns(table)
        columns = table.free_columns
    if not columns:
        raise FileError(table.path, "there is no column of numbers")
    limits.check_limit(f"sites in {table.path}", len(columns), limits.MAX_DENSE_STATES)
    numbers = table.parse_numbers(columns)
    kind = kind or _detect_kind(table, numbers)
    names = [table.get_name(column) for column in columns] if table.header else None
    if kind == "readings":
        if not specs:
            readings.reject_ambiguous_columns(table, numbers)
        readings.reject_gap_codes(table, numbers, not_missing)
        site_matrix = _estimate_covariance(table, names, numbers)
    else:
        row_labels = [table.get_texts(column) for column, role in table.roles.items() if role == "labels"]
        matrix = _extract_symmetric_matrix(table, numbers, kind)
        site_matrix = _SiteMatrix(matrix, len(matrix), np.arange(len(matrix)), names or next(iter(row_labels), None))
    table.assign_role(columns, "sites")
    return kind, site_matrix


def _detect_kind(table: Table, numbers: np.ndarray) -> str:
    row_count, column_count = numbers.shape
    if row_count == column_count:
        return "covariance"
    size = min(row_count, column_count)
    for block in (numbers[:size, :size], numbers[:size, -size:]):
        if size > 1 and np.allclose(block, block.T, rtol=_TRUNCATED_SYMMETRY_TOLERANCE, atol=0):
            reason = f"this looks like a truncated covariance: {row_count:,} rows of {column_count:,}"
            raise FileError(table.path, f"{reason}; give --ignore-columns for a column that is not a site")
    if not table.header and column_count <= 3:
        raise FileError(
            table.path, "this could be coordinates (give --length-scale) or readings (give --kind readings)"
        )
    return "readings"


def _extract_symmetric_matrix(table: Table, matrix: np.ndarray, kind: str) -> np.ndarray:
    if matrix.shape[0] != matrix.shape[1]:
        shape = f"{matrix.shape[0]:,} by {matrix.shape[1]:,}"
        raise FileError(table.path, f"the {kind} matrix must be square, got {shape}; see --ignore-columns")
    hint = "if these are readings, give --kind readings"
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)  # a spreadsheet's covariance tool fills one triangle
    table.reject_rows(np.isnan(matrix).any(axis=1), f"the {kind} matrix has a missing value; {hint}")
    scales = np.sqrt(np.abs(np.diag(matrix)))
    is_asymmetric = np.abs(matrix - matrix.T) > _SYMMETRY_TOLERANCE * np.outer(scales, scales)
    table.reject_rows(is_asymmetric.any(axis=1), f"the {kind} matrix is not symmetric; {hint}")
    return (matrix + matrix.T) / 2


def _estimate_covariance(table: Table, names: list[str] | None, values: np.ndarray) -> _SiteMatrix:
    """Estimate the covariance of those columns of the readings `values` that vary and have enough readings."""
    limits.check_limit(f"sites in {table.path}", values.shape[1], limits.MAX_DENSE_STATES)
    is_present = ~np.isnan(values)
    ranges = np.where(is_present, values, -np.inf).max(axis=0) - np.where(is_present, values, np.inf).min(axis=0)
    is_usable = (is_present.sum(axis=0) >= MIN_READING_COUNT) & (ranges > 1 / MAX_MAGNITUDE)
    if is_usable.sum() < 2:
        raise FileError(
            table.path,
            f"readings need a column for each site, and two that vary over {MIN_READING_COUNT} rows;"
            " for a log with one reading a row, give --long-format TIME,SITE,VALUE",
        )
    if not is_usable.all():
        dropped_names = ", ".join(names[index] if names else str(index) for index in np.flatnonzero(~is_usable))
        table.notes.append(
            f"sites that are constant or have under {MIN_READING_COUNT} readings were dropped: {dropped_names}"
        )
    usable_values = values[is_present[:, is_usable].any(axis=1)][:, is_usable]
    moments = estimate_moments(usable_values)
    table.notes.append(
        f"covariance estimated from {len(usable_values):,} rows with {np.isnan(usable_values).sum():,} missing values;"
        f" correlations shrunk by {moments.shrinkage:.2%}"
    )
    return _SiteMatrix(moments.covariance, values.shape[1], np.flatnonzero(is_usable), names)


def _build_belief(path: FilePath, matrix: Any, kind: str, notes: list[str]) -> Belief:
    """Factorise `matrix`. A covariance that is indefinite only by rounding gets slightly larger variances."""
    try:
        return Belief.from_information(matrix) if kind == "information" else Belief.from_covariance(matrix)
    except CbspError as error:
        if kind != "covariance" or matrix.diagonal().min() <= 0:
            raise FileError(path, str(error)) from error
        scales = np.sqrt(matrix.diagonal())
        inflation = -_INFLATION_MARGIN * np.linalg.eigvalsh(matrix / scales / scales[:, None])[0]
        if not inflation < MAX_VARIANCE_INFLATION:
            raise FileError(path, f"{error}. Given the raw readings, cbsp estimates a valid covariance") from error
    notes.append(f"rounding left the covariance indefinite, so its variances were raised by a fraction {inflation:.1g}")
    return Belief.from_covariance(matrix + np.diag(inflation * scales**2))
