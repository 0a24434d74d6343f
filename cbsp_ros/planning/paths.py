"""The paths of all generated candidates, as flat arrays of waypoints."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cbsp_ros.exchange.geometry import compute_rotation_angles, from_planar
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, compute_offsets
from cbsp_ros.planning.scene import Scene

MAX_VIEWS = 32
"""The approximate maximum number of waypoints on one path at which measurements are predicted."""
_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class PathGeometry:
    """The waypoints of several paths. Waypoint i is a new pose, with the variable index `first_variable_index + i`.

    Attributes:
        first_variable_index: The number of variables in the estimate.
        waypoint_offsets: (path_count + 1,) index of each path's first waypoint.
        waypoints: (waypoint_count, 7) poses of the base as x y z qx qy qz qw in the estimate's frame.
        path_indices: (waypoint_count,) the path of each waypoint.
        previous_variable_indices: (waypoint_count,) the variable from which each waypoint is reached.
        step_lengths: (waypoint_count,) metres from the previous waypoint, or from the robot's live pose.
        turn_angles: (waypoint_count,) radians turned over that step.
        arc_lengths: (waypoint_count,) metres along the path from the robot.
        views: (view_count,) indices of the waypoints at which measurements are predicted.
        poses_per_view: (view_count,) the number of SLAM poses that each view represents.
        corner_waypoints: (corner_count,) the waypoint at each corner of the paths' polylines.
    """

    first_variable_index: int
    waypoint_offsets: IntArray
    waypoints: FloatArray
    path_indices: IntArray
    previous_variable_indices: IntArray
    step_lengths: FloatArray
    turn_angles: FloatArray
    arc_lengths: FloatArray
    views: IntArray
    poses_per_view: FloatArray
    corner_waypoints: IntArray

    @property
    def distances(self) -> FloatArray:
        """The length of each path in metres."""
        return np.bincount(self.path_indices, self.step_lengths, len(self.waypoint_offsets) - 1).astype(float)


@dataclass(frozen=True, eq=False)
class Paths(PathGeometry):
    """Generated candidates before their measurements are predicted. These attributes have one entry for each path.

    Attributes:
        ids: The id of each goal or route.
        kinds: Its kind.
        rejections: Why the path cannot be driven, or "".
        goals: (path_count, 7) final poses.
        areas: Square metres of unknown space that the path would see.
        area_values: The value of that area in nats.
        travel_costs: The cost of the path in nats; while exploring, including the distance on to the nearest frontier.
    """

    ids: list[str]
    kinds: list[str]
    rejections: list[str]
    goals: FloatArray
    areas: FloatArray
    area_values: FloatArray
    travel_costs: FloatArray

    @staticmethod
    def from_geometry(
        scene: Scene, geometry: PathGeometry, ids: list[str], kind: str, rejections: list[str]
    ) -> "Paths":
        """Return paths of one `kind` that cost their length times `travel_cost`, and get no value for area."""
        offsets = geometry.waypoint_offsets
        goals = np.vstack([scene.robot_pose, geometry.waypoints])[offsets[1:] * (np.diff(offsets) > 0)]
        return Paths(
            **vars(geometry),
            ids=ids,
            kinds=[kind] * len(ids),
            rejections=rejections,
            goals=goals,
            areas=np.zeros(len(ids)),
            area_values=np.zeros(len(ids)),
            travel_costs=scene.config.travel_cost * geometry.distances,
        )


def discretize_paths(
    scene: Scene, corners: Sequence[FloatArray], final_orientations: FloatArray, max_views: int = MAX_VIEWS
) -> PathGeometry:
    """Divide polylines from the robot's pose into waypoints that face the direction of travel.

    Args:
        scene: Gives the robot's pose, the variable indices, `prediction_spacing` and `pose_spacing`.
        corners: For each path, positions (k, 3) in metres, with no two consecutive ones equal. Or poses (k, 7)
            for all paths: each is then a view, and its orientation is held on the way to it.
        final_orientations: (path_count, 4) unit quaternions; NaN to keep the direction of travel.
        max_views: The approximate maximum number of views on one path.
    """
    estimate = scene.estimate
    config = scene.config
    start_pose = scene.robot_pose
    first_variable_index = len(estimate.keys)
    path_count = len(corners)

    # Split each segment between two corners into equal steps.
    corner_rows = np.concatenate(corners) if path_count else np.empty((0, 3))
    has_orientations = corner_rows.shape[1] == 7
    points = corner_rows[:, :3]
    segment_paths = np.repeat(np.arange(path_count), [len(path_corners) for path_corners in corners])
    segments = points - np.where(_mark_first_entries(segment_paths)[:, None], start_pose[:3], np.roll(points, 1, 0))
    segment_lengths = np.linalg.norm(segments, axis=1)
    path_lengths = np.bincount(segment_paths, segment_lengths, path_count)
    spacings = np.maximum(path_lengths / max_views, config.prediction_spacing)
    step_counts = np.ceil(segment_lengths / spacings[segment_paths] - _ROUNDING_TOLERANCE)
    step_counts = np.maximum(step_counts, 1).astype(np.int64)

    # One waypoint ends each step.
    segment_indices = np.repeat(np.arange(len(segments)), step_counts)
    waypoint_indices = np.arange(len(segment_indices))
    path_indices = segment_paths[segment_indices]
    waypoint_offsets = compute_offsets(np.bincount(path_indices, minlength=path_count))
    step_lengths = (segment_lengths / step_counts)[segment_indices]
    is_first = _mark_first_entries(path_indices)
    is_last = np.roll(is_first, -1)
    yaws = np.arctan2(segments[:, 1], segments[:, 0])
    waypoints = from_planar(np.column_stack([segments[:, :2], yaws]))[segment_indices]
    corner_waypoints = step_counts.cumsum() - 1
    remaining_steps = corner_waypoints[segment_indices] - waypoint_indices
    remaining_fractions = remaining_steps / step_counts[segment_indices]
    waypoints[:, :3] = points[segment_indices] - segments[segment_indices] * remaining_fractions[:, None]
    waypoints[step_lengths == 0, 3:] = start_pose[3:]
    if has_orientations:
        waypoints[:, 3:] = corner_rows[segment_indices, 3:]

    # The last waypoint turns once more if the path has a final orientation.
    previous_orientations = np.where(is_first[:, None], start_pose[3:], np.roll(waypoints[:, 3:], 1, axis=0))
    turn_angles = compute_rotation_angles(previous_orientations, waypoints[:, 3:])
    is_reoriented = is_last & np.isfinite(final_orientations[path_indices, 0])
    orientations = final_orientations[path_indices[is_reoriented]]
    turn_angles[is_reoriented] += compute_rotation_angles(waypoints[is_reoriented, 3:], orientations)
    waypoints[is_reoriented, 3:] = orientations

    # A view is the first waypoint of each interval of `spacings`, or the last of its path.
    cumulative_lengths = np.append(0.0, step_lengths.cumsum())
    arc_lengths = cumulative_lengths[1:] - cumulative_lengths[waypoint_offsets[path_indices]]
    intervals = np.floor(arc_lengths / spacings[path_indices] + _ROUNDING_TOLERANCE)
    is_view = is_last | (intervals > np.where(is_first, 0, np.roll(intervals, 1)))
    is_view[corner_waypoints] |= has_orientations
    views = np.flatnonzero(is_view)
    poses_per_view = np.diff(cumulative_lengths[views + 1], prepend=0.0) / config.pose_spacing
    is_whole_pose = ((is_first & is_last) | (step_lengths == 0))[views]  # a path's only step, or a turn in place
    poses_per_view[is_whole_pose] = np.maximum(poses_per_view[is_whole_pose], 1)

    return PathGeometry(
        first_variable_index=first_variable_index,
        waypoint_offsets=waypoint_offsets,
        waypoints=waypoints,
        path_indices=path_indices,
        previous_variable_indices=np.where(
            is_first, estimate.current_index, first_variable_index + waypoint_indices - 1
        ),
        step_lengths=step_lengths,
        turn_angles=turn_angles,
        arc_lengths=arc_lengths,
        views=views,
        poses_per_view=poses_per_view,
        corner_waypoints=corner_waypoints,
    )


def _mark_first_entries(path_indices: IntArray) -> BoolArray:
    return np.diff(path_indices, prepend=-1) != 0
