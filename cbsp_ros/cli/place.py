"""Select sites for k sensors, from past readings, a covariance, or coordinates and a kernel."""

import argparse
from typing import TYPE_CHECKING, Any

from cbsp_ros.cli.arguments import InputPath, add_examples, add_output_arguments, parse_name_list, parse_positive_int
from cbsp_ros.cli.output import print_json, print_lines, print_table, show_progress
from cbsp_ros.errors import InvalidInput

if TYPE_CHECKING:
    import numpy as np

    from cbsp_ros.formats.field import Field

DEFAULT_RELATIVE_SIGMA = 0.1
"""The default sensor noise as a fraction of the field's root mean variance, which makes it independent of units."""
EXAMPLES = """examples:
  cbsp place readings.csv -k 10 --coordinates stations.csv --plot sensors.png
  cbsp place covariance.npy -k 10 --sigma 0.5 --grid 40x40 --plot sensors.png
  cbsp place sites.csv -k 5 --length-scale 8 --criterion mutual_information --taken lobby,lab
  cbsp place sites.csv --length-scale 8 --cost-column price --budget 2000 --criterion max_variance --exchange
  cbsp place log.csv -k 5 --long-format time,sensor,temperature"""
MAX_LISTED_COLUMNS = 8
READER_OPTIONS = (
    *("kind", "length_scale", "kernel", "variance", "coordinates", "costs", "header", "comments", "encoding"),
    *("missing", "not_missing", "name_column", "coordinate_columns", "geographic", "cost_column", "sigma_column"),
    *("site_columns", "long_format", "ignore_columns"),
)
GAIN_HEADINGS = {"variance": "variance removed", "max_variance": "largest variance lowered by"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `cbsp place`."""
    add_examples(parser, EXAMPLES)
    parser.add_argument(
        "field", type=InputPath, metavar="FIELD", help="a text table, a .npy array or a sparse .npz information matrix"
    )
    parser.add_argument("-k", type=parse_positive_int, help="number of sensors to add; with --budget, their maximum")
    parser.add_argument(
        "--criterion",
        choices=("entropy", "mutual_information", "variance", "max_variance"),
        help="what to optimise (default: variance for readings, entropy otherwise)",
    )
    parser.add_argument("--exchange", action="store_true", help="then replace sensors one at a time while that helps")
    parser.add_argument(
        "--budget", type=float, metavar="COST", help="maximum total cost; needs --costs or --cost-column"
    )
    parser.add_argument("--costs", type=InputPath, metavar="FILE", help="a table with each site's cost")
    parser.add_argument(
        "--sigma",
        type=InputPath,
        metavar="SIGMA",
        help="the sensors' noise in the field's unit, or a file with one for each site"
        " (default: a tenth of the field's standard deviation)",
    )
    site_list: dict[str, Any] = {"metavar": "SITES", "action": "append", "default": []}
    parser.add_argument("--taken", **site_list, help="comma-separated names of the sites that have a sensor")
    parser.add_argument("--exclude", **site_list, help="sites that cannot have one; unnamed sites count from 0")
    add_output_arguments(parser, "the variance before and after")

    group = parser.add_argument_group("reading the field")
    group.add_argument(
        "--kind",
        choices=("covariance", "information", "readings", "coordinates"),
        help="what the numbers are (default: a covariance if square, else readings with a column for each site)",
    )
    group.add_argument(
        "--length-scale", type=float, metavar="L", help="for coordinates: in their unit, km for lon, lat"
    )
    group.add_argument(
        "--kernel",
        choices=("matern32", "matern52", "exponential", "gaussian"),
        default="matern32",
        help="for coordinates (default: matern32)",
    )
    group.add_argument("--variance", type=float, default=1.0, metavar="V", help="for coordinates (default: 1)")
    group.add_argument(
        "--missing", action="append", default=[], metavar="MARKER", help="a missing-value marker, as in --missing=-999"
    )
    group.add_argument(
        "--not-missing", type=float, action="append", default=[], metavar="NUMBER", help="a reading that is no marker"
    )
    group.add_argument("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    group.add_argument(
        "--comments", action=argparse.BooleanOptionalAction, help="whether a row of numbers after a # is a comment"
    )
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the sites")
    layout = group.add_mutually_exclusive_group()
    layout.add_argument(
        "--coordinates", type=InputPath, metavar="FILE", help="a table of the sites' coordinates, by name or by row"
    )
    layout.add_argument(
        "--grid", type=_parse_grid_shape, metavar="ROWSxCOLUMNS", help="the sites are a grid's cells, row by row"
    )

    group = parser.add_argument_group("column roles (names, numbers from 1, or ranges FIRST:LAST)")
    column_list: dict[str, Any] = {"type": parse_name_list, "action": "extend", "default": [], "metavar": "COLUMNS"}
    group.add_argument("--name-column", metavar="COLUMN", help="the names, in a table with a row for each site")
    group.add_argument("--coordinate-columns", **column_list, help="one to three axes, such as east,north")
    group.add_argument("--geographic", action="store_true", help="the two axes are longitude and latitude in degrees")
    group.add_argument("--cost-column", metavar="COLUMN", help="the costs, in --costs or the table of coordinates")
    group.add_argument("--sigma-column", metavar="COLUMN", help="the noise, in --sigma or the table of coordinates")
    group.add_argument("--site-columns", **column_list, help="the sites, in readings or a matrix")
    group.add_argument("--long-format", **column_list, help="TIME,SITE,VALUE, for a log with one reading a row")
    group.add_argument("--ignore-columns", **column_list, help="columns that have no role")


def run(arguments: argparse.Namespace) -> int:
    """Place the sensors, print the report and draw the plot."""
    if arguments.k is None and arguments.budget is None:
        raise InvalidInput("give the number of sensors with -k, or --budget")
    if (arguments.budget is None) != (arguments.costs is None and arguments.cost_column is None):
        raise InvalidInput("--budget must be given together with --costs or --cost-column")
    uniform_sigma = _parse_uniform_sigma(arguments.sigma)
    if uniform_sigma is not None and arguments.sigma_column is not None:
        raise InvalidInput(f"--sigma {arguments.sigma} contradicts --sigma-column {arguments.sigma_column}")
    with show_progress("Reading the field"):
        from cbsp_ros.formats.field import read_field
        from cbsp_ros.scoring.placement import place_sensors

        options = {name: getattr(arguments, name) for name in READER_OPTIONS}
        field = read_field(arguments.field, sigmas=arguments.sigma if uniform_sigma is None else None, **options)
    site_count = field.belief.size
    grid_shape = arguments.grid
    if grid_shape and grid_shape[0] * grid_shape[1] != site_count:
        raise InvalidInput(f"--grid {grid_shape[0]}x{grid_shape[1]} does not match the field's {site_count:,} sites")
    criterion = arguments.criterion or ("variance" if field.kind == "readings" else "entropy")
    taken = _resolve_site_indices(field, arguments.taken)
    excluded = _resolve_site_indices(field, arguments.exclude)
    is_single_pass = arguments.budget is None and not arguments.exchange
    with show_progress("Placing sensors", arguments.k if is_single_pass else None) as advance_progress:
        sigma = _resolve_sigma(field, uniform_sigma)
        placement = place_sensors(
            field.belief,
            arguments.k,
            sigma,
            criterion=criterion,
            taken=taken,
            excluded=excluded,
            costs=field.costs,
            budget=arguments.budget,
            exchange=arguments.exchange,
            progress=advance_progress,
        )

    report = {
        "kind": field.kind,
        "sites": site_count,
        "criterion": criterion,
        "sigma": sigma,
        "indices": field.file_indices[placement.indices],
        "names": [field.names[index] for index in placement.indices],
        "positions": field.sites.positions[placement.indices] if field.sites else None,
        "gains": placement.gains,
        "total_gain": placement.gains.sum(),
        "bound": placement.bound,
        "mean_variance_before": placement.before.mean(),
        "mean_variance_after": placement.after.mean(),
        "max_variance_before": placement.before.max(),
        "max_variance_after": placement.after.max(),
        "costs": None if field.costs is None else field.costs[placement.indices],
        "budget": arguments.budget,
        "columns": field.columns,
        "notes": field.notes,
    }
    if arguments.json:
        print_json(report)
    else:
        _print_report(arguments.field, report)
    if arguments.plot:
        with show_progress("Drawing"):
            from cbsp_ros.plots.field import draw_placement

            draw_placement(arguments.plot, field, placement, taken, excluded, grid_shape)
    return 0


def _parse_grid_shape(text: str) -> tuple[int, int]:
    row_count, separator, column_count = text.lower().partition("x")
    if not separator:
        raise argparse.ArgumentTypeError(f"must have the form 40x30, got {text!r}")
    return parse_positive_int(row_count), parse_positive_int(column_count)


def _parse_uniform_sigma(option: str | None) -> float | None:
    """Return the number that --sigma gives, or None if it is absent or names a file."""
    try:
        return None if option is None else float(option)
    except ValueError:
        return None


def _resolve_sigma(field: "Field", uniform_sigma: float | None) -> "float | np.ndarray":
    """Return the noise from a table, from --sigma, or else the default."""
    if field.sigmas is not None:
        return field.sigmas
    if uniform_sigma is not None:
        return uniform_sigma
    return float(DEFAULT_RELATIVE_SIGMA * field.belief.variances().mean() ** 0.5)


def _resolve_site_indices(field: "Field", options: list[str]) -> list[int]:
    """Return the indices of the named sites. Each option is one name, which may contain commas, or a list of names."""
    indices_by_name = {name: index for index, name in enumerate(field.names)} if options else {}
    names = [name.strip() for text in options for name in ([text] if text in indices_by_name else text.split(","))]
    for name in names:
        if name not in indices_by_name:
            raise InvalidInput(f"there is no site {name!r}; the first are called {field.names[:3]}")
    return [indices_by_name[name] for name in names]


def _print_report(path: str, report: dict[str, Any]) -> None:
    sigma = f"{report['sigma']:.3g}" if isinstance(report["sigma"], float) else "by site"
    summary = f"{path}: {report['kind']}, {report['sites']:,} sites. Criterion {report['criterion']}, sigma {sigma}."
    role_lines = [_format_column_roles(table_path, roles) for table_path, roles in report["columns"].items()]
    print_lines(summary, *role_lines, notes=report["notes"])
    columns = {
        "#": range(1, len(report["names"]) + 1),
        "site": report["names"],
        GAIN_HEADINGS.get(report["criterion"], "gain (nats)"): report["gains"],
    }
    if report["costs"] is not None:
        columns["cost"] = [f"{cost:.10g}" for cost in report["costs"]]
    if report["positions"] is not None:
        columns["position"] = [", ".join(f"{value:.8g}" for value in position) for position in report["positions"]]
    print_table("Sensors, each given those above it", list(columns), zip(*columns.values()))
    print_lines(
        "",
        f"The mean variance falls from {report['mean_variance_before']:.4g} to {report['mean_variance_after']:.4g},"
        f" and the largest from {report['max_variance_before']:.4g} to {report['max_variance_after']:.4g}.",
    )
    if report["costs"] is not None:
        print_lines(f"They cost {report['costs'].sum():.10g} of the budget of {report['budget']:.10g}.")
    if (bound := report["bound"]) is not None:
        rivals = f"{len(report['names'])} sensors" if report["costs"] is None else "sensors within the budget"
        print_lines(f"Together they gain {report['total_gain']:.4g} nats; no {rivals} can gain more than {bound:.4g}.")


def _format_column_roles(path: str, names_by_role: dict[str, list[str]]) -> str:
    """Return a sentence with each role's columns. Only the list of sites is abbreviated."""
    parts = []
    for role, names in names_by_role.items():
        is_abbreviated = role == "sites" and len(names) > MAX_LISTED_COLUMNS
        parts.append(
            f"{role} = " + (f"{names[0]} … {names[-1]} ({len(names):,})" if is_abbreviated else ", ".join(names))
        )
    return f"Columns of {path}: {'; '.join(parts)}."
