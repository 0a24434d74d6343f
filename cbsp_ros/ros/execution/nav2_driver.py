"""Execute navigation requests with Nav2."""

import math
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

import rclpy
from rclpy.node import Node

from cbsp_ros.exchange.messages import encode_pose
from cbsp_ros.execution.request import NavigationRequest
from cbsp_ros.execution.route_legs import split_route, trim_leg
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.ros.execution.nav2_client import REJECTED, GoalMonitor, Nav2Client, is_transient_error

_RETRY_PERIOD = 1.0  # seconds
_FLUSH_TIMEOUT = 2.0  # seconds
_NAVIGATOR_ACTIONS = ("navigate_to_pose", "navigate_through_poses")


class Nav2Driver:
    """Sends requests to Nav2, waits while it is inactive, and yields to its other clients.

    Nav2 aborts a goal with no error code when it is preempted, when Nav2 is deactivated, and on some failures. Such a
    goal, or one that failed on TF, is sent once more after a delay, by when the first two causes have become visible.

    Args:
        node: The node that owns the action clients.
        follows_path: Send the request's path to `FollowPath`, leg by leg, instead of its goal to `NavigateToPose`.
    """

    def __init__(self, node: Node, follows_path: bool) -> None:
        self._node = node
        self._follows_path = follows_path
        type_name, action_name = (
            ("FollowPath", "follow_path") if follows_path else ("NavigateToPose", "navigate_to_pose")
        )
        self._client = Nav2Client(node, type_name, action_name)
        self._monitors = [GoalMonitor(node, name) for name in {action_name, *_NAVIGATOR_ACTIONS}]
        self._robot_pose: FloatArray | None = None
        self._legs: list[FloatArray] = []  # that remain to be driven
        self._request: NavigationRequest | None = None
        self._on_finished: Callable[[str], None] = lambda _: None
        self._goal_handle: Any = None
        self._pending_count = 0  # goals and cancellations that the server has not acknowledged
        self._retry_time = math.inf
        self._is_rejected = False
        self._was_aborted = False

    def poll(self, robot_pose: FloatArray | None) -> None:
        """Store the robot's pose (7,), and send the goal again if a retry is due."""
        self._robot_pose = robot_pose
        if self._request and monotonic() >= self._retry_time:
            self._send_goal(self._request)

    def get_error(self) -> str:
        """Return why no goal may be active now, or ""."""
        are_servers_stable = [monitor.check_servers() for monitor in self._monitors]
        if error := self._client.get_error():
            return error
        if any(monitor.active_ids.difference(self._client.goal_ids) for monitor in self._monitors):
            return "Nav2 is executing another client's goal, such as one from rviz; yielding until it ends"
        return "" if all(are_servers_stable) else "connecting to Nav2"

    def get_delay_reason(self) -> str:
        """Return why Nav2 has not started the active request, or ""."""
        return f"{REJECTED}; waiting for it" if self._is_rejected else ""

    def start(self, request: NavigationRequest, on_finished: Callable[[str], None]) -> None:
        """Send the request's goal, preempting the previous one. `on_finished` receives "" on arrival, or the error."""
        self._request = request
        self._on_finished = on_finished
        self._was_aborted = False
        if self._follows_path:
            self._legs = split_route(request.path[0] if self._robot_pose is None else self._robot_pose, request.path)
        self._send_goal(request)

    def stop(self) -> None:
        """Cancel the goal. One that is not yet accepted is cancelled on acceptance."""
        self._cancel_goal(self._goal_handle)
        self._request = None
        self._goal_handle = None

    def flush_requests(self) -> None:
        """Spin the node until the server has acknowledged every request, or a timeout. Not for use in a callback."""
        deadline = monotonic() + _FLUSH_TIMEOUT
        while self._pending_count and monotonic() < deadline and rclpy.ok():
            rclpy.spin_once(self._node, timeout_sec=0.05)

    def _send_goal(self, request: NavigationRequest) -> None:
        header = {"frame_id": request.estimate.frame_id, "stamp": self._node.get_clock().now().to_msg()}
        fields: dict[str, Any] = {"pose": {"header": header, "pose": encode_pose(request.goal.pose)}}
        if self._follows_path:
            leg = self._legs[0] if self._robot_pose is None else trim_leg(self._legs[0], self._robot_pose)
            fields = {
                "path": {"header": header, "poses": [{"header": header, "pose": encode_pose(pose)} for pose in leg]}
            }
        self._retry_time = math.inf
        self._pending_count += 1
        self._client.send_goal(fields, partial(self._on_response, request), partial(self._on_result, request))

    def _on_response(self, request: NavigationRequest, goal_handle: Any) -> None:
        self._pending_count -= 1
        self._is_rejected = goal_handle is None
        obsolete_handle = goal_handle
        if self._request is request:
            obsolete_handle = self._goal_handle
            self._goal_handle = goal_handle
        # Cancel only after the response: Nav2 drops a pending goal together with the cancelled one.
        self._cancel_goal(obsolete_handle)

    def _on_result(self, request: NavigationRequest, _result: Any, error: str) -> None:
        if self._request is not request:
            return
        self._goal_handle = None
        if error == REJECTED or (is_transient_error(error) and not self._was_aborted):
            self._was_aborted = error != REJECTED
            self._retry_time = monotonic() + _RETRY_PERIOD
        elif not error and len(self._legs) > 1:
            del self._legs[0]
            self._send_goal(request)
        else:
            self._request = None
            self._on_finished(error)

    def _cancel_goal(self, goal_handle: Any) -> None:
        if goal_handle is not None:
            self._pending_count += 1
            goal_handle.cancel_goal_async().add_done_callback(self._on_cancel_response)

    def _on_cancel_response(self, _future: Any) -> None:
        self._pending_count -= 1
