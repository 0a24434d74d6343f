"""Publish and receive transforms. This is the only module that depends on tf2_msgs, which is optional."""

import math
from time import monotonic

from geometry_msgs.msg import TransformStamped
from numpy.typing import ArrayLike
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from cbsp_ros.exchange.transform_buffer import TransformBuffer
from cbsp_ros.ros.common.conversions import decode_stamp, encode_planar_pose, encode_stamp
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.ros.common.qos import NEWEST_ONLY_QOS
from cbsp_ros.ros.common.rclpy_internals import PolledSubscription

try:
    from tf2_msgs.msg import TFMessage
except ImportError:  # every ROS distribution has it, but it has no wheel
    TFMessage = None

_DYNAMIC_QOS = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
_STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def create_transform_message(
    time: int, parent_frame: str, child_frame: str, parent_T_child: ArrayLike
) -> TransformStamped:
    """Return the message of a planar transform.

    Args:
        time: The stamp in nanoseconds.
        parent_frame: The header's `frame_id`.
        child_frame: The `child_frame_id`.
        parent_T_child: x, y in metres and yaw in radians.
    """
    pose = encode_planar_pose(parent_T_child)
    fields = {
        "header": {"stamp": encode_stamp(time), "frame_id": parent_frame},
        "child_frame_id": child_frame,
        "transform": {"translation": pose["position"], "rotation": pose["orientation"]},
    }
    return fill_message(TransformStamped(), fields)


class TransformBroadcaster:
    """Publishes transforms on /tf, or nothing if tf2_msgs is not installed."""

    def __init__(self, node: Node) -> None:
        self._publisher = None
        if TFMessage is None:
            node.get_logger().info("tf2_msgs is not installed, so this node publishes no TF")
        else:
            self._publisher = node.create_publisher(TFMessage, "/tf", 100)

    def send_transform(self, transform: TransformStamped) -> None:
        """Publish one transform."""
        if self._publisher is not None:
            self._publisher.publish(TFMessage(transforms=[transform]))


class TransformListener:
    """Fills a buffer from /tf and /tf_static, if tf2_msgs is installed. Messages wait in the middleware until polled.

    Args:
        node: The node that owns the subscriptions.
        transform_topic: If given, a topic of single `TransformStamped` messages to read as well.

    Attributes:
        buffer: The transforms as of the last `receive_transforms`.
    """

    def __init__(self, node: Node, transform_topic: str = "") -> None:
        self.buffer = TransformBuffer()
        self._node = node
        self._single = (
            PolledSubscription(node, TransformStamped, transform_topic, NEWEST_ONLY_QOS) if transform_topic else None
        )
        self._dynamic = PolledSubscription(node, TFMessage, "/tf", _DYNAMIC_QOS) if TFMessage else None
        self._static = PolledSubscription(node, TFMessage, "/tf_static", _STATIC_QOS) if TFMessage else None

    @property
    def has_static_publisher(self) -> bool:
        """Whether any node publishes on /tf_static."""
        return bool(self._static and self._static.subscription.get_publisher_count())

    def receive_transforms(self) -> None:
        """Move the messages that have arrived into `buffer`."""
        for transform in self._single.take_messages() if self._single else ():
            self._store_transform(transform, monotonic())
        for polled, now in ((self._dynamic, monotonic()), (self._static, math.inf)):
            for message in polled.take_messages() if polled else ():
                for transform in message.transforms:
                    self._store_transform(transform, now)

    def close(self) -> None:
        """Destroy the subscriptions."""
        for polled in filter(None, (self._single, self._dynamic, self._static)):
            self._node.destroy_subscription(polled.subscription)

    def _store_transform(self, message: TransformStamped, now: float) -> None:
        position = message.transform.translation
        rotation = message.transform.rotation
        pose = position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w
        header = message.header
        self.buffer.add_transform(header.frame_id, message.child_frame_id, pose, decode_stamp(header.stamp), now)
