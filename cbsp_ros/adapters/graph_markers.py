"""Recover slam_toolbox's graph from the `MarkerArray` that it publishes for rviz."""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import FloatArray, IntArray

MARKER_ARRAY_TYPE = "visualization_msgs/msg/MarkerArray"

_NODE_NAMESPACE = "slam_toolbox"
_EDGE_NAMESPACE = "slam_toolbox_edges"


class MarkerGraph(NamedTuple):
    """The topology of a pose graph, without headings or noise.

    Attributes:
        node_ids: Ascending, of shape (node_count,).
        positions: x and y in metres in the frame `frame_id`, of shape (node_count, 2).
        edges: Distinct pairs of node ids, the lower first, of shape (edge_count, 2).
        frame_id: The markers' frame.
    """

    node_ids: IntArray
    positions: FloatArray
    edges: IntArray
    frame_id: str

    def estimate_poses(self) -> FloatArray:
        """Return x y yaw (node_count, 3), with the direction of travel as the yaw.

        With the same noise along x and y, no gain depends on the yaws.
        """
        steps = np.diff(self.positions, axis=0, prepend=self.positions[:1])
        return np.column_stack([self.positions, np.arctan2(steps[:, 1], steps[:, 0])])


def decode_graph_markers(data: bytes) -> MarkerGraph:
    """Return the graph in a CDR-serialised message of `graph_visualization`.

    Raises:
        InvalidInput: The message is damaged, has no nodes, or has a line that does not end at a node.
    """
    try:
        markers = _get_typestore().deserialize_cdr(data, MARKER_ARRAY_TYPE).markers
    except Exception as error:  # rosbags raises from struct, NumPy, codecs and assertions alike
        raise InvalidInput(f"a message is damaged, or is not a {MARKER_ARRAY_TYPE}") from error
    nodes = {marker.id: marker for marker in markers if marker.ns == _NODE_NAMESPACE}
    if not nodes:
        raise InvalidInput("slam_toolbox's graph markers have no nodes, as in its interactive mode: leave that mode")
    node_ids = sorted(nodes)
    if node_ids[0] < 0:
        raise InvalidInput(f"the id of a node marker must be at least 0, got {node_ids[0]}")
    positions = [(nodes[node_id].pose.position.x, nodes[node_id].pose.position.y) for node_id in node_ids]
    points = [(point.x, point.y) for marker in markers if marker.ns == _EDGE_NAMESPACE for point in marker.points]
    edges = _match_lines_to_nodes(node_ids, positions, points)
    return MarkerGraph(np.array(node_ids), np.array(positions), edges, nodes[node_ids[0]].header.frame_id)


def _match_lines_to_nodes(
    node_ids: list[int], positions: list[tuple[float, float]], points: list[tuple[float, float]]
) -> IntArray:
    """Return the edges of a line list, whose points are exact copies of the nodes' positions.

    Nodes at one position, which a turn in place can add, cannot be told apart. They are joined in a chain; lines
    arrive at its first node and leave from its last.
    """
    ids_by_position: dict[tuple[float, float], list[int]] = {}
    for node_id, position in zip(node_ids, positions):
        ids_by_position.setdefault(position, []).append(node_id)
    if len(points) % 2 or not ids_by_position.keys() >= set(points):
        raise InvalidInput("a line of slam_toolbox's graph markers does not end at a node")
    edges = [pair for ids in ids_by_position.values() for pair in pairwise(ids)]
    edges += [
        (ids_by_position[source][-1], ids_by_position[target][0])
        for source, target in zip(points[::2], points[1::2])
        if source != target
    ]
    return np.unique(np.sort(np.array(edges, np.int64).reshape(-1, 2), axis=1), axis=0)


@cache
def _get_typestore() -> Any:
    from rosbags.typesys import Stores, get_typestore  # slow to import

    return get_typestore(Stores.ROS2_JAZZY)
