"""The sensor model `closures`. The closures of one revisit succeed or fail together."""

import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.exchange.measurements import MeasurementKind, MeasurementTable
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, concatenate_ranges
from cbsp_ros.planning.matching import match_poses
from cbsp_ros.planning.paths import Paths
from cbsp_ros.planning.scene import Scene

MAX_PATH_POSES = 1000
"""The number of a path's first poses for which scan chains are matched."""
REVISIT_GAP_RANGES = 2
"""A revisit ends after this many times `closure_range` of path without a match."""


def predict_closures(scene: Scene, paths: Paths) -> MeasurementTable:
    """Predict the relative poses that the SLAM system adds besides odometry, with one event for each revisit."""
    config = scene.config
    sample_poses = _sample_every_pose if config.closure_chain_length else _sample_views
    poses, arc_lengths, waypoint_indices, pose_counts = sample_poses(scene, paths)
    path_indices = paths.path_indices[waypoint_indices]
    times = (scene.key_frame_distance + arc_lengths) / config.pose_spacing
    matches = match_poses(scene, scene.current_row, poses, times, path_indices)
    sources = matches.sources

    starts_revisit = np.diff(sources, prepend=-1) > 1
    starts_revisit &= np.diff(arc_lengths[sources], prepend=0.0) > REVISIT_GAP_RANGES * config.closure_range
    revisits = np.cumsum(starts_revisit | (np.diff(path_indices[sources], prepend=-1) != 0))
    is_uncertain = _mark_from_first(matches.is_loop, revisits)
    can_succeed = ~scene.has_failed_closure(poses[sources]) & (config.closure_probability > 0)
    can_succeed &= _mark_from_first(matches.is_loop & can_succeed, revisits)

    # A pose behind the robot is not part of any path: it is merged into the key frame, and its matches are omitted.
    variables = np.where(arc_lengths < 0, scene.estimate.current_index, paths.first_variable_index + waypoint_indices)
    targets = np.concatenate([scene.estimate.pose_indices, variables])[matches.targets]
    counts = pose_counts[sources] * matches.counts
    is_kept = (can_succeed | ~is_uncertain) & (arc_lengths[sources] >= 0) & (variables[sources] != targets)
    table = MeasurementTable.from_sigmas(
        path_indices[sources],
        MeasurementKind.RELATIVE_POSE,
        variables[sources],
        targets,
        get_closure_sigmas(config, scene.estimate.is_planar) / np.sqrt(counts)[:, None],
        scene.estimate.is_planar,
    )
    return table.assign_events(revisits, np.where(is_uncertain, config.closure_probability, 1.0)).take_rows(is_kept)


def get_closure_sigmas(config: Config, is_planar: bool) -> list[float]:
    """Return the standard deviations of a loop closure, translation first."""
    if is_planar:
        return [config.closure_sigma] * 2 + [config.closure_heading_sigma]
    return [config.closure_sigma] * 3 + [config.closure_heading_sigma] * 3


def _sample_views(scene: Scene, paths: Paths) -> tuple[FloatArray, FloatArray, IntArray, FloatArray]:
    """Return the poses to match, their arc lengths, their waypoints, and how many SLAM poses each represents."""
    return paths.waypoints[paths.views], paths.arc_lengths[paths.views], paths.views, paths.poses_per_view


def _sample_every_pose(scene: Scene, paths: Paths) -> tuple[FloatArray, FloatArray, IntArray, FloatArray]:
    """Return the same for a pose every `pose_spacing` from the key frame. Behind the robot, arc lengths are below 0."""
    spacing = scene.config.pose_spacing
    offsets = paths.waypoint_offsets
    pose_counts = np.minimum((scene.key_frame_distance + paths.distances) // spacing, MAX_PATH_POSES).astype(np.int64)
    pose_counts[np.diff(offsets) == 0] = 0
    path_indices = np.repeat(np.arange(len(pose_counts)), pose_counts)
    arc_lengths = concatenate_ranges(np.ones_like(pose_counts), pose_counts) * spacing - scene.key_frame_distance

    # Each pose lies on the step that ends at some waypoint, or between the key frame and the robot.
    cumulative_lengths = np.append(0.0, paths.step_lengths.cumsum())
    step_ends = np.searchsorted(cumulative_lengths[1:], cumulative_lengths[offsets[path_indices]] + arc_lengths)
    step_ends = step_ends.clip(offsets[path_indices], offsets[path_indices + 1] - 1)
    is_first_step = step_ends == offsets[path_indices]
    is_behind = arc_lengths < 0
    starts = np.where(is_first_step[:, None], scene.robot_pose, paths.waypoints[step_ends - 1])[:, :3]
    poses = paths.waypoints[step_ends]
    remaining_lengths = paths.arc_lengths[step_ends] - arc_lengths
    step_lengths = paths.step_lengths[step_ends]
    starts[is_behind] = scene.key_frame_pose[:3]
    poses[is_behind] = scene.robot_pose
    remaining_lengths[is_behind] = -arc_lengths[is_behind]
    step_lengths[is_behind] = scene.key_frame_distance
    fractions = np.divide(remaining_lengths, step_lengths, np.zeros(len(poses)), where=step_lengths > 0)
    poses[:, :3] += fractions[:, None] * (starts - poses[:, :3])
    nearest_waypoints = step_ends - ((fractions > 0.5) & ~is_first_step)
    return poses, arc_lengths, nearest_waypoints, np.ones(len(poses))


def _mark_from_first(mask: BoolArray, groups: IntArray) -> BoolArray:
    """Return whether each entry is at or after the first True of its group. `groups` are positive and ascending."""
    return np.maximum.accumulate(groups * mask) == groups
