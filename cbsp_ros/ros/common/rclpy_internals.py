"""The only module that uses rclpy's internals: a guarded lifecycle node, and a subscription that is polled."""

from collections.abc import Iterator
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.lifecycle import LifecycleNode
from rclpy.node import Node
from rclpy.qos import QoSProfile


class GuardedLifecycleNode(LifecycleNode):
    """Answers an invalid `change_state` request with `success = False`.

    rclpy's handler raises instead, which terminates the process. It has no public hook, so this class overrides the
    handler by its mangled name.
    """

    def _LifecycleNodeMixin__on_change_state(self, request: Any, response: Any) -> Any:
        try:
            return super()._LifecycleNodeMixin__on_change_state(request, response)
        except RuntimeError as error:
            self.get_logger().warning(f"Rejected a lifecycle request: {error}")
            response.success = False
            return response


class _HiddenGroup(MutuallyExclusiveCallbackGroup):
    def can_execute(self, entity: Any) -> bool:
        return False


class PolledSubscription:
    """A subscription whose messages wait in the middleware, because rclpy's executor rebuilds its wait set for each.

    Attributes:
        subscription: rclpy's subscription, which the executor does not see.
    """

    def __init__(self, node: Node, message_class: type, topic: str, qos: QoSProfile) -> None:
        self._group = _HiddenGroup()
        self.subscription = node.create_subscription(
            message_class, topic, lambda _: None, qos, callback_group=self._group
        )

    def take_messages(self) -> Iterator[Any]:
        """Yield the messages that have arrived, oldest first, and at most as many as the history depth."""
        subscription = self.subscription
        for _ in range(subscription.qos_profile.depth):
            with subscription.handle:
                message_and_info = subscription.handle.take_message(subscription.msg_type, False)
            if message_and_info is None:
                return
            yield message_and_info[0]
