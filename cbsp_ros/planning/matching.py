"""Which earlier poses a SLAM system tries to match to new ones. Prediction and learning share these models."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from cbsp_ros.exchange.geometry import compute_rotation_matrices
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, compute_offsets
from cbsp_ros.planning.generators import is_omnidirectional
from cbsp_ros.planning.routing.ray_casting import has_line_of_sight
from cbsp_ros.planning.scan_chains import compute_scan_barycenters, link_scan_chains
from cbsp_ros.planning.scene import Scene

MAX_CLOSURE_NEIGHBORS = 8
"""The number of nearest poses that a new one tries to match in each group: old, recent and other new poses."""
_MIN_CLOSURE_AGE = 0.5  # poses; prevents a pose from matching itself


class Matches(NamedTuple):
    """The matches that are tried, by ascending source. Each array has the shape (match_count,).

    Attributes:
        sources: Indices of the new poses.
        targets: Rows of `estimate.pose_indices`; or, from that array's length on, indices of the new poses.
        counts: The number of closures that each match represents.
        is_loop: Whether the SLAM system must recognise a revisit. If not, the graph already joins the two poses nearby.
    """

    sources: IntArray
    targets: IntArray
    counts: FloatArray
    is_loop: BoolArray


def match_poses(
    scene: Scene, start_row: int, new_poses: FloatArray, new_times: FloatArray, path_indices: IntArray
) -> Matches:
    """Match new poses by scan chains if `closure_chain_length` is above 0, and otherwise to the nearest old pose.

    Args:
        scene: The planning inputs.
        start_row: The row of `estimate.pose_indices` at which every path starts. The robot's later poses are ignored.
        new_poses: Poses of the base, of shape (n, 7). Scan chains need every pose that the SLAM system adds.
        new_times: The number of poses from the start to each, of shape (n,).
        path_indices: The path of each, ascending, of shape (n,).
    """
    sensor_poses = scene.compute_sensor_poses(np.concatenate([scene.base_poses, new_poses]))
    if scene.config.closure_chain_length:
        return _match_scan_chains(scene, start_row, sensor_poses, path_indices)
    return _match_nearest_poses(scene, start_row, sensor_poses, new_times, path_indices)


def find_neighbors(
    points: FloatArray, labels: IntArray, queries: FloatArray, radius: float, max_count: int = MAX_CLOSURE_NEIGHBORS
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the query index, the point's label and the distance of up to `max_count` points near each query."""
    distances, indices = KDTree(points, balanced_tree=False).query(queries, max_count, distance_upper_bound=radius)
    is_found = np.isfinite(distances)
    return np.nonzero(is_found)[0], labels[indices[is_found]], distances[is_found]


def _match_nearest_poses(
    scene: Scene, start_row: int, poses: FloatArray, new_times: FloatArray, path_indices: IntArray
) -> Matches:
    """Match each new pose to the nearest one that is old enough, in range, in line of sight and of similar heading."""
    config = scene.config
    old_count = len(scene.base_poses)
    new_poses = poses[old_count:]
    rows = np.arange(old_count)
    ages = np.where(np.isfinite(scene.pose_ages), np.abs(start_row - rows), math.inf)
    exists = (rows <= start_row) | (rows > scene.current_row) | np.isinf(ages)
    is_old = ages >= config.closure_min_age
    neighbors = [
        find_neighbors(poses[group, :3], group, new_poses[:, :3], config.closure_range)
        for group in (rows[exists & is_old], rows[exists & ~is_old])
    ]
    # A fourth coordinate puts the poses of different paths out of each other's range.
    path_coordinates: FloatArray = 2 * config.closure_range * path_indices.astype(np.float64)
    new_points = np.column_stack([new_poses[:, :3], path_coordinates])
    neighbors.append(find_neighbors(new_points, np.arange(old_count, len(poses)), new_points, config.closure_range))
    sources, targets, distances = map(np.concatenate, zip(*neighbors))

    target_times = np.concatenate([-ages, new_times])[targets]
    is_valid = new_times[sources] - target_times >= max(config.closure_min_age, _MIN_CLOSURE_AGE)
    if not is_omnidirectional(config):
        forward_axes = compute_rotation_matrices(poses)[:, :, 0]
        cosines = (forward_axes[old_count + sources] * forward_axes[targets]).sum(axis=1)
        is_valid &= cosines >= math.cos(config.field_of_view / 2)
    if scene.grid is not None:
        is_valid[is_valid] = has_line_of_sight(scene.grid, new_poses[sources[is_valid]], poses[targets[is_valid]])

    order = np.flatnonzero(is_valid)[np.lexsort((distances[is_valid], sources[is_valid]))]
    matched, nearest, attempt_counts = np.unique(sources[order], return_index=True, return_counts=True)
    counts = np.minimum(attempt_counts, config.closures_per_pose).astype(float)
    return Matches(matched, targets[order[nearest]], counts, np.ones(len(matched), bool))


def _match_scan_chains(scene: Scene, start_row: int, poses: FloatArray, path_indices: IntArray) -> Matches:
    old_count = len(scene.base_poses)
    node_count = start_row + 1
    poses = np.concatenate([poses[:node_count], poses[old_count:]])
    max_distance = scene.config.sensor_range + scene.config.closure_range  # a farther node is not worth ray casting
    is_near = np.isfinite(KDTree(poses[node_count:, :2]).query(poses[:, :2], distance_upper_bound=max_distance)[0])
    points = poses[:, :2].copy()
    points[is_near] = compute_scan_barycenters(poses[is_near], scene.grid, scene.config)
    edges = scene.pose_edges[scene.pose_edges.max(axis=1) < node_count]
    path_offsets = compute_offsets(np.bincount(path_indices))
    sources, targets, is_loop = link_scan_chains(
        points[:node_count], edges, points[node_count:], path_offsets, scene.config
    )
    targets = np.where(targets < node_count, targets, targets - node_count + old_count)
    return Matches(sources, targets, np.ones(len(sources)), is_loop)
