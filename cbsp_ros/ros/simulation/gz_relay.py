"""The Gazebo side of `cbsp bridge`, run as a script by the Python that has Gazebo's bindings.

That interpreter may be Python 3.11 and lacks this package, so use only 3.11 syntax and the standard library here.

The argument is a JSON list of [Gazebo topic, Gazebo type]. Each line on standard input or output is the JSON
[index in that list, fields of the ROS message]. The script exits at the end of its input.
"""

import json
import os
import pkgutil
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

MessageFields = dict[str, Any]
CLOCK_RATE = 20  # Hz of real time; Gazebo publishes its clock at every step, which would overload Python nodes


class TypeMapping(NamedTuple):
    """The ROS type of a Gazebo type, its module in gz.msgs, and the function that returns a message's fields."""

    ros_type: str
    gz_module: str
    encode_message: Callable[[Any], MessageFields]


def encode_twist(twist: Any) -> MessageFields:
    """Return the fields of a ROS or Gazebo twist, which have the same names."""
    return {"linear": _encode_vector(twist.linear), "angular": _encode_vector(twist.angular)}


def _encode_time(time: Any) -> MessageFields:
    return {"sec": time.sec, "nanosec": time.nsec}


def _encode_vector(vector: Any) -> MessageFields:
    return {"x": vector.x, "y": vector.y, "z": vector.z}


def _encode_quaternion(quaternion: Any) -> MessageFields:
    return {**_encode_vector(quaternion), "w": quaternion.w}


def _encode_frames(header: Any) -> MessageFields:
    frames = {entry.key: entry.value[0].replace("::", "/") for entry in header.data if entry.value}
    return {
        "header": {"stamp": _encode_time(header.stamp), "frame_id": frames.get("frame_id", "")},
        "child_frame_id": frames.get("child_frame_id", ""),
    }


def _encode_clock(message: Any) -> MessageFields:
    return {"clock": _encode_time(message.sim)}


def _encode_odometry(message: Any) -> MessageFields:
    pose = {
        "position": _encode_vector(message.pose.position),
        "orientation": _encode_quaternion(message.pose.orientation),
    }
    return {**_encode_frames(message.header), "pose": {"pose": pose}, "twist": {"twist": encode_twist(message.twist)}}


def _encode_scan(message: Any) -> MessageFields:
    start = message.vertical_count // 2 * message.count
    middle_row = slice(start, start + message.count)
    return {
        "header": {"stamp": _encode_time(message.header.stamp), "frame_id": message.frame.replace("::", "/")},
        "angle_min": message.angle_min,
        "angle_max": message.angle_max,
        "angle_increment": message.angle_step,
        "range_min": message.range_min,
        "range_max": message.range_max,
        "ranges": message.ranges[middle_row],
        "intensities": message.intensities[middle_row],
    }


def _encode_transforms(message: Any) -> MessageFields:
    transforms = []
    for pose in message.pose:
        transform = {"translation": _encode_vector(pose.position), "rotation": _encode_quaternion(pose.orientation)}
        transforms.append({**_encode_frames(pose.header), "transform": transform})
    return {"transforms": transforms}


GZ_TO_ROS_TYPES = {
    "gz.msgs.Clock": TypeMapping("rosgraph_msgs/msg/Clock", "clock_pb2", _encode_clock),
    "gz.msgs.Odometry": TypeMapping("nav_msgs/msg/Odometry", "odometry_pb2", _encode_odometry),
    "gz.msgs.LaserScan": TypeMapping("sensor_msgs/msg/LaserScan", "laserscan_pb2", _encode_scan),
    "gz.msgs.Pose_V": TypeMapping("tf2_msgs/msg/TFMessage", "pose_v_pb2", _encode_transforms),
}
ROS_TO_GZ_TYPES = {"gz.msgs.Twist": TypeMapping("geometry_msgs/msg/Twist", "twist_pb2", encode_twist)}


def _find_gazebo_package(library: str) -> str:
    """Return the import name of a Gazebo library, which up to Ionic ends in its major version."""
    names = [module.name for module in pkgutil.iter_modules(import_module("gz").__path__)]
    return "gz." + max(name for name in names if name.rstrip("0123456789") == library)


def _write_message(topic_index: int, mapping: TypeMapping, message: Any) -> None:
    sys.stdout.write(json.dumps([topic_index, mapping.encode_message(message)]) + "\n")
    sys.stdout.flush()


def main() -> None:
    """Relay messages until standard input is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the follower's stop command arrives after SIGINT
    transport = import_module(_find_gazebo_package("transport"))
    message_package = _find_gazebo_package("msgs")
    node = transport.Node()
    publishers = {}
    for topic_index, (topic, gz_type) in enumerate(json.loads(sys.argv[1])):
        mapping = (GZ_TO_ROS_TYPES | ROS_TO_GZ_TYPES)[gz_type]
        message_class = getattr(import_module(f"{message_package}.{mapping.gz_module}"), gz_type.rpartition(".")[2])
        if gz_type in ROS_TO_GZ_TYPES:
            publishers[topic_index] = message_class, node.advertise(topic, message_class)
            continue
        options = transport.SubscribeOptions()
        if gz_type == "gz.msgs.Clock":
            options.msgs_per_sec = CLOCK_RATE
        node.subscribe(message_class, topic, partial(_write_message, topic_index, mapping), options)
    for line in sys.stdin:
        topic_index, fields = json.loads(line)
        message_class, publisher = publishers[topic_index]
        publisher.publish(message_class(**fields))
    for message_class, publisher in publishers.values():
        publisher.publish(message_class())  # Gazebo would otherwise apply the last velocity indefinitely
    os._exit(0)  # the transport's threads would call into the interpreter during its finalisation


if __name__ == "__main__":
    main()
