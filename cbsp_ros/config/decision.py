"""Parameters of scoring and selection."""

from dataclasses import dataclass

from cbsp_ros.config.settings import Settings, declare_setting, split_names
from cbsp_ros.errors import InvalidInput, parse_key

METHODS = ("auto", "amdl", "conservative")
OBJECTIVES = ("gain", "final_pose", "joint")
MAP_FOCUS = "map"


@dataclass(frozen=True)
class DecisionSettings(Settings):
    """The fields of `Config` in this group."""

    method: str = declare_setting("auto", "How actions are scored; auto is always exact.", METHODS)
    objective: str = declare_setting("gain", "What a score measures.", OBJECTIVES)
    focus: str = declare_setting(
        "", "Keys whose gain counts, such as 'x12, l3', 'current' or 'map'; empty for all variables."
    )
    count: int = declare_setting(
        1, "Actions to select, greedily, each given the earlier ones.", minimum=1, maximum=10_000
    )
    stale_after: float = declare_setting(
        10.0, "Seconds without an estimate until decisions are withdrawn; 0 for never.", minimum=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.focus.strip() != MAP_FOCUS:
            self.parse_focus_keys(0)
        if self.count > 1 and self.objective != "gain":
            raise InvalidInput(f"count={self.count} requires objective 'gain', got {self.objective!r}")

    def parse_focus_keys(self, current_key: int) -> list[int] | None:
        """Return the keys in `focus`, or None if every variable counts."""
        names = split_names(self.focus)
        return [current_key if name == "current" else parse_key(name) for name in names] or None
