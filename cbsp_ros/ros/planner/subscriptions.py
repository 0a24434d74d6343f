"""The planner's subscriptions, which validate and convert each message."""

from collections.abc import Callable, Mapping
from time import monotonic, time_ns
from typing import Any

from geometry_msgs.msg import PolygonStamped, PoseArray, PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from rclpy.node import Node

from cbsp_ros import limits
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.messages import decode_candidates, decode_estimate, decode_poses
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.msg import CandidateActions, FactorGraphEstimate
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.input_store import InputStore
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.ros.common.conversions import NANOSECONDS_PER_SECOND, decode_polygon
from cbsp_ros.ros.common.qos import AdaptiveSubscription
from cbsp_ros.ros.common.spinning import create_steady_timer

_QOS_UPDATE_PERIOD = 1.0  # seconds
_MAX_CLOCK_SKEW = NANOSECONDS_PER_SECOND  # a source timestamp further in the future does not show that a message is new

type MessageInfo = Mapping[str, Any]


class InputSubscriptions:
    """Passes each valid message of the input topics to an `InputStore`.

    Args:
        node: The node that owns the subscriptions.
        store: Receives the inputs, and the error of each invalid message.
        on_change: Called after each message, valid or not.
        start_time: When the planner began to load, in nanoseconds of system time. A latched estimate does not age
            during loading, which can take a minute.
    """

    def __init__(self, node: Node, store: InputStore, on_change: Callable[[], None], start_time: int) -> None:
        self._node = node
        self._store = store
        self._on_change = on_change
        self._start_time = start_time
        self._subscription_time = time_ns()
        self._estimate_topic = node.resolve_topic_name("graph_estimate")
        self._candidate_topic = node.resolve_topic_name("candidate_actions")
        self._latched_subscriptions = [
            AdaptiveSubscription(node, message_class, topic, self._wrap_callback(topic, callback))
            for message_class, topic, callback in (
                (FactorGraphEstimate, "graph_estimate", self._on_estimate),
                (CandidateActions, "candidate_actions", self._on_candidates),
                (OccupancyGrid, "map", self._on_map),
                (PolygonStamped, "boundary", self._on_boundary),
            )
        ]
        self._volatile_subscriptions = [
            node.create_subscription(message_class, topic, self._wrap_callback(topic, callback), 1)
            for message_class, topic, callback in (
                (PoseStamped, "goal_pose", self._on_goal_pose),
                (PoseArray, "goals", self._on_goals),
                (Path, "route", self._on_route),
            )
        ]
        self._timer = create_steady_timer(node, _QOS_UPDATE_PERIOD, self._update_profiles)

    def is_awaiting_candidates(self) -> bool:
        """Return whether latched candidates may still be in transit."""
        return self._store.is_awaiting_candidates(bool(self._node.count_publishers(self._candidate_topic)), monotonic())

    def count_estimate_publishers(self) -> None:
        """Tell the store how many publishers `graph_estimate` has."""
        self._store.streams.set_publisher_count(self._node.count_publishers(self._estimate_topic), monotonic())

    def describe_conflict(self) -> str:
        """Return the reason of a decision while two streams of estimates compete."""
        names = sorted(info.node_name for info in self._node.get_publishers_info_by_topic(self._estimate_topic))
        return f"two publishers send estimates on {self._estimate_topic}; stop all but one of: {', '.join(names)}"

    def close(self) -> None:
        """Destroy the subscriptions."""
        self._node.destroy_timer(self._timer)
        for latched_subscription in self._latched_subscriptions:
            latched_subscription.close()
        for subscription in self._volatile_subscriptions:
            self._node.destroy_subscription(subscription)

    def _wrap_callback(self, topic: str, callback: Callable[[Any, MessageInfo], None]) -> Callable[..., None]:
        def handle_message(message: Any, info: MessageInfo) -> None:
            errors = self._store.errors
            try:
                callback(message, info)
                errors.pop(topic, None)
            except CbspError as error:
                errors[topic] = f"the last message on {topic} was rejected: {error}"
                self._node.get_logger().warning(errors[topic], throttle_duration_sec=5)
            self._on_change()

        return handle_message

    def _update_profiles(self) -> None:
        for subscription in self._latched_subscriptions:
            subscription.update_profile()

    def _on_estimate(self, message: FactorGraphEstimate, info: MessageInfo) -> None:
        source_time = info["source_timestamp"]  # 0 if the middleware provides none
        age = max(self._start_time - source_time, 0) / NANOSECONDS_PER_SECOND if source_time else 0.0
        is_live = self._subscription_time <= source_time <= time_ns() + _MAX_CLOCK_SKEW
        self.count_estimate_publishers()
        self._store.streams.add_estimate(decode_estimate(message), age, is_live, monotonic())

    def _on_candidates(self, message: CandidateActions, _info: MessageInfo) -> None:
        self._store.add_candidates(decode_candidates(message), monotonic())

    def _on_map(self, message: OccupancyGrid, _info: MessageInfo) -> None:
        self._store.set_grid(message.header.frame_id, Grid.from_message(message), monotonic())

    def _on_boundary(self, message: PolygonStamped, _info: MessageInfo) -> None:
        self._store.set_boundary("boundary", message.header.frame_id, decode_polygon(message))

    def _on_goal_pose(self, message: PoseStamped, _info: MessageInfo) -> None:
        pose = decode_poses([message.pose])[0]
        goal = Goal(f"clicked goal at {_format_position(pose)}", pose)
        self._store.set_proposals("goal_pose", message.header.frame_id, [goal], monotonic())

    def _on_goals(self, message: PoseArray, _info: MessageInfo) -> None:
        limits.check_limit("goals", len(message.poses), limits.MAX_PATHS)
        poses = decode_poses(message.poses)
        goals = [Goal(f"goal {index} at {_format_position(pose)}", pose) for index, pose in enumerate(poses)]
        self._store.set_proposals("goals", message.header.frame_id, goals, monotonic())

    def _on_route(self, message: Path, _info: MessageInfo) -> None:
        poses = decode_poses([stamped_pose.pose for stamped_pose in message.poses])
        routes = [Route(f"route to {_format_position(poses[-1])}", poses)] if len(poses) else []
        self._store.set_proposals("route", message.header.frame_id, routes, monotonic())


def _format_position(pose: FloatArray) -> str:
    return f"{pose[0]:.1f}, {pose[1]:.1f}"
