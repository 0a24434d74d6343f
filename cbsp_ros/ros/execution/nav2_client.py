"""Clients of Nav2's actions, and the monitor of other clients' goals. nav2_msgs is optional, and imported on use."""

from collections import deque
from collections.abc import Callable, Mapping
from importlib import import_module
from time import monotonic
from typing import Any
from uuid import uuid4

from action_msgs.msg import GoalStatus, GoalStatusArray
from rclpy.action import ActionClient
from rclpy.node import Node
from rclpy.qos import qos_profile_action_status_default
from unique_identifier_msgs.msg import UUID

from cbsp_ros.ros.common.messages import fill_message

REJECTED = "Nav2 rejected the goal, as it does until it is active"
ABORTED_WITHOUT_CODE = "Nav2 aborted the goal without an error code"
_DISCOVERY_DELAY = 0.5  # seconds for a new server to discover our clients, and for its latched status to arrive
_ERROR_SOURCES = {"ComputePathToPose": "planner", "FollowPath": "controller", "Spin": "spin", "BackUp": "backup"}
_ACTIVE_STATUSES = (GoalStatus.STATUS_ACCEPTED, GoalStatus.STATUS_EXECUTING, GoalStatus.STATUS_CANCELING)


class Nav2Client:
    """A client of one of Nav2's actions.

    Attributes:
        goal_ids: The ids of the last goals that were sent.
    """

    def __init__(self, node: Node, action_type_name: str, action_name: str) -> None:
        self.goal_ids: deque[bytes] = deque(maxlen=100)
        self._action_name = action_name
        self._client = None
        try:
            self._action_class = getattr(import_module("nav2_msgs.action"), action_type_name)
            self._client = ActionClient(node, self._action_class, action_name)
        except ImportError:
            pass  # reported by get_error

    def get_error(self) -> str:
        """Return why no goal can be sent now, or "" if one can."""
        if self._client is None:
            return "nav2_msgs is not installed: install ros-$ROS_DISTRO-nav2-msgs"
        return "" if self._client.server_is_ready() else f"Nav2's action server {self._action_name} is not available"

    def send_goal(
        self, fields: Mapping[str, Any], on_response: Callable[[Any], None], on_result: Callable[[Any, str], None]
    ) -> None:
        """Send a goal asynchronously.

        Args:
            fields: The goal's fields, as for `fill_message`.
            on_response: Receives the goal handle, or None if the goal is rejected.
            on_result: Receives the result and "", or None and the error, such as `REJECTED`.
        """

        def handle_response(future: Any) -> None:
            goal_handle = future.result()
            if goal_handle.accepted:
                on_response(goal_handle)
                goal_handle.get_result_async().add_done_callback(handle_result)
            else:
                on_response(None)
                on_result(None, REJECTED)

        def handle_result(future: Any) -> None:
            response = future.result()
            if response.status == GoalStatus.STATUS_SUCCEEDED:
                on_result(response.result, "")
            elif response.status == GoalStatus.STATUS_CANCELED:
                on_result(None, "the goal was cancelled in Nav2")
            else:
                on_result(None, _format_abort(response.result))

        if self._client is not None:
            self.goal_ids.append(uuid4().bytes)
            goal = fill_message(self._action_class.Goal(), fields)
            goal_id = UUID(uuid=list(self.goal_ids[-1]))
            self._client.send_goal_async(goal, goal_uuid=goal_id).add_done_callback(handle_response)

    def close(self) -> None:
        """Destroy the action client."""
        if self._client is not None:
            self._client.destroy()
            self._client = None


def is_transient_error(error: str) -> bool:
    """Return whether an error from `send_goal` says nothing about the goal itself."""
    return error == ABORTED_WITHOUT_CODE or "TF_ERROR" in error


def _format_abort(result: Any) -> str:
    """Name the error code. A navigator passes on the codes of the actions that its behaviour tree calls."""
    details = [result.error_msg] if result.error_msg else []
    if code := result.error_code:
        actions = import_module("nav2_msgs.action")
        sources = [
            (getattr(actions, name).Result, role) for name, role in _ERROR_SOURCES.items() if name in dir(actions)
        ]
        names = [
            f"{role} error {code}, {name}"
            for result_class, role in [*sources, (type(result), "navigator")]
            for name in dir(type(result_class))
            if name.isupper() and getattr(result_class, name) == code
        ]
        details.insert(0, names[0] if names else f"error {code}")
    return f"Nav2 aborted the goal: {': '.join(details)}" if details else ABORTED_WITHOUT_CODE


class GoalMonitor:
    """Tracks the goals that an action server is executing, whoever sent them.

    Attributes:
        active_ids: The ids of those goals.
    """

    def __init__(self, node: Node, action_name: str) -> None:
        self.active_ids: set[bytes] = set()
        self._node = node
        self._topic = f"{node.resolve_topic_name(action_name)}/_action/status"
        self._server_ids: set[bytes] = set()
        self._change_time = monotonic()
        self._subscription = self._subscribe()

    def check_servers(self) -> bool:
        """Return whether the same servers have existed for long enough for `active_ids` to be complete."""
        server_ids = {bytes(info.endpoint_gid) for info in self._node.get_publishers_info_by_topic(self._topic)}
        if server_ids != self._server_ids:
            self._change_time = monotonic()
        if self._server_ids - server_ids:  # a server that was killed reports no end of its goals
            self.active_ids = set()
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._subscribe()
        self._server_ids = server_ids
        return monotonic() - self._change_time >= _DISCOVERY_DELAY

    def _subscribe(self) -> Any:
        return self._node.create_subscription(
            GoalStatusArray, self._topic, self._on_status, qos_profile_action_status_default
        )

    def _on_status(self, message: GoalStatusArray) -> None:
        self.active_ids = {
            bytes(goal.goal_info.goal_id.uuid) for goal in message.status_list if goal.status in _ACTIVE_STATUSES
        }
