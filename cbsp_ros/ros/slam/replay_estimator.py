"""The node that replays a graph file through iSAM2."""

from dataclasses import dataclass
from time import monotonic

import gtsam
from rclpy.node import Node

from cbsp_ros.config.settings import Settings, declare_setting
from cbsp_ros.estimation.replay import GraphReplay
from cbsp_ros.formats.graph import load_graph
from cbsp_ros.msg import SelectedAction
from cbsp_ros.ros.client import PlannerClient
from cbsp_ros.ros.common.parameters import SettingsParameters
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.ros.common.spinning import create_steady_timer

_POLL_PERIOD = 0.02  # seconds
_KEEP_ALIVE_PERIOD = 2.0  # seconds


@dataclass(frozen=True)
class ReplaySettings(Settings):
    """The replay node's parameters."""

    file: str = declare_setting("", "Graph file to replay, read at start-up; empty for Victoria Park from GTSAM.")
    poses_per_step: int = declare_setting(100, "Poses added for each estimate.", minimum=1)
    period: float = declare_setting(0.5, "Minimum seconds between estimates.", minimum=0)
    wait_for_planner: bool = declare_setting(True, "Advance only after the planner has decided on the last estimate.")
    offer_candidates: bool = declare_setting(True, "Publish loop closures and revisit paths as candidates.")
    frame_id: str = declare_setting("map", "Frame of the estimate.")


class ReplayEstimatorNode(Node):
    """Publishes iSAM2's estimate after each step of the replay.

    Attributes:
        is_finished: True after the last step, which ends `run_node`.
    """

    def __init__(self) -> None:
        super().__init__("cbsp_estimator")
        self.is_finished = False
        self._settings_parameters = SettingsParameters(self, ReplaySettings)
        path = self._settings_parameters.settings.file or gtsam.findExampleDataFile("victoria_park.txt")
        graph_file = load_graph(path)
        for note in graph_file.model.notes:
            self.get_logger().info(note)
        self._replay = GraphReplay(graph_file.anchors + graph_file.factors, graph_file.start)
        self._planner_client = PlannerClient(self)
        self._revision = 0
        self._is_awaiting_decision = False
        self._publish_time = 0.0
        self.create_subscription(SelectedAction, "selected_action", self._on_decision, LATCHED_QOS)
        create_steady_timer(self, _POLL_PERIOD, self._advance_replay)
        create_steady_timer(self, _KEEP_ALIVE_PERIOD, self._send_keep_alive)

    def _on_decision(self, decision: SelectedAction) -> None:
        if decision.estimate_revision == self._revision:
            self._is_awaiting_decision = False

    def _send_keep_alive(self) -> None:
        if monotonic() > self._publish_time + _KEEP_ALIVE_PERIOD:
            self._planner_client.keep_alive()
            if self._is_awaiting_decision:
                self.get_logger().info("Waiting for the planner's decision", throttle_duration_sec=20)

    def _advance_replay(self) -> None:
        settings = self._settings_parameters.settings
        if monotonic() < self._publish_time + settings.period:
            return
        if settings.wait_for_planner and self._is_awaiting_decision:
            return
        if self._replay.is_finished:
            self.is_finished = True
            return
        self._replay.add_poses(settings.poses_per_step)
        actions, costs = self._replay.create_candidates() if settings.offer_candidates else ([], [])
        smoother = self._replay.smoother
        self._revision = self._planner_client.publish_graph(
            smoother.graph, smoother.values, frame_id=settings.frame_id, actions=actions, costs=costs
        )
        self._is_awaiting_decision = True
        self._publish_time = monotonic()
