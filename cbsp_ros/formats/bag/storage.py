"""Access to rosbag2 storage through rosbags: reading from the end of a recording, and writing a small one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
import yaml
from rosbags.interfaces import Connection, Nodetype
from rosbags.rosbag2 import Reader, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from cbsp_ros.errors import CbspError, FileError, InvalidInput
from cbsp_ros.exchange.messages import MessageFields
from cbsp_ros.formats.file_access import FilePath, register_input, write_atomically

_INITIAL_WINDOW_NANOSECONDS = 10**9
_CDR_HEADER_SIZE = 4
_BAG_VERSION: Final = 9


class SerializedMessage(NamedTuple):
    """A recorded message: its topic, its time in nanoseconds and its CDR bytes."""

    topic: str
    timestamp: int
    data: bytes


class BagReader:
    """An open recording, which is read only as far back as needed.

    Attributes:
        topic_types: The type name of each topic that has messages.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._typestores: dict[str, Typestore] = {}
        self.topic_types = {
            connection.topic: connection.msgtype for connection in reader.connections if connection.msgcount
        }

    def read_messages(
        self, topics: list[str], start_time: int | None, stop_time: int | None = None
    ) -> Iterator[SerializedMessage]:
        """Yield the messages of `topics` in order, from `start_time` to before `stop_time`, in nanoseconds."""
        if connections := self._get_connections(topics):
            for connection, timestamp, data in self._reader.messages(connections, start_time, stop_time):
                yield SerializedMessage(connection.topic, timestamp, data)

    def read_newest_first(self, topic: str) -> Iterator[SerializedMessage]:
        """Yield a topic's messages in reverse order; none if the topic was not recorded."""
        stop_time = self._reader.end_time + 1
        window = _INITIAL_WINDOW_NANOSECONDS
        while topic in self.topic_types and stop_time > self._reader.start_time:
            messages = list(self.read_messages([topic], max(stop_time - window, 0), stop_time))
            yield from reversed(messages)
            stop_time -= window
            if not messages:
                window *= 2

    def read_last_message(self, topic: str) -> Any:
        """Return a topic's last message, deserialised, or None if the topic was not recorded."""
        return next(map(self.deserialize_message, self.read_newest_first(topic)), None)

    def deserialize_message(self, message: SerializedMessage) -> Any:
        """Return a message as an object, using the definition that was recorded with it."""
        type_name = self.topic_types[message.topic]
        if type_name not in self._typestores:
            self._typestores[type_name] = self._build_typestore(message.topic)
        typestore = self._typestores[type_name]
        definition = typestore.get_msgdef(type_name)
        # Typestore.deserialize_cdr rejects the padding that ROS appends for each empty 64-bit array.
        is_little_endian = message.data[1]
        deserialize = definition.deserialize_cdr_le if is_little_endian else definition.deserialize_cdr_be
        return deserialize(memoryview(message.data)[_CDR_HEADER_SIZE:], 0, definition.cls, typestore)[0]

    def _build_typestore(self, topic: str) -> Typestore:
        definition_text = self._get_connections([topic])[0].msgdef.data
        if not definition_text:
            raise InvalidInput(f"{topic} has no message definition: record with ROS 2 Jazzy or later")
        types = get_types_from_msg(definition_text, self.topic_types[topic])
        typestore = get_typestore(Stores.EMPTY)
        # rosbags generates code from the definitions. Without constants, only validated names enter that code.
        typestore.register({name: ([], fields) for name, (_, fields) in types.items()})
        return typestore

    def _get_connections(self, topics: list[str]) -> list[Connection]:
        return [connection for connection in self._reader.connections if connection.topic in topics]


@contextmanager
def open_bag(path: FilePath) -> Iterator[BagReader]:
    """Open a recording's directory or storage file, and convert every error inside the block to a `FileError`."""
    try:
        _register_bag_files(Path(path))
        with Reader(Path(path)) as reader:
            yield BagReader(reader)
    except FileError:
        raise
    except CbspError as error:
        raise FileError(path, str(error)) from error
    except Exception as error:  # corruption raises from SQLite, zstd, struct and YAML alike
        hint = "If the recorder was killed, repair it with `ros2 bag reindex` or `mcap recover`"
        raise FileError(path, f"this is not a valid rosbag2 recording ({str(error).rstrip('.')}). {hint}") from error


def write_bag(
    output_directory: Path,
    messages: Mapping[str, tuple[str, MessageFields]],
    definitions_directory: Path,
    timestamp: int,
) -> None:
    """Atomically create an MCAP recording with one message on each topic.

    Args:
        output_directory: The recording to create.
        messages: The type name and fields for each topic.
        definitions_directory: The directory of this package's `.msg` files.
        timestamp: The time of every message, in nanoseconds.

    Raises:
        FileError: `output_directory` exists or cannot be written.
    """
    typestore = get_typestore(Stores.ROS2_JAZZY)
    for definition_path in definitions_directory.glob("*.msg"):
        typestore.register(get_types_from_msg(definition_path.read_text(), f"cbsp_ros/msg/{definition_path.stem}"))
    with (
        write_atomically(output_directory, create_parents=True) as temporary_path,
        Writer(temporary_path, version=_BAG_VERSION, storage_plugin=StoragePlugin.MCAP) as writer,
    ):
        for topic, (type_name, fields) in messages.items():
            data = typestore.serialize_cdr(_convert_field(typestore, (Nodetype.NAME, type_name), fields), type_name)
            writer.write(writer.add_connection(topic, type_name, typestore=typestore), timestamp, data)


def _register_bag_files(path: Path) -> None:
    """Register a storage file, or a bag directory's metadata and the storage files that it lists."""
    register_input(path)
    metadata_path = path / "metadata.yaml"
    if metadata_path.is_file():
        register_input(metadata_path)
        metadata = yaml.load(metadata_path.read_bytes(), yaml.BaseLoader)
        for relative_path in metadata["rosbag2_bagfile_information"]["relative_file_paths"]:
            register_input(path / Path(relative_path).name)


def _convert_field(typestore: Typestore, field_type: Any, value: Any) -> Any:
    """Convert a field's value to rosbags' representation. None becomes zero or empty."""
    node_type, details = field_type
    if node_type == Nodetype.NAME:
        member_types = typestore.fielddefs[details][1]
        member_values = value or {}
        return typestore.types[details](
            **{name: _convert_field(typestore, type_, member_values.get(name)) for name, type_ in member_types}
        )
    if node_type == Nodetype.BASE:
        default = "" if details[0] == "string" else 0
        return default if value is None else value
    item_type = details[0]
    item_node_type, item_details = item_type
    items = () if value is None else value
    if item_node_type == Nodetype.BASE and item_details[0] != "string":
        return np.ascontiguousarray(items, item_details[0]).ravel()
    return [_convert_field(typestore, item_type, item) for item in items]
