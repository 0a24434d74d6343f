"""Start the Nav2 test double in a child process, and build a graph to drive on."""

from pathlib import Path

import gtsam
from graphs import create_diagonal_noise
from planner_harness import DISCOVERY_DELAY, LATCHED_HISTORY_QOS
from std_msgs.msg import String

from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.specs import ActionSpec, Measurement, Step

NOISE = create_diagonal_noise(0.1, 0.1, 0.1)


def build_corridor(length=10):
    """Poses at x = 0 to `length`; the robot is at the last."""
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    graph.addPriorPose2(0, gtsam.Pose2(), NOISE)
    for key in range(length + 1):
        values.insert(key, gtsam.Pose2(key, 0, 0))
        if key:
            graph.add(gtsam.BetweenFactorPose2(key - 1, key, gtsam.Pose2(1, 0, 0), NOISE))
    return graph, values


def create_revisit(x, cost=0.0):
    closure = Measurement(MeasurementKind.RELATIVE_POSE, x, Step(0), [0.1] * 3)
    return ActionSpec(f"to {x}", [closure], from_planar([[x, 0, 0]]), cost=cost)


class Nav2Servers:
    def __init__(self, planner, *options):
        self.planner = planner
        self.process = planner.spawn_process(Path(__file__).with_name("nav2_servers.py"), *options)
        self.events = planner.collect_messages(String, "nav2_events", LATCHED_HISTORY_QOS)
        self._command_publisher = planner.node.create_publisher(String, "nav2_commands", 10)

    def expect_events(self, *expected):
        """Wait for these next events, and no others."""
        self.planner.spin_until(lambda: len(self.events) >= len(expected))
        events = [message.data for message in self.events]
        assert sorted(events) == sorted(expected), f"expected {expected}, got {events}"
        self.events.clear()

    def expect_silence(self, duration=1.5):
        self.planner.spin_for(duration)
        self.expect_events()

    def send_command(self, command):
        self.planner.spin_until(self._command_publisher.get_subscription_count)
        self.planner.spin_for(DISCOVERY_DELAY)
        self._command_publisher.publish(String(data=command))
