"""The transforms between the robot's base, its sensor, the graph's poses and the map."""

from dataclasses import dataclass, field, fields

import numpy as np

from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.geometry import IDENTITY_POSE, check_poses, normalize_poses
from cbsp_ros.linalg.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class RobotFrames:
    """Transforms as x y z qx qy qz qw. Goals and paths are always poses of the base, whose x axis points forward.

    Attributes:
        map_T_base: The base's live pose in the estimate's frame; None if it is at the estimate's current key.
        base_T_graph: The frame whose poses the graph holds, such as a camera's or an IMU's.
        base_T_sensor: The sensor's mounting. Its field of view is centred on its x axis, and its z axis points up.

    Raises:
        InvalidInput: If a transform is not seven finite numbers with a unit quaternion.
    """

    map_T_base: FloatArray | None = None
    base_T_graph: FloatArray = field(default_factory=IDENTITY_POSE.copy)
    base_T_sensor: FloatArray = field(default_factory=IDENTITY_POSE.copy)

    def __post_init__(self) -> None:
        for transform in fields(self):
            value = getattr(self, transform.name)
            if value is not None or transform.default is not None:
                object.__setattr__(self, transform.name, _validate_transform(transform.name, value))


def _validate_transform(name: str, value: object) -> FloatArray:
    pose = np.asarray(value, float)
    if pose.shape != (7,):
        raise InvalidInput(f"{name} must be 7 numbers, x y z qx qy qz qw, got {pose.tolist()}")
    check_poses(pose[None], lambda _: name)
    return normalize_poses(pose)
