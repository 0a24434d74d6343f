"""Gaussian fields for sensor placement, from tables and array files."""

from cbsp_ros.formats.field.reader import Field, read_field

__all__ = ["Field", "read_field"]
