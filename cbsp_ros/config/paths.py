"""Parameters of candidate generation and path search."""

from dataclasses import dataclass

from cbsp_ros.config.plugins import check_plugin_names
from cbsp_ros.config.settings import Settings, declare_setting

GENERATORS = ("revisit", "frontier", "goals", "stay")
ARRIVAL_DISTANCE = 0.5
"""Metres short of a goal at which an executor may report that the robot has arrived."""


@dataclass(frozen=True)
class PathSettings(Settings):
    """The fields of `Config` in this group."""

    generators: str = declare_setting(
        "revisit, frontier, goals, stay", "Which candidates are proposed; also a plug-in's name."
    )
    robot_radius: float = declare_setting(0.2, "Metres that a path keeps from every obstacle.", minimum=0, maximum=10)
    planning_resolution: float = declare_setting(
        0.2, "Maximum metres between path nodes, unless the cells are larger.", minimum=0.01
    )
    goal_tolerance: float = declare_setting(
        0.5, "Metres short of a goal at which a path may end.", minimum=0, maximum=1000
    )
    shun_radius: float = declare_setting(1.0, "Metres around a failed goal that are blacklisted with it.", minimum=0)
    max_revisits: int = declare_setting(
        12, "Maximum number of positions proposed for a revisit.", minimum=1, maximum=10_000
    )
    max_frontiers: int = declare_setting(
        8, "Maximum number of frontiers proposed, nearest first.", minimum=1, maximum=10_000
    )
    max_tour_frontiers: int = declare_setting(
        32, "Maximum number of frontiers in a tour; 1 to look only as far as the nearest.", minimum=1, maximum=1000
    )
    frontier_standoff: float = declare_setting(
        0.6,
        "Fraction of sensor_range by which a frontier goal moves along its frontier away from walls; 0 for the nearest "
        "point.",
        minimum=0,
        maximum=1,
    )
    min_frontier_area: float = declare_setting(
        1.0, "Square metres of unknown space that a frontier must show.", minimum=0
    )
    clearing_range: float = declare_setting(
        0.0,
        "Metres from a key frame within which unknown cells in sight count as free, for a mapper that ignores beams "
        "with no return.",
        minimum=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_plugin_names("generators", self.generators, GENERATORS)
