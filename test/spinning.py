"""Spin a node while a test waits for messages."""

from time import monotonic

import pytest

rclpy = pytest.importorskip("rclpy")


def spin_until(node, condition, timeout=180):
    """Spin until `condition()` is truthy, and return its value. The default timeout allows for a cold compilation."""
    deadline = monotonic() + timeout
    while not (result := condition()):
        assert monotonic() < deadline, f"the condition was not met within {timeout} s"
        rclpy.spin_once(node, timeout_sec=0.05)
    return result


def spin_for(node, duration):
    deadline = monotonic() + duration
    spin_until(node, lambda: monotonic() > deadline)


def collect_messages(node, message_class, topic, qos=100):
    """Return a list to which each received message is appended."""
    messages = []
    node.create_subscription(message_class, topic, messages.append, qos)
    return messages
