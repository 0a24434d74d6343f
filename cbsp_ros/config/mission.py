"""Parameters that state a mission in metres."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cbsp_ros.config.settings import Settings, declare_setting, split_names
from cbsp_ros.errors import InvalidInput

MIN_POLYGON_VERTICES = 3
MAX_POLYGON_COORDINATE = 1e9
TIGHT_BUDGET_FRACTION = 0.25
"""The fraction of `distance_budget` beyond which the unseen area, whose size is unknown, may need all the rest."""


@dataclass(frozen=True)
class MissionSettings(Settings):
    """The fields of `Config` in this group."""

    target_map_error: float = declare_setting(
        0.0, "Metres of expected map error to reach, with the least driving; 0 for no target.", minimum=0
    )
    distance_budget: float = declare_setting(
        0.0, "Total metres that the robot may drive, the way home included; 0 for no limit.", minimum=0
    )
    return_home: bool = declare_setting(False, "End the mission at the start pose.")
    boundary: str = declare_setting(
        "", "The polygon to cover, as 'x y, x y, x y' in the map frame; empty for no limit."
    )
    optimize_map_error: bool = declare_setting(
        True, "With a target or a budget, choose detours by the map error. If false, by the weights in nats."
    )

    @property
    def is_accuracy_mission(self) -> bool:
        """Whether tours are planned by their map error, so that the weights in nats have no effect."""
        return self.optimize_map_error and bool(self.target_map_error or self.distance_budget)

    def is_budget_tight(self, distance: float) -> bool:
        """Return whether an accuracy mission that has driven `distance` metres must save the rest of its budget."""
        return self.optimize_map_error and 0 < TIGHT_BUDGET_FRACTION * self.distance_budget < distance

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.boundary:
            parse_polygon(self.boundary)


def parse_polygon(text: str) -> list[tuple[float, float]]:
    """Return the vertices of a `boundary`: pairs of numbers, separated by commas or spaces.

    Raises:
        InvalidInput: If `text` does not hold three or more finite vertices that enclose an area.
    """
    try:
        numbers = [float(word) for word in split_names(text)]
        vertices = list(zip(numbers[::2], numbers[1::2], strict=True))
    except ValueError:
        vertices = []
    if len(vertices) < MIN_POLYGON_VERTICES or not all(abs(number) <= MAX_POLYGON_COORDINATE for number in numbers):
        raise InvalidInput(f"boundary must be three or more finite vertices, as 'x y, x y, x y', got {text!r}")
    offsets = [(x - vertices[0][0], y - vertices[0][1]) for x, y in vertices]
    far_x, far_y = max(offsets, key=lambda offset: math.hypot(*offset))
    if not any(x * far_y - y * far_x for x, y in offsets):
        raise InvalidInput(f"boundary must enclose an area, but its vertices are on one line: {text!r}")
    return vertices


def format_polygon(points: Iterable[Sequence[float]]) -> str:
    """Return the value of `boundary` for vertices whose first two entries are x and y."""
    return ", ".join(f"{float(point[0])} {float(point[1])}" for point in points)
