"""The tables that give a field's sites their coordinates, noise and costs, and the join of their rows to the sites."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cbsp_ros.errors import InvalidInput
from cbsp_ros.formats.field import site_table
from cbsp_ros.formats.field.sites import Sites
from cbsp_ros.formats.field.table import ColumnSpec, Table


@dataclass(frozen=True)
class SiteTables:
    """The tables with a row for each site. One table may have several of these uses.

    Attributes:
        own: The field's own table, if that holds coordinates. Its rows are the sites.
        others: The tables whose rows must be matched to the sites.
        coordinates: The table of coordinates, if there is one.
        by_quantity: The table for "sigma" and that for "cost", or None.
    """

    own: Table | None
    others: list[Table]
    coordinates: Table | None
    by_quantity: dict[str, Table | None]

    def assign_stated_roles(self, name_column: ColumnSpec | None, value_columns: dict[str, ColumnSpec | None]) -> None:
        """Assign the columns that the user named. A quantity with no table of its own is beside the coordinates."""
        for quantity, column in value_columns.items():
            if column is not None:
                self.by_quantity[quantity] = self.by_quantity[quantity] or self.coordinates
                _assign_stated_role([self.by_quantity[quantity]], column, quantity)
        if name_column is not None:
            _assign_stated_role([self.own, *self.others], name_column, "name")

    def join_rows(
        self,
        site_names: list[str] | None,
        file_indices: np.ndarray,
        file_site_count: int,
        coordinate_columns: Sequence[ColumnSpec],
        is_geographic: bool,
    ) -> tuple[Sites | None, dict[str, np.ndarray]]:
        """Return the coordinates from a table other than `own`, and each quantity's values, in the sites' order.

        Args:
            site_names: The sites' names, or None if the field's file has none.
            file_indices: Each site's index among that file's sites, of shape (site_count,).
            file_site_count: Number of sites in that file.
            coordinate_columns: As for `extract_sites`.
            is_geographic: As for `extract_sites`.
        """
        if site_names is not None:
            for table in self.others:
                site_table.assign_matching_name_column(table, site_names, 2 if table is self.coordinates else 1)
        sites = None
        if self.coordinates and not self.own:
            sites = site_table.extract_sites(self.coordinates, coordinate_columns, is_geographic)
        values = {name: site_table.extract_values(table, name) for name, table in self.by_quantity.items() if table}
        for table in self.others:
            rows = site_table.match_rows(table, site_names, file_site_count)
            if rows is None:
                table.notes.append(f"{table.path} was matched to the sites row by row")
                rows = file_indices
            values |= {name: values[name][rows] for name, source in self.by_quantity.items() if source is table}
            if sites and table is self.coordinates:
                sites = sites._replace(positions=sites.positions[rows])
        return sites, values


def ignore_stated_columns(tables: list[Table], specs: Sequence[ColumnSpec]) -> None:
    """Ignore each of `specs` in the tables whose header has it, or else in the first table."""
    for spec in specs:
        for table in _find_target_tables(tables, spec):
            columns = [column for column in table.free_columns if table.get_name(column) == str(spec)]
            columns = columns or table.find_columns([spec], "--ignore-columns")
            table.assign_role(sorted(set(columns) - table.roles.keys()), "ignored")


def _find_target_tables(tables: list[Table], spec: ColumnSpec) -> list[Table]:
    return [table for table in tables if str(spec) in (table.header or ())] or tables[:1]


def _assign_stated_role(tables: Sequence[Table | None], spec: ColumnSpec, role: str) -> None:
    option = f"--{role}-column"
    if not any(tables):
        raise InvalidInput(f"{option} {spec} needs a table with a row for each site, such as --coordinates FILE")
    for table in _find_target_tables(list(filter(None, tables)), spec):
        columns = table.find_columns([spec], option)
        if len(columns) > 1:
            raise InvalidInput(f"{option} must be one column, got {spec!r}")
        table.assign_role(columns, role)
