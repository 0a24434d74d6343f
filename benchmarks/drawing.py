"""Measure what visualisation costs, on the first poses of Manhattan (w10000.graph) with generated candidates.

By default: the latency from `graph_estimate` to `selected_action` over DDS. Estimates are published back to back, in
alternating intervals with and without subscribers to the three visualisation topics.

With --serialization: the time to serialise one decision's markers with our CDR writer, with rclpy and with rosbags.
"""

import argparse
import os
from itertools import count
from time import perf_counter
from timeit import repeat

import gtsam
import numpy as np
import rclpy
from geometry_msgs.msg import Point, PoseWithCovarianceStamped
from nav_msgs.msg import Path
from rclpy.serialization import deserialize_message, serialize_message
from rosbags.typesys import Stores, get_typestore
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import MarkerArray

from cbsp_ros import read_graph
from cbsp_ros.cli.processes import run_commands
from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.messages import encode_estimate
from cbsp_ros.msg import FactorGraphEstimate, SelectedAction
from cbsp_ros.planning.planner import plan
from cbsp_ros.ros.common.environment import create_private_environment
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.ros.visualization.drawing import draw_decision
from cbsp_ros.ros.visualization.marker_serialization import serialize_markers

VISUALIZATION_TOPICS = {"markers": MarkerArray, "selected_path": Path, "current_pose": PoseWithCovarianceStamped}
MARKER_ARRAY_TYPE = "visualization_msgs/msg/MarkerArray"
DECISION_TIMEOUT = 300  # seconds


def build_estimate(graph, values, pose_count):
    subgraph = gtsam.NonlinearFactorGraph()
    for factor in map(graph.at, range(graph.size())):
        if max(factor.keys()) < pose_count:
            subgraph.add(factor)
    return Estimate.from_graph(subgraph, values.extract(subgraph.keyVector()), stream_id=1)


class LatencyProbe:
    """Publishes estimates, and times the planner's decisions."""

    def __init__(self):
        self._node = rclpy.create_node("benchmark")
        self._decisions = []
        self._revisions = count(1)
        self._publisher = self._node.create_publisher(FactorGraphEstimate, "graph_estimate", LATCHED_QOS)
        self._node.create_subscription(SelectedAction, "selected_action", self._decisions.append, LATCHED_QOS)

    def measure_interval(self, message, with_subscribers, duration):
        """Return each decision's latency in seconds, and the number of marker arrays received."""
        marker_arrays = []
        subscriptions = []
        if with_subscribers:
            for topic, message_class in VISUALIZATION_TOPICS.items():
                callback = marker_arrays.append if topic == "markers" else lambda _: None
                subscriptions.append(
                    self._node.create_subscription(message_class, topic, callback, LATCHED_QOS, raw=True)
                )
        latencies = []
        while sum(latencies) < duration:
            latencies.append(self._measure_latency(message))
        for subscription in subscriptions:
            self._node.destroy_subscription(subscription)
        return latencies, len(marker_arrays)

    def _measure_latency(self, message):
        message.revision = next(self._revisions)
        start_time = perf_counter()
        self._publisher.publish(message)
        while not (self._decisions and self._decisions[-1].estimate_revision == message.revision):
            if perf_counter() > start_time + DECISION_TIMEOUT:
                raise SystemExit(f"no decision in {DECISION_TIMEOUT} s: {self._decisions[-1:]}")
            rclpy.spin_once(self._node, timeout_sec=0.1)
        return perf_counter() - start_time


def report_latency(estimates, interval_count):
    os.environ.update(create_private_environment())
    rclpy.init()
    probe = LatencyProbe()
    print("| Poses | Mean latency, ms | While drawn, ms | Added | Added to the median | Marker arrays a second |")
    print("|" + "---:|" * 6)
    with run_commands([["planner", "--ros-args", "--log-level", "warn", "-p", "stale_after:=0"]]):
        for estimate in estimates:
            message = fill_message(FactorGraphEstimate(), encode_estimate(estimate))
            for with_subscribers in (False, True):  # warm-up
                probe.measure_interval(message, with_subscribers, duration=2)
            baseline = []
            drawn = []
            array_count = 0
            for _ in range(interval_count):
                baseline += probe.measure_interval(message, with_subscribers=False, duration=4)[0]
                latencies, received_count = probe.measure_interval(message, with_subscribers=True, duration=4)
                drawn += latencies
                array_count += received_count - 1  # the first is the latched one
            print(
                f"| {len(estimate.keys):,} | {1e3 * np.mean(baseline):.1f} | {1e3 * np.mean(drawn):.1f} "
                f"| {np.mean(drawn) / np.mean(baseline) - 1:.1%} | {np.median(drawn) / np.median(baseline) - 1:.1%} "
                f"| {array_count / sum(drawn):.1f} |",
                flush=True,
            )


def measure_min_time(function):
    return min(repeat(function, number=1, repeat=7))


def measure_library_time(message, create_point, create_color, serialize):
    """Time what a library must do for each decision: create the points and colours from arrays, and serialise.

    The rest of `message` is reused, which favours the library.
    """
    points = [np.array([(point.x, point.y, point.z) for point in marker.points]) for marker in message.markers]
    colors = [np.array([(rgba.r, rgba.g, rgba.b, rgba.a) for rgba in marker.colors]) for marker in message.markers]

    def fill_and_serialize():
        for marker, marker_points, marker_colors in zip(message.markers, points, colors):
            marker.points = [create_point(x=x, y=y, z=z) for x, y, z in marker_points.tolist()]
            marker.colors = [create_color(r=r, g=g, b=b, a=a) for r, g, b, a in marker_colors.tolist()]
        return serialize(message)

    return measure_min_time(fill_and_serialize)


def report_serialization(estimate):
    typestore = get_typestore(Stores.ROS2_JAZZY)
    decision = plan(estimate, Config()).decision
    markers = draw_decision(decision, estimate)
    data = serialize_markers(markers, "map")
    own_time = measure_min_time(lambda: serialize_markers(markers, "map"))
    rclpy_time = measure_library_time(deserialize_message(data, MarkerArray), Point, ColorRGBA, serialize_message)
    rosbags_time = measure_library_time(
        typestore.deserialize_cdr(data, MARKER_ARRAY_TYPE),
        typestore.types["geometry_msgs/msg/Point"],
        typestore.types["std_msgs/msg/ColorRGBA"],
        lambda message: typestore.serialize_cdr(message, MARKER_ARRAY_TYPE),
    )
    point_count = sum(len(marker.points) for marker in markers)
    print(
        f"| {len(estimate.keys):,} | {point_count:,} | {1e3 * own_time:.1f} "
        f"| {rclpy_time / own_time:.0f}x | {rosbags_time / own_time:.0f}x |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--poses", type=int, nargs="+", default=[500, 10_000])
    parser.add_argument("--intervals", type=int, default=5, help="number of 4 s intervals of each kind")
    parser.add_argument("--serialization", action="store_true", help="compare the marker serialisers instead")
    arguments = parser.parse_args()
    graph, values = read_graph(gtsam.findExampleDataFile("w10000.graph"))
    estimates = [build_estimate(graph, values, pose_count) for pose_count in arguments.poses]
    if not arguments.serialization:
        report_latency(estimates, arguments.intervals)
        return
    print("| Poses | Points | Ours, ms | rclpy over ours | rosbags over ours |")
    print("|" + "---:|" * 5)
    for estimate in estimates:
        report_serialization(estimate)


if __name__ == "__main__":
    main()
