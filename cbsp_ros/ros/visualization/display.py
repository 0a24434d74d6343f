"""The planner's rviz topics: markers, the selected path, the robot's pose, and the candidates' uncertainties."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic, thread_time
from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Path
from rclpy.node import Node
from rclpy.publisher import Publisher
from visualization_msgs.msg import MarkerArray

from cbsp_ros.config import Config
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import ros_covariance
from cbsp_ros.exchange.messages import encode_pose
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.msg import CandidateUncertainties
from cbsp_ros.planning.decision import Decision, Plan, Status
from cbsp_ros.planning.messages import encode_candidate_uncertainties
from cbsp_ros.ros.common.conversions import NANOSECONDS_PER_SECOND
from cbsp_ros.ros.common.messages import fill_stamped_message
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.ros.common.spinning import create_steady_timer
from cbsp_ros.ros.visualization.drawing import draw_decision
from cbsp_ros.ros.visualization.marker_serialization import serialize_markers
from cbsp_ros.ros.visualization.mission_markers import draw_mission

_MAX_DUTY_CYCLE = 0.02  # of one core, for each topic; faster decisions are skipped, but never the last
_MAX_PUBLISH_INTERVAL = 10.0  # seconds
_POLL_PERIOD = 0.05  # seconds, while a subscriber is waiting for a message
_IDLE_POLL_PERIOD = 0.5  # seconds; each wake-up of rclpy's executor costs about a millisecond


@dataclass
class _ThrottledTopic:
    publisher: Publisher
    build_message: Callable[[], Any]  # returns None if there is nothing to publish
    is_outdated: bool = False
    next_publish_time: float = 0.0


class DecisionDisplay:
    """Builds each message only if it has a subscriber, and from a timer, so that it does not delay the decision."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._plan = Plan(Decision(Status.WAITING))
        self._boundary = ""
        self._estimate: Estimate | None = None  # of the newest decision that had one
        self._topics = [
            _ThrottledTopic(node.create_publisher(message_class, topic, LATCHED_QOS), build_message)
            for message_class, topic, build_message in (
                (Path, "selected_path", self._build_path),
                (PoseWithCovarianceStamped, "current_pose", self._build_pose),
                (MarkerArray, "markers", self._build_markers),
                (CandidateUncertainties, "candidate_uncertainties", self._build_uncertainties),
            )
        ]
        self._timer = create_steady_timer(node, _IDLE_POLL_PERIOD, self._publish_due_topics)

    def on_plan(self, plan: Plan, config: Config) -> None:
        """Store the newest plan. Call this on the executor thread."""
        self._plan = plan
        self._boundary = config.boundary
        self._estimate = plan.decision.estimate or self._estimate
        for topic in self._topics:
            topic.is_outdated = True
        self._update_timer()

    def clear(self) -> None:
        """Release the stored decision and estimate."""
        self._plan = Plan(Decision(Status.WAITING))
        self._estimate = None

    @property
    def _frame_id(self) -> str:
        return (self._estimate.frame_id if self._estimate else "") or "map"

    def _publish_due_topics(self) -> None:
        for topic in self._topics:
            start_time = monotonic()
            is_due = topic.is_outdated and start_time >= topic.next_publish_time
            if not is_due or not topic.publisher.get_subscription_count():
                continue
            start_cpu_time = thread_time()
            if (message := topic.build_message()) is not None:
                topic.publisher.publish(message)
            cpu_time = thread_time() - start_cpu_time
            topic.is_outdated = False
            topic.next_publish_time = start_time + min(cpu_time / _MAX_DUTY_CYCLE, _MAX_PUBLISH_INTERVAL)
        self._update_timer()

    def _update_timer(self) -> None:
        is_awaited = any(topic.is_outdated and topic.publisher.get_subscription_count() for topic in self._topics)
        period = round((_POLL_PERIOD if is_awaited else _IDLE_POLL_PERIOD) * NANOSECONDS_PER_SECOND)
        if period != self._timer.timer_period_ns:
            self._timer.timer_period_ns = period
            self._timer.reset()

    def _build_markers(self) -> bytes:
        markers = draw_decision(self._plan.decision, self._estimate)
        if self._estimate:
            markers += draw_mission(self._plan, self._estimate, self._boundary)
        return serialize_markers(markers, self._frame_id)

    def _build_uncertainties(self) -> CandidateUncertainties:
        return fill_stamped_message(self._node, CandidateUncertainties(), encode_candidate_uncertainties(self._plan))

    def _build_path(self) -> Path:
        decision = self._plan.decision
        poses = []
        if decision.status == Status.SELECTED and decision.candidates:
            poses = [{"pose": encode_pose(pose)} for pose in decision.candidates.path(decision.chosen[0])]
        path = fill_stamped_message(self._node, Path(), {"header": {"frame_id": self._frame_id}, "poses": poses})
        for stamped_pose in path.poses:
            stamped_pose.header = path.header
        return path

    def _build_pose(self) -> PoseWithCovarianceStamped | None:
        estimate = self._plan.decision.estimate
        if estimate is None or estimate.kinds[estimate.current_index] not in (VariableKind.POSE2, VariableKind.POSE3):
            return None
        pose = estimate.values[estimate.current_index]
        try:
            covariance = ros_covariance(pose, estimate.belief.joint_marginal([estimate.current_key]))
        except CbspError:  # the graph has no covariance; the decision gives the reason
            return None
        fields = {
            "header": {"frame_id": self._frame_id},
            "pose": {"pose": encode_pose(pose), "covariance": (covariance + covariance.T) / 2},
        }
        return fill_stamped_message(self._node, PoseWithCovarianceStamped(), fields)
