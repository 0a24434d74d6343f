"""These tests fail when rclpy changes the internals that we use."""

import inspect

import pytest

pytest.importorskip("rclpy")
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode
from rclpy.qos import QoSProfile
from spinning import collect_messages, spin_until
from std_msgs.msg import Int32

from cbsp_ros.ros.common.rclpy_internals import GuardedLifecycleNode, PolledSubscription

HANDLER_NAME = "_LifecycleNodeMixin__on_change_state"


def request_transition(node, transition_id):
    """Call the callback that rclpy has registered for the node's `change_state` service."""
    [service] = [service for service in node.services if service.srv_type is ChangeState]
    return service.callback(ChangeState.Request(transition=Transition(id=transition_id)), ChangeState.Response())


def test_rclpy_has_the_overridden_handler():
    assert HANDLER_NAME in vars(GuardedLifecycleNode)
    assert len(inspect.signature(getattr(LifecycleNode, HANDLER_NAME)).parameters) == 3


def test_rclpy_still_raises_on_invalid_transition(ros_node):
    """When this fails, `GuardedLifecycleNode` is no longer needed for that version of rclpy."""
    node = LifecycleNode("unguarded")
    with pytest.raises(RuntimeError):
        request_transition(node, Transition.TRANSITION_ACTIVATE)
    node.destroy_node()


def test_guarded_node_rejects_invalid_transition_and_accepts_valid_one(ros_node):
    node = GuardedLifecycleNode("guarded")
    assert not request_transition(node, Transition.TRANSITION_ACTIVATE).success
    assert request_transition(node, Transition.TRANSITION_CONFIGURE).success
    node.destroy_node()


def test_executor_leaves_messages_of_polled_subscription_until_they_are_taken(ros_node):
    polled = PolledSubscription(ros_node, Int32, "numbers", QoSProfile(depth=10))
    executed = collect_messages(ros_node, Int32, "numbers")
    publisher = ros_node.create_publisher(Int32, "numbers", 10)
    spin_until(ros_node, lambda: publisher.get_subscription_count() == 2)
    for number in range(3):
        publisher.publish(Int32(data=number))
    spin_until(ros_node, lambda: len(executed) == 3)
    assert [message.data for message in polled.take_messages()] == [0, 1, 2]
    assert not list(polled.take_messages())
