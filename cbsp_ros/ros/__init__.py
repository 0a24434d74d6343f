"""ROS 2 nodes. Each converts messages, calls the library and publishes the result."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cbsp_ros.ros.client import PlannerClient

__all__ = ["PlannerClient"]


def __getattr__(name: str) -> Any:
    """Import the client lazily: launch files import this package and need neither GTSAM nor Numba."""
    if name != "PlannerClient":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cbsp_ros.ros.client import PlannerClient

    return PlannerClient
