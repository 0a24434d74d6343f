"""Removal of the least informative loop closures from a graph file."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass

import gtsam
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cbsp_ros.belief.belief import Belief
from cbsp_ros.errors import InvalidInput
from cbsp_ros.formats.file_access import FilePath, write_atomically
from cbsp_ros.formats.graph.model import GraphModel
from cbsp_ros.formats.graph.reader import GraphFile, build_factor_graph
from cbsp_ros.formats.graph.records import NO_LINK_TYPE, RecordKind
from cbsp_ros.formats.graph.rtabmap import ODOMETRY_LINK_TYPES
from cbsp_ros.formats.text import guard_input
from cbsp_ros.linalg.components import label_components
from cbsp_ros.scoring.action import Action
from cbsp_ros.scoring.focus import MIN_SIGMA
from cbsp_ros.scoring.selection import select

_ROTATION_TOLERANCE = 1e6
"""Radians; so large that rotations do not count."""


@dataclass(frozen=True)
class Pruning:
    """The result of `select_closures`. Gains are in nats, over the graph that has only the bridges.

    Attributes:
        kept_lines: The line numbers of the kept closures: the bridges, then the others in order of selection.
        removed_lines: Those of the removed closures, ascending.
        bridge_count: Number of closures that are kept because they connect parts of the graph.
        kept_gain: The gain of the kept closures.
        full_gain: The gain of all closures.
        bound: An upper bound on the gain of any set with the same size and bridges; None with a tolerance.
    """

    kept_lines: list[int]
    removed_lines: list[int]
    bridge_count: int
    kept_gain: float
    full_gain: float
    bound: float | None


def find_closures(model: GraphModel) -> tuple[list[int], list[int]]:
    """Return the line numbers of the bridges and of the other loop closures.

    A closure is a relative pose between two robot poses that is not odometry. Odometry joins consecutive poses, unless
    the file gives link types. Bridges are the stiffest closures that keep the poses as connected as they were.
    """
    is_robot_pose = ~model.is_point & ~model.is_tag
    # hdl_graph_slam numbers its fixed anchor between its first two poses.
    pose_numberings = (np.cumsum(is_robot_pose), np.cumsum(is_robot_pose & ~model.is_fixed))
    closures: list[tuple[float, int, list[int]]] = []
    other_pairs = [np.zeros((0, 2), np.int64)]
    for edges in model.edge_groups:
        if edges.kind is not RecordKind.BETWEEN:
            continue
        pairs = np.column_stack([edges.sources, edges.targets])
        steps, free_steps = (np.ptp(numbers[pairs], axis=1) for numbers in pose_numberings)
        is_consecutive = (steps == 1) | ((free_steps == 1) & ~model.is_fixed[pairs].any(axis=1))
        has_type = edges.link_types != NO_LINK_TYPE
        is_odometry = np.where(has_type, np.isin(edges.link_types, ODOMETRY_LINK_TYPES), is_consecutive)
        is_closure = ~is_odometry & is_robot_pose[pairs].all(axis=1)
        stiffnesses = np.abs(np.einsum("mii->mi", edges.whiteners)).prod(axis=1)
        closures += zip(-stiffnesses[is_closure], edges.lines[is_closure].tolist(), pairs[is_closure].tolist())
        other_pairs.append(pairs[~is_closure])

    sources, targets = np.ascontiguousarray(np.concatenate(other_pairs).T)
    labels = label_components(len(model.keys), sources, targets).tolist()
    components = DisjointSet(set(labels))
    bridge_lines = {
        line for _, line, (source, target) in sorted(closures) if components.merge(labels[source], labels[target])
    }
    return sorted(bridge_lines), sorted(line for _, line, _ in closures if line not in bridge_lines)


def select_closures(
    graph_file: GraphFile, values: gtsam.Values, keep_count: int, tolerance: float | None = None
) -> Pruning:
    """Greedily select the `keep_count` closures, bridges included, that together have the highest information gain.

    Args:
        graph_file: The graph.
        values: The linearisation point, usually the optimum of the whole graph.
        keep_count: Number of closures to keep; all of them if there are no more.
        tolerance: Metres. If given, the selection counts only the poses' positions, and discounts errors below this.

    Raises:
        InvalidInput: `keep_count` is less than the number of bridges, or `tolerance` is not positive.
    """
    if tolerance is not None and not MIN_SIGMA < tolerance < _ROTATION_TOLERANCE:
        raise InvalidInput(f"tolerance must be above 0 and below {_ROTATION_TOLERANCE:g} metres, got {tolerance}")
    bridge_lines, optional_lines = find_closures(graph_file.model)
    if keep_count < len(bridge_lines):
        raise InvalidInput(
            f"{len(bridge_lines):,} closures are needed to keep the graph connected, so keep at least that many,"
            f" got {keep_count:,}"
        )
    factors_by_line = dict(zip(graph_file.factor_lines.tolist(), graph_file.factors))
    actions = [Action(f"line {line}", factors_by_line.pop(line)) for line in optional_lines]
    belief = Belief.from_graph(build_factor_graph([*factors_by_line.values(), *graph_file.anchors]), values)

    def compute_gain(indices: Iterable[int]) -> float:
        graph = build_factor_graph([*factors_by_line.values(), *graph_file.anchors])
        for index in indices:
            graph.push_back(actions[index].factors)
        return belief.entropy() - Belief.from_graph(graph, values).entropy()

    full_gain = compute_gain(range(len(actions))) if actions else 0.0

    count = keep_count - len(bridge_lines)
    if count >= len(actions):
        return Pruning(bridge_lines + optional_lines, [], len(bridge_lines), full_gain, full_gain, full_gain)
    if count == 0:
        return Pruning(bridge_lines, optional_lines, len(bridge_lines), 0.0, full_gain, 0.0)
    selection = select(belief, actions, count, None if tolerance is None else _build_focus(graph_file.model, tolerance))
    return Pruning(
        bridge_lines + [optional_lines[index] for index in selection.indices],
        np.delete(optional_lines, selection.indices).tolist(),
        len(bridge_lines),
        compute_gain(selection.indices),
        full_gain,
        None if selection.bound is None else min(selection.bound, full_gain),
    )


def _build_focus(model: GraphModel, tolerance: float) -> dict[int, list[float]]:
    """Return each pose's tolerance on each tangent axis."""
    if model.dimension == 2:
        tolerances = [tolerance, tolerance, _ROTATION_TOLERANCE]
    else:
        tolerances = [_ROTATION_TOLERANCE] * 3 + [tolerance] * 3
    return dict.fromkeys(model.keys[~model.is_point].tolist(), tolerances)


def write_pruned_file(path: FilePath, output_path: FilePath, model: GraphModel, removed_lines: Iterable[int]) -> None:
    """Copy the bytes of the file `path`, except the closures at `removed_lines` and the switches that only they use."""
    removed = set(removed_lines)
    removed_switch_lines: set[int] = set()
    kept_switch_lines: set[int] = set()
    for edge_line, lines in model.switch_lines.items():
        (removed_switch_lines if edge_line in removed else kept_switch_lines).update(lines)
    removed |= removed_switch_lines - kept_switch_lines
    with guard_input(path) as input_path:
        content = input_path.read_bytes()
    byte_order_mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    numbered_lines = enumerate(content.removeprefix(byte_order_mark).splitlines(keepends=True), 1)
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(
            byte_order_mark + b"".join(text for line, text in numbered_lines if line not in removed)
        )
