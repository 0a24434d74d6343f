"""Adapter for Kimera's `PoseGraph`, of one robot or of a team."""

from enum import IntEnum
from typing import override

import numpy as np

from cbsp_ros.adapters.base import SlamAdapter, Topic
from cbsp_ros.adapters.cdr import POSE_FIELDS, CdrReader
from cbsp_ros.adapters.graph import LinkKind, Links, SlamGraph, build_pose_axis_masks, build_symbol_keys
from cbsp_ros.adapters.noise import build_pose_diagonal
from cbsp_ros.adapters.settings import MAX_ROBOT_ID
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.geometry import swap_tangent_order
from cbsp_ros.linalg.arrays import BoolArray, FloatArray

VIO_POSITION_SIGMA = 0.1
"""Metres. Kimera-VIO's parameter files give every edge this noise, but it publishes zero covariances."""
VIO_HEADING_SIGMA = 0.01
"""Radians, likewise."""

_NODE_FIELDS = [("i4", 1), ("u8", 1), POSE_FIELDS]  # robot_id; key; pose
_EDGE_FIELDS = [("u8", 2), ("i4", 3), POSE_FIELDS, ("f8", 36)]  # both keys; both robots and type; pose; covariance


class EdgeType(IntEnum):
    """Values of `PoseGraphEdge.type`. The others mark rejected edges."""

    ODOMETRY = 0
    LOOP_CLOSURE = 1
    LANDMARK = 2
    MESH = 4
    POSE_MESH = 5
    MESH_POSE = 6
    PRIOR = 7


class KimeraAdapter(SlamAdapter):
    """Each message is a complete graph. Pose N of robot 0 has the key aN, of robot 1 bN, as in Kimera itself."""

    title = "Kimera"
    topics = (Topic("pose_graph_tools_msgs/msg/PoseGraph", "pose_graph", latched=False),)
    namespaces = ("", "kimera_pgmo/", "kimera_vio_ros/")
    install_hint = "build pose_graph_tools_msgs from the ROS 2 version of github.com/MIT-SPARK/pose_graph_tools"

    @override
    def build_graph(self) -> SlamGraph:
        reader = CdrReader(self._last_message, self.topics[0].type_name)
        frame_id = reader.read_header()
        robot_ids, node_ids, poses = reader.read_sequence(_NODE_FIELDS, has_headers=True)
        edge_node_ids, edge_tags, measured_poses, covariances = reader.read_sequence(_EDGE_FIELDS, has_headers=True)
        reader.check_end()
        if not len(robot_ids):
            raise InvalidInput("Kimera's graph has no poses yet")
        if robot_ids.min() < 0 or robot_ids.max() > MAX_ROBOT_ID:
            raise InvalidInput(
                f"robot ids must be from 0 to {MAX_ROBOT_ID}, got {robot_ids.min()} to {robot_ids.max()}"
            )
        keys = build_symbol_keys(ord("a") + robot_ids, node_ids)[:, 0]
        edge_keys = build_symbol_keys(ord("a") + edge_tags[:, :2], edge_node_ids)
        edge_types = edge_tags[:, 2]
        covariances = covariances.reshape(-1, 6, 6)
        if self.settings.covariance_order == "rotation_first":
            covariances = swap_tangent_order(covariances)

        is_used = np.isin(edge_types, (EdgeType.ODOMETRY, EdgeType.LOOP_CLOSURE, EdgeType.LANDMARK, EdgeType.PRIOR))
        warnings = self._repair_zero_covariances(edge_keys, covariances, is_used)
        is_pose = _find_pose_nodes(keys, edge_keys, edge_types, is_used)
        keys = keys[is_pose]
        poses = poses[is_pose]
        current_key = self._find_current_key(keys, robot_ids[is_pose, 0], edge_keys, edge_types)

        is_planar = self.is_planar(poses)
        kinds = np.where(edge_types == EdgeType.PRIOR, LinkKind.POSE_PRIOR, LinkKind.RELATIVE_POSE)
        axis_masks = build_pose_axis_masks(len(kinds), is_planar)
        links = Links(kinds, edge_keys[:, 0], edge_keys[:, 1], measured_poses, covariances, axis_masks)
        return SlamGraph(
            keys,
            poses,
            is_point=np.zeros(len(keys), bool),
            links=links.take_rows(is_used),
            noise_is_information=False,
            is_planar=is_planar,
            current_key=current_key,
            frame_id=frame_id,
            warnings=warnings,
        )

    def _repair_zero_covariances(self, edge_keys: np.ndarray, covariances: FloatArray, is_used: BoolArray) -> list[str]:
        """Drop Kimera-VIO's duplicate edges from `is_used`, fill in its `covariances`, and return the warnings."""
        zero_edges = np.flatnonzero(is_used & ~covariances.any(axis=(1, 2)))
        is_used[zero_edges] = False
        zero_edges = zero_edges[np.unique(edge_keys[zero_edges], axis=0, return_index=True)[1]]
        is_used[zero_edges] = True
        if not zero_edges.size or self.settings.fallback_sigma:
            return []
        covariances[zero_edges] = build_pose_diagonal(VIO_POSITION_SIGMA**2, VIO_HEADING_SIGMA**2)
        return [
            f"{zero_edges.size:,} of {is_used.sum():,} links have a zero covariance and got Kimera-VIO's own, "
            f"σ = {VIO_POSITION_SIGMA} m and {VIO_HEADING_SIGMA} rad; "
            "fallback_sigma and fallback_heading_sigma override it"
        ]

    def _find_current_key(
        self, keys: np.ndarray, robot_ids: np.ndarray, edge_keys: np.ndarray, edge_types: np.ndarray
    ) -> int:
        """Return the robot's highest key that is not a landmark."""
        robot_keys = keys[robot_ids == self._resolve_robot_id(np.unique(robot_ids).tolist())]
        is_landmark = np.isin(robot_keys, edge_keys[edge_types == EdgeType.LANDMARK, 1])
        has_odometry = np.isin(robot_keys, edge_keys[edge_types == EdgeType.ODOMETRY])
        return int(robot_keys[~is_landmark | has_odometry | (robot_keys == robot_keys.min())].max())

    def _resolve_robot_id(self, present_ids: list[int]) -> int:
        requested_id = self.settings.robot_id
        if requested_id in present_ids:
            return requested_id
        if requested_id < 0 and len(present_ids) == 1:
            return present_ids[0]
        if requested_id < 0:
            reason = "set robot_id to the one to plan for"
        else:
            reason = f"robot_id {requested_id} is not among them"
        raise InvalidInput(f"Kimera's graph has the robots {', '.join(map(str, present_ids))}: {reason}")


def _find_pose_nodes(keys: np.ndarray, edge_keys: np.ndarray, edge_types: np.ndarray, is_used: BoolArray) -> BoolArray:
    """Return a mask that excludes the mesh vertices, which are listed after the poses and reuse their keys."""
    is_first_occurrence = np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1])
    mesh_sources = edge_keys[np.isin(edge_types, (EdgeType.MESH, EdgeType.MESH_POSE)), 0]
    mesh_targets = edge_keys[np.isin(edge_types, (EdgeType.MESH, EdgeType.POSE_MESH)), 1]
    is_in_mesh = np.isin(keys, np.concatenate([mesh_sources, mesh_targets]))
    return is_first_occurrence & (np.isin(keys, edge_keys[is_used]) | ~is_in_mesh)
