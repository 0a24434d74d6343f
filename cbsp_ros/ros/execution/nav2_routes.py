"""Routes from Nav2's `ComputePathToPose`."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rclpy.node import Node

from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.messages import decode_poses, encode_pose
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.ros.execution.nav2_client import REJECTED, Nav2Client

_ROUTE_TIMEOUT = 5.0  # seconds


class Nav2RoutePlanner:
    """Requests routes from `ComputePathToPose`. Calls block, so they must not run on the executor thread.

    Args:
        node: The node that owns the action client.
        post_callback: Schedules a callback on the executor thread.
    """

    def __init__(self, node: Node, post_callback: Callable[[Callable[[], None]], None]) -> None:
        self._client = Nav2Client(node, "ComputePathToPose", "compute_path_to_pose")
        self._post_callback = post_callback
        self._lock = threading.Lock()  # the worker thread queries the client, and the executor thread destroys it

    def __call__(self, goals: Sequence[Goal], frame_id: str) -> list[Route]:
        """Return a route to each goal. Requests are sequential, because a new one preempts the previous in Nav2.

        Raises:
            CbspError: The server is not available or not active, or a request timed out.
        """
        with self._lock:
            error = self._client.get_error()
        if error:
            raise CbspError(error)
        return [self._request_route(goal, frame_id) for goal in goals]

    def close(self) -> None:
        """Destroy the action client. A call in progress times out."""
        with self._lock:
            self._client.close()

    def _request_route(self, goal: Goal, frame_id: str) -> Route:
        has_result = threading.Event()
        routes = []

        def on_result(result: Any, error: str) -> None:
            poses = decode_poses([] if result is None else [stamped_pose.pose for stamped_pose in result.path.poses])
            if result is not None and (not len(poses) or result.path.header.frame_id not in ("", frame_id)):
                error = f"Nav2's route is empty, or not in the frame {frame_id!r}"
            routes.append(Route(goal.id, poses, goal.kind, error))
            has_result.set()

        fields = {"goal": {"header": {"frame_id": frame_id}, "pose": encode_pose(goal.pose)}}
        self._post_callback(partial(self._client.send_goal, fields, lambda _: None, on_result))
        if not has_result.wait(_ROUTE_TIMEOUT):
            raise CbspError(f"Nav2 returned no route within {_ROUTE_TIMEOUT:g} s")
        if routes[0].rejection == REJECTED:
            raise CbspError(REJECTED)
        return routes[0]
