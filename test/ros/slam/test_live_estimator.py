import signal
import subprocess

import numpy as np
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import OccupancyGrid, Odometry
from sensor_msgs.msg import LaserScan
from spinning import collect_messages, spin_until

from cbsp_ros.errors import format_key
from cbsp_ros.exchange.messages import decode_estimate
from cbsp_ros.msg import FactorGraphEstimate, LoopClosure, Trajectory
from cbsp_ros.planning.grid import Grid
from cbsp_ros.ros.common.conversions import (
    NANOSECONDS_PER_SECOND,
    decode_planar_pose,
    decode_stamp,
    encode_planar_pose,
    encode_stamp,
)
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.ros.common.qos import LATCHED_QOS


class OdometrySource:
    """Publishes odometry, and repeats the last message so that none is lost during discovery."""

    def __init__(self, node):
        self.node = node
        self.message = None
        self.corrections = collect_messages(node, TransformStamped, "map_to_odom", LATCHED_QOS)
        self.estimates = collect_messages(node, FactorGraphEstimate, "graph_estimate", LATCHED_QOS)
        self.publisher = node.create_publisher(Odometry, "odom", 10)
        node.create_timer(0.05, lambda: self.message and self.publisher.publish(self.message))

    def publish_pose(self, seconds, x):
        header = {"stamp": encode_stamp(seconds * NANOSECONDS_PER_SECOND), "frame_id": "wheels"}
        self.message = fill_message(Odometry(), {"header": header, "pose": {"pose": encode_planar_pose((x, 0, 0))}})
        self.publisher.publish(self.message)

    def publish_and_wait(self, seconds, x):
        self.publish_pose(seconds, x)
        spin_until(
            self.node,
            lambda: (
                self.corrections and decode_stamp(self.corrections[-1].header.stamp) == seconds * NANOSECONDS_PER_SECOND
            ),
        )


def test_closure_corrects_map_to_odom_and_invalid_messages_are_ignored(peer_interfaces, ros_node, spawn_process):
    from tf2_msgs.msg import TFMessage

    estimator = spawn_process("estimator", "--live", stderr=subprocess.PIPE, text=True)
    odometry = OdometrySource(ros_node)
    tf_messages = collect_messages(ros_node, TFMessage, "/tf")
    closures = ros_node.create_publisher(LoopClosure, "closures", 10)
    trajectories = collect_messages(ros_node, Trajectory, "trajectory", LATCHED_QOS)
    spin_until(ros_node, closures.get_subscription_count)
    for second in range(4):
        odometry.publish_and_wait(10 + second, second)
    odometry.publish_pose(0, 3)
    odometry.publish_pose(14, np.nan)
    fields = {
        "source_stamp": {"sec": 10},
        "target_stamp": {"sec": 15},
        "relative_pose": encode_planar_pose((3.5, 0, 0)),
    }
    closures.publish(fill_message(LoopClosure(), fields))  # no sigmas
    closures.publish(fill_message(LoopClosure(), fields | {"sigmas": [1e-3] * 3}))  # ahead of the odometry
    odometry.publish_and_wait(15, 4)
    spin_until(ros_node, lambda: trajectories and trajectories[-1].poses[-3] == pytest.approx(3.5, abs=0.01))
    odometry.publish_and_wait(16, 4)
    transform_message = spin_until(
        ros_node, lambda: [tf for tf in tf_messages if tf.transforms[0].header.stamp.sec == 16]
    )[0]
    transform = transform_message.transforms[0]
    assert (transform.header.frame_id, transform.child_frame_id) == ("map", "wheels")
    assert decode_planar_pose(transform.transform) == pytest.approx([-0.5, 0, 0], abs=0.01)

    count = len(odometry.estimates)
    spin_until(ros_node, lambda: len(odometry.estimates) > count + 1)
    assert odometry.estimates[-1].revision == odometry.estimates[-2].revision  # a keep-alive
    assert format_key(decode_estimate(odometry.estimates[-1]).current_key) == "x4"

    odometry.publish_and_wait(1, 0)  # the simulation was reset
    spin_until(ros_node, lambda: len(odometry.estimates[-1].keys) == 1)
    estimator.send_signal(signal.SIGINT)
    log = estimator.communicate(timeout=30)[1]
    assert estimator.returncode == 0 and "Rejected a message" in log and "jumped back" in log


def test_scans_produce_landmark_and_map_while_robot_is_stationary(ros_node, spawn_process):
    spawn_process("estimator", "--live")
    spawn_process("frontend")
    odometry = OdometrySource(ros_node)
    grids = collect_messages(ros_node, OccupancyGrid, "map", LATCHED_QOS)
    scans = ros_node.create_publisher(LaserScan, "scan", 10)
    odometry.publish_and_wait(1, 2.0)
    odometry.publish_and_wait(2, 2.0)
    ranges = np.full(360, 3.0)
    ranges[88:93] = 1.95
    ranges[170:190] = np.inf
    intensities = np.zeros(360)
    intensities[88:93] = 1000
    fields = {"header": {"stamp": {"sec": 2}}, "angle_increment": np.pi / 180, "range_max": 4, "ranges": ranges}
    messages = [
        LaserScan(),
        *(fill_message(LaserScan(), fields | {"intensities": values}) for values in ([1], intensities)),
    ]
    ros_node.create_timer(0.1, lambda: [scans.publish(message) for message in messages])
    spin_until(ros_node, lambda: grids and len(odometry.estimates[-1].keys) == 2)

    assert decode_estimate(odometry.estimates[-1]).values[0, :2] == pytest.approx([2, 2.05], abs=0.02)
    grid = Grid.from_message(grids[-1])
    columns, rows = grid.to_cells(np.array([(3.0, 0.0), (2.03, 1.95), (5.6, 0.0), (-1.5, 0.0)])).astype(int).T
    assert grid.cells[rows, columns].tolist() == [0, 100, -1, 0]
