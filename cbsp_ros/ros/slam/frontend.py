"""A lidar front end: detects reflector poles for the live estimator, and renders an occupancy grid at its poses."""

from collections import deque
from dataclasses import dataclass
from time import monotonic

import numpy as np
from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from sensor_msgs.msg import LaserScan

from cbsp_ros.config import Config
from cbsp_ros.config.settings import Settings, declare_setting
from cbsp_ros.errors import InvalidInput
from cbsp_ros.estimation.occupancy import ScanMap
from cbsp_ros.estimation.reflectors import find_poles
from cbsp_ros.exchange.validation import check_length
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.msg import LandmarkDetections, Trajectory
from cbsp_ros.ros.common.conversions import decode_scan, decode_stamp, encode_planar_pose
from cbsp_ros.ros.common.error_handling import log_rejected_message
from cbsp_ros.ros.common.messages import fill_message, fill_stamped_message
from cbsp_ros.ros.common.parameters import SettingsParameters
from cbsp_ros.ros.common.qos import LATCHED_QOS, SENSOR_QOS
from cbsp_ros.ros.common.spinning import create_steady_timer

_MAX_RECENT_SCANS = 500
_MAX_SCAN_RANGE = 1e4  # metres
_MAX_MAPPING_DUTY_CYCLE = 0.25  # leaves the executor time to drain the scan queue
_MAPPING_POLL_PERIOD = 0.05  # seconds


@dataclass(frozen=True)
class FrontEndSettings(Settings):
    """The front end's parameters. Those that it shares with the planner have the same names."""

    map_resolution: float = declare_setting(0.1, "Cell size in metres.", minimum=0.01, maximum=10)
    pole_intensity: float = declare_setting(500.0, "Minimum intensity of a return from a reflector pole.")
    pole_radius: float = declare_setting(0.12, "Radius of a pole in metres.", minimum=0.001)
    landmark_range_sigma: float = declare_setting(
        Config.landmark_range_sigma, "Standard deviation of a pole's range in metres.", minimum=1e-6
    )
    landmark_bearing_sigma: float = declare_setting(
        Config.landmark_bearing_sigma, "Standard deviation of a pole's bearing in radians.", minimum=1e-6
    )


class FrontEndNode(Node):
    """Publishes `landmarks` and `map` from `scan`. The lidar's frame must coincide with the robot's base frame."""

    def __init__(self) -> None:
        super().__init__("frontend")
        self._settings_parameters = SettingsParameters(self, FrontEndSettings)
        self._recent_scans: deque[tuple[int, LaserScan]] = deque(maxlen=_MAX_RECENT_SCANS)
        self._mapped_scans: dict[int, LaserScan] = {}  # by stamp in nanoseconds
        self._pending_trajectory: Trajectory | None = None
        self._next_mapping_time = 0.0
        self._scan_map = ScanMap([0.0], 1.0)
        self._scan_map.add_scan([1.0])
        self._scan_map.render_grid(np.zeros((1, 3)))  # loads the kernel before scans arrive
        self._landmark_publisher = self.create_publisher(LandmarkDetections, "landmarks", 10)
        self._map_publisher = self.create_publisher(OccupancyGrid, "map", LATCHED_QOS)
        self.create_subscription(LaserScan, "scan", self._on_scan, SENSOR_QOS)
        self.create_subscription(Trajectory, "trajectory", self._on_trajectory, LATCHED_QOS)
        create_steady_timer(self, _MAPPING_POLL_PERIOD, self._update_map_if_due)

    def _on_scan(self, scan: LaserScan) -> None:
        with log_rejected_message(self, "scan"):
            _validate_scan(scan)
            settings = self._settings_parameters.settings
            angles, ranges = decode_scan(scan)
            intensities = np.array(scan.intensities) if scan.intensities else np.full(len(ranges), -np.inf)
            check_length("intensities", len(intensities), len(ranges))
            is_reflector = np.isfinite(ranges) & (intensities >= settings.pole_intensity)
            pole_bearings, pole_ranges = find_poles(angles[is_reflector], ranges[is_reflector], settings.pole_radius)
            fields = {
                "bearings": pole_bearings,
                "ranges": pole_ranges,
                "bearing_sigma": settings.landmark_bearing_sigma,
                "range_sigma": settings.landmark_range_sigma,
            }
            self._recent_scans.append((decode_stamp(scan.header.stamp), scan))
            self._landmark_publisher.publish(fill_message(LandmarkDetections(header=scan.header), fields))

    def _on_trajectory(self, trajectory: Trajectory) -> None:
        self._pending_trajectory = trajectory

    def _update_map_if_due(self) -> None:
        trajectory = self._pending_trajectory
        start_time = monotonic()
        if trajectory is None or start_time < self._next_mapping_time:
            return
        self._pending_trajectory = None
        with log_rejected_message(self, "trajectory"):
            self._update_map(trajectory)
        self._next_mapping_time = start_time + (monotonic() - start_time) / _MAX_MAPPING_DUTY_CYCLE

    def _update_map(self, trajectory: Trajectory) -> None:
        check_length("poses", len(trajectory.poses), 3 * len(trajectory.times))
        scans = dict(self._recent_scans) | self._mapped_scans
        timed_poses = zip(trajectory.times, np.reshape(trajectory.poses, (-1, 3)))
        poses = {time: pose for time, pose in timed_poses if time in scans}
        if poses:
            self._integrate_scans({time: scans[time] for time in poses})
            self._publish_map(np.array(list(poses.values())), trajectory.header.frame_id)

    def _integrate_scans(self, scans: dict[int, LaserScan]) -> None:
        """Add the new scans to the map. Rebuild it if the resolution has changed or `scans` does not extend it."""
        times = list(scans)
        resolution = self._settings_parameters.settings.map_resolution
        extends_map = self._mapped_scans and times[: len(self._mapped_scans)] == list(self._mapped_scans)
        if not extends_map or resolution != self._scan_map.resolution:
            first_scan = scans[times[0]]
            self._scan_map = ScanMap(decode_scan(first_scan)[0], first_scan.range_max, resolution)
            self._mapped_scans = {}
        for time in times[len(self._mapped_scans) :]:
            self._scan_map.add_scan(_resample_ranges(scans[time], self._scan_map.angles))
            self._mapped_scans[time] = scans[time]

    def _publish_map(self, poses: FloatArray, frame_id: str) -> None:
        grid = self._scan_map.render_grid(poses)
        height, width = grid.cells.shape
        origin = encode_planar_pose(grid.origin)
        info = {"resolution": grid.resolution, "width": width, "height": height, "origin": origin}
        fields = {"header": {"frame_id": frame_id}, "info": info, "data": grid.cells}
        self._map_publisher.publish(fill_stamped_message(self, OccupancyGrid(), fields))


def _validate_scan(scan: LaserScan) -> None:
    if not scan.ranges:
        raise InvalidInput("ranges must not be empty")
    if not np.isfinite(scan.angle_min + scan.angle_increment):
        raise InvalidInput(
            f"angle_min and angle_increment must be finite, got {scan.angle_min} and {scan.angle_increment}"
        )
    if not 0 < scan.range_max < _MAX_SCAN_RANGE:
        raise InvalidInput(f"range_max must be above 0 and below {_MAX_SCAN_RANGE:g} m, got {scan.range_max}")


def _resample_ranges(scan: LaserScan, target_angles: FloatArray) -> FloatArray:
    """Return the range of the nearest beam for each of `target_angles`; some lidars vary their beam count."""
    angles, ranges = decode_scan(scan)
    if len(angles) == len(target_angles):
        return ranges
    chord_lengths = np.abs(np.exp(1j * target_angles)[:, None] - np.exp(1j * angles))
    return ranges[chord_lengths.argmin(axis=1)]
