"""The inputs that generators and sensor models receive."""

from dataclasses import dataclass, field
from functools import cached_property

import gtsam
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from cbsp_ros.belief.keys import KeyArray
from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import (
    IDENTITY_POSE,
    compose_poses,
    from_planar,
    invert_poses,
    normalize_poses,
    to_planar,
)
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.planning.frames import RobotFrames
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.mission import MissionState
from cbsp_ros.planning.routing.frontiers import Frontiers
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.routing.roadmap import RoadmapRouter
from cbsp_ros.planning.routing.traversability import DrivenGround

ROBOT_ID_SHIFT = np.uint64(48)
"""Poses whose keys agree above this bit, where GTSAM stores a symbol's letters, belong to one robot."""
MAX_DRIVEN_STEP = 2.0
"""Metres between consecutive poses beyond which the straight line between them does not count as driven."""
MAX_HOME_OFFSET = 3.0
"""Metres from a blocked home within which a pose may be approached in its place."""
MAX_FLOOR_OFFSET = 1.0
"""Metres above or below the robot beyond which a pose is on another floor than the grid."""


@dataclass(frozen=True, eq=False)
class Scene:
    """The inputs of one decision.

    Attributes:
        estimate: The SLAM estimate.
        config: The planner's settings.
        grid: The occupancy grid, in the estimate's frame, if there is one.
        blacklisted_positions: Goals that failed recently, of shape (n, 2 or more), in metres.
        frames: The robot's live pose, and the mountings of its sensor and of the graph's frame.
        failed_closure_positions: Where predicted closures did not happen, of shape (n, 3), in metres.
        mission: What has happened since the mission began.
    """

    estimate: Estimate
    config: Config
    grid: Grid | None = None
    blacklisted_positions: ArrayLike = ()
    frames: RobotFrames = field(default_factory=RobotFrames)
    failed_closure_positions: ArrayLike = ()
    mission: MissionState = field(default_factory=MissionState)

    @cached_property
    def robot_pose(self) -> FloatArray:
        """The live pose of the robot's base, as x y z qx qy qz qw."""
        map_T_base = self.frames.map_T_base
        return self.key_frame_pose if map_T_base is None else self.project_poses(map_T_base)

    @cached_property
    def key_frame_pose(self) -> FloatArray:
        """The pose that the robot's base had at the estimate's current key."""
        return self._convert_to_base_poses(self.estimate.values[self.estimate.current_index])

    @cached_property
    def key_frame_distance(self) -> float:
        """Metres in a straight line from `key_frame_pose` to `robot_pose`."""
        return float(np.linalg.norm(self.robot_pose[:3] - self.key_frame_pose[:3]))

    @cached_property
    def base_poses(self) -> FloatArray:
        """The pose of the base at each of `estimate.pose_indices`, of shape (pose_count, 7)."""
        return self._convert_to_base_poses(self.estimate.values[self.estimate.pose_indices])

    @cached_property
    def base_T_sensor(self) -> FloatArray:
        """The sensor's mounting; for a planar estimate, only its x, y and yaw."""
        return self.project_poses(self.frames.base_T_sensor)

    @cached_property
    def base_T_camera(self) -> FloatArray:
        """The pinhole camera's mounting: `camera_pose`, or else the sensor's."""
        numbers = self.config.parse_camera_pose()
        if not numbers:
            return self.base_T_sensor
        return self.project_poses(np.append(numbers[:3], gtsam.Rot3.RzRyRx(*numbers[3:]).toQuaternion().coeffs()))

    def project_poses(self, poses: FloatArray) -> FloatArray:
        """Return `poses` (..., 7), reduced to their x, y and yaw if the estimate is planar."""
        return from_planar(to_planar(poses)) if self.estimate.is_planar else poses

    def compute_sensor_poses(self, base_poses: FloatArray) -> FloatArray:
        """Return the sensor's pose for each of `base_poses`, of shape (..., 7)."""
        if np.array_equal(self.base_T_sensor, IDENTITY_POSE):
            return base_poses
        return compose_poses(base_poses, self.base_T_sensor)

    @cached_property
    def blacklist(self) -> FloatArray:
        """The x and y of `blacklisted_positions`, of shape (n, 2)."""
        positions = np.asarray(self.blacklisted_positions, dtype=float)
        return np.atleast_2d(positions)[:, :2] if positions.size else np.empty((0, 2))

    @cached_property
    def pose_ages(self) -> FloatArray:
        """For each of `estimate.pose_indices`, the number of poses added since; infinite for another robot's."""
        robot_ids = self._robot_ids
        ages = np.abs(self.current_row - np.arange(len(robot_ids)))
        return np.where(robot_ids == robot_ids[self.current_row], ages, np.inf)

    @cached_property
    def pose_rows(self) -> IntArray:
        """For each variable, its index in `estimate.pose_indices`; negative if it is not in that array."""
        rows = np.full(len(self.estimate.keys), -1)
        rows[self.estimate.pose_indices] = np.arange(len(self.estimate.pose_indices))
        return rows

    @property
    def current_row(self) -> int:
        """The current key's index in `estimate.pose_indices`."""
        return int(self.pose_rows[self.estimate.current_index])

    @cached_property
    def pose_edges(self) -> IntArray:
        """The pairs of `pose_rows` that share a factor, of shape (edge_count, 2)."""
        edges = self.pose_rows[self.estimate.compute_edges()]
        return edges[(edges >= 0).all(axis=1)]

    def has_failed_closure(self, points: FloatArray) -> BoolArray:
        """Return whether each of `points` (n, 2 or more) is within `closure_range` of a failed closure position."""
        positions = np.asarray(self.failed_closure_positions, float).reshape(-1, 3)
        if not len(positions):
            return np.zeros(len(points), bool)
        axes = slice(min(points.shape[1], 3))
        return np.asarray(KDTree(positions[:, axes]).query(points[:, axes])[0] < self.config.closure_range)

    @cached_property
    def router(self) -> GridRouter | RoadmapRouter:
        """Finds paths from the robot: on the grid, or without one on the roadmap of existing poses."""
        if self.grid is not None:
            return GridRouter(self.grid, self.robot_pose[:3], self.config, self._find_driven_ground())
        edges = self.pose_edges
        edges = edges[np.abs(edges[:, 0] - edges[:, 1]) == 1]
        odometry_edges = edges[self._robot_ids[edges[:, 0]] == self._robot_ids[edges[:, 1]]]
        positions = self.base_poses[:, :3]
        if not self.key_frame_distance:
            return RoadmapRouter(positions, odometry_edges, self.current_row, self.config)
        # The live pose is one more node, connected to the nearest pose.
        robot_position = self.robot_pose[:3]
        robot_edge = np.array([len(positions), np.linalg.norm(positions - robot_position, axis=1).argmin()])
        return RoadmapRouter(
            np.vstack([positions, robot_position]), np.vstack([odometry_edges, robot_edge]), len(positions), self.config
        )

    @cached_property
    def frontiers(self) -> Frontiers | None:
        """The frontiers of the grid, if there is one."""
        if not isinstance(self.router, GridRouter):
            return None
        robot_positions = np.array([self.robot_pose[:2], self.key_frame_pose[:2]])
        return Frontiers(self.router, self.config, robot_positions, self.blacklist, self.mission)

    @cached_property
    def home_pose(self) -> FloatArray:
        """The base's pose at the mission's start; the robot's first pose if that key frame is not in the estimate."""
        mission = self.mission
        if mission.home_key is not None:
            (index,) = self.estimate.key_index.find_indices(np.array([mission.home_key], np.uint64))
            if index >= 0 and mission.key_frame_T_home is not None:
                map_T_key_frame = normalize_poses(self.estimate.values[index])
                return self.project_poses(compose_poses(map_T_key_frame, mission.key_frame_T_home))
            if index >= 0:
                return self._convert_to_base_poses(self.estimate.values[index])
        return self.base_poses[np.isfinite(self.pose_ages).argmax()]

    @cached_property
    def home_goal_pose(self) -> FloatArray:
        """`home_pose`; or, if the map blocks it, the oldest reachable pose nearby until the robot is there.

        Drift can draw a wall over home. A closure at the nearby pose then corrects the map.
        """
        if self.router.find_path(self.home_pose[:3]) is not None:
            return self.home_pose
        poses = self.base_poses[np.isfinite(self.pose_ages)]
        poses = poses[np.linalg.norm(poses[:, :3] - self.home_pose[:3], axis=1) <= MAX_HOME_OFFSET]
        distances = self.router.compute_distances(poses[:, :3])
        indices = np.flatnonzero(np.isfinite(distances))
        is_useful = len(indices) and distances[indices[0]] > self.config.min_goal_distance
        return poses[indices[0]] if is_useful else self.home_pose

    def _find_driven_ground(self) -> DrivenGround:
        is_own = np.isfinite(self.pose_ages) & (np.abs(self.base_poses[:, 2] - self.robot_pose[2]) <= MAX_FLOOR_OFFSET)
        poses = self.base_poses[is_own]
        starts = np.vstack([poses[:-1, :2], self.key_frame_pose[:2]])
        ends = np.vstack([poses[1:, :2], self.robot_pose[:2]])
        segments = np.stack([starts, ends], axis=1)[np.linalg.norm(ends - starts, axis=1) <= MAX_DRIVEN_STEP]
        return DrivenGround(segments, to_planar(self.compute_sensor_poses(poses)), self.mission.reached_positions)

    def _convert_to_base_poses(self, graph_poses: FloatArray) -> FloatArray:
        if np.array_equal(self.frames.base_T_graph, IDENTITY_POSE):
            return graph_poses
        graph_T_base = invert_poses(self.frames.base_T_graph[None])[0]
        return self.project_poses(compose_poses(normalize_poses(graph_poses), graph_T_base))

    @cached_property
    def _robot_ids(self) -> KeyArray:
        return self.estimate.keys[self.estimate.pose_indices] >> ROBOT_ID_SHIFT
