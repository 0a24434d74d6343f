"""Parameters of the sensor models."""

import math
from dataclasses import dataclass
from typing import Any, Self

from cbsp_ros.config.plugins import check_plugin_names
from cbsp_ros.config.settings import Settings, declare_setting, split_names
from cbsp_ros.errors import InvalidInput

SENSORS = ("closures", "landmarks", "fixes", "camera", "beacons")
SLAM_PROFILES: dict[str, dict[str, Any]] = {
    "generic": {},
    "slam_toolbox": {
        "clearing_range": 2.5,
        "pose_spacing": 0.92,
        "odometry_sigma": 0.06,
        "odometry_heading_sigma": 0.0115,
        "odometry_turn_sigma": 0.0,
        "closure_range": 3.0,
        "closure_chain_length": 10,
        "closure_sigma": 0.057,
        "closure_heading_sigma": 0.011,
    },
    "rtabmap": {"pose_spacing": 0.3, "closure_range": 1.0, "closure_min_age": 10, "closures_per_pose": 1},
    "kimera": {
        "pose_spacing": 0.2,
        "field_of_view": 1.4,
        "closure_range": 1.0,
        "closure_probability": 0.5,
        "closures_per_pose": 1,
    },
}
"""By `slam_profile`, the defaults that differ from the generic ones."""


@dataclass(frozen=True)
class SensorSettings(Settings):
    """The fields of `Config` in this group."""

    slam_profile: str = declare_setting(
        "generic", "The SLAM system whose defaults apply to the parameters that are not set.", tuple(SLAM_PROFILES)
    )
    learn_slam_model: bool = declare_setting(
        True, "Learn pose spacing, noise and closure success from the graph, starting from these parameters."
    )
    sensors: str = declare_setting(
        "closures, landmarks", "Which measurements are predicted; also fixes, camera, beacons or a plug-in's name."
    )
    pose_spacing: float = declare_setting(0.5, "Metres between the poses that the SLAM system adds.", minimum=0.01)
    prediction_spacing: float = declare_setting(
        1.5, "Metres of path whose measurements are predicted as one.", minimum=0.01
    )
    odometry_sigma: float = declare_setting(0.05, "Metres of position noise after one metre.", minimum=1e-6)
    odometry_heading_sigma: float = declare_setting(0.02, "Radians of heading noise after one metre.", minimum=1e-6)
    odometry_turn_sigma: float = declare_setting(0.02, "Radians of heading noise after one radian turned.", minimum=0)
    sensor_range: float = declare_setting(4.0, "Metres within which the robot maps space.", minimum=0.01, maximum=200)
    field_of_view: float = declare_setting(
        math.tau, "Radians that the sensor sees, centred ahead.", minimum=0.01, maximum=6.2832
    )
    closure_range: float = declare_setting(2.0, "Metres within which a scan matches an old pose's.", minimum=0.01)
    closure_min_age: int = declare_setting(20, "Poses that must have passed before a pose can be matched.", minimum=0)
    closure_chain_length: int = declare_setting(
        0,
        "slam_toolbox's loop_match_minimum_chain_size; 0 to match single poses.",
        minimum=0,
        maximum=1000,
    )
    use_scan_barycenter: bool = declare_setting(True, "slam_toolbox's parameter of this name; for scan chains only.")
    closure_probability: float = declare_setting(0.8, "Probability that a revisit closes a loop.", minimum=0, maximum=1)
    closures_per_pose: int = declare_setting(3, "Maximum number of closures of one new pose.", minimum=1, maximum=16)
    closure_sigma: float = declare_setting(0.05, "Metres of noise in a closure.", minimum=1e-6)
    closure_heading_sigma: float = declare_setting(0.02, "Radians of noise in a closure.", minimum=1e-6)
    landmark_range: float = declare_setting(4.0, "Metres within which a landmark is detected.", minimum=0.01)
    landmark_probability: float = declare_setting(
        0.9, "Probability that a visible landmark is detected.", minimum=0, maximum=1
    )
    landmark_range_sigma: float = declare_setting(0.1, "Metres of noise in a landmark's range.", minimum=1e-6)
    landmark_bearing_sigma: float = declare_setting(0.02, "Radians of noise in a landmark's bearing.", minimum=1e-6)
    fix_probability: float = declare_setting(1.0, "Probability that a pose gets a position fix.", minimum=0, maximum=1)
    fix_sigma: float = declare_setting(1.0, "Metres of noise in a position fix.", minimum=1e-6)
    camera_pose: str = declare_setting(
        "", "The camera on the base, as 'x y z roll pitch yaw' with x forward; empty for the sensor's mounting."
    )
    camera_field_of_view: float = declare_setting(1.2, "Radians across the camera's image.", minimum=0.01, maximum=3.1)
    camera_width: int = declare_setting(640, "Pixels across the camera's image.", minimum=1, maximum=1_000_000)
    camera_height: int = declare_setting(480, "Pixels down the camera's image.", minimum=1, maximum=1_000_000)
    camera_range: float = declare_setting(10.0, "Metres within which the camera detects a landmark.", minimum=0.01)
    camera_pixel_sigma: float = declare_setting(1.0, "Pixels of noise in a projection.", minimum=1e-6)
    beacon_range: float = declare_setting(20.0, "Metres within which a beacon's range is measured.", minimum=0.01)
    beacon_probability: float = declare_setting(
        1.0, "Probability that a beacon in range answers.", minimum=0, maximum=1
    )
    beacon_sigma: float = declare_setting(0.1, "Metres of noise in a beacon's range.", minimum=1e-6)

    def __new__(cls, *_: Any, **settings: Any) -> Self:
        instance = super().__new__(cls)
        if profile := SLAM_PROFILES.get(str(settings.get("slam_profile"))):
            # `__init__` cannot tell an omitted argument from one that equals the default.
            vars(instance)["_profile_defaults"] = {name: profile[name] for name in profile.keys() - settings.keys()}
        return instance

    def __post_init__(self) -> None:
        vars(self).update(vars(self).pop("_profile_defaults", {}))
        super().__post_init__()
        check_plugin_names("sensors", self.sensors, SENSORS)
        self.parse_camera_pose()

    def parse_camera_pose(self) -> list[float]:
        """Return the six numbers of `camera_pose`, or none if it is empty."""
        try:
            numbers = [float(word) for word in split_names(self.camera_pose)]
            if len(numbers) in (0, 6) and all(map(math.isfinite, numbers)):
                return numbers
        except ValueError:
            pass
        raise InvalidInput(f"camera_pose must be empty or six finite numbers, got {self.camera_pose!r}")
