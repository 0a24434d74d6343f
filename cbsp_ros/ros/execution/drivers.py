"""Select the driver that the parameter `executor` names."""

from rclpy.node import Node

from cbsp_ros.ros.execution.follower_driver import FollowerDriver
from cbsp_ros.ros.execution.nav2_driver import Nav2Driver


class DriverCache:
    """Creates each driver on first use, so nothing that can move a robot exists until `execute` is set.

    The drivers last as long as the node: destroying one at cleanup could drop a cancellation that is in transit.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._nav2_drivers: dict[str, Nav2Driver] = {}
        self._follower_driver: FollowerDriver | None = None

    def get_driver(self, name: str) -> Nav2Driver | FollowerDriver:
        """Return the driver for "nav2", "nav2_path" or "follower"."""
        if name == "follower":
            self._follower_driver = self._follower_driver or FollowerDriver(self._node)
            return self._follower_driver
        if name not in self._nav2_drivers:
            self._nav2_drivers[name] = Nav2Driver(self._node, follows_path=name == "nav2_path")
        return self._nav2_drivers[name]

    def flush_requests(self) -> None:
        """Wait until Nav2 has acknowledged every cancellation. The follower needs no wait: it has a watchdog."""
        for driver in self._nav2_drivers.values():
            driver.flush_requests()
