"""Prepare a scored route for a path controller, and tell when it has changed."""

import numpy as np
from scipy.spatial import KDTree

from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.routes import compute_arc_lengths, resample_path

POSE_SPACING = 0.05
"""Metres between the poses of a leg, as in the paths of Nav2's planners."""
MIN_LEG_CLEARANCE = 0.5
"""Metres that a leg keeps from its own earlier part, so that a controller can neither cut across nor end early."""
_COMPARISON_SPACING = 0.25  # metres
_MIN_POSE_DISTANCE = 1e-6  # metres


def split_route(start: FloatArray, route: FloatArray) -> list[FloatArray]:
    """Return a route as dense legs of poses (k, 7) that face along it. It is cut wherever it returns towards itself.

    Args:
        start: The robot's position, x and y first.
        route: (n, 7) poses. The last leg ends with the last of them.
    """
    points = resample_path(np.vstack([start[:2], route[:, :2]]), POSE_SPACING)
    points = points[np.append(np.linalg.norm(np.diff(points, axis=0), axis=1) > _MIN_POSE_DISTANCE, True)]
    steps = np.diff(points, axis=0, prepend=points[:1])
    steps[0] = steps[min(1, len(steps) - 1)]
    poses = from_planar(np.column_stack([points, np.arctan2(steps[:, 1], steps[:, 0])]))
    poses[-1] = route[-1]

    pairs = KDTree(points).query_pairs(MIN_LEG_CLEARANCE, output_type="ndarray")
    pairs = pairs[(pairs[:, 1] - pairs[:, 0]) * POSE_SPACING > 2 * MIN_LEG_CLEARANCE]
    legs = []
    leg_start = 0
    while len(pairs := pairs[pairs[:, 0] >= leg_start]):
        first, last = pairs[pairs[:, 1].argmin()]
        offsets = points[first:last, None] - points[[first, last]]
        leg_end = first + max(int(np.linalg.norm(offsets, axis=2).sum(axis=1).argmax()), 1)
        legs.append(poses[leg_start : leg_end + 1])
        leg_start = leg_end + 1
    return [*legs, poses[leg_start:]]


def trim_leg(leg: FloatArray, position: FloatArray) -> FloatArray:
    """Return the poses of `leg` from the one nearest to `position` on."""
    return leg[np.linalg.norm(leg[:, :2] - position[:2], axis=1).argmin() :]


def compute_skipped_length(route: FloatArray, new_route: FloatArray) -> float:
    """Return the metres by which `new_route` is shorter than `route`, beyond the distance between their starts.

    A detour that was dropped is otherwise indistinguishable from one that has been driven.
    """
    length, new_length = (compute_arc_lengths(points[:, :2])[-1] for points in (route, new_route))
    return float(length - new_length - np.linalg.norm(route[0, :2] - new_route[0, :2]))


def compute_route_deviation(route: FloatArray, new_route: FloatArray) -> float:
    """Return the metres by which `new_route` differs from the end of `route`; 0 if it is what remains of it.

    Both have the shape (n, 2 or more). Points are compared at equal distances before the end.
    """
    new_points = resample_path(new_route[::-1], _COMPARISON_SPACING)
    distances = np.minimum(np.arange(len(new_points)) * _COMPARISON_SPACING, compute_arc_lengths(new_route[:, :2])[-1])
    arc_lengths = compute_arc_lengths(route[::-1, :2])
    points = np.column_stack([np.interp(distances, arc_lengths, route[::-1, axis]) for axis in (0, 1)])
    return float(np.linalg.norm(points - new_points, axis=1).max())
