"""QoS profiles, and a subscription that adapts its profile to its publishers."""

from collections.abc import Callable

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

LATCHED_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""For state: late joiners receive the newest message."""
SENSOR_QOS = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Compatible with every publisher, and deep enough to lose no message while a node is briefly busy."""
NEWEST_ONLY_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Compatible with every publisher, and drops all but the newest message."""


def get_offered_profiles(node: Node, topic: str) -> list[QoSProfile]:
    """Return the QoS profile of each discovered publisher of `topic`."""
    return [publisher.qos_profile for publisher in node.get_publishers_info_by_topic(topic)]


def select_compatible_profile(
    offered_profiles: list[QoSProfile], depth: int = 1, is_latched_by_default: bool = True
) -> QoSProfile:
    """Return the strictest subscription profile that is compatible with every publisher.

    Args:
        offered_profiles: The publishers' profiles.
        depth: The history depth of the result.
        is_latched_by_default: Whether the result is transient local if there is no publisher.
    """
    is_latched = is_latched_by_default
    if offered_profiles:
        is_latched = all(profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in offered_profiles)
    is_best_effort = any(profile.reliability == ReliabilityPolicy.BEST_EFFORT for profile in offered_profiles)
    return QoSProfile(
        depth=depth,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE,
        reliability=ReliabilityPolicy.BEST_EFFORT if is_best_effort else ReliabilityPolicy.RELIABLE,
    )


class AdaptiveSubscription:
    """A latched subscription that relaxes its QoS for a volatile or best-effort publisher."""

    def __init__(self, node: Node, message_class: type, topic: str, callback: Callable[..., None]) -> None:
        self._node = node
        self._arguments = message_class, topic, callback
        self._subscription = node.create_subscription(*self._arguments, LATCHED_QOS)

    def update_profile(self) -> None:
        """Subscribe again if the current publishers require another profile."""
        offered_profiles = get_offered_profiles(self._node, self._subscription.topic_name)
        profile = select_compatible_profile(offered_profiles)
        if offered_profiles and profile != self._subscription.qos_profile:
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._node.create_subscription(*self._arguments, profile)

    def close(self) -> None:
        """Destroy the subscription."""
        self._node.destroy_subscription(self._subscription)
