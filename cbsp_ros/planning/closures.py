"""Loop closures that a recorded graph lacks: pairs of poses that are near in space but far apart in time."""

import numpy as np
from scipy.spatial import KDTree

from cbsp_ros.config import Config
from cbsp_ros.errors import format_key
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.measurements import (
    MeasurementKind,
    MeasurementTable,
    build_diagonal_whiteners,
    linearize_measurements,
)
from cbsp_ros.linalg.arrays import IntArray
from cbsp_ros.planning.loop_closures import get_closure_sigmas
from cbsp_ros.scoring.batch import ActionBatch

MAX_QUERY_POSES = 20_000
"""The number of poses for which closures are sought; a longer trajectory is sampled evenly."""
MAX_NEIGHBORS = 64
_VOXELS_PER_RADIUS = 4


def find_missing_closures(estimate: Estimate, config: Config, radius: float | None = None) -> tuple[IntArray, float]:
    """Pair each pose with the nearest and the oldest of the earlier poses within `radius` that share no factor with it.

    Args:
        estimate: Only the robot's connected component is searched.
        config: Gives `closure_min_age` and `closure_range`.
        radius: In metres; by default `closure_range` or twice the median step length, whichever is larger.

    Returns:
        Variable indices of shape (pair_count, 2) with the older pose first, and the radius that was used.
    """
    pose_indices = estimate.pose_indices
    pose_count = len(pose_indices)
    positions = estimate.values[pose_indices, :3]
    if pose_count < 2:
        return np.zeros((0, 2), np.int64), radius or config.closure_range
    if not radius:
        median_step = float(np.median(np.linalg.norm(np.diff(positions, axis=0), axis=1)))
        radius = max(config.closure_range, 2 * median_step)

    # Keep one pose for each voxel entered, or a slow robot's own recent poses would fill every neighbourhood.
    voxels = positions // (radius / _VOXELS_PER_RADIUS)
    kept_rows = np.flatnonzero(np.r_[True, np.diff(voxels, axis=0).any(axis=1)])
    query_rows = np.union1d(kept_rows[:: 1 + len(kept_rows) // MAX_QUERY_POSES], pose_count - 1)
    _, neighbors = KDTree(positions[kept_rows]).query(positions[query_rows], MAX_NEIGHBORS, distance_upper_bound=radius)
    neighbor_rows = np.append(kept_rows, pose_count)[neighbors]  # pose_count where there is none
    is_eligible = neighbor_rows <= query_rows[:, None] - max(config.closure_min_age, 1)

    # Encode each pair of variable indices as one integer.
    variable_count = len(estimate.keys)
    edges = np.sort(estimate.compute_edges(), axis=1)
    neighbor_indices = pose_indices[np.minimum(neighbor_rows, pose_count - 1)]
    pair_codes = neighbor_indices * variable_count + pose_indices[query_rows, None]
    is_eligible[is_eligible] = ~np.isin(pair_codes[is_eligible], edges[:, 0] * variable_count + edges[:, 1])

    matched = np.flatnonzero(is_eligible.any(axis=1))
    nearest = is_eligible[matched].argmax(axis=1)
    oldest = np.where(is_eligible, neighbor_rows, pose_count)[matched].argmin(axis=1)
    selected_codes = np.union1d(pair_codes[matched, nearest], pair_codes[matched, oldest])
    return np.column_stack(np.divmod(selected_codes, variable_count)), radius


def find_closures_from_current_pose(estimate: Estimate) -> IntArray:
    """Return variable indices (pair_count, 2) that pair other poses, at any distance, with the robot's."""
    other_indices = np.setdiff1d(estimate.pose_indices, estimate.current_index)
    other_indices = other_indices[:: 1 + len(other_indices) // MAX_QUERY_POSES]
    return np.column_stack([other_indices, np.full(len(other_indices), estimate.current_index)])


def create_closure_candidates(estimate: Estimate, index_pairs: IntArray, config: Config) -> ActionBatch:
    """Return an action for each of `index_pairs` (pair_count, 2): one relative pose with the configured noise."""
    pair_count = len(index_pairs)
    sigmas = np.tile(get_closure_sigmas(config, estimate.is_planar), (pair_count, 1))
    table = MeasurementTable(
        action_indices=np.arange(pair_count),
        kinds=np.full(pair_count, MeasurementKind.RELATIVE_POSE),
        sources=index_pairs[:, 0],
        targets=index_pairs[:, 1],
        whiteners=build_diagonal_whiteners(sigmas, estimate.is_planar),
    )
    ids = [f"{format_key(old_key)}-{format_key(new_key)}" for old_key, new_key in estimate.keys[index_pairs].tolist()]
    return linearize_measurements(estimate, ids, np.zeros((0, 7)), np.zeros(pair_count + 1, np.int64), table)
