"""The heartbeat that Nav2's lifecycle manager expects of each node that it manages."""

from uuid import uuid4

from rclpy.node import Node

from cbsp_ros.ros.common.messages import fill_stamped_message, import_message_class
from cbsp_ros.ros.common.spinning import create_steady_timer

_HEARTBEAT_PERIOD = 0.2  # seconds
_HEARTBEAT_TIMEOUT = 4.0  # seconds; informative only, as the manager applies its own bond_timeout


class LifecycleBond:
    """Publishes the node's side of a bond on `bond`. Without the package bond, which Nav2 requires, it does nothing."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._instance_id = ""  # of the current bond; "" while there is none
        self._publisher = None
        self._timer = None

    def set_active(self, is_active: bool) -> None:
        """Form a new bond, or break the current one."""
        if is_active == bool(self._instance_id):
            return
        if not is_active:
            self._node.destroy_timer(self._timer)
            self._publish_status(is_active=False)
            self._instance_id = ""
            return
        try:
            status_class = import_message_class("bond/Status")
        except ImportError:
            return
        self._publisher = self._publisher or self._node.create_publisher(status_class, "bond", 10)
        self._instance_id = str(uuid4())
        self._timer = create_steady_timer(self._node, _HEARTBEAT_PERIOD, self._publish_status)

    def _publish_status(self, *, is_active: bool = True) -> None:
        fields = {
            "id": self._node.get_name(),
            "instance_id": self._instance_id,
            "active": is_active,
            "heartbeat_timeout": _HEARTBEAT_TIMEOUT,
            "heartbeat_period": _HEARTBEAT_PERIOD,
        }
        if self._publisher:
            self._publisher.publish(fill_stamped_message(self._node, self._publisher.msg_type(), fields))
