"""The `save_decision` service, which writes the planner's last decision as a bag."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from std_srvs.srv import Trigger

from cbsp_ros.config import Config
from cbsp_ros.errors import FileError
from cbsp_ros.formats.bag import write_decision
from cbsp_ros.planning.decision import Decision, Plan
from cbsp_ros.ros.common.environment import find_share_directory


class DecisionRecorder:
    """Serves `save_decision`. The output directory is read-only, so that no request can choose a path."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._recorded: tuple[Decision, Config] | None = None
        descriptor = ParameterDescriptor(
            description="Output directory of save_decision; empty for cbsp_decisions in ROS_HOME.", read_only=True
        )
        configured_directory = node.declare_parameter("record_folder", "", descriptor).value
        default_directory = Path(os.environ.get("ROS_HOME") or "~/.ros", "cbsp_decisions")
        self._output_directory = Path(configured_directory or default_directory).expanduser().absolute()
        node.create_service(Trigger, "save_decision", self._save_decision)

    def on_plan(self, plan: Plan, config: Config) -> None:
        """Store a decision for which scoring ran, even if it failed. A pause or a timeout does not replace it."""
        decision = plan.decision
        if decision.estimate is not None and (decision.objective or self._recorded is None):
            self._recorded = decision, config

    def clear(self) -> None:
        """Release the stored decision."""
        self._recorded = None

    def _save_decision(self, _request: Any, response: Any) -> Any:
        if self._recorded is None:
            response.message = "there is no decision to save: the planner has received no valid estimate"
            return response
        decision, config = self._recorded
        path = self._output_directory / f"decision_{datetime.now(UTC):%Y%m%d_%H%M%S_%f}"
        timestamp = self._node.get_clock().now().nanoseconds
        try:
            write_decision(path, decision, config, find_share_directory() / "msg", timestamp)
        except FileError as error:
            response.message = str(error)
        else:
            response.success = True
            response.message = str(path)
        return response
