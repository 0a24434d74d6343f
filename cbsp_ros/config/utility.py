"""Parameters that trade information against travel and area."""

from dataclasses import dataclass

from cbsp_ros.config.settings import Settings, declare_setting


@dataclass(frozen=True)
class UtilitySettings(Settings):
    """The fields of `Config` in this group."""

    focus_map: bool = declare_setting(True, "With no focus, weigh the planner's own paths as if it were 'map'.")
    focus_poses: int = declare_setting(16, "Poses, spread over the graph, that the focus 'map' is about.", minimum=1)
    map_tolerance: float = declare_setting(
        1.0, "Metres below which the focus 'map' discounts errors.", minimum=1e-6, maximum=1e6
    )
    area_value: float = declare_setting(0.0012, "Nats that one square metre of newly seen area is worth.", minimum=0)
    travel_cost: float = declare_setting(0.0008, "Nats that one metre of travel costs.", minimum=0)
    detour_factor: float = declare_setting(8.0, "Multiplier of travel_cost while there are frontiers.", minimum=0)
    finish_exploring: bool = declare_setting(True, "Never stay while a frontier can be reached, however far it is.")
    generate: str = declare_setting(
        "auto", "When to generate candidates; auto does unless some are supplied.", ("auto", "always", "never")
    )
