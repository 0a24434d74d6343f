"""ROS parameters declared from a `Settings` dataclass."""

import math
from collections.abc import Callable
from dataclasses import Field, fields, replace

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from cbsp_ros.config.settings import Settings
from cbsp_ros.errors import InvalidInput


class SettingsParameters[NodeSettings: Settings]:
    """Declares one ROS parameter for each field of a settings class, and rejects invalid changes.

    Args:
        node: The node that owns the parameters.
        settings_class: The dataclass, which validates types and ranges.
        on_change: Called after a change of `settings`.
        profile_parameter: The name of a field whose value at start-up determines the defaults of the others. It is
            read-only.

    Attributes:
        settings: The current values, which are always valid.

    Raises:
        InvalidInput: A parameter override given at start-up is invalid.
    """

    def __init__(
        self,
        node: Node,
        settings_class: type[NodeSettings],
        on_change: Callable[[], None] = lambda: None,
        profile_parameter: str = "",
    ) -> None:
        self.settings = settings_class()
        self._on_change = on_change
        self._field_types = {field.name: type(field.default) for field in fields(settings_class)}
        descriptors = {field.name: _create_descriptor(field) for field in fields(settings_class)}
        if descriptor := descriptors.pop(profile_parameter, None):
            descriptor.read_only = True
            profile = node.declare_parameter(profile_parameter, getattr(self.settings, profile_parameter), descriptor)
            self.settings = settings_class(**{profile_parameter: profile.value})
        parameters = [
            node.declare_parameter(name, getattr(self.settings, name), descriptor)
            for name, descriptor in descriptors.items()
        ]
        self.settings = self._merge_parameters(parameters)
        node.add_on_set_parameters_callback(self._validate_parameters)
        node.add_post_set_parameters_callback(self._apply_parameters)

    def _merge_parameters(self, parameters: list[Parameter]) -> NodeSettings:
        changes = {parameter.name: parameter.value for parameter in parameters if parameter.name in self._field_types}
        for name, value in changes.items():
            if self._field_types[name] is not str or isinstance(value, str):
                continue
            if type(value) is int:  # YAML parses `focus: 12` as an integer
                changes[name] = str(value)
            elif hasattr(value, "__iter__"):
                changes[name] = ", ".join(map(str, value))
        return replace(self.settings, **changes)

    def _validate_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        try:
            self._merge_parameters(parameters)
        except InvalidInput as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_parameters(self, parameters: list[Parameter]) -> None:
        previous_settings = self.settings
        self.settings = self._merge_parameters(parameters)
        if self.settings != previous_settings:
            self._on_change()


def format_constraints(field: Field) -> str:
    """Return the choices or the range of a settings field as text, or "" if it has neither."""
    if field.metadata["choices"]:
        return ", ".join(field.metadata["choices"])
    minimum, maximum = field.metadata["range"]
    bounds = []
    if math.isfinite(minimum):
        bounds.append(f"at least {minimum:g}")
    if math.isfinite(maximum):
        bounds.append(f"at most {maximum:g}")
    return ", ".join(bounds)


def _create_descriptor(field: Field) -> ParameterDescriptor:
    """Typing is dynamic so that 5 is accepted for 5.0; the dataclass validates types and ranges."""
    return ParameterDescriptor(
        description=field.metadata["description"], additional_constraints=format_constraints(field), dynamic_typing=True
    )
