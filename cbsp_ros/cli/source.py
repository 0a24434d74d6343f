"""The GRAPH argument of `plan` and `inspect`: a graph file or a recording."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cbsp_ros.cli.arguments import InputPath, parse_name_list
from cbsp_ros.cli.output import show_progress
from cbsp_ros.errors import InvalidInput, parse_key

if TYPE_CHECKING:
    import gtsam

    from cbsp_ros.config import Config
    from cbsp_ros.exchange.estimate import Estimate
    from cbsp_ros.formats.graph import GraphFile
    from cbsp_ros.planning.grid import Grid
    from cbsp_ros.scoring.batch import ActionBatch


@dataclass(frozen=True)
class GraphSource:
    """The content of GRAPH.

    Attributes:
        estimate: The estimate.
        notes: What was ignored or assumed. Commands append their own notes.
        graph_file: The records, for a graph file.
        values: The linearisation point, for a graph file.
        candidates: A recording's candidate actions, if it has any.
        config: A saved decision's settings.
        grid: A recording's map, if it has one.
    """

    estimate: "Estimate"
    notes: list[str]
    graph_file: "GraphFile | None" = None
    values: "gtsam.Values | None" = None
    candidates: "ActionBatch | None" = None
    config: "Config | None" = None
    grid: "Grid | None" = None


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Add GRAPH and the options for reading it."""
    parser.add_argument(
        "graph", type=InputPath, metavar="GRAPH", help="a g2o, TORO or Victoria Park file, or a rosbag2 recording"
    )
    group = parser.add_argument_group("reading the graph")
    group.add_argument(
        "--current", metavar="KEY", help="the robot's pose (default: the highest key that is not a tag's)"
    )
    add_graph_file_arguments(group)
    group.add_argument("--topic", metavar="NAME", help="the graph's topic, for a recording with several graphs")
    group.add_argument(
        "--slam-params", type=InputPath, metavar="FILE", help="the adapter's parameter file, for a recording"
    )


def add_graph_file_arguments(group: argparse._ArgumentGroup) -> None:
    """Add the options of `load_graph_file`."""
    group.add_argument(
        "--noise",
        choices=("information", "sqrt-information", "covariance", "gtsam"),
        help="the form of a file's noise matrices, in row order, or gtsam for a 3-D file from gtsam.writeG2o"
        " (default: what their tags imply in g2o)",
    )
    group.add_argument(
        "--edge-sigmas", type=float, nargs=2, metavar=("METRES", "RADIANS"), help="the noise of edges that give none"
    )
    group.add_argument(
        "--ignore-records", type=parse_name_list, action="extend", default=[], metavar="TAGS", help="records to skip"
    )
    group.add_argument("--repair", action="store_true", help="keep only the diagonal of an indefinite matrix")
    group.add_argument("--as-is", action="store_true", help="use a file's vertices without optimising")


def load_source(arguments: argparse.Namespace) -> GraphSource:
    """Read GRAPH with the options of `add_source_arguments`."""
    current_key = None if arguments.current is None else parse_key(arguments.current)
    with show_progress("Reading the graph") as advance_progress:
        from cbsp_ros.formats.bag import is_bag

        if is_bag(arguments.graph):
            _reject_options(arguments, ("noise", "edge_sigmas", "ignore_records", "repair", "as_is"), "graph files")
            return _load_recording(arguments, current_key)
        _reject_options(arguments, ("topic", "slam_params"), "recordings")
        return _load_file_source(arguments, current_key, advance_progress)


def load_graph_file(
    arguments: argparse.Namespace, on_iteration: Callable[[], None]
) -> "tuple[GraphFile, gtsam.Values]":
    """Read the file GRAPH with the options of `add_graph_file_arguments`, and return it and its linearisation point."""
    from cbsp_ros.formats.graph import load_graph

    graph_file = load_graph(
        arguments.graph,
        noise=arguments.noise,
        repair=arguments.repair,
        ignore_records=arguments.ignore_records,
        edge_sigmas=arguments.edge_sigmas,
        relax=not arguments.as_is,
    )
    return graph_file, graph_file.start if arguments.as_is else graph_file.optimize(on_iteration)[1]


def summarize_graph(estimate: "Estimate") -> dict[str, int]:
    """Return the sizes for the `graph` field of a JSON report."""
    import numpy as np

    from cbsp_ros.exchange.variables import VariableKind

    jacobian = estimate.jacobian
    # A prior may be stored row by row, so all priors on one variable count as one factor.
    variables_with_priors = set(jacobian.variable_indices[jacobian.block_offsets[:-1][jacobian.arities == 1]].tolist())
    return {
        "dimensions": 2 if estimate.is_planar else 3,
        "variables": len(estimate.keys),
        "poses": int(np.isin(estimate.kinds, (VariableKind.POSE2, VariableKind.POSE3)).sum()),
        "landmarks": int(np.isin(estimate.kinds, (VariableKind.POINT2, VariableKind.POINT3)).sum()),
        "factors": int((jacobian.arities > 1).sum()) + len(variables_with_priors),
        "states": int(jacobian.dims.sum()),
    }


def format_graph_summary(path: str, summary: dict[str, int]) -> str:
    """Return the result of `summarize_graph` as a sentence."""
    counts = ", ".join(f"{summary[name]:,} {name}" for name in ("poses", "landmarks", "factors") if summary[name])
    return f"{path}: {summary['dimensions']}-D, {counts}."


def _reject_options(arguments: argparse.Namespace, names: tuple[str, ...], supported_inputs: str) -> None:
    for name in names:
        if getattr(arguments, name):
            raise InvalidInput(f"--{name.replace('_', '-')} applies only to {supported_inputs}")


def _load_recording(arguments: argparse.Namespace, current_key: int | None) -> GraphSource:
    from cbsp_ros.formats.bag import read_bag

    recording = read_bag(arguments.graph, topic=arguments.topic, params_file=arguments.slam_params)
    notes = [*recording.notes, recording.decision_summary] if recording.decision_summary else list(recording.notes)
    estimate = recording.estimate
    candidates = recording.candidates
    if current_key is not None and current_key != estimate.current_key:
        estimate = replace(estimate, current_key=current_key)
        candidates = None  # they start from another pose
    return GraphSource(estimate, notes, candidates=candidates, config=recording.config, grid=recording.grid)


def _load_file_source(
    arguments: argparse.Namespace, current_key: int | None, on_iteration: Callable[[], None]
) -> GraphSource:
    from cbsp_ros.exchange.estimate import Estimate, mark_gauge_anchors

    graph_file, values = load_graph_file(arguments, on_iteration)
    current_key = graph_file.model.current_key if current_key is None else current_key
    estimate = Estimate.from_graph(graph_file.build_graph(), values, current_key)
    if not estimate.robot_component_mask.all():
        anchors = estimate.key_index.get_indices([anchor.keys()[0] for anchor in graph_file.anchors])
        pose_anchors = anchors[estimate.kinds[anchors] == estimate.pose_kind]
        estimate = replace(estimate, jacobian=mark_gauge_anchors(estimate.jacobian, pose_anchors))
    return GraphSource(estimate, list(graph_file.model.notes), graph_file, values)
