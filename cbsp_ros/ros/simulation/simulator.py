"""The node that exposes the built-in 2-D simulator as a robot on ROS topics, with its own clock."""

import math
from dataclasses import dataclass

import numpy as np
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from numpy.typing import ArrayLike
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan

from cbsp_ros.config.settings import declare_setting
from cbsp_ros.exchange.messages import MessageFields
from cbsp_ros.formats.maps import read_map
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.msg import LoopClosure
from cbsp_ros.ros.common.conversions import NANOSECONDS_PER_SECOND, encode_planar_pose, encode_stamp
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.ros.common.parameters import SettingsParameters
from cbsp_ros.ros.common.qos import NEWEST_ONLY_QOS
from cbsp_ros.ros.common.spinning import create_steady_timer
from cbsp_ros.ros.common.transforms import TransformBroadcaster, create_transform_message
from cbsp_ros.sim.floor_plans import generate_world
from cbsp_ros.sim.settings import RobotSettings
from cbsp_ros.sim.world import World, compose_poses

_STEP_NANOSECONDS = NANOSECONDS_PER_SECOND // 10
_STEP_SECONDS = _STEP_NANOSECONDS / NANOSECONDS_PER_SECOND
_COMMAND_TIMEOUT = NANOSECONDS_PER_SECOND // 2
_MAX_VELOCITY = 10.0  # m/s and rad/s
_OUTPUT_TOPICS = {
    "/clock": Clock,
    "odom": Odometry,
    "ground_truth": Odometry,
    "scan": LaserScan,
    "closures": LoopClosure,
}


@dataclass(frozen=True)
class SimulatorSettings(RobotSettings):
    """The simulator node's parameters, read at start-up."""

    map: str = declare_setting("", "A map_server YAML file; empty for a generated building.")
    size: float = declare_setting(20.0, "Side length of a generated building in metres.", minimum=12, maximum=200)
    seed: int = declare_setting(0, "Seed of the generated building, the start pose and the noise.", minimum=0)
    real_time_factor: float = declare_setting(
        1.0, "Maximum ratio of simulated time to real time.", minimum=0.01, maximum=100
    )


class SimulatorNode(Node):
    """Subscribes to `cmd_vel`, and publishes /clock, `odom`, `scan`, `closures` and `ground_truth`."""

    def __init__(self) -> None:
        super().__init__("simulator")
        settings = SettingsParameters(self, SimulatorSettings).settings
        grid = read_map(settings.map) if settings.map else generate_world(settings.seed, settings.size)
        self._world = World(grid, settings.seed, settings)
        self._transform_broadcaster = TransformBroadcaster(self)
        self._time = 0  # nanoseconds
        self._odom_T_base = np.zeros(3)
        self._pose_times: list[int] = []
        self._velocity = np.zeros(2)  # linear, angular
        self._command_time = 0
        self._topic_publishers = {
            topic: self.create_publisher(message_class, topic, 10) for topic, message_class in _OUTPUT_TOPICS.items()
        }
        self.create_subscription(Twist, "cmd_vel", self._on_command, NEWEST_ONLY_QOS)
        create_steady_timer(self, _STEP_SECONDS / settings.real_time_factor, self._advance_simulation)

    def _on_command(self, twist: Twist) -> None:
        if math.isfinite(twist.linear.x + twist.angular.z):
            self._velocity = np.clip([twist.linear.x, twist.angular.z], -_MAX_VELOCITY, _MAX_VELOCITY)
            self._command_time = self._time

    def _advance_simulation(self) -> None:
        is_moving = self._velocity.any() and self._time - self._command_time < _COMMAND_TIMEOUT
        if is_moving and not self._pose_times:
            self._add_key_frame()
        self._time += _STEP_NANOSECONDS
        if is_moving:
            odometry_step = self._world.move_robot(*(self._velocity * _STEP_SECONDS))
            self._odom_T_base = compose_poses(self._odom_T_base, odometry_step)
        self._publish_fields("/clock", {"clock": encode_stamp(self._time)})
        velocity = self._velocity * (is_moving and not self._world.has_collided)
        self._publish_odometry("odom", "odom", self._odom_T_base, velocity)
        self._publish_odometry("ground_truth", "world", self._world.pose, velocity)
        for parent_frame, child_frame, parent_T_child in (
            # slam_toolbox's default base frame comes first, since it waits only for the scan's frame.
            ("base_link", "base_footprint", np.zeros(3)),
            ("odom", "base_link", self._odom_T_base),
        ):
            transform = create_transform_message(self._time, parent_frame, child_frame, parent_T_child)
            self._transform_broadcaster.send_transform(transform)
        self._publish_scan()
        if self._world.is_pose_due:
            self._add_key_frame()

    def _add_key_frame(self) -> None:
        """Record a key frame at the current time, and publish its loop closures."""
        for source_index, source_T_target in self._world.read_sensors().closures:
            fields = {
                "source_stamp": encode_stamp(self._pose_times[source_index]),
                "target_stamp": encode_stamp(self._time),
                "relative_pose": encode_planar_pose(source_T_target),
                "sigmas": self._world.closure_sigmas,
            }
            self._publish_fields("closures", fields)
        self._pose_times.append(self._time)

    def _publish_odometry(self, topic: str, frame_id: str, pose: ArrayLike, velocity: FloatArray) -> None:
        fields = {
            "header": {"stamp": encode_stamp(self._time), "frame_id": frame_id},
            "child_frame_id": "base_link",
            "pose": {"pose": encode_planar_pose(pose)},
            "twist": {"twist": {"linear": {"x": velocity[0]}, "angular": {"z": velocity[1]}}},
        }
        self._publish_fields(topic, fields)

    def _publish_scan(self) -> None:
        angles = self._world.beam_angles
        fields = {
            "header": {"stamp": encode_stamp(self._time), "frame_id": "base_link"},
            "angle_min": angles[0],
            "angle_max": angles[-1],
            "angle_increment": angles[1] - angles[0],
            "range_max": self._world.settings.sensor_range,
            "ranges": self._world.measure_ranges(),
        }
        self._publish_fields("scan", fields)

    def _publish_fields(self, topic: str, fields: MessageFields) -> None:
        self._topic_publishers[topic].publish(fill_message(_OUTPUT_TOPICS[topic](), fields))
