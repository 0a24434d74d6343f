"""Describe a recorded graph: its size, connected components, most uncertain variables and suspicious noise."""

import argparse
from typing import TYPE_CHECKING, Any

from cbsp_ros.cli.arguments import add_output_arguments, parse_positive_int
from cbsp_ros.cli.output import print_json, print_lines, print_table, show_progress
from cbsp_ros.cli.source import GraphSource, add_source_arguments, format_graph_summary, load_source, summarize_graph
from cbsp_ros.errors import UnconstrainedVariable, format_key

if TYPE_CHECKING:
    from cbsp_ros.exchange.estimate import Estimate
    from cbsp_ros.exchange.uncertainty import Uncertainty

MAX_INLINE_ITEMS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `cbsp inspect`."""
    parser.add_argument(
        "--top",
        type=parse_positive_int,
        default=5,
        metavar="N",
        help="number of variables and connected components to list (default: 5)",
    )
    add_output_arguments(parser, "the map and its uncertainty")
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Compute the covariances, print the report and draw the plot."""
    source = load_source(arguments)
    estimate = source.estimate
    anchors = []
    noise_findings = None
    with show_progress("Computing the covariances"):
        uncertainty, unconstrained_error, free_keys = _compute_covariances(source)
        if source.graph_file:
            from cbsp_ros.formats.graph.diagnostics import find_suspicious_noise

            anchors = [format_key(anchor.keys()[0]) for anchor in source.graph_file.anchors]
            noise_findings = [finding._asdict() for finding in find_suspicious_noise(source.graph_file, source.values)]
    report = {
        "graph": summarize_graph(estimate),
        "current": format_key(estimate.current_key),
        "anchors": anchors,
        "pieces": _list_components(estimate),
        "most_uncertain": _list_most_uncertain(estimate, uncertainty, arguments.top) if uncertainty else [],
        "unconstrained": unconstrained_error,
        "unconstrained_keys": free_keys,
        "suspicious_noise": noise_findings,
        "notes": source.notes,
    }
    if arguments.json:
        print_json(report)
    else:
        _print_report(arguments.graph, report, arguments.top)
    if arguments.plot:
        with show_progress("Drawing"):
            from cbsp_ros.plots.graph import draw_estimate

            draw_estimate(arguments.plot, estimate, uncertainty)
    return 0


def _compute_covariances(source: GraphSource) -> "tuple[Uncertainty | None, str | None, list[str]]":
    """Return the covariances if there are any, a sentence about unconstrained variables, and their keys.

    A graph file has an anchor on every connected component. A recording may not, so only the anchored ones are used.
    """
    from cbsp_ros.belief.belief import Belief
    from cbsp_ros.exchange.uncertainty import compute_uncertainty

    estimate = source.estimate
    try:
        full_belief = Belief.from_jacobian(estimate.keys, estimate.jacobian) if source.graph_file else None
        free_keys = estimate.keys[(full_belief or estimate.belief).free_mask].tolist()
    except UnconstrainedVariable as error:
        return None, str(error), [format_key(error.key)]
    description = str(UnconstrainedVariable(free_keys[0], "add another observation of it")) if free_keys else None
    return compute_uncertainty(estimate, full_belief), description, list(map(format_key, free_keys))


def _list_components(estimate: "Estimate") -> list[dict[str, Any]]:
    """Describe the connected components, largest first."""
    import numpy as np

    first_indices, sizes = np.unique(estimate.component_labels, return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    return [
        {
            "first": format_key(estimate.keys[index]),
            "variables": size,
            "has_current": estimate.robot_component_mask[index],
        }
        for index, size in zip(first_indices[order], sizes[order])
    ]


def _list_most_uncertain(estimate: "Estimate", uncertainty: "Uncertainty", count: int) -> list[dict[str, Any]]:
    from cbsp_ros.exchange.uncertainty import compute_major_axis_sigmas
    from cbsp_ros.exchange.variables import VariableKind

    position_sigmas = compute_major_axis_sigmas(uncertainty.position_covariances)
    rows = (-position_sigmas).argsort(kind="stable")[:count]
    rotation_sigmas = compute_major_axis_sigmas(uncertainty.rotation_covariances[rows])
    return [
        {
            "key": format_key(estimate.keys[index]),
            "kind": VariableKind(estimate.kinds[index]).name.lower(),
            "position": estimate.values[index, : 2 if estimate.is_planar else 3],
            "position_sigma_m": position_sigma,
            "rotation_sigma_rad": rotation_sigma or None,
        }
        for index, position_sigma, rotation_sigma in zip(
            uncertainty.variable_indices[rows], position_sigmas[rows], rotation_sigmas
        )
    ]


def _print_report(path: str, report: dict[str, Any], max_component_count: int) -> None:
    components = report["pieces"]
    sentences = ["It is connected." if len(components) == 1 else f"It has {len(components):,} connected components."]
    if report["anchors"]:
        sentences.append(f"It is anchored at {_format_first_items(report['anchors'])}.")
    sentences.append(f"The current pose is {report['current']}.")
    print_lines(format_graph_summary(path, report["graph"]), " ".join(sentences), notes=report["notes"])
    if len(components) > 1:
        rows = [
            [component["first"], component["variables"], "yes" if component["has_current"] else ""]
            for component in components[:max_component_count]
        ]
        print_table("The largest connected components", ["first key", "variables", "has the current pose"], rows)

    if report["unconstrained"] and not report["most_uncertain"]:
        print_lines("", f"There are no covariances, because {report['unconstrained']}.")
    else:
        rows = [
            [
                variable["key"],
                variable["kind"],
                ", ".join(f"{coordinate:.1f}" for coordinate in variable["position"]),
                variable["position_sigma_m"],
                variable["rotation_sigma_rad"] or "",
            ]
            for variable in report["most_uncertain"]
        ]
        print_table("Most uncertain, along the major axis", ["key", "kind", "position", "σ (m)", "σ (rad)"], rows)
        if keys := report["unconstrained_keys"]:
            print_lines("", f"There is no σ for {_format_first_items(keys)}, because {report['unconstrained']}.")

    findings = report["suspicious_noise"]
    if findings:
        rows = [
            [finding["text"], len(finding["lines"]) or "", _format_first_items(finding["lines"])]
            for finding in findings
        ]
        print_table("Suspicious noise", ["finding", "records", "lines"], rows)
    elif findings is not None:
        print_lines("", "Nothing in the noise looks suspicious.")


def _format_first_items(items: list[Any]) -> str:
    text = ", ".join(map(str, items[:MAX_INLINE_ITEMS]))
    return f"{text}, …" if len(items) > MAX_INLINE_ITEMS else text
