"""The planner's use of /tf and /tf_static, across real processes."""

import math

import numpy as np
import pytest

pytest.importorskip("rclpy")
from geometry_msgs.msg import PoseArray
from nav2_harness import Nav2Servers, build_corridor, create_revisit
from nav_msgs.msg import OccupancyGrid, Path

from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.messages import encode_candidates, encode_pose
from cbsp_ros.msg import CandidateActions
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.ros.common.transforms import create_transform_message

pytestmark = pytest.mark.usefixtures("peer_interfaces")


class TransformTree:
    """Publishes map -> odom -> base_link at 10 Hz. The odometry frame is at (2, 0), turned by 90 degrees."""

    def __init__(self, node):
        from tf2_msgs.msg import TFMessage

        self.node = node
        self.robot_x = 10.0
        self.frozen_stamp = None
        self._message_class = TFMessage
        self._publisher = node.create_publisher(TFMessage, "/tf", 100)
        self._static_publisher = node.create_publisher(TFMessage, "/tf_static", LATCHED_QOS)
        node.create_timer(0.1, self._publish_transforms)

    def publish_static(self, child_frame, pose):
        transform = create_transform_message(0, "base_link", child_frame, pose)
        self._static_publisher.publish(self._message_class(transforms=[transform]))

    def _publish_transforms(self):
        now = self.node.get_clock().now().nanoseconds
        transforms = [
            create_transform_message(self.frozen_stamp or now, "map", "odom", (2, 0, math.pi / 2)),
            create_transform_message(now, "odom", "base_link", (0, 2 - self.robot_x, -math.pi / 2)),
        ]
        self._publisher.publish(self._message_class(transforms=transforms))


def wait_for_distance(planner, expected):
    planner.spin_until(
        lambda: planner.scores and list(planner.scores[-1].travel_costs) == pytest.approx([expected], abs=0.3)
    )


def get_goal_position(decision):
    return [decision.path[-1].position.x, decision.path[-1].position.y]


def test_planner_follows_live_pose_and_transforms_inputs_without_new_estimates(planner):
    tree = TransformTree(planner.node)
    planner.client.publish_graph(*build_corridor())
    planner.start_planner(
        generators="goals", travel_cost=1, closure_min_age=0, learn_slam_model="false", sensor_frame="lidar"
    )
    planner.wait_for_decision("WAITING", "from 'base_link' to 'lidar' (sensor_frame)")
    tree.publish_static("lidar", (0.2, 0, 0))

    behind = {"header": {"frame_id": "base_link"}, "poses": [encode_pose(from_planar([-8, 0, 0]))]}
    planner.publish_once(PoseArray, "goals", behind)
    wait_for_distance(planner, 8)
    tree.robot_x = 6.0
    wait_for_distance(planner, 4)  # the goal stays where it was given
    assert get_goal_position(planner.wait_for_decision()) == pytest.approx([2, 0], abs=1e-6)

    planner.publish_once(PoseArray, "goals", {})
    poses = [{"pose": encode_pose(from_planar([0, y, 0]))} for y in (-4, -1)]
    planner.publish_once(Path, "route", {"header": {"frame_id": "odom"}, "poses": poses})
    wait_for_distance(planner, 3)

    cells = np.zeros((24, 8))
    cells[14] = 100  # a wall at y = -2.75 in odom, which is x = 4.75 in the map
    info = {"width": 8, "height": 24, "resolution": 0.5, "origin": {"position": {"x": -2, "y": -10}}}
    planner.publish_once(OccupancyGrid, "map", {"header": {"frame_id": "odom"}, "info": info, "data": cells})
    planner.wait_for_rejection("route to 0.0, -1.0", "passes an obstacle")

    planner.publish_once(
        CandidateActions, "candidate_actions", encode_candidates(specs=[create_revisit(1)], frame_id="odom")
    )
    assert get_goal_position(planner.wait_for_decision(action_id="to 1")) == pytest.approx([2, 1])


def test_transform_whose_stamp_stops_advancing_cancels_goal(planner):
    nav2 = Nav2Servers(planner)
    tree = TransformTree(planner.node)
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1)])
    planner.start_planner(execute="true")
    nav2.expect_events("goal 1")
    tree.frozen_stamp = 1
    planner.wait_for_decision("STALE", "the transform from 'map' to 'odom' has not been updated for 3 s")
    nav2.expect_events("cancel 1")
    tree.frozen_stamp = None
    nav2.expect_events("goal 1")
