"""A YAML or JSON file as nodes with line numbers.

Scalars stay text until the caller requests a type, so `1e-3` can be a number and `no` can be a name.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches
from math import isfinite
from typing import Any

import yaml

from cbsp_ros.errors import FileError
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.text import quote_value, read_text

MAX_DEPTH = 20
MAX_NODES_PER_CHARACTER = 100
"""Limit on the expansion of aliases, relative to the length of the file."""
_MAX_SUGGESTION_LENGTH = 50
_MERGE_KEY = "<<"
# A surrogate pair is valid in JSON but not in YAML.
_SURROGATE_PAIR = re.compile(r"\\u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2}", re.ASCII)
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Document:
    """A parsed file. Each accessor raises a `FileError` with the node's line, and calls the node `name` in it.

    Attributes:
        path: The file.
        root: The root node, or None for an empty file.
    """

    def __init__(self, path: FilePath) -> None:
        text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), read_text(path))
        self.path = path
        self._remaining_node_count = MAX_NODES_PER_CHARACTER * len(text)
        try:
            self._check_depth(text)
            self.root = yaml.compose(text, _LOADER)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            raise FileError(path, f"this is not valid YAML or JSON: {error.problem}", line) from error
        except yaml.YAMLError as error:
            raise FileError(path, f"this is not valid YAML or JSON: {str(error).splitlines()[0]}") from error

    def make_error(self, node: Any, reason: str) -> FileError:
        """Return an error at the line of a node or parser event."""
        return FileError(self.path, reason, node.start_mark.line + 1)

    def get_fields(self, node: yaml.Node, name: str, allowed_fields: Collection[str]) -> dict[str, yaml.Node]:
        """Return a mapping's non-null entries, with the defaults that YAML's merge key supplies."""
        allowed_text = ", ".join(allowed_fields)
        fields: dict[str, yaml.Node] = {}
        for key, value in self._get_children(node, yaml.MappingNode, f"{name} must be a mapping of {allowed_text}"):
            field_name = self.get_text(key, "a field's name")
            if field_name in fields:
                raise self.make_error(key, f"{quote_value(field_name)} is given twice")
            if field_name not in allowed_fields and field_name != _MERGE_KEY:
                suggestions = get_close_matches(field_name.lower()[:_MAX_SUGGESTION_LENGTH], allowed_fields, 1)
                hint = f"did you mean {suggestions[0]}?" if suggestions else f"it has {allowed_text}"
                raise self.make_error(key, f"{name} has no field {quote_value(field_name)}: {hint}")
            fields[field_name] = value
        if (defaults := fields.pop(_MERGE_KEY, None)) is not None:
            if isinstance(defaults, yaml.MappingNode) and any(key.value == _MERGE_KEY for key, _ in defaults.value):
                raise self.make_error(node, "<< refers to a mapping that has its own <<")
            fields = self.get_fields(defaults, name, allowed_fields) | fields
        return {field_name: value for field_name, value in fields.items() if not _is_null(value)}

    def get_items(self, node: yaml.Node | None, name: str) -> list[yaml.Node]:
        """Return a list's items, or an empty list if `node` is None."""
        return [] if node is None else self._get_children(node, yaml.SequenceNode, f"{name} must be a list")

    def get_text(self, node: yaml.Node, name: str) -> str:
        """Return a scalar as it was written."""
        if not isinstance(node, yaml.ScalarNode):
            raise self.make_error(node, f"{name} must be a single value, got a {node.id}")  # type: ignore[attr-defined]
        return str(node.value)

    def parse_number(self, node: yaml.Node, name: str) -> float:
        """Return a scalar as a finite number."""
        text = self.get_text(node, name)
        with suppress(ValueError):
            if isfinite(number := float(text)):
                return number
        raise self.make_error(node, f"{name} must be a finite number, got {quote_value(text)}")

    def parse_numbers(self, node: yaml.Node | None, name: str) -> list[float]:
        """Return one number, a list of numbers, or a list of rows, as a flat list."""
        items = [node] if isinstance(node, yaml.ScalarNode) else self.get_items(node, name)
        rows = [self.get_items(item, name) if isinstance(item, yaml.SequenceNode) else [item] for item in items]
        return [self.parse_number(item, name) for row in rows for item in row]

    def _check_depth(self, text: str) -> None:
        """Reject deep nesting before `yaml.compose`, which is recursive, overflows the C stack."""
        depth = 0
        for event in yaml.parse(text, _LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise self.make_error(event, f"this is nested more than {MAX_DEPTH} deep")

    def _get_children(self, node: yaml.Node, expected_type: type, type_error_text: str) -> list[Any]:
        if not isinstance(node, expected_type):
            raise self.make_error(node, type_error_text)
        self._remaining_node_count -= len(node.value)
        if self._remaining_node_count < 0:
            raise self.make_error(node, f"aliases expand this file to over {MAX_NODES_PER_CHARACTER} times its size")
        return list(node.value)


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")
