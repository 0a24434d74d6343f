"""Send paths to `cbsp follower`, for robots without Nav2."""

from collections.abc import Callable

from nav_msgs.msg import Path
from rclpy.node import Node
from std_msgs.msg import Bool

from cbsp_ros.exchange.messages import encode_pose
from cbsp_ros.execution.request import NavigationRequest
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.ros.common.messages import fill_stamped_message
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.ros.common.spinning import create_steady_timer

_HEARTBEAT_PERIOD = 1.0  # seconds


class FollowerDriver:
    """Publishes the active path on `follow_path`, repeats it as a heartbeat, and subscribes to `follow_result`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._path: Path | None = None
        self._on_finished: Callable[[str], None] | None = None
        self._publisher = node.create_publisher(Path, "follow_path", LATCHED_QOS)
        node.create_subscription(Bool, "follow_result", self._on_result, 1)
        create_steady_timer(node, _HEARTBEAT_PERIOD, self._publish_path)

    def poll(self, robot_pose: FloatArray | None) -> None:
        """Do nothing: the follower handles its own timeouts."""

    def get_delay_reason(self) -> str:
        """Return "": the follower starts a path at once."""
        return ""

    def get_error(self) -> str:
        """Return why no path can be sent now, or "" if one can."""
        return "" if self._publisher.get_subscription_count() else "no follower subscribes to follow_path"

    def start(self, request: NavigationRequest, on_finished: Callable[[str], None]) -> None:
        """Send the request's path, replacing the previous one. `on_finished` receives "" on arrival, or the error."""
        header = {"frame_id": request.estimate.frame_id}
        poses = [{"header": header, "pose": encode_pose(pose)} for pose in request.path]
        self._path = fill_stamped_message(self._node, Path(), {"header": header, "poses": poses})
        self._on_finished = on_finished
        self._publish_path()

    def stop(self) -> None:
        """Publish an empty path, which stops the follower."""
        self._path = None
        self._on_finished = None
        self._publisher.publish(fill_stamped_message(self._node, Path(), {}))

    def _publish_path(self) -> None:
        if self._path is not None:
            self._publisher.publish(self._path)

    def _on_result(self, message: Bool) -> None:
        if on_finished := self._on_finished:
            self.stop()
            on_finished("" if message.data else "the follower could not reach the goal")
