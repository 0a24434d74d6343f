"""A pure-pursuit path follower node, for robots without Nav2."""

from dataclasses import dataclass
from time import monotonic

import numpy as np
from geometry_msgs.msg import Twist, TwistStamped
from nav_msgs.msg import Odometry, Path
from rclpy.duration import Duration
from rclpy.node import Node
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool

from cbsp_ros.config.settings import Settings, declare_setting
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.geometry import IDENTITY_POSE, compute_rotation_matrices, to_planar
from cbsp_ros.execution.pure_pursuit import PurePursuit
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.ros.common.conversions import NANOSECONDS_PER_SECOND, decode_planar_pose, decode_scan, decode_stamp
from cbsp_ros.ros.common.messages import fill_message, fill_stamped_message
from cbsp_ros.ros.common.parameters import SettingsParameters
from cbsp_ros.ros.common.qos import LATCHED_QOS, NEWEST_ONLY_QOS
from cbsp_ros.ros.common.spinning import create_steady_timer
from cbsp_ros.ros.common.transforms import TransformListener

INPUT_TIMEOUTS = {"follow_path": 3.0, "odom": 1.0, "scan": 1.5}
"""Seconds of steady time without a message after which the robot stops. Each applies from the topic's first message."""
_DEFAULT_BASE_FRAME = "base_link"  # if the odometry names none
_WATCHDOG_PERIOD = 0.1  # seconds
_COMMAND_TYPE_PERIOD = 0.5  # seconds
_MIN_PROGRESS = 0.05  # metres
_OBSTACLE_RANGE = 2.0  # metres beyond body_radius within which scan points are obstacles


@dataclass(frozen=True)
class FollowerSettings(Settings):
    """The follower node's parameters."""

    speed: float = declare_setting(0.3, "Maximum linear speed in m/s.", minimum=0.01, maximum=2)
    turn_rate: float = declare_setting(1.0, "Maximum angular speed in rad/s.", minimum=0.01, maximum=4)
    body_radius: float = declare_setting(0.2, "Collision radius around the base in metres.", minimum=0, maximum=10)
    patience: float = declare_setting(10.0, "Seconds without progress after which a path fails.", minimum=0.1)
    stamped_cmd_vel: bool = declare_setting(
        False, "Publish TwistStamped, as from Kilted on, unless the subscribers of cmd_vel all expect one type."
    )
    tf_timeout: float = declare_setting(
        3.0, "Seconds without an update of the path's transform until the robot stops; 0 for never.", minimum=0
    )


class _ProgressChecker:
    """Measures how long the remaining distance has not decreased."""

    def __init__(self, remaining_distance: float, time: int) -> None:
        self._min_distance = remaining_distance
        self._progress_time = time

    def measure_stall(self, remaining_distance: float, time: int) -> int:
        """Add a sample at `time`, and return the nanoseconds since the last progress or backward jump of the clock."""
        if remaining_distance < self._min_distance - _MIN_PROGRESS or time < self._progress_time:
            self._min_distance = remaining_distance
            self._progress_time = time
        return time - self._progress_time


class FollowerNode(Node):
    """Follows the path on `follow_path` while the planner repeats it. Otherwise it publishes nothing on `cmd_vel`."""

    def __init__(self) -> None:
        super().__init__("follower")
        self._settings_parameters = SettingsParameters(self, FollowerSettings)
        self._command_publisher = self.create_publisher(self._select_command_class(), "cmd_vel", 1)
        self._result_publisher = self.create_publisher(Bool, "follow_result", 10)
        self._path_frame = ""
        self._path_signature = "", 0, b""  # frame, stamp and poses: distinguishes a new path from a heartbeat
        self._is_moving = False
        self._base_frame = _DEFAULT_BASE_FRAME
        self._scan_error = ""
        self._odom_T_base = np.zeros(3)
        self._obstacles_in_odom = np.zeros(0, complex)  # x + iy
        self._controller: PurePursuit | None = None
        self._progress_checker: _ProgressChecker | None = None
        self._receive_times: dict[str, float] = {}
        self.create_subscription(Path, "follow_path", self._on_path, LATCHED_QOS)
        self.create_subscription(Odometry, "odom", self._on_odometry, NEWEST_ONLY_QOS)
        self.create_subscription(LaserScan, "scan", self._on_scan, NEWEST_ONLY_QOS)
        self._transform_listener = TransformListener(self, "map_to_odom")
        create_steady_timer(self, _WATCHDOG_PERIOD, self._check_input_timeouts)
        create_steady_timer(self, _COMMAND_TYPE_PERIOD, self._update_command_publisher)

    def destroy_node(self) -> None:
        """Stop the robot, then destroy the node."""
        self._stop_robot()
        self._command_publisher.wait_for_all_acked(Duration(seconds=1))
        super().destroy_node()

    def _select_command_class(self) -> type:
        subscribers = self.get_subscriptions_info_by_topic(self.resolve_topic_name("cmd_vel"))
        are_stamped = {subscriber.topic_type.endswith("TwistStamped") for subscriber in subscribers}
        is_stamped = are_stamped.pop() if len(are_stamped) == 1 else self._settings_parameters.settings.stamped_cmd_vel
        return TwistStamped if is_stamped else Twist

    def _update_command_publisher(self) -> None:
        command_class = self._select_command_class()
        if command_class is not self._command_publisher.msg_type:
            self._stop_robot()
            self.destroy_publisher(self._command_publisher)
            self._command_publisher = self.create_publisher(command_class, "cmd_vel", 1)

    def _on_path(self, path: Path) -> None:
        self._receive_times["follow_path"] = monotonic()
        poses = np.array([decode_planar_pose(stamped_pose.pose) for stamped_pose in path.poses])
        signature = path.header.frame_id, decode_stamp(path.header.stamp), poses.tobytes()
        if signature == self._path_signature:
            return
        self._path_signature = signature
        self._path_frame = path.header.frame_id
        self._controller = None
        self._progress_checker = None
        if not path.poses:
            self._stop_robot()
            return
        settings = self._settings_parameters.settings
        try:
            self._controller = PurePursuit(poses, settings.speed, settings.turn_rate, settings.body_radius)
        except CbspError as error:
            self._finish_path(str(error))

    def _on_scan(self, scan: LaserScan) -> None:
        self._receive_times["scan"] = monotonic()
        base_T_scan = self._lookup_scan_pose(scan.header.frame_id)
        angles, ranges = decode_scan(scan)
        is_near = ranges < self._settings_parameters.settings.body_radius + _OBSTACLE_RANGE
        points_in_scan = ranges[is_near] * [np.cos(angles[is_near]), np.sin(angles[is_near])]
        points_in_base = compute_rotation_matrices(base_T_scan)[:2, :2] @ points_in_scan + base_T_scan[:2, None]
        x, y, yaw = self._odom_T_base
        self._obstacles_in_odom = complex(x, y) + (1, 1j) @ points_in_base * np.exp(1j * yaw)

    def _lookup_scan_pose(self, scan_frame: str) -> FloatArray:
        """Return base_T_scan. A robot with no static transforms at all has its lidar at the base, facing ahead."""
        listener = self._transform_listener
        listener.receive_transforms()
        transform = listener.buffer.lookup_transform(self._base_frame, scan_frame)
        is_missing = transform is None and scan_frame and listener.has_static_publisher
        self._scan_error = f"no transform from {self._base_frame!r} to the scan's {scan_frame!r}" if is_missing else ""
        return transform.pose if transform else IDENTITY_POSE

    def _on_odometry(self, message: Odometry) -> None:
        self._receive_times["odom"] = monotonic()
        self._odom_T_base = decode_planar_pose(message.pose.pose)
        self._base_frame = message.child_frame_id or _DEFAULT_BASE_FRAME
        self._transform_listener.receive_transforms()
        controller = self._controller
        if controller is None or not self._check_input_timeouts():
            return
        odom_frame = message.header.frame_id
        map_T_odom = self._transform_listener.buffer.lookup_transform(self._path_frame, odom_frame)
        if map_T_odom is None or self._scan_error:
            self._stop_robot()
            stall_reason = (
                self._scan_error or f"no transform from {self._path_frame!r} to {odom_frame!r} on /tf or map_to_odom"
            )
        elif error := map_T_odom.check_age(self._settings_parameters.settings.tf_timeout, monotonic()):
            self._suspend_path(error)
            return
        else:
            self._run_controller(controller, to_planar(map_T_odom.pose))
            stall_reason = "an obstacle blocks the path" if controller.is_blocked else "the robot makes no progress"
        if self._controller and self._is_stalled(controller.remaining_distance, decode_stamp(message.header.stamp)):
            self._finish_path(stall_reason)

    def _run_controller(self, controller: PurePursuit, map_T_odom: FloatArray) -> None:
        """Publish the next velocity command, or finish the path. `map_T_odom` is x y yaw."""
        x, y, yaw = self._odom_T_base
        position = complex(*map_T_odom[:2]) + complex(x, y) * np.exp(1j * map_T_odom[2])
        map_T_base = np.array([position.real, position.imag, map_T_odom[2] + yaw])
        if not np.isfinite(map_T_base).all():
            self._finish_path(f"the robot's pose must be finite, got {map_T_base.tolist()}")
            return
        obstacles_in_base = (self._obstacles_in_odom - complex(x, y)) * np.exp(-1j * yaw)
        command = controller.compute_command(map_T_base, obstacles_in_base)
        if command is None:
            self._finish_path(error="")
        else:
            self._publish_command(*command)

    def _is_stalled(self, remaining_distance: float, time: int) -> bool:
        self._progress_checker = self._progress_checker or _ProgressChecker(remaining_distance, time)
        timeout = self._settings_parameters.settings.patience * NANOSECONDS_PER_SECOND
        return self._progress_checker.measure_stall(remaining_distance, time) > timeout

    def _check_input_timeouts(self) -> bool:
        """Return whether every input is recent, and stop the robot if not. The path resumes when the inputs do."""
        now = monotonic()
        expired_topics = [topic for topic, time in self._receive_times.items() if now - time > INPUT_TIMEOUTS[topic]]
        if expired_topics:
            self._suspend_path(f"timeout on {' and '.join(expired_topics)}")
        return not expired_topics

    def _suspend_path(self, reason: str) -> None:
        self._progress_checker = None
        if self._is_moving:
            self.get_logger().warning(f"Stopped: {reason}")
            self._stop_robot()

    def _finish_path(self, error: str) -> None:
        self._controller = None
        self._stop_robot()
        if error:
            self.get_logger().warning(f"Aborted the path: {error}")
        self._result_publisher.publish(Bool(data=not error))

    def _stop_robot(self) -> None:
        if self._is_moving:
            self._publish_command(0.0, 0.0)
        self._is_moving = False

    def _publish_command(self, speed: float, turn_rate: float) -> None:
        self._is_moving = True
        twist = {"linear": {"x": speed}, "angular": {"z": turn_rate}}
        if self._command_publisher.msg_type is TwistStamped:
            fields = {"header": {"frame_id": self._base_frame}, "twist": twist}
            self._command_publisher.publish(fill_stamped_message(self, TwistStamped(), fields))
        else:
            self._command_publisher.publish(fill_message(Twist(), twist))
