"""The planner's outputs: the selected action, every candidate's scores, the navigation report, and diagnostics."""

import traceback
from collections.abc import Sequence
from typing import Protocol

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from cbsp_ros.config import Config
from cbsp_ros.msg import CandidateScores, NavigationReport, SelectedAction
from cbsp_ros.planning.decision import Decision, Plan, Status, join_reasons
from cbsp_ros.planning.messages import encode_candidate_scores, encode_navigation_report, encode_selected_action
from cbsp_ros.ros.common.messages import fill_stamped_message
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.ros.common.spinning import create_steady_timer

_DIAGNOSTICS_PERIOD = 1.0  # seconds
_DIAGNOSTIC_LEVELS = {
    Status.WAITING: DiagnosticStatus.WARN,
    Status.ALL_REJECTED: DiagnosticStatus.WARN,
    Status.FAILED: DiagnosticStatus.ERROR,
    Status.STALE: DiagnosticStatus.STALE,
}


class DecisionObserver(Protocol):
    """Receives each plan after its decision is published."""

    def on_plan(self, plan: Plan, config: Config) -> None:
        """Process a plan and the parameters that produced it."""

    def clear(self) -> None:
        """Release everything stored from earlier decisions."""


class DecisionPublisher:
    """Publishes each decision, and diagnostics at 1 Hz.

    Attributes:
        last_decision: The decision that was published last.
        diagnostic_values: Further values for the diagnostics, by key.
    """

    def __init__(self, node: Node, observers: Sequence[DecisionObserver]) -> None:
        self.last_decision = Decision(Status.WAITING)
        self.diagnostic_values: dict[str, str] = {}
        self._node = node
        self._observers = observers
        self._selection_count = 0
        self._has_warnings = False
        self._action_publisher = node.create_publisher(SelectedAction, "selected_action", LATCHED_QOS)
        self._scores_publisher = node.create_publisher(CandidateScores, "candidate_scores", LATCHED_QOS)
        self._report_publisher = node.create_publisher(NavigationReport, "navigation_report", LATCHED_QOS)
        self._diagnostics_publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        create_steady_timer(node, _DIAGNOSTICS_PERIOD, self._publish_diagnostics)

    def publish_plan(self, plan: Plan, config: Config, has_warnings: bool = False) -> None:
        """Publish a plan's decision, log a change of status or action, and notify the observers.

        Args:
            plan: The plan, whose decision is published unchanged.
            config: The parameters that produced it.
            has_warnings: Whether an input is invalid or the robot cannot drive; raises the diagnostic level to WARN.
        """
        node = self._node
        decision = plan.decision
        self._action_publisher.publish(fill_stamped_message(node, SelectedAction(), encode_selected_action(decision)))
        self._scores_publisher.publish(fill_stamped_message(node, CandidateScores(), encode_candidate_scores(decision)))
        if config.task == "navigate":
            report = encode_navigation_report(plan, config.max_position_sigma)
            self._report_publisher.publish(fill_stamped_message(node, NavigationReport(), report))
        summary = _summarize_decision(decision, has_warnings)
        if summary != _summarize_decision(self.last_decision, self._has_warnings):
            gain = f" ({decision.chosen_gains[0]:.3g} nats)" if decision.chosen else ""
            node.get_logger().info(summary + gain)
        self.last_decision = decision
        self._selection_count += bool(decision.chosen)
        self._has_warnings = has_warnings
        for observer in self._observers:
            try:
                observer.on_plan(plan, config)
            except Exception:  # a failure of visualisation or recording must not terminate the planner
                node.get_logger().error(traceback.format_exc(), throttle_duration_sec=10)

    def clear_observers(self) -> None:
        """Release what the observers have stored from earlier decisions."""
        self.diagnostic_values = {}
        for observer in self._observers:
            observer.clear()

    def _publish_diagnostics(self) -> None:
        decision = self.last_decision
        values = {
            "status": decision.status.name,
            "decisions": self._selection_count,
            "revision": decision.estimate.revision if decision.estimate else 0,
            "variables": len(decision.estimate.keys) if decision.estimate else 0,
            "candidates": len(decision.rejections),
            "rejected": sum(map(bool, decision.rejections)),
            "compute_time": f"{decision.seconds:.4f}",
            **self.diagnostic_values,
        }
        default_level = DiagnosticStatus.WARN if self._has_warnings else DiagnosticStatus.OK
        status = {
            "level": _DIAGNOSTIC_LEVELS.get(decision.status, default_level),
            "name": f"{self._node.get_fully_qualified_name()}: decision",
            "hardware_id": "none",
            "message": decision.reason or f"selected {decision.action_id}",
            "values": [{"key": key, "value": value} for key, value in values.items()],
        }
        self._diagnostics_publisher.publish(fill_stamped_message(self._node, DiagnosticArray(), {"status": [status]}))


def _summarize_decision(decision: Decision, has_warnings: bool) -> str:
    """Return the log line of a decision. A remark on a moving robot's goal changes too often to be logged."""
    is_moving = decision.chosen and decision.candidates and len(decision.candidates.path(decision.chosen[0]))
    reason = "" if is_moving and not has_warnings else decision.reason
    return f"{decision.status.name}: {join_reasons(decision.action_id, reason)}"
