"""Write a graph file with its odometry and only its most informative loop closures."""

import argparse
import re
from fractions import Fraction
from typing import Any

from cbsp_ros.cli.arguments import InputPath, OutputPath, add_examples
from cbsp_ros.cli.output import print_json, print_lines, show_progress
from cbsp_ros.cli.source import add_graph_file_arguments, load_graph_file

EXAMPLES = """examples:
  cbsp prune intel.g2o --keep 100 --output sparse.g2o
  cbsp prune intel.g2o --keep 20% --output sparse.g2o --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `cbsp prune`."""
    add_examples(parser, EXAMPLES)
    parser.add_argument("graph", type=InputPath, metavar="GRAPH", help="a g2o, TORO or Victoria Park file")
    parser.add_argument(
        "--keep",
        type=_parse_keep,
        required=True,
        metavar="N",
        help="number of closures to keep, or a share such as 20%%",
    )
    parser.add_argument("--output", type=OutputPath, required=True, metavar="FILE", help="the file to write")
    parser.add_argument(
        "--tolerance", type=float, metavar="METRES", help="select for the poses' positions, discounting smaller errors"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    add_graph_file_arguments(parser.add_argument_group("reading the graph"))


def run(arguments: argparse.Namespace) -> int:
    """Select the closures, write the file and print the report."""
    with show_progress("Reading the graph") as advance_progress:
        from cbsp_ros.formats.graph.pruning import find_closures, select_closures, write_pruned_file

        graph_file, values = load_graph_file(arguments, advance_progress)
    closure_count = sum(map(len, find_closures(graph_file.model)))
    keep_count = round(arguments.keep * closure_count) if isinstance(arguments.keep, Fraction) else arguments.keep
    with show_progress("Selecting the closures"):
        pruning = select_closures(graph_file, values, keep_count, arguments.tolerance)
    write_pruned_file(arguments.graph, arguments.output, graph_file.model, pruning.removed_lines)

    report = {
        "closures": closure_count,
        "kept": len(pruning.kept_lines),
        "bridges": pruning.bridge_count,
        "other_factors": len(graph_file.factors) - closure_count,
        "gain": pruning.kept_gain,
        "full_gain": pruning.full_gain,
        "fraction": pruning.kept_gain / pruning.full_gain if pruning.full_gain > 0 else 1.0,
        "bound": pruning.bound,
        "kept_lines": pruning.kept_lines,
        "output": arguments.output,
        "notes": graph_file.model.notes,
    }
    if arguments.json:
        print_json(report)
    else:
        _print_report(arguments.graph, report)
    return 0


def _parse_keep(text: str) -> int | Fraction:
    """Parse a count, or a percentage as a fraction of 1."""
    if text.isdecimal():
        return int(text)
    if not re.fullmatch(r"\d*\.?\d+%", text) or Fraction(text[:-1]) > 100:
        raise argparse.ArgumentTypeError(f"must be a count, or a percentage from 0% to 100%, got {text!r}")
    return Fraction(text[:-1]) / 100


def _print_report(path: str, report: dict[str, Any]) -> None:
    print_lines(
        f"{path}: {report['closures']:,} loop closures and {report['other_factors']:,} other factors.",
        notes=report["notes"],
    )
    bridges = f", {report['bridges']:,} of them to keep it connected" if report["bridges"] else ""
    print_lines(f"Wrote {report['output']} with {report['kept']:,} closures{bridges}.")
    if report["kept"] < report["closures"]:
        bound = "" if report["bound"] is None else f"; no {report['kept']:,} can keep more than {report['bound']:,.1f}"
        print_lines(
            f"They keep {report['gain']:,.1f} of the {report['full_gain']:,.1f} nats that all closures gain"
            f" ({report['fraction']:.1%}){bound}."
        )
