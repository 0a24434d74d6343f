"""The simulated robot's true properties, which may differ from what the planner assumes."""

import math
from dataclasses import dataclass

from cbsp_ros.config.settings import Settings, declare_setting


@dataclass(frozen=True)
class RobotSettings(Settings):
    """The defaults are the benchmark's. A field describes the same property as the field of `Config` with its name."""

    robot_radius: float = declare_setting(0.2, "The robot's radius in metres.", minimum=0, maximum=10)
    pose_spacing: float = declare_setting(0.5, "Metres driven between two poses.", minimum=0.01)
    pose_turn: float = declare_setting(0.5, "Radians turned between two poses.", minimum=0.01)
    odometry_sigma: float = declare_setting(0.05, "Metres of position noise after one metre.", minimum=1e-6)
    odometry_heading_sigma: float = declare_setting(0.02, "Radians of heading noise after one metre.", minimum=1e-6)
    odometry_turn_sigma: float = declare_setting(0.02, "Radians of heading noise after one radian turned.", minimum=0)
    sensor_range: float = declare_setting(4.0, "The lidar's range in metres.", minimum=0.01, maximum=200)
    field_of_view: float = declare_setting(
        math.tau, "Radians that the lidar sees, centred ahead, with one beam a degree.", minimum=0.01, maximum=6.2832
    )
    closure_range: float = declare_setting(2.0, "Metres within which a scan matches an old pose's.", minimum=0.01)
    closure_min_age: int = declare_setting(20, "Poses that must have passed before a pose can be matched.", minimum=0)
    closure_probability: float = declare_setting(0.8, "Probability that one match succeeds.", minimum=0, maximum=1)
    closures_per_pose: int = declare_setting(3, "Maximum number of closures of one new pose.", minimum=1, maximum=16)
    closure_sigma: float = declare_setting(0.05, "Metres of noise in a closure.", minimum=1e-6)
    closure_heading_sigma: float = declare_setting(0.02, "Radians of noise in a closure.", minimum=1e-6)
