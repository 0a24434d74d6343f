"""The topic on which the planners of a team announce their actions."""

import math
from time import monotonic

from rclpy.node import Node

from cbsp_ros.execution.negotiation import Announcement, TeamNegotiation
from cbsp_ros.msg import TeamAction
from cbsp_ros.planning.team import SharedAction
from cbsp_ros.ros.common.error_handling import log_rejected_message
from cbsp_ros.ros.common.messages import fill_stamped_message

TEAM_TOPIC = "/team_actions"
_HEARTBEAT_PERIOD = 1.0  # seconds
_QUEUE_DEPTH = 50


class TeamChannel:
    """Sends this planner's announcement, repeats it as a heartbeat, and receives the teammates'.

    Attributes:
        negotiation: The state of the team.
    """

    def __init__(self, node: Node) -> None:
        self.negotiation = TeamNegotiation(node.get_fully_qualified_name())
        self._node = node
        self._frame_id = ""
        self._sent: Announcement | None = None
        self._send_time = -math.inf
        self._publisher = node.create_publisher(TeamAction, TEAM_TOPIC, 1)
        self._subscription = node.create_subscription(TeamAction, TEAM_TOPIC, self._on_message, _QUEUE_DEPTH)

    def publish_announcement(self, frame_id: str) -> None:
        """Send the announcement if it is new or a heartbeat is due. `frame_id` is the estimate's frame."""
        self._frame_id = frame_id
        announcement = self.negotiation.announcement
        if announcement is self._sent and monotonic() < self._send_time + _HEARTBEAT_PERIOD:
            return
        self._sent = announcement
        self._send_time = monotonic()
        fields = {
            "header": {"frame_id": frame_id},
            "planner": announcement.planner,
            "selection_id": announcement.selection_id,
            "acknowledged_ids": list(announcement.acknowledged_ids),
            **(announcement.action.encode_fields() if announcement.action else {}),
        }
        self._publisher.publish(fill_stamped_message(self._node, TeamAction(), fields))

    def close(self) -> None:
        """Withdraw the action, and leave the topic."""
        self.negotiation.set_action(None)
        self.publish_announcement(self._frame_id)
        self._node.destroy_subscription(self._subscription)
        self._node.destroy_publisher(self._publisher)

    def _on_message(self, message: TeamAction) -> None:
        with log_rejected_message(self._node, TEAM_TOPIC):
            action = SharedAction.from_message(message)
            announcement = Announcement(message.planner, message.selection_id, set(message.acknowledged_ids), action)
            self.negotiation.add_announcement(announcement, monotonic())
