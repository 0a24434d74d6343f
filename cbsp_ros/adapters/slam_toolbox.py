"""Adapter for slam_toolbox: its graph markers and, from release 2.10, its `PoseGraph` and `NewNodeEvent` messages."""

from collections.abc import Iterable
from typing import NamedTuple, override

import numpy as np

from cbsp_ros.adapters.base import SlamAdapter, Topic
from cbsp_ros.adapters.cdr import MAX_ALIGNMENT, POSE_FIELDS, CdrReader
from cbsp_ros.adapters.graph import PLANAR_AXIS_MASK, LinkKind, Links, SlamGraph, build_pose_axis_masks
from cbsp_ros.adapters.graph_markers import MARKER_ARRAY_TYPE, MarkerGraph, decode_graph_markers
from cbsp_ros.adapters.settings import AdapterSettings
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.geometry import from_planar, to_planar
from cbsp_ros.linalg.arrays import FloatArray

RECENT_EDGE_COUNT = 50
"""Number of recent odometry edges whose median noise is assumed for a missed one."""

_NODE_FIELDS = [("i4", 1), POSE_FIELDS]  # node_id; pose
_EVENT_FIELDS = [("i4", 3), POSE_FIELDS]  # new_node_id and stamp; pose
_EDGE_FIELDS = [("i4", 2), POSE_FIELDS, ("f8", 9)]  # source_id and target_id; relative_pose; covariance
_EDGE_BYTES = 136


class _Edges(NamedTuple):
    """Scan matches."""

    node_ids: np.ndarray  # (edge_count, 2)
    measured_poses: FloatArray  # (edge_count, 7)
    covariances: FloatArray  # (edge_count, 9): x y yaw in the source's frame, row-major

    @classmethod
    def concatenate(cls, parts: Iterable["_Edges"]) -> "_Edges":
        return cls._make(map(np.concatenate, zip(*parts)))

    def find_odometry(self, node_id: int) -> FloatArray:
        """Return the measured poses of the edges from the previous node to `node_id`."""
        return self.measured_poses[(self.node_ids == (node_id - 1, node_id)).all(axis=1)]


class _Subgraph(NamedTuple):
    """The nodes and edges of one or more messages."""

    node_ids: np.ndarray
    poses: FloatArray
    edges: _Edges

    @classmethod
    def concatenate(cls, parts: list["_Subgraph"]) -> "_Subgraph":
        return cls(
            np.concatenate([part.node_ids for part in parts]),
            np.concatenate([part.poses for part in parts]),
            _Edges.concatenate(part.edges for part in parts),
        )


_EMPTY_GRAPH = _Subgraph(
    np.zeros(0, np.int64), np.zeros((0, 7)), _Edges(np.zeros((0, 2), np.int64), np.zeros((0, 7)), np.zeros((0, 9)))
)


class SlamToolboxAdapter(SlamAdapter):
    """Stores the last complete graph, the nodes added since, and the last markers. Node N has the key N.

    The markers supply whatever the other two lack, which for a release before 2.10 is everything. The topics may
    arrive in any order. A restart of slam_toolbox reuses the node ids.
    """

    title = "slam_toolbox"
    topics = (
        Topic("slam_toolbox/msg/PoseGraph", "pose_graph", latched=True),
        Topic("slam_toolbox/msg/NewNodeEvent", "new_node_event", latched=False, depth=1000),
        Topic(MARKER_ARRAY_TYPE, "graph_visualization", latched=False, is_periodic=True),
    )
    namespaces = ("slam_toolbox/",)
    install_hint = "sudo apt install ros-$ROS_DISTRO-slam-toolbox"

    def __init__(self, settings: AdapterSettings) -> None:
        super().__init__(settings)
        self._frame_id = ""
        self._snapshot: _Subgraph | None = None
        self._events: list[_Subgraph] = []
        self._last_event_id = -1
        self._markers: MarkerGraph | None = None

    @override
    def receive_message(self, type_name: str, data: bytes) -> bool:
        if type_name == MARKER_ARRAY_TYPE:
            return self._receive_markers(decode_graph_markers(data))
        reader = CdrReader(data, type_name)
        if type_name == self.topics[0].type_name:
            self._receive_snapshot(reader)
        else:
            self._receive_event(reader)
        return True

    @override
    @np.errstate(all="ignore")  # the conversion drops and reports whatever is not finite
    def build_graph(self) -> SlamGraph:
        parts = ([self._snapshot] if self._snapshot else []) + self._events
        graph = _Subgraph.concatenate([_EMPTY_GRAPH, *parts])
        if self._markers:
            graph = _complete_from_markers(graph, self._markers, self.settings)
        if not len(graph.node_ids):
            raise InvalidInput("slam_toolbox's graph has no poses yet")
        warnings: list[str] = []
        if self._events:
            graph = _bridge_missed_events(graph, len(self._events), warnings)
        keys = graph.node_ids.astype(np.uint64)
        return SlamGraph(
            keys,
            graph.poses,
            is_point=np.zeros(len(keys), bool),
            links=_build_links(graph.edges),
            noise_is_information=False,
            is_planar=True,
            current_key=int(keys.max()),
            frame_id=self._frame_id,
            warnings=warnings,
        )

    def _discard_graph(self) -> None:
        self._snapshot = None
        self._events = []
        self._last_event_id = -1
        self._markers = None

    def _receive_markers(self, markers: MarkerGraph) -> bool:
        previous = self._markers
        if previous and markers.node_ids[-1] < previous.node_ids[-1]:  # a restart
            self._discard_graph()
        self._markers = markers
        self._frame_id = markers.frame_id
        return previous is None or not all(np.array_equal(old, new) for old, new in zip(previous[:-1], markers[:-1]))

    def _receive_snapshot(self, reader: CdrReader) -> None:
        frame_id = reader.read_header()
        node_ids, poses = reader.read_sequence(_NODE_FIELDS)
        snapshot = _Subgraph(node_ids[:, 0], poses, _Edges(*reader.read_sequence(_EDGE_FIELDS)))
        reader.check_end()
        newest_id = snapshot.node_ids.max(initial=-1)
        if newest_id < 0 or self._has_conflicting_odometry(snapshot, newest_id):
            self._discard_graph()
        self._frame_id = frame_id
        self._snapshot = snapshot
        self._events = [event for event in self._events if event.node_ids[0] > newest_id]

    def _receive_event(self, reader: CdrReader) -> None:
        tags, poses = reader.read_record(_EVENT_FIELDS)
        # One revision of the message has a single edge, another has a sequence.
        has_single_edge = 0 <= reader.remaining_bytes - _EDGE_BYTES < MAX_ALIGNMENT
        edges = _Edges(*(reader.read_record(_EDGE_FIELDS) if has_single_edge else reader.read_sequence(_EDGE_FIELDS)))
        reader.check_end()
        is_real_edge = edges.node_ids[:, 0] != edges.node_ids[:, 1]  # a node without an edge has a zero-filled one
        event = _Subgraph(tags[:, 0], poses, _Edges._make(column[is_real_edge] for column in edges))

        node_id = int(tags[0, 0])
        is_in_snapshot = self._snapshot is not None and node_id <= self._snapshot.node_ids.max(initial=-1)
        has_restarted = (
            node_id == 0
            or node_id <= self._last_event_id
            or (is_in_snapshot and self._has_conflicting_odometry(event, node_id))
        )
        if has_restarted:
            self._discard_graph()
        if has_restarted or not is_in_snapshot:
            self._events.append(event)
        self._last_event_id = node_id

    def _has_conflicting_odometry(self, received: _Subgraph, node_id: int) -> bool:
        """Return whether the odometry into `node_id` differs from the stored one, which implies a restart."""
        stored = [event for event in self._events if event.node_ids[0] == node_id]
        if self._snapshot:
            stored.append(self._snapshot)
        new_poses = received.edges.find_odometry(node_id)
        old_poses = [pose for part in stored for pose in part.edges.find_odometry(node_id)]
        return any((old != new).any() for old in old_poses for new in new_poses)


def _build_links(edges: _Edges) -> Links:
    """Return `edges` as links, with their covariances rotated into the measured target's frame."""
    edge_count = len(edges.node_ids)
    yaw = to_planar(edges.measured_poses)[:, 2]
    target_R_source = np.tile(np.eye(3), (edge_count, 1, 1))
    target_R_source[:, :2, :2] = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]]).transpose(2, 0, 1)
    covariances = target_R_source @ edges.covariances.reshape(-1, 3, 3) @ target_R_source.transpose(0, 2, 1)
    noise = np.zeros((edge_count, 6, 6))
    noise[:, PLANAR_AXIS_MASK[:, None] & PLANAR_AXIS_MASK] = covariances.reshape(-1, 9)
    sources, targets = edges.node_ids.astype(np.uint64).T
    kinds = np.full(edge_count, LinkKind.RELATIVE_POSE)
    return Links(kinds, sources, targets, edges.measured_poses, noise, build_pose_axis_masks(edge_count, True))


def _complete_from_markers(graph: _Subgraph, markers: MarkerGraph, settings: AdapterSettings) -> _Subgraph:
    """Add the nodes and edges that only `markers` have. Such an edge has a zero residual and the configured noise."""
    is_new_node = ~np.isin(markers.node_ids, graph.node_ids)
    node_ids = np.concatenate([graph.node_ids, markers.node_ids[is_new_node]])
    poses = np.concatenate([graph.poses, from_planar(markers.estimate_poses()[is_new_node])])

    pair_weights = np.array([2**32, 1])  # encodes two 32-bit ids as one integer
    known_pairs = np.sort(graph.edges.node_ids, axis=1) @ pair_weights
    new_edges = markers.edges[~np.isin(markers.edges @ pair_weights, known_pairs)]
    order = np.argsort(node_ids)
    sources, targets = to_planar(poses)[order[np.searchsorted(node_ids, new_edges.T, sorter=order)]]
    covariance = np.diag([settings.marker_sigma, settings.marker_sigma, settings.marker_heading_sigma]) ** 2
    covariances = np.tile(covariance.ravel(), (len(new_edges), 1))
    edges = _Edges(new_edges, from_planar(_compute_relative_poses(sources, targets)), covariances)
    return _Subgraph(node_ids, poses, _Edges.concatenate([graph.edges, edges]))


def _compute_relative_poses(sources: FloatArray, targets: FloatArray) -> FloatArray:
    """Return each of `targets` in the frame of its source. All are x y yaw, of shape (n, 3)."""
    displacements = targets - sources
    chords = (displacements[:, :2] @ [1, 1j]) * np.exp(-1j * sources[:, 2])
    return np.stack([chords.real, chords.imag, displacements[:, 2]], axis=1)


def _bridge_missed_events(graph: _Subgraph, event_count: int, warnings: list[str]) -> _Subgraph:
    """Return `graph` sorted by id, with an edge across each gap in the ids before its last `event_count` nodes."""
    order = np.argsort(graph.node_ids, kind="stable")
    node_ids = graph.node_ids[order]
    poses = graph.poses[order]
    id_steps = np.diff(node_ids.astype(np.int64))
    gaps = np.flatnonzero((id_steps > 1) & (np.arange(len(id_steps)) >= len(id_steps) - event_count))
    if event_count == len(node_ids) and node_ids[0] > 0:
        warnings.append(
            f"nodes 0 to {node_ids[0] - 1} came before the adapter started, and are missing until the next markers"
        )
    is_odometry = np.diff(graph.edges.node_ids)[:, 0] == 1
    recent_covariances = graph.edges.covariances[is_odometry][-RECENT_EDGE_COUNT:]
    if not (gaps.size and recent_covariances.size):
        return _Subgraph(node_ids, poses, graph.edges)

    relative_poses = _compute_relative_poses(to_planar(poses[gaps]), to_planar(poses[gaps + 1]))
    step_variances = np.median(recent_covariances.reshape(-1, 3, 3).diagonal(axis1=1, axis2=2), axis=0)
    covariances = _propagate_step_noise(relative_poses, id_steps[gaps], step_variances)
    bridge_ids = np.stack([node_ids[gaps], node_ids[gaps + 1]], axis=1)
    bridges = _Edges(bridge_ids, from_planar(relative_poses), covariances.reshape(-1, 9))
    warnings.append(
        f"{(id_steps[gaps] - 1).sum():,} node events were missed, such as {node_ids[gaps[0]] + 1}; "
        "until the next markers, the noise of those steps is taken from the recent ones"
    )
    return _Subgraph(node_ids, poses, _Edges.concatenate([graph.edges, bridges]))


def _propagate_step_noise(
    relative_poses: FloatArray, step_counts: np.ndarray, step_variances: FloatArray
) -> FloatArray:
    """Return the covariances (gap_count, 3, 3) of `relative_poses` (x y yaw), each driven in n equal straight steps."""
    n = step_counts[:, None, None].astype(float)
    x, y, _ = relative_poses.T
    lever_arms = np.stack([-y, x, np.zeros_like(x)], axis=1)[:, :, None]  # the end's motion per radian at the start
    position_yaw = lever_arms * [0, 0, 1]
    cross_terms = (n - 1) / 2 * (position_yaw + position_yaw.transpose(0, 2, 1))
    position_terms = (n - 1) * (2 * n - 1) / (6 * n) * lever_arms * lever_arms.transpose(0, 2, 1)
    return n * np.diag(step_variances) + step_variances[2] * (cross_terms + position_terms)
