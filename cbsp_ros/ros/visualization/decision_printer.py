"""Print the planner's decisions to standard output."""

from collections.abc import Callable

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from cbsp_ros.msg import SelectedAction


class DecisionPrinterNode(Node):
    """Prints one line for each selected action.

    Args:
        printed_lines: The list to which each line is appended.
        on_connected: Called on the planner's first message; from then on no decision is missed.
        should_stop: Returns whether to stop.
    """

    def __init__(
        self, printed_lines: list[str], on_connected: Callable[[], None], should_stop: Callable[[], bool]
    ) -> None:
        super().__init__("cbsp_listener")
        self._printed_lines = printed_lines
        self._on_connected = on_connected
        self._should_stop = should_stop
        self._is_connected = False
        qos = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(SelectedAction, "selected_action", self._on_decision, qos)

    @property
    def is_finished(self) -> bool:
        """Whether `run_node` should return."""
        return self._should_stop()

    def _on_decision(self, decision: SelectedAction) -> None:
        if not self._is_connected:
            self._is_connected = True
            self._on_connected()
        if decision.status == SelectedAction.SELECTED:
            line = (
                f"revision {decision.estimate_revision:3d}: {decision.action_id:24s}"
                f" gain {decision.expected_information_gain:6.3f} nats"
                f"  (runner-up {decision.runner_up_gain:6.3f}, decided in {decision.compute_time * 1e3:.0f} ms)"
            )
            self._printed_lines.append(line)
            print(line, flush=True)
