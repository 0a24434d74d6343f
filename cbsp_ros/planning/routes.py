"""Goals and routes, which generators and users propose, and functions on polylines."""

from dataclasses import dataclass

import numpy as np

from cbsp_ros.linalg.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class Goal:
    """A pose to which the planner finds a path.

    Attributes:
        id: A name that is unique among the candidates.
        pose: x y z qx qy qz qw in the estimate's frame, or x y z alone to keep the heading of arrival.
        kind: Reported in `Plan.kinds`.
    """

    id: str
    pose: FloatArray
    kind: str = "goal"


@dataclass(frozen=True, eq=False)
class Route:
    """A path that is scored as given, such as Nav2's.

    Attributes:
        id: A name that is unique among the candidates.
        poses: Poses (k, 7) or positions (k, 3) in the estimate's frame. The robot faces along the path, and takes the
            last pose's orientation at the end. With k = 0 it does not move.
        kind: Reported in `Plan.kinds`.
        rejection: Why the route cannot be driven, or "".
    """

    id: str
    poses: FloatArray
    kind: str = "route"
    rejection: str = ""


def compute_arc_lengths(corners: FloatArray) -> FloatArray:
    """Return the distance in metres along a polyline (k, 2 or 3) from its first corner to each."""
    return np.append(0.0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())


def resample_path(corners: FloatArray, spacing: float) -> FloatArray:
    """Return points (n, 2) every `spacing` metres along a polyline, and its end."""
    arc_lengths = compute_arc_lengths(corners[:, :2])
    samples = np.append(np.arange(0, arc_lengths[-1], spacing), arc_lengths[-1])
    return np.column_stack([np.interp(samples, arc_lengths, corners[:, axis]) for axis in (0, 1)])
