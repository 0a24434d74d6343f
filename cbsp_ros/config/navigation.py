"""The task, and the parameters of navigation under uncertainty."""

from dataclasses import dataclass

from cbsp_ros.config.settings import Settings, declare_setting


@dataclass(frozen=True)
class NavigationSettings(Settings):
    """The fields of `Config` in this group."""

    task: str = declare_setting(
        "explore", "Explore, or navigate to a goal within max_position_sigma.", ("explore", "navigate")
    )
    max_position_sigma: float = declare_setting(
        0.0, "For navigate: metres of position σ, along its major axis, allowed on arrival; 0 for any.", minimum=0
    )
