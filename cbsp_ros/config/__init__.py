"""The planner's parameters, shared by the node, the command line and the simulator."""

from dataclasses import dataclass

from cbsp_ros.config.decision import DecisionSettings
from cbsp_ros.config.execution import ExecutionSettings
from cbsp_ros.config.mission import MissionSettings
from cbsp_ros.config.navigation import NavigationSettings
from cbsp_ros.config.paths import ARRIVAL_DISTANCE, PathSettings
from cbsp_ros.config.sensors import SensorSettings
from cbsp_ros.config.utility import UtilitySettings


@dataclass(frozen=True)
class Config(
    ExecutionSettings,
    MissionSettings,
    NavigationSettings,
    UtilitySettings,
    SensorSettings,
    PathSettings,
    DecisionSettings,
):
    """Every parameter of the planner. Change one with `dataclasses.replace`, which validates again."""

    @property
    def min_goal_distance(self) -> float:
        """Metres from the last key frame at which a goal adds another, even if the robot stops short of it."""
        return min(self.pose_spacing, self.sensor_range / 2) + ARRIVAL_DISTANCE
