"""Fill ROS messages from dictionaries, converting each value to the type of its field.

rclpy does not check field types: an int in a float field is serialised incorrectly, and an array of another type can
abort the process.
"""

from array import array
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from rclpy.node import Node


def fill_message[Message](message: Message, fields: Mapping[str, Any]) -> Message:
    """Write `fields` into `message` and return it.

    Args:
        message: The message to modify. Fields that are not named keep their values.
        fields: Values by field name. A nested message may be a mapping, and an array of any shape is flattened.
    """
    for name, value in fields.items():
        field = getattr(message, name)
        if isinstance(field, float | int | str):
            setattr(message, name, type(field)(value))
        elif isinstance(field, array):
            _overwrite_array(field, np.ascontiguousarray(value, field.typecode).ravel())
        elif isinstance(field, np.ndarray):
            field[:] = np.ravel(value)
        elif isinstance(field, list):
            field[:] = _convert_sequence(message, name, value)
        elif isinstance(value, Mapping):
            fill_message(field, value)
        else:
            setattr(message, name, value)
    return message


def fill_stamped_message(node: Node, message: Any, fields: Mapping[str, Any]) -> Any:
    """Call `fill_message`, set `header.stamp` from the node's clock, and return the message."""
    fill_message(message, fields)
    message.header.stamp = node.get_clock().now().to_msg()
    return message


def import_message_class(type_name: str) -> Any:
    """Return the class of a message type, given as "package/msg/Name" or "package/Name".

    Raises:
        ImportError: The package is not installed.
        AttributeError: The installed version of the package lacks the message.
    """
    package, *_, class_name = type_name.split("/")
    return getattr(import_module(f"{package}.msg"), class_name)


def _overwrite_array(field: array, values: np.ndarray) -> None:
    """Copy `values` into the existing buffer of `field`: page faults on a new buffer cost more than the copy."""
    del field[len(values) :]
    np.frombuffer(field, field.typecode)[:] = values[: len(field)]
    field.frombytes(values[len(field) :].view(np.uint8).data)


def _convert_sequence(message: Any, field_name: str, values: Any) -> list[Any]:
    element_type = message.get_fields_and_field_types()[field_name].removeprefix("sequence<").removesuffix(">")
    if "/" not in element_type:
        return list(map(bool if element_type == "boolean" else str, values))
    element_class = import_message_class(element_type)
    return [fill_message(element_class(), value) if isinstance(value, Mapping) else value for value in values]
