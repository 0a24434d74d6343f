"""The simulated robot's SLAM and path following, which use only its measurements and never the true pose."""

import math

import gtsam
import numpy as np

from cbsp_ros.estimation.mapper import Mapper
from cbsp_ros.estimation.occupancy import ScanMap
from cbsp_ros.estimation.trajectory import get_xy_yaw
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.routes import resample_path
from cbsp_ros.sim.world import World, compose_poses, compute_relative_pose

POINT_SPACING = 0.1
"""Metres between the points into which a path is resampled."""
LOOKAHEAD_POINTS = 4
"""Points from the nearest one to the one that the robot steers towards."""
SEARCH_WINDOW = 25
"""Points ahead that are searched for the nearest one and checked for obstacles."""
GOAL_TOLERANCE = 0.25
"""Metres from the path's end within which the robot has arrived."""
BACKUP_DISTANCE = 0.2
"""Metres that the robot reverses after a collision."""
MAX_UPDATE_DELAY = 4
"""Poses for which a closure may wait to be optimised."""
MAX_CORRECTION = 0.3
"""Metres of correction, at the robot or `CORRECTION_LEVER_ARM` ahead, above which a path no longer fits the map."""
CORRECTION_LEVER_ARM = 3
MAX_STEP = 0.25
"""Metres that the robot drives between two steering commands."""
FRONTIER_APPROACH_FRACTION = 0.5
"""The fraction of the lidar's range that the robot must drive towards a frontier, and come within, to observe it."""


class Robot:
    """A robot that starts in `world` and is given only its first true pose.

    Attributes:
        pose: The current estimate of x y yaw, which may be between two poses of the graph.
        mapper: Its pose graph.
        odometer: The metres that it has driven, as its odometry measures them.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self.pose = world.pose.copy()
        self.mapper = Mapper(gtsam.Pose2(*self.pose))
        self.odometer = 0.0
        self._scan_map = ScanMap(world.beam_angles, world.settings.sensor_range)
        self._last_ranges = world.read_sensors().ranges
        self._scan_map.add_scan(self._last_ranges)
        self._next_update_pose_count = math.inf
        self._cached_estimate: Estimate | None = None

    def get_estimate(self) -> Estimate:
        """Return the snapshot as of the last optimisation."""
        self._cached_estimate = self._cached_estimate or self.mapper.estimate()
        return self._cached_estimate

    def update_map(self) -> Grid:
        """Optimise the graph, and return the occupancy grid at the new estimate."""
        self._optimize_graph()
        return self._scan_map.render_grid(self.mapper.get_poses())

    def follow_path(self, corners: FloatArray, is_frontier: bool = False) -> str:
        """Drive along a polyline, and return the outcome: arrived, blocked, bumped or corrected.

        Args:
            corners: (k, 2 or more) positions in the robot's map, after its own.
            is_frontier: Whether coming within `FRONTIER_APPROACH_FRACTION` of the lidar's range of the end counts as
                arrival.
        """
        world = self._world
        points = resample_path(np.concatenate([[self.pose[:2]], corners[:, :2]]), POINT_SPACING)
        approach_distance = FRONTIER_APPROACH_FRACTION * world.settings.sensor_range
        last_index = len(points) - 1
        index = 0
        driven = 0.0
        while True:
            index += int(np.linalg.norm(points[index : index + SEARCH_WINDOW] - self.pose[:2], axis=1).argmin())
            target_index = index + LOOKAHEAD_POINTS
            x, y, _ = compute_relative_pose(self.pose, np.append(points[min(target_index, last_index)], 0.0))
            target_distance = math.hypot(x, y)
            if target_distance < GOAL_TOLERANCE and target_index >= last_index:
                return "arrived"

            previous_pose_count = self.mapper.pose_count
            previous_pose = self.pose
            self._turn_and_drive(math.atan2(y, x), min(target_distance, MAX_STEP))
            driven += math.dist(previous_pose[:2], self.pose[:2])
            if world.has_collided:
                self._turn_and_drive(world.beam_angles[world.measure_ranges().argmin()], -BACKUP_DISTANCE)
                return "bumped"
            if self.mapper.pose_count == previous_pose_count:
                continue

            if self.mapper.pose_count >= self._next_update_pose_count and self._optimize_graph() > MAX_CORRECTION:
                return "corrected"
            remaining = (len(points) - target_index) * POINT_SPACING
            if is_frontier and remaining <= approach_distance <= driven:
                return "arrived"
            if self._is_blocked(points[target_index + LOOKAHEAD_POINTS : index + SEARCH_WINDOW]):
                return "blocked"

    def turn_to_heading(self, yaw: float) -> None:
        """Turn in place to `yaw` in the robot's map."""
        self._turn_and_drive(math.remainder(yaw - self.pose[2], math.tau), 0.0)

    def _turn_and_drive(self, turn: float, distance: float) -> None:
        """Turn, adding each pose that becomes due; then drive, at most until the next pose is due."""
        while abs(turn) >= (turn_until_pose := self._world.settings.pose_turn - self._world.turn_since_pose):
            partial_turn = math.copysign(turn_until_pose, turn)
            self._apply_motion(0.0, partial_turn)
            turn -= partial_turn
        distance_until_pose = self._world.settings.pose_spacing - self._world.distance_since_pose
        self._apply_motion(math.copysign(min(abs(distance), distance_until_pose), distance), turn)

    def _apply_motion(self, distance: float, turn: float) -> None:
        motion = self._world.move_robot(distance, turn)
        self.pose = compose_poses(self.pose, motion)
        self.odometer += math.hypot(motion[0], motion[1])
        if not self._world.is_pose_due:
            return
        reading = self._world.read_sensors()
        self.mapper.move(gtsam.Pose2(*reading.odometry), reading.odometry_sigmas)
        for old_index, old_T_new in reading.closures:
            self.mapper.close_loop(old_index, gtsam.Pose2(*old_T_new), self._world.closure_sigmas)
            self._next_update_pose_count = min(self._next_update_pose_count, self.mapper.pose_count + MAX_UPDATE_DELAY)
        self._last_ranges = reading.ranges
        self._scan_map.add_scan(reading.ranges)

    def _optimize_graph(self) -> float:
        """Optimise, and return the metres by which that moved the robot or a point ahead of it."""
        before = np.array(get_xy_yaw(self.mapper.pose))
        self.mapper.update()
        after = np.array(get_xy_yaw(self.mapper.pose))
        self._next_update_pose_count = math.inf
        self._cached_estimate = None
        self.pose = compose_poses(after, compute_relative_pose(before, self.pose))
        x, y, yaw = compute_relative_pose(before, after)
        return max(math.hypot(x, y), math.hypot(x, y + CORRECTION_LEVER_ARM * yaw))

    def _is_blocked(self, points: FloatArray) -> bool:
        """Return whether the last scan has a return within half the robot's radius of any of `points` (n, 2)."""
        has_return = np.isfinite(self._last_ranges)
        directions = np.exp(1j * (self.pose[2] + self._world.beam_angles[has_return]))
        returns = complex(*self.pose[:2]) + self._last_ranges[has_return] * directions
        return bool((np.abs(returns[:, None] - points @ (1, 1j)) < self._world.settings.robot_radius / 2).any())
