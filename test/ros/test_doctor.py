"""`cbsp doctor` against real nodes: a planner in its own process, and publishers in the test's."""

import json
import subprocess

import numpy as np
import pytest
import slam_systems as slam
from spinning import collect_messages, spin_until

pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseArray
from nav_msgs.msg import OccupancyGrid
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rosgraph_msgs.msg import Clock

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.messages import encode_estimate
from cbsp_ros.msg import FactorGraphEstimate, SelectedAction
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.ros.common.qos import LATCHED_QOS


def run_doctor(spawn_process, node=None):
    doctor = spawn_process("doctor", "--json", "--wait", "3", stdout=subprocess.PIPE)
    if node:
        spin_until(node, lambda: doctor.poll() is not None)
    report = json.loads(doctor.communicate(timeout=60)[0])
    texts = {
        namespace: [f"{finding['level']}: {finding['text']}" for finding in findings]
        for namespace, findings in report.items()
    }
    return doctor.returncode, {namespace: "\n".join(lines) for namespace, lines in texts.items()}


def start_planner(
    spawn_process, node, namespace, *arguments, is_ready=lambda decision: "loading" not in decision.reason
):
    spawn_process("planner", "--ros-args", "-r", f"__ns:=/{namespace}", "-p", "stale_after:=0", *arguments)
    decisions = collect_messages(node, SelectedAction, f"/{namespace}/selected_action", LATCHED_QOS)
    spin_until(node, lambda: decisions and is_ready(decisions[-1]))


def publish_estimate(node, namespace, pose_graph):
    message = fill_message(
        FactorGraphEstimate(), encode_estimate(Estimate.from_graph(*slam.build_gtsam_graph(pose_graph)))
    )
    node.create_publisher(FactorGraphEstimate, f"/{namespace}/graph_estimate", LATCHED_QOS).publish(message)


def test_doctor_names_empty_domain(spawn_process):
    exit_code, report = run_doctor(spawn_process)
    assert exit_code == 1 and "No ROS node is visible on ROS_DOMAIN_ID=" in report["/"]


def test_doctor_passes_healthy_system(spawn_process, ros_node):
    publish_estimate(ros_node, "robot", slam.load_public_graph("w100.graph"))
    start_planner(spawn_process, ros_node, "robot", is_ready=lambda decision: decision.action_id)
    exit_code, report = run_doctor(spawn_process)
    assert [line[:3] for line in report["/robot"].splitlines()] == ["ok:", "ok:"]
    assert exit_code == 0 and "100 variables" in report["/robot"] and "The planner selected" in report["/robot"]


def test_doctor_reports_each_fault_in_its_namespace(spawn_process, ros_node):
    pose_graph = slam.load_public_graph("sphere2500.txt", 60)
    edges = [
        edge._replace(covariance=np.roll(edge.covariance, 3, (0, 1)))
        for edge in pose_graph.edges
        if (edge.source < 7) == (edge.target < 7)
    ]
    edges[0] = edges[0]._replace(covariance=1e-20 * np.eye(6))
    publish_estimate(ros_node, "faulty", slam.PoseGraph(pose_graph.poses, edges))
    grid = {"header": {"frame_id": "odom"}, "info": {"width": 1, "height": 1, "resolution": 1}, "data": [0]}
    ros_node.create_publisher(OccupancyGrid, "/faulty/map", LATCHED_QOS).publish(fill_message(OccupancyGrid(), grid))

    ros_node.create_publisher(
        PoseArray, "/faulty/goals", QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
    )
    start_planner(spawn_process, ros_node, "faulty", "-p", "use_sim_time:=true")
    start_planner(spawn_process, ros_node, "unconnected")

    exit_code, report = run_doctor(spawn_process)
    assert exit_code == 1
    assert (
        "problem: No publisher on /unconnected/graph_estimate. There is an estimate on /faulty/"
        in report["/unconnected"]
    )
    for expected in (
        "problem: QoS mismatch: /faulty/cbsp_planner receives nothing from /tester on /faulty/goals. "
        "Best effort publisher",
        "problem: /faulty/cbsp_planner uses simulated time, but nothing publishes /clock",
        "problem: Frames differ: /faulty/map is in 'odom', but the estimate is in 'map'",
        "have a zero covariance",
        "warning: The covariances look axis-swapped",
        "warning: The graph is disconnected, with 2 connected components",
    ):
        assert expected in report["/faulty"] and expected not in report["/unconnected"]


def test_doctor_suggests_topic_for_misconfigured_adapter(peer_interfaces, spawn_process, ros_node):
    from rtabmap_msgs.msg import MapGraph

    ros_node.create_publisher(MapGraph, "/elsewhere/mapGraph", LATCHED_QOS)
    clock = ros_node.create_publisher(Clock, "/clock", 1)
    ros_node.create_timer(0.05, lambda: clock.publish(Clock(clock=ros_node.get_clock().now().to_msg())))
    spawn_process("adapter", "rtabmap")
    spin_until(ros_node, lambda: ros_node.count_publishers("/graph_estimate"))
    report = run_doctor(spawn_process, ros_node)[1]["/"]
    assert "problem: Adapter: nothing publishes /mapGraph or /rtabmap/mapGraph" in report
    assert "slam:=rtabmap slam_topic:=/elsewhere/mapGraph" in report
    assert "problem: No planner runs" in report
    assert "warning: /clock is running, but /cbsp_adapter ignores it" in report


def test_doctor_warns_that_stock_slam_toolbox_cannot_close_loops(spawn_process, ros_node):
    from visualization_msgs.msg import MarkerArray

    ros_node.declare_parameters("", [("do_loop_closing", True), ("loop_match_minimum_chain_size", 10)])
    publisher = ros_node.create_publisher(MarkerArray, "slam_toolbox/graph_visualization", 1)
    spawn_process("adapter", "slam_toolbox")
    spin_until(ros_node, publisher.get_subscription_count)
    _, report = run_doctor(spawn_process, ros_node)
    assert "warning: /tester cannot close a loop on a straight path" in report["/"]
