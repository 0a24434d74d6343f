"""Convert time stamps, planar poses and laser scans between ROS messages and numbers."""

from typing import Any

import numpy as np
from gtsam import Pose2
from numpy.typing import ArrayLike

from cbsp_ros.exchange.geometry import from_planar, to_planar
from cbsp_ros.exchange.messages import MessageFields, encode_pose
from cbsp_ros.linalg.arrays import FloatArray

NANOSECONDS_PER_SECOND = 1_000_000_000


def decode_stamp(stamp: Any) -> int:
    """Return a builtin_interfaces/Time in nanoseconds."""
    return int(stamp.sec * NANOSECONDS_PER_SECOND + stamp.nanosec)


def encode_stamp(time: int) -> dict[str, int]:
    """Return the fields of a builtin_interfaces/Time for `time` in nanoseconds."""
    seconds, nanoseconds = divmod(time, NANOSECONDS_PER_SECOND)
    return {"sec": seconds, "nanosec": nanoseconds}


def decode_planar_pose(message: Any) -> FloatArray:
    """Return x, y in metres and yaw in radians of a geometry_msgs/Pose or Transform, without validating them."""
    is_pose = hasattr(message, "position")
    position = message.position if is_pose else message.translation
    rotation = message.orientation if is_pose else message.rotation
    with np.errstate(all="ignore"):
        return to_planar([position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w])


def decode_pose2(message: Any) -> Pose2:
    """Return a geometry_msgs/Pose or Transform as a GTSAM pose."""
    return Pose2(*decode_planar_pose(message))


def encode_planar_pose(pose: ArrayLike) -> MessageFields:
    """Return the fields of a geometry_msgs/Pose for x, y in metres and yaw in radians."""
    return encode_pose(from_planar(pose))


def decode_polygon(message: Any) -> list[tuple[float, float]]:
    """Return the x and y of each vertex of a geometry_msgs/PolygonStamped, in metres."""
    return [(point.x, point.y) for point in message.polygon.points]


def decode_scan(scan: Any) -> tuple[FloatArray, FloatArray]:
    """Convert a sensor_msgs/LaserScan to arrays of shape (beam_count,).

    Returns:
        The beam angles in radians, in the scan's frame, and the ranges in metres. A range is infinite if it reaches
        `range_max`, and NaN if it is below `range_min`.
    """
    ranges = np.array(scan.ranges, float)
    ranges[ranges < scan.range_min] = np.nan
    ranges[ranges >= scan.range_max] = np.inf
    return scan.angle_min + scan.angle_increment * np.arange(len(ranges)), ranges
