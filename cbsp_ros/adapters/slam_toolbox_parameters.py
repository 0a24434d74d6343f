"""What slam_toolbox's parameters imply for its loop closures.

Launch files import this under the system's Python, so it uses only the standard library.
"""

import math
from collections.abc import Mapping

PARAMETER_DEFAULTS: dict[str, float] = {
    "do_loop_closing": True,
    "use_scan_matching": True,
    "use_scan_barycenter": True,
    "check_min_dist_and_heading_precisely": False,
    "minimum_travel_distance": 0.5,
    "loop_search_maximum_distance": 3.0,
    "loop_match_minimum_chain_size": 10,
}
"""The parameters that affect closures, with the values that apply in a release that does not declare one."""

# Its node passes a scan on after sqrt(0.8) of minimum_travel_distance, and its mapper, which requires the whole
# distance, drops every second one.
_SPACING_FACTOR = 2 * math.sqrt(0.8)
_MIN_SPACING = 0.1  # metres; minimum_time_interval limits the spacing if minimum_travel_distance is 0
_REMEDY = "Start it with cbsp_ros's config/slam_toolbox.yaml."


def derive_planner_parameters(parameters: Mapping[str, float]) -> dict[str, float]:
    """Return the planner's parameters that describe a slam_toolbox with the given ones."""
    values = PARAMETER_DEFAULTS | dict(parameters)
    spacing_factor = 1.0 if values["check_min_dist_and_heading_precisely"] else _SPACING_FACTOR
    return {
        "pose_spacing": max(spacing_factor * values["minimum_travel_distance"], _MIN_SPACING),
        "closure_range": values["loop_search_maximum_distance"],
        "closure_chain_length": values["loop_match_minimum_chain_size"],
        "use_scan_barycenter": values["use_scan_barycenter"],
    }


def diagnose_loop_closing(node_name: str, parameters: Mapping[str, float]) -> tuple[str, str]:
    """Return whether the slam_toolbox node `node_name` can close a loop on a path that it has driven once.

    Args:
        node_name: For the text.
        parameters: Its values of the names in `PARAMETER_DEFAULTS`.

    Returns:
        The level and the text of a `Finding`.
    """
    values = PARAMETER_DEFAULTS | dict(parameters)
    for name in ("do_loop_closing", "use_scan_matching"):
        if not values[name]:
            return ("problem", f"{node_name} cannot close loops: {name} is false.")
    spacing = derive_planner_parameters(values)["pose_spacing"]
    chain_size = values["loop_match_minimum_chain_size"]
    search_distance = values["loop_search_maximum_distance"]
    if (chain_size - 1) * spacing <= 2 * search_distance:
        return ("ok", f"{node_name}'s parameters let it close loops.")
    return (
        "warning",
        f"{node_name} cannot close a loop on a straight path: loop_match_minimum_chain_size is {chain_size}, but with "
        f"nodes {spacing:.1f} m apart at most {int(2 * search_distance / spacing) + 1} lie within "
        f"loop_search_maximum_distance, {search_distance:g} m. {_REMEDY}",
    )
