"""A minimal replacement for ros_gz_bridge that reads the same YAML file and supports the types of our world.

Gazebo's bindings are often built for another Python than rclpy, so they run in a child process, `gz_relay`.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from cbsp_ros.errors import CbspError, FileError
from cbsp_ros.formats.text import read_text
from cbsp_ros.ros.common.messages import fill_message, import_message_class
from cbsp_ros.ros.common.spinning import create_steady_timer
from cbsp_ros.ros.simulation import gz_relay

_TYPES_BY_DIRECTION = {"GZ_TO_ROS": gz_relay.GZ_TO_ROS_TYPES, "ROS_TO_GZ": gz_relay.ROS_TO_GZ_TYPES}
_RELAY_CHECK_PERIOD = 0.5  # seconds


class BridgedTopic(NamedTuple):
    """The names and message types of one topic in ROS and in Gazebo."""

    ros_topic: str
    gz_topic: str
    ros_type: str
    gz_type: str


def read_bridge_config(path: Path) -> list[BridgedTopic]:
    """Read a `config_file` of ros_gz_bridge.

    Raises:
        FileError: The file is malformed, or an entry has a type or direction that this bridge does not support.
    """
    try:
        entries = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise FileError(path, f"it is not YAML: {error}") from None
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise FileError(path, "it must be a list with an entry for each topic")
    return [_parse_entry(path, number, entry) for number, entry in enumerate(entries, 1)]


def _parse_entry(path: Path, number: int, entry: dict) -> BridgedTopic:
    default_name = entry.get("topic_name") or entry.get("ros_topic_name") or entry.get("gz_topic_name")
    if not default_name:
        raise FileError(path, f"entry {number} names no topic")
    topic = BridgedTopic(
        ros_topic=str(entry.get("ros_topic_name", default_name)),
        gz_topic=str(entry.get("gz_topic_name", default_name)),
        ros_type=str(entry.get("ros_type_name")),
        gz_type=str(entry.get("gz_type_name")),
    )
    mapping = _TYPES_BY_DIRECTION.get(str(entry.get("direction")), {}).get(topic.gz_type)
    if mapping is None or mapping.ros_type != topic.ros_type:
        supported = "; ".join(f"{direction}: {', '.join(types)}" for direction, types in _TYPES_BY_DIRECTION.items())
        raise FileError(path, f"entry {number} needs ros_gz_bridge, as this bridge supports only {supported}")
    try:
        validate_topic_name(topic.ros_topic)
    except InvalidTopicNameException:
        raise FileError(path, f"entry {number}: {topic.ros_topic!r} is not a ROS topic name") from None
    return topic


def create_gazebo_environment() -> dict[str, str]:
    """Return this process's environment without the ROS wheels' library directory, which would shadow Gazebo's."""
    directories = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    wheel_directory = Path(sys.prefix, "lib")
    other_directories = [directory for directory in directories if directory and Path(directory) != wheel_directory]
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(other_directories)}


class BridgeNode(Node):
    """Forwards messages between ROS and a `gz_relay` process.

    Args:
        topics: The topics to bridge. Those whose ROS message package is not installed are skipped.
        gz_python: An interpreter that can import gz.transport and gz.msgs.

    Raises:
        CbspError: `gz_python` cannot be started.
    """

    def __init__(self, topics: list[BridgedTopic], gz_python: str) -> None:
        super().__init__("bridge")
        topics = [topic for topic in topics if self._check_type_installed(topic)]
        relay_argument = json.dumps([(topic.gz_topic, topic.gz_type) for topic in topics])
        self._gz_python = gz_python
        try:
            self._relay: Any = subprocess.Popen(
                [gz_python, "-P", gz_relay.__file__, relay_argument],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=create_gazebo_environment(),
                text=True,
            )
        except OSError as error:
            raise CbspError(f"cannot start {gz_python}: {error.strerror}") from None
        self._publishers_by_index = {}
        for index, topic in enumerate(topics):
            message_class = import_message_class(topic.ros_type)
            if topic.gz_type in gz_relay.GZ_TO_ROS_TYPES:
                self._publishers_by_index[index] = self.create_publisher(message_class, topic.ros_topic, 10)
            else:
                self.create_subscription(message_class, topic.ros_topic, partial(self._forward_to_gazebo, index), 1)
        self._reader_thread = threading.Thread(target=self._forward_to_ros, daemon=True)
        self._reader_thread.start()
        create_steady_timer(self, _RELAY_CHECK_PERIOD, self._check_relay)

    def destroy_node(self) -> None:
        """Close the relay's input, on which it stops the robot and exits."""
        with suppress(BrokenPipeError):
            self._relay.stdin.close()
        self._reader_thread.join()
        self._relay.wait()
        super().destroy_node()

    def _check_type_installed(self, topic: BridgedTopic) -> bool:
        try:
            import_message_class(topic.ros_type)
        except ImportError as error:
            self.get_logger().info(f"{error.name} is not installed, so {topic.ros_topic} is not bridged")
            return False
        return True

    def _forward_to_gazebo(self, topic_index: int, twist: Any) -> None:
        with suppress(BrokenPipeError):
            print(json.dumps([topic_index, gz_relay.encode_twist(twist)]), file=self._relay.stdin, flush=True)

    def _forward_to_ros(self) -> None:
        for line in self._relay.stdout:
            if line.startswith("[") and line.endswith("]\n"):  # Gazebo's libraries also print to this pipe
                topic_index, fields = json.loads(line)
                publisher = self._publishers_by_index[topic_index]
                publisher.publish(fill_message(publisher.msg_type(), fields))

    def _check_relay(self) -> None:
        if not self._reader_thread.is_alive():
            raise CbspError(f"the Gazebo relay process has exited: can {self._gz_python} import gz.transport?")
