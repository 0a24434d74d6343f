"""The adapter's settings from a ROS parameter file, so that a recording is read as the node would read it."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import yaml

from cbsp_ros.adapters.settings import AdapterSettings
from cbsp_ros.errors import FileError, InvalidInput
from cbsp_ros.formats.document import MAX_DEPTH, Document
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.text import quote_value

_ADAPTER_NODE_NAME = "cbsp_adapter"
_PARAMETER_TYPES = {setting.name: type(setting.default) for setting in fields(AdapterSettings)}
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


def read_adapter_settings(path: FilePath) -> AdapterSettings:
    """Read the `cbsp_adapter` sections and the wildcard sections of a ROS parameter file.

    Raises:
        FileError: A parameter is unknown or invalid, or two sections give it different values.
    """
    document = Document(path)
    values: dict[str, Any] = {}
    for node_name, section in _iterate_sections(document, document.root):
        if node_name == _ADAPTER_NODE_NAME:
            ignored_names = ["use_sim_time"]
        elif node_name.endswith("*"):
            ignored_names = _get_keys(document, section)
        else:
            continue
        for name, node in document.get_fields(section, node_name, [*_PARAMETER_TYPES, *ignored_names]).items():
            if name in _PARAMETER_TYPES:
                value = _parse_parameter(document, name, node)
                if values.setdefault(name, value) != value:
                    raise document.make_error(node, f"{name} has two values: keep one robot's section only")
    try:
        return AdapterSettings(**values)
    except InvalidInput as error:
        raise FileError(path, str(error)) from error


def _iterate_sections(document: Document, node: Any, qualified_name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each ROS node's name and its `ros__parameters` mapping. Namespaces may be nested."""
    if not isinstance(node, yaml.MappingNode) or qualified_name.count("/") > MAX_DEPTH:
        raise FileError(document.path, "this is not a ROS parameter file, with ros__parameters under each node")
    for key, child in document.get_fields(node, "a node", _get_keys(document, node)).items():
        if key == "ros__parameters":
            yield qualified_name.rpartition("/")[2], child
        else:
            yield from _iterate_sections(document, child, f"{qualified_name}/{key}")


def _get_keys(document: Document, node: Any) -> list[str]:
    return [document.get_text(key, "a name") for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []


def _parse_parameter(document: Document, name: str, node: Any) -> Any:
    expected_type = _PARAMETER_TYPES[name]
    text = document.get_text(node, name)
    if expected_type is str:
        return text
    if expected_type is bool:
        if text.lower() not in _BOOLEANS:
            raise document.make_error(node, f"{name} must be true or false, got {quote_value(text)}")
        return _BOOLEANS[text.lower()]
    number = document.parse_number(node, name)
    return int(number) if expected_type is int and number.is_integer() else number
