"""Keep a node running when it receives an invalid message."""

from collections.abc import Iterator
from contextlib import contextmanager

from rclpy.node import Node

from cbsp_ros.errors import CbspError


@contextmanager
def log_rejected_message(node: Node, topic: str) -> Iterator[None]:
    """Suppress a `CbspError` raised while a message from `topic` is processed, and log it as a warning."""
    try:
        yield
    except CbspError as error:
        node.get_logger().warning(f"Rejected a message on {topic}: {error}", throttle_duration_sec=1.0)
