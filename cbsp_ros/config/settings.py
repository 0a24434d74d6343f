"""The base class of every group of parameters."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from cbsp_ros.errors import InvalidInput


def declare_setting(
    default: Any, description: str, choices: tuple[str, ...] = (), minimum: float = -math.inf, maximum: float = math.inf
) -> Any:
    """Declare a field of a `Settings` class, from which a ROS parameter and its reference entry are generated."""
    return field(
        default=default, metadata={"description": description, "choices": choices, "range": (minimum, maximum)}
    )


def split_names(text: str) -> list[str]:
    """Split a list of names that are separated by commas or spaces."""
    return text.replace(",", " ").split()


def check_names(parameter: str, text: str, valid_names: tuple[str, ...]) -> None:
    """Raise `InvalidInput` if `text`, the value of `parameter`, lists a name that is not in `valid_names`."""
    if not set(split_names(text)) <= set(valid_names):
        raise InvalidInput(f"{parameter} must list some of {', '.join(valid_names)}, got {text!r}")


@dataclass(frozen=True)
class Settings:
    """Base class that validates the type, choices and range of each field declared by `declare_setting`."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            name = setting.name
            value = getattr(self, name)
            expected_type = type(setting.default)
            choices = setting.metadata["choices"]
            minimum, maximum = setting.metadata["range"]
            if expected_type is float and type(value) is int:
                value = float(value)
                object.__setattr__(self, name, value)
            if not isinstance(value, expected_type) or isinstance(value, bool) != (expected_type is bool):
                raise InvalidInput(f"{name} must be of type {expected_type.__name__}, got {value!r}")
            if choices and value not in choices:
                raise InvalidInput(f"{name} must be one of {', '.join(choices)}, got {value!r}")
            if isinstance(value, int | float) and not (math.isfinite(value) and minimum <= value <= maximum):
                raise InvalidInput(f"{name} must be a finite number from {minimum:g} to {maximum:g}, got {value!r}")
