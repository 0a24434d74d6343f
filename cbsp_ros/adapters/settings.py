"""Adapter settings: the information that a SLAM system's messages do not contain."""

import re
from dataclasses import dataclass

from cbsp_ros.config.settings import Settings, declare_setting
from cbsp_ros.errors import InvalidInput

ADAPTER_NAMES = ("rtabmap", "slam_toolbox", "kimera")
"""The keys of `registry.ADAPTERS`, for callers that must not import NumPy at start-up."""
MAX_ROBOT_ID = 25
"""Kimera's robots have the symbol characters a to z."""

_TOPIC_NAME_PATTERN = r"(/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*)?"


@dataclass(frozen=True)
class AdapterSettings(Settings):
    """The adapter node's parameters, which also control how a bag is read."""

    slam_topic: str = declare_setting("", "The SLAM system's graph topic; empty for its default names.")
    map_frame: str = declare_setting("map", "Frame of the poses until a message names one.")
    space: str = declare_setting(
        "auto", "auto is planar while every pose is level at z = 0.", ("auto", "planar", "spatial")
    )
    fallback_sigma: float = declare_setting(
        0.0, "Position noise in metres for a link with invalid noise; 0 drops the link.", minimum=0
    )
    fallback_heading_sigma: float = declare_setting(
        0.0, "Heading noise in radians for such a link; set both or neither.", minimum=0
    )
    repeat_period: float = declare_setting(
        2.0, "Seconds between repeats of an unchanged estimate; 0 for none.", minimum=0
    )
    marker_sigma: float = declare_setting(
        0.057, "slam_toolbox: position noise in metres of an edge that only the markers show.", minimum=1e-6
    )
    marker_heading_sigma: float = declare_setting(
        0.011, "slam_toolbox: heading noise in radians of such an edge.", minimum=1e-6
    )
    use_priors: bool = declare_setting(
        False, "RTAB-Map: use pose and GPS priors; the opposite of Optimizer/PriorsIgnored."
    )
    gravity_sigma: float = declare_setting(
        0.3, "RTAB-Map: Optimizer/GravitySigma in radians; 0 ignores gravity.", minimum=0
    )
    robot_id: int = declare_setting(
        -1, "Kimera: the robot to plan for; -1 if the graph has only one.", minimum=-1, maximum=MAX_ROBOT_ID
    )
    covariance_order: str = declare_setting(
        "rotation_first", "Kimera: order of a covariance's axes.", ("rotation_first", "translation_first")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(_TOPIC_NAME_PATTERN, self.slam_topic, re.ASCII):
            raise InvalidInput(f"slam_topic must be a valid topic name, got {self.slam_topic!r}")
        if (self.fallback_sigma > 0) != (self.fallback_heading_sigma > 0):
            raise InvalidInput(
                "set both fallback_sigma and fallback_heading_sigma, or neither, "
                f"got {self.fallback_sigma:g} and {self.fallback_heading_sigma:g}"
            )
