"""The ground truth: a circular robot that moves among walls, and its noisy sensors."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.odometry import compute_odometry_sigmas
from cbsp_ros.linalg.arrays import BoolArray, FloatArray
from cbsp_ros.planning.grid import FREE, OCCUPIED, Grid
from cbsp_ros.planning.routing.ray_casting import cast_rays, has_line_of_sight
from cbsp_ros.sim.settings import RobotSettings

MIN_ODOMETRY_SIGMA = 1e-3
"""The standard deviation reported for an axis along which the robot did not move."""
LIDAR_BEAM_COUNT = 360
"""Beams in a full circle."""
LIDAR_SIGMA = 0.01
"""Metres of noise in a range."""
MIN_BUILDING_AREA = 10.0
"""Square metres that an enclosed region needs to be preferred to open space around it."""
START_MARGIN = 0.2
"""The minimum gap in metres between the robot and a wall at the start, if the map has that much room."""
_ROUNDING_TOLERANCE = 1e-9


def compose_poses(a_T_b: FloatArray, b_T_c: FloatArray) -> FloatArray:
    """Return a_T_c, for planar poses as x y yaw."""
    x, y, yaw = a_T_b.tolist()
    dx, dy, turn = b_T_c.tolist()
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    return np.array([x + cos * dx - sin * dy, y + sin * dx + cos * dy, math.remainder(yaw + turn, math.tau)])


def compute_relative_pose(map_T_a: FloatArray, map_T_b: FloatArray) -> FloatArray:
    """Return a_T_b, for planar poses as x y yaw."""
    return compose_poses(np.array([0.0, 0.0, -map_T_a[2]]), map_T_b - (map_T_a[0], map_T_a[1], 0.0))


@dataclass(frozen=True)
class SensorReading:
    """All measurements at a new pose.

    Attributes:
        odometry: The pose as x y yaw in the previous pose's frame.
        odometry_sigmas: (3,) its standard deviations.
        ranges: (beam_count,) metres; infinite where no wall is in range.
        closures: Each is an old pose's index, and the pose in that one's frame with `World.closure_sigmas`.
    """

    odometry: FloatArray
    odometry_sigmas: FloatArray
    ranges: FloatArray
    closures: list[tuple[int, FloatArray]]


class World:
    """Simulates the robot. Call `read_sensors` at the start, and after any `move_robot` that sets `is_pose_due`.

    Args:
        grid: The floor plan. Cells that are not free are solid.
        seed: Determines the start pose and all noise.
        settings: The robot; by default the benchmark's.

    Attributes:
        grid: The floor plan with a solid border, and only free and occupied cells.
        beam_angles: (beam_count,) radians in the robot's frame.
        closure_sigmas: (3,) the noise of a closure's x, y and yaw.
        is_enclosed: Whether walls keep the robot from the edge of the floor plan.
        is_reachable: For each cell of `grid`, whether it is free and the robot's footprint can cover it.
        pose: The true x y yaw.
        trajectory: (n, 3) the true pose at each `read_sensors`.
        distance: Total metres driven.
        has_collided: Whether the last move ended at a wall.
        distance_since_pose: Metres driven since the last `read_sensors`.
        turn_since_pose: Radians turned since the last `read_sensors`.

    Raises:
        InvalidInput: If the robot fits nowhere in `grid`.
    """

    def __init__(self, grid: Grid, seed: int = 0, settings: RobotSettings | None = None) -> None:
        self.settings = settings = settings or RobotSettings()
        self.closure_sigmas = np.array([settings.closure_sigma] * 2 + [settings.closure_heading_sigma])
        radius = settings.robot_radius
        is_free = np.pad(grid.free, 1)
        x, y = grid.to_map(np.array([-1.0, -1.0]))
        self.grid = Grid(np.where(is_free, FREE, OCCUPIED), grid.resolution, (x, y, grid.origin[2]))
        angles = np.arange(LIDAR_BEAM_COUNT) * math.tau / LIDAR_BEAM_COUNT - math.pi
        self.beam_angles = angles[np.abs(angles) <= max(settings.field_of_view / 2, angles[1] - angles[0]) + 1e-4]

        clearances = (ndimage.distance_transform_edt(is_free) - 0.5) * grid.resolution
        self._is_drivable, self.is_enclosed = _find_drivable_region(clearances, radius, grid.resolution)
        distances_to_drivable = ndimage.distance_transform_edt(~self._is_drivable) * grid.resolution
        self.is_reachable = is_free & (distances_to_drivable <= radius + _ROUNDING_TOLERANCE)

        start_rng, self._odometry_rng, self._lidar_rng, self._closure_rng = np.random.default_rng(seed).spawn(4)
        start_clearance = min(radius + START_MARGIN, clearances[self._is_drivable].max())
        start_cells = np.argwhere(self._is_drivable & (clearances >= start_clearance))
        row, column = start_cells[start_rng.choice(len(start_cells))]
        self.pose = np.append(self.grid.to_map(np.array([column, row]) + 0.5), start_rng.uniform(-math.pi, math.pi))
        self.trajectory = np.empty((0, 3))
        self.distance = 0.0
        self.has_collided = False
        self.distance_since_pose = 0.0
        self.turn_since_pose = 0.0
        self._odometry = np.zeros(3)
        self._seen_labels = np.zeros(is_free.shape, np.int32)  # 1 where a beam has passed

    @property
    def is_pose_due(self) -> bool:
        """Whether the robot has moved by `pose_spacing` or turned by `pose_turn` since the last pose."""
        return (
            self.distance_since_pose >= self.settings.pose_spacing - _ROUNDING_TOLERANCE
            or self.turn_since_pose >= self.settings.pose_turn - _ROUNDING_TOLERANCE
        )

    @property
    def coverage(self) -> float:
        """The fraction of the reachable cells that a lidar beam has crossed."""
        return float(self._seen_labels[self.is_reachable].mean())

    def move_robot(self, distance: float, turn: float = 0.0) -> FloatArray:
        """Turn by `turn` radians, then drive `distance` metres or until a collision.

        Returns:
            The motion as the odometry measures it: x y yaw in the frame of the pose before.
        """
        if not math.isfinite(distance + turn):
            raise InvalidInput(f"distance and turn must be finite, got {distance} and {turn}")
        grid = self.grid
        heading = self.pose[2] + turn
        length = min(abs(distance), sum(grid.cells.shape) * grid.resolution)
        step_count = math.ceil(2 * length / grid.resolution)
        offsets = np.arange(step_count + 1) * math.copysign(length / max(step_count, 1), distance)
        cells = grid.to_cells(self.pose[:2] + offsets[:, None] * (math.cos(heading), math.sin(heading))).astype(int)
        is_clear = self._is_drivable.take(cells[:, 1] * self._is_drivable.shape[1] + cells[:, 0], mode="clip")
        self.has_collided = not is_clear.all()
        driven = float(offsets[max(is_clear.argmin() - 1, 0) if self.has_collided else -1])

        motion = np.array([driven * math.cos(turn), driven * math.sin(turn), turn])
        self.pose = compose_poses(self.pose, motion)
        self.distance += abs(driven)
        self.distance_since_pose += abs(driven)
        self.turn_since_pose += abs(turn)
        noise = self._compute_sigmas(abs(driven), abs(turn)) * self._odometry_rng.standard_normal(3)
        measured_motion = compose_poses(motion, noise)
        self._odometry = compose_poses(self._odometry, measured_motion)
        return measured_motion

    def measure_ranges(self) -> FloatArray:
        """Return the lidar's range in metres at each of `beam_angles`; infinite where no wall is in range."""
        grid = self.grid
        views = np.append(grid.to_cells(self.pose), self.pose[2] - grid.origin[2])[None]
        max_range = self.settings.sensor_range / grid.resolution
        ranges, _ = cast_rays(grid.cells, views, np.zeros(1, np.int64), self.beam_angles, max_range, self._seen_labels)
        return ranges * grid.resolution + self._lidar_rng.normal(0, LIDAR_SIGMA, len(ranges))

    def read_sensors(self) -> SensorReading:
        """Append the current pose to `trajectory`, and return its measurements."""
        sigmas = np.maximum(self._compute_sigmas(self.distance_since_pose, self.turn_since_pose), MIN_ODOMETRY_SIGMA)
        reading = SensorReading(self._odometry, sigmas, self.measure_ranges(), self._measure_closures())
        self.trajectory = np.concatenate([self.trajectory, self.pose[None]])
        self._odometry = np.zeros(3)
        self.distance_since_pose = 0.0
        self.turn_since_pose = 0.0
        return reading

    def _measure_closures(self) -> list[tuple[int, FloatArray]]:
        """Try the old poses in range and in line of sight, nearest first, until `closures_per_pose` have matched."""
        settings = self.settings
        old_poses = self.trajectory[: max(len(self.trajectory) - settings.closure_min_age + 1, 0)]
        distances = np.hypot(old_poses[:, 0] - self.pose[0], old_poses[:, 1] - self.pose[1])
        is_in_range = distances <= settings.closure_range
        if len(self.beam_angles) < LIDAR_BEAM_COUNT:
            is_in_range &= np.cos(old_poses[:, 2] - self.pose[2]) >= math.cos(settings.field_of_view / 2)
        indices = np.flatnonzero(is_in_range)
        if not len(indices):
            return []
        indices = indices[np.argsort(distances[indices], kind="stable")]
        is_matched = has_line_of_sight(self.grid, self.pose, old_poses[indices])
        is_matched &= self._closure_rng.random(len(indices)) < settings.closure_probability
        closures = []
        for index in indices[is_matched][: settings.closures_per_pose].tolist():
            noise = self.closure_sigmas * self._closure_rng.standard_normal(3)
            closures.append((index, compose_poses(compute_relative_pose(old_poses[index], self.pose), noise)))
        return closures

    def _compute_sigmas(self, distance: float, turn: float) -> FloatArray:
        settings = self.settings
        return compute_odometry_sigmas(
            distance, turn, settings.odometry_sigma, settings.odometry_heading_sigma, settings.odometry_turn_sigma
        )


def _find_drivable_region(clearances: FloatArray, radius: float, resolution: float) -> tuple[BoolArray, bool]:
    """Return the cells of the largest region in which the robot's centre can move, and whether it is enclosed.

    A region that lies along most of the map's edge is the outdoors, and is used only if no building is inside it.
    """
    labels, component_count = ndimage.label(clearances >= radius)
    if not component_count:
        raise InvalidInput(f"the map has no free space for a robot of radius {radius} m")
    areas = np.bincount(labels.ravel()) * resolution**2
    areas[0] = 0
    inset = math.ceil(radius / resolution + 0.5)  # the outermost cells that the centre can occupy
    inner_labels = labels[inset:-inset, inset:-inset]
    edge_labels = np.concatenate([inner_labels[[0, -1]].ravel(), inner_labels[:, [0, -1]].ravel()])
    edge_counts = np.bincount(edge_labels, minlength=len(areas))
    label = areas.argmax()
    enclosed_areas = areas * (edge_counts == 0)
    if edge_counts[label] > len(edge_labels) / 2 and enclosed_areas.max() >= MIN_BUILDING_AREA:
        label = enclosed_areas.argmax()
    return labels == label, not edge_counts[label]
