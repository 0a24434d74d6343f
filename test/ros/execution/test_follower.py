import math
import signal

import numpy as np
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import TransformStamped, Twist, TwistStamped
from nav_msgs.msg import Odometry, Path
from sensor_msgs.msg import LaserScan
from spinning import collect_messages, spin_for, spin_until
from std_msgs.msg import Bool

from cbsp_ros.ros.common.conversions import encode_planar_pose
from cbsp_ros.ros.common.messages import fill_message, fill_stamped_message
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.ros.common.transforms import create_transform_message


class SimulatedRobot:
    """Acts as the planner and the base for a real follower process. Each command moves the base for 0.1 s."""

    def __init__(self, node, spawn_process, *parameters, command_class=Twist):
        options = [argument for parameter in parameters for argument in ("-p", parameter)]
        self.node = node
        self.process = spawn_process("follower", "--ros-args", "-p", "speed:=1.0", *options)
        self.commands = collect_messages(node, command_class, "cmd_vel")
        self.results = collect_messages(node, Bool, "follow_result")
        self.pose = [0.0, 0.0, 0.0]
        self.path = None
        self.wall_x = None
        self.lidar_pose = 0.0, 0.0, 0.0
        self.has_odometry = True
        self._applied_command_count = 0
        self._path_publisher = node.create_publisher(Path, "follow_path", LATCHED_QOS)
        self._odometry_publisher = node.create_publisher(Odometry, "odom", 1)
        self._scan_publisher = node.create_publisher(LaserScan, "scan", 1)
        spin_until(node, lambda: all(map(node.count_publishers, ("cmd_vel", "follow_result"))))
        spin_until(node, self._scan_publisher.get_subscription_count)
        node.create_timer(0.02, self._advance_simulation)

    def set_goal(self, x, y, frame_id="odom"):
        fields = {"header": {"frame_id": frame_id}, "poses": [{"pose": encode_planar_pose((x, y, 0))}]}
        self.path = fill_stamped_message(self.node, Path(), fields)

    def get_speed(self):
        return self._get_last_twist().linear.x if self.commands else None

    def _get_last_twist(self):
        return getattr(self.commands[-1], "twist", self.commands[-1])

    def _advance_simulation(self):
        if len(self.commands) > self._applied_command_count:
            self._applied_command_count = len(self.commands)
            x, y, yaw = self.pose
            distance = 0.1 * self.get_speed()
            angle = 0.1 * self._get_last_twist().angular.z
            self.pose = [x + distance * math.cos(yaw), y + distance * math.sin(yaw), yaw + angle]
        if self.wall_x is not None:
            lidar_x = self.pose[0] + self.lidar_pose[0] * math.cos(self.pose[2])
            angles = self.pose[2] + self.lidar_pose[2] + np.radians(np.arange(360))
            ranges = (self.wall_x - lidar_x) / np.cos(angles).clip(1e-9)
            fields = {
                "header": {"frame_id": "lidar"},
                "ranges": ranges,
                "angle_increment": np.radians(1),
                "range_max": 9,
            }
            self._scan_publisher.publish(fill_message(LaserScan(), fields))
        if self.path:
            self._path_publisher.publish(self.path)
        if self.has_odometry:
            fields = {"header": {"frame_id": "odom"}, "pose": {"pose": encode_planar_pose(self.pose)}}
            self._odometry_publisher.publish(fill_stamped_message(self.node, Odometry(), fields))


@pytest.mark.parametrize("transform_topic", ["map_to_odom", "/tf"])
def test_follower_drives_map_frame_path_once_then_stops_publishing(request, transform_topic):
    if transform_topic == "/tf":
        request.getfixturevalue("peer_interfaces")
    node = request.getfixturevalue("ros_node")
    correction = create_transform_message(0, "map", "odom", (5, 0, math.pi / 2))
    robot = SimulatedRobot(node, request.getfixturevalue("spawn_process"))
    if transform_topic == "/tf":
        from tf2_msgs.msg import TFMessage

        correction = TFMessage(transforms=[correction])
    publisher = node.create_publisher(type(correction), transform_topic, 1)
    node.create_timer(0.02, lambda: publisher.publish(correction))
    robot.set_goal(4, 2, "map")
    spin_until(node, lambda: robot.results and robot.get_speed() == 0, 30)
    spin_for(node, 0.3)
    count = len(robot.commands)
    spin_for(node, 0.3)
    assert [result.data for result in robot.results] == [True] and len(robot.commands) == count
    assert math.dist(robot.pose[:2], (2, 1)) < 0.25


def test_follower_stops_on_path_timeout_odometry_timeout_empty_path_and_sigint(ros_node, spawn_process):
    robot = SimulatedRobot(ros_node, spawn_process, "stamped_cmd_vel:=true", command_class=TwistStamped)
    for stop in (
        lambda: setattr(robot, "path", None),
        lambda: setattr(robot, "has_odometry", False),
        lambda: setattr(robot, "path", Path()),
        lambda: robot.process.send_signal(signal.SIGINT),
    ):
        robot.has_odometry = True
        robot.set_goal(1e4, 0)
        spin_until(ros_node, robot.get_speed, 30)
        stop()
        spin_until(ros_node, lambda: robot.get_speed() == 0, 30)
    assert robot.process.wait(30) == 0 and not robot.results


def test_follower_fails_on_obstacle_unknown_frame_and_non_finite_path(ros_node, spawn_process):
    robot = SimulatedRobot(ros_node, spawn_process, "patience:=0.5")
    robot.wall_x = 1.5
    spin_for(ros_node, 0.3)
    for count, goal in enumerate([(3, 0), (3, 0, "elsewhere"), (math.nan, 0)], 1):
        robot.set_goal(*goal)
        spin_until(ros_node, lambda count=count: len(robot.results) >= count, 30)
        spin_for(ros_node, 0.2)
    assert [result.data for result in robot.results] == [False] * 3
    assert 1.0 < robot.pose[0] < 1.35 and robot.get_speed() == 0


def test_follower_honours_lidar_mounting_and_matches_command_type_of_base(peer_interfaces, ros_node, spawn_process):
    from tf2_msgs.msg import TFMessage

    static_publisher = ros_node.create_publisher(TFMessage, "/tf_static", LATCHED_QOS)
    robot = SimulatedRobot(ros_node, spawn_process, "patience:=1.0", command_class=TwistStamped)
    spin_until(ros_node, static_publisher.get_subscription_count)
    robot.wall_x = 1.5
    robot.lidar_pose = -0.3, 0.0, math.pi / 2
    spin_for(ros_node, 1)
    robot.set_goal(3, 0)
    spin_until(ros_node, lambda: robot.results, 30)
    assert not robot.commands  # the mounting is still unknown

    static_publisher.publish(
        TFMessage(transforms=[create_transform_message(0, "base_link", "lidar", robot.lidar_pose)])
    )
    robot.set_goal(3, 0)
    spin_until(ros_node, lambda: len(robot.results) == 2, 30)
    assert not robot.results[1].data and 1.0 < robot.pose[0] < 1.35


def test_follower_stops_while_transform_is_stale(ros_node, spawn_process):
    def publish_correction():
        publisher.publish(
            create_transform_message(stamp or ros_node.get_clock().now().nanoseconds, "map", "odom", (0, 0, 0))
        )

    robot = SimulatedRobot(ros_node, spawn_process, "tf_timeout:=1.0")
    publisher = ros_node.create_publisher(TransformStamped, "map_to_odom", 1)
    ros_node.create_timer(0.02, publish_correction)
    robot.set_goal(1e4, 0, "map")
    for stamp in (None, 1, None):
        spin_until(ros_node, lambda stamp=stamp: robot.commands and (robot.get_speed() == 0) == bool(stamp), 30)
    assert not robot.results
