"""The generators and sensor models that other installed packages register as entry points."""

from functools import cache
from typing import TYPE_CHECKING

from cbsp_ros.config.settings import check_names, split_names

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


@cache
def find_entry_points(parameter: str) -> dict[str, "EntryPoint"]:
    """Return the entry points, by name, for the parameter `generators` or `sensors`. Nothing is imported."""
    from importlib.metadata import entry_points  # slow to import, and needed only for names that are not built in

    return {entry_point.name: entry_point for entry_point in entry_points(group=f"cbsp_ros.{parameter}")}


def check_plugin_names(parameter: str, text: str, built_in_names: tuple[str, ...]) -> None:
    """Raise `InvalidInput` if `text`, the value of `parameter`, lists a name that is not built in or installed."""
    if not set(split_names(text)) <= set(built_in_names):
        check_names(parameter, text, (*built_in_names, *find_entry_points(parameter)))
