"""The topic `mission_status`, and the action `run_mission`."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any

import rclpy
from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future

from cbsp_ros.action import RunMission
from cbsp_ros.errors import CbspError
from cbsp_ros.msg import MissionStatus as MissionStatusMessage
from cbsp_ros.planning.decision import Plan, join_reasons
from cbsp_ros.planning.messages import encode_mission_status
from cbsp_ros.planning.mission import Ending, MissionStatus, Phase
from cbsp_ros.ros.common.messages import fill_stamped_message
from cbsp_ros.ros.common.qos import LATCHED_QOS

_FLUSH_TIME = 1.0  # seconds; rclpy sends a result in a later callback, and does not say when


class MissionServer:
    """Publishes the mission's status, and runs one requested mission at a time. A new request preempts the last.

    Args:
        node: The node that owns the topic and the action.
        start_mission: Starts the mission of a `RunMission.Goal`, or raises a `CbspError`.
        stop_mission: Stops the robot when a requested mission has ended, however it ended.
    """

    def __init__(self, node: Node, start_mission: Callable[[Any], None], stop_mission: Callable[[], None]) -> None:
        self._node = node
        self._start_mission = start_mission
        self._stop_mission = stop_mission
        self._status_message = MissionStatusMessage()
        self._goal_handle: Any = None
        self._result_future: Any = None
        self._result_time = -math.inf
        self._publisher = node.create_publisher(MissionStatusMessage, "mission_status", LATCHED_QOS)
        self._server = ActionServer(
            node,
            RunMission,
            "run_mission",
            self._execute_goal,
            cancel_callback=self._on_cancel,
            callback_group=ReentrantCallbackGroup(),
        )

    def publish_status(self, status: MissionStatus, plan: Plan) -> None:
        """Publish the status of `plan`'s mission, as feedback too, and end the request if the mission has finished."""
        fields = encode_mission_status(status, plan)
        self._status_message = fill_stamped_message(self._node, MissionStatusMessage(), fields)
        self._publisher.publish(self._status_message)
        if self._goal_handle is None:
            return
        self._goal_handle.publish_feedback(RunMission.Feedback(status=self._status_message))
        if status.phase == Phase.FINISHED:
            self.end_mission("" if status.ending == Ending.DONE else join_reasons(status.ending.name, status.reason))

    def end_mission(self, error: str) -> None:
        """End the requested mission, if there is one: with success if `error` is empty."""
        if self._goal_handle is not None:
            self._send_result(error)
            self._stop_mission()

    def flush_results(self) -> None:
        """Spin the node briefly if a mission has just ended, so that its result is sent. Not for use in a callback."""
        while monotonic() < self._result_time + _FLUSH_TIME and rclpy.ok():
            rclpy.spin_once(self._node, timeout_sec=0.05)

    async def _execute_goal(self, goal_handle: Any) -> Any:
        try:
            self._start_mission(goal_handle.request)
        except CbspError as error:
            goal_handle.abort()
            return RunMission.Result(error_msg=str(error))
        if self._goal_handle is not None:
            self._send_result("another mission was requested")
        self._goal_handle = goal_handle
        self._status_message = MissionStatusMessage()
        self._result_future = Future(executor=self._node.executor)
        result = await self._result_future
        if goal_handle.is_cancel_requested:
            goal_handle.canceled()
        elif result.error_msg:
            goal_handle.abort()
        else:
            goal_handle.succeed()
        return result

    def _on_cancel(self, goal_handle: Any) -> CancelResponse:
        if goal_handle is not self._goal_handle:
            return CancelResponse.REJECT
        self.end_mission("the mission was cancelled")
        return CancelResponse.ACCEPT

    def _send_result(self, error: str) -> None:
        self._goal_handle = None
        self._result_time = monotonic()
        self._result_future.set_result(RunMission.Result(status=self._status_message, error_msg=error))
