"""Sensor models predict measurements. A model is any function from a `Scene` and `Paths` to a `MeasurementTable`.

A measurement that is made n times is one row with n times the information. Rows that can fail belong to events.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.geometry import (
    IDENTITY_POSE,
    compose_poses,
    compute_rotation_angles,
    compute_rotation_matrices,
    invert_poses,
)
from cbsp_ros.exchange.measurements import MeasurementKind, MeasurementTable, build_diagonal_whiteners, get_axis_counts
from cbsp_ros.exchange.odometry import MIN_PREDICTED_DISTANCE, compute_odometry_sigmas, transport_covariance
from cbsp_ros.linalg.arrays import FloatArray, IntArray, as_int_array
from cbsp_ros.planning.generators import is_omnidirectional
from cbsp_ros.planning.loop_closures import predict_closures
from cbsp_ros.planning.matching import find_neighbors
from cbsp_ros.planning.paths import Paths
from cbsp_ros.planning.routing.ray_casting import has_line_of_sight
from cbsp_ros.planning.scene import Scene

type Sensor = Callable[[Scene, Paths], MeasurementTable]

MAX_LANDMARK_NEIGHBORS = 32
"""The number of nearest landmarks that a view considers."""
LANDMARK_RADIUS = 0.4
"""Metres around a landmark within which an obstacle is the landmark itself."""
_MAX_OVERSAMPLING = 16
_QUADRATURE_FRACTIONS = 0.5 + np.array([-0.5, 0.5]) / math.sqrt(3)  # Gauss-Legendre: exact for the squared lever arm


def predict_odometry(scene: Scene, paths: Paths) -> MeasurementTable:
    """Predict the relative pose of each waypoint from the previous one.

    A path's first waypoint is measured from the last key frame, so its noise includes the drive to the live pose.
    """
    sigmas = _compute_step_sigmas(scene, np.maximum(paths.step_lengths, MIN_PREDICTED_DISTANCE), paths.turn_angles)
    whiteners = build_diagonal_whiteners(sigmas, scene.estimate.is_planar)
    if scene.frames.map_T_base is not None:
        is_first = paths.previous_variable_indices < paths.first_variable_index
        covariances = _compute_key_frame_covariances(scene, paths.waypoints[is_first])
        covariances += sigmas[is_first, :, None] ** 2 * np.eye(sigmas.shape[1])
        whiteners[is_first] = np.linalg.inv(np.linalg.cholesky(covariances))
    waypoint_count = len(paths.waypoints)
    return MeasurementTable(
        action_indices=paths.path_indices,
        kinds=np.full(waypoint_count, MeasurementKind.RELATIVE_POSE),
        sources=paths.previous_variable_indices,
        targets=paths.first_variable_index + np.arange(waypoint_count),
        whiteners=whiteners,
    )


def predict_landmarks(scene: Scene, paths: Paths) -> MeasurementTable:
    """Predict the bearing and range of each mapped landmark in range, in the field of view and in line of sight."""
    config = scene.config
    sensor_poses = scene.compute_sensor_poses(paths.waypoints[paths.views])
    views, targets, distances = _find_nearby_landmarks(scene, sensor_poses, config.landmark_range)
    if not is_omnidirectional(config):
        depths = _compute_local_points(scene, sensor_poses, views, targets)[:, 0]
        is_in_view = depths >= distances * math.cos(config.field_of_view / 2)
        views = views[is_in_view]
        targets = targets[is_in_view]
    views, targets = _remove_occluded(scene, sensor_poses, views, targets)
    bearing_axis_count = 1 if scene.estimate.is_planar else 2
    sigmas = [config.landmark_bearing_sigma] * bearing_axis_count + [config.landmark_range_sigma]
    kind = MeasurementKind.BEARING_RANGE
    return measured(scene, paths, views, kind, targets, sigmas, config.landmark_probability, scene.base_T_sensor)


def predict_projections(scene: Scene, paths: Paths) -> MeasurementTable:
    """Predict the pixel of each mapped landmark that is in the pinhole camera's image, range and line of sight."""
    config = scene.config
    camera_poses = compose_poses(paths.waypoints[paths.views], scene.base_T_camera)
    # Only a fraction of the nearest landmarks is in the image, so more are tested than are kept.
    neighbor_count = MAX_LANDMARK_NEIGHBORS * min(math.ceil(math.tau / config.camera_field_of_view), _MAX_OVERSAMPLING)
    views, targets, _ = _find_nearby_landmarks(scene, camera_poses, config.camera_range, neighbor_count)
    focal_length = config.camera_width / 2 / math.tan(config.camera_field_of_view / 2)
    half_sizes = np.array([config.camera_width, config.camera_height]) / 2 / focal_length
    local_points = _compute_local_points(scene, camera_poses, views, targets)
    is_in_image = (np.abs(local_points[:, 1:]) < local_points[:, :1] * half_sizes).all(axis=1)
    views, targets = _remove_occluded(scene, camera_poses, views[is_in_image], targets[is_in_image])
    is_kept = np.arange(len(views)) - np.searchsorted(views, views) < MAX_LANDMARK_NEIGHBORS
    sigmas = [config.camera_pixel_sigma / focal_length] * (1 if scene.estimate.is_planar else 2)
    kind = MeasurementKind.PROJECTION
    probability = config.landmark_probability
    return measured(scene, paths, views[is_kept], kind, targets[is_kept], sigmas, probability, scene.base_T_camera)


def predict_beacon_ranges(scene: Scene, paths: Paths) -> MeasurementTable:
    """Predict the range to each mapped landmark within `beacon_range` and in line of sight, in any direction."""
    config = scene.config
    sensor_poses = scene.compute_sensor_poses(paths.waypoints[paths.views])
    views, targets, _ = _find_nearby_landmarks(scene, sensor_poses, config.beacon_range)
    views, targets = _remove_occluded(scene, sensor_poses, views, targets)
    kind = MeasurementKind.RANGE
    sigmas = [config.beacon_sigma]
    return measured(scene, paths, views, kind, targets, sigmas, config.beacon_probability, scene.base_T_sensor)


def predict_position_fixes(scene: Scene, paths: Paths) -> MeasurementTable:
    """Predict an absolute position, such as a GNSS fix, at each view."""
    views = np.arange(len(paths.views))
    sigmas = [scene.config.fix_sigma] * (2 if scene.estimate.is_planar else 3)
    no_targets = np.full(len(views), -1)
    return measured(scene, paths, views, MeasurementKind.POSITION, no_targets, sigmas, scene.config.fix_probability)


BUILT_IN_SENSORS: dict[str, Sensor] = {
    "closures": predict_closures,
    "landmarks": predict_landmarks,
    "fixes": predict_position_fixes,
    "camera": predict_projections,
    "beacons": predict_beacon_ranges,
}


def measured(
    scene: Scene,
    paths: Paths,
    views: IntArray,
    kind: MeasurementKind,
    targets: IntArray,
    sigmas: Sequence[float],
    expected: float | FloatArray = 1.0,
    mounting: FloatArray = IDENTITY_POSE,
) -> MeasurementTable:
    """Build a table with one measurement from each of `views` to its target.

    Args:
        scene: The planning inputs.
        paths: The candidates.
        views: (n,) indices into `paths.views`.
        kind: The kind of all the measurements.
        targets: (n,) variable indices of the targets; -1 for an absolute pose or position.
        sigmas: The standard deviation of each axis of one measurement, in metres or radians.
        expected: The expected count per SLAM pose: a scalar, or of shape (n,). Rows with 0 are omitted. A value below
            1 is a probability. The rows for one target from consecutive views are then one event: at least one of
            those poses measures it.
        mounting: base_T_sensor, such as `scene.base_T_sensor`.

    Raises:
        InvalidInput: If the arguments' shapes or values are invalid.
    """
    views = np.asarray(views)
    targets = np.asarray(targets)
    rates = np.asarray(expected, float)
    _check_measured_arguments(scene, paths, views, kind, targets, np.asarray(sigmas, float), rates)
    views = as_int_array(views)
    targets = as_int_array(targets)
    rates = np.broadcast_to(rates, len(views))
    is_expected = paths.poses_per_view[views] * rates > 0
    views = views[is_expected]
    targets = targets[is_expected]
    rates = rates[is_expected]
    pose_counts = paths.poses_per_view[views]
    waypoint_indices = paths.views[views]
    path_indices = paths.path_indices[waypoint_indices]

    order = np.lexsort((views, targets))
    starts_event = np.diff(views[order], prepend=-2) > 1
    starts_event |= (np.diff(targets[order], prepend=0) != 0) | (np.diff(path_indices[order], prepend=0) != 0)
    events = np.empty(len(views), np.int64)
    events[order] = starts_event.cumsum() - 1
    with np.errstate(divide="ignore"):
        probabilities = -np.expm1(np.bincount(events, pose_counts * np.log1p(-np.minimum(rates, 1))))[events]
    counts = pose_counts * rates / probabilities  # given that the event happens
    table = MeasurementTable.from_sigmas(
        path_indices,
        kind,
        paths.first_variable_index + waypoint_indices,
        targets,
        np.array(sigmas) / np.sqrt(counts)[:, None],
        scene.estimate.is_planar,
    )
    if not np.array_equal(mounting, IDENTITY_POSE):
        table = table._replace(mountings=np.tile(mounting, (len(views), 1)))
    return table.assign_events(events, probabilities)


def _check_measured_arguments(
    scene: Scene, paths: Paths, views: IntArray, kind: int, targets: IntArray, sigmas: FloatArray, rates: FloatArray
) -> None:
    if views.ndim != 1 or targets.shape != views.shape or rates.shape not in ((), views.shape):
        raise InvalidInput(
            f"views, targets and a non-scalar expected must have one shape (n,), "
            f"got {views.shape}, {targets.shape} and {rates.shape}"
        )
    for name, indices in (("views", views), ("targets", targets)):
        if indices.size and indices.dtype.kind not in "iu":
            raise InvalidInput(f"{name} must be integers, got {indices.dtype}")
    if (invalid_views := views[(views < 0) | (views >= len(paths.views))]).size:
        raise InvalidInput(f"views must be indices into the {len(paths.views)} paths.views, got {invalid_views[0]}")
    if kind not in list(MeasurementKind):
        raise InvalidInput(f"kind must be a MeasurementKind, got {kind!r}")
    axis_count = get_axis_counts(scene.estimate.is_planar)[kind]
    if sigmas.shape != (axis_count,) or not ((sigmas > 0) & np.isfinite(sigmas)).all():
        raise InvalidInput(f"sigmas must be {axis_count} finite numbers above 0 for this kind, got {sigmas.tolist()}")
    if not ((rates >= 0) & np.isfinite(rates)).all():
        raise InvalidInput(f"expected must be finite and at least 0, got {rates.min()} to {rates.max()}")


def _find_nearby_landmarks(
    scene: Scene, sensor_poses: FloatArray, max_range: float, max_count: int = MAX_LANDMARK_NEIGHBORS
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the view, variable and distance of the landmarks in range and outside the robot, nearest first by view."""
    indices = scene.estimate.landmark_indices
    positions = scene.estimate.values[indices, :3]
    views, targets, distances = find_neighbors(positions, indices, sensor_poses[:, :3], max_range, max_count)
    is_outside = distances > scene.config.robot_radius + MIN_PREDICTED_DISTANCE
    return views[is_outside], targets[is_outside], distances[is_outside]


def _compute_local_points(scene: Scene, sensor_poses: FloatArray, views: IntArray, targets: IntArray) -> FloatArray:
    offsets = scene.estimate.values[targets, :3] - sensor_poses[views, :3]
    return np.asarray(np.einsum("mji,mj->mi", compute_rotation_matrices(sensor_poses)[views], offsets))


def _remove_occluded(
    scene: Scene, sensor_poses: FloatArray, views: IntArray, targets: IntArray
) -> tuple[IntArray, IntArray]:
    if scene.grid is None:
        return views, targets
    is_visible = has_line_of_sight(scene.grid, sensor_poses[views], scene.estimate.values[targets], LANDMARK_RADIUS)
    return views[is_visible], targets[is_visible]


def _compute_step_sigmas(scene: Scene, distances: FloatArray, angles: FloatArray) -> FloatArray:
    config = scene.config
    return compute_odometry_sigmas(
        distances,
        angles,
        config.odometry_sigma,
        config.odometry_heading_sigma,
        config.odometry_turn_sigma,
        scene.estimate.is_planar,
    )


def _compute_key_frame_covariances(scene: Scene, waypoints: FloatArray) -> FloatArray:
    """Return the covariance at each of `waypoints` (n, 7) from a straight drive from the key frame to the live pose."""
    start = scene.key_frame_pose
    end = scene.robot_pose
    sources = np.tile(end, (len(_QUADRATURE_FRACTIONS), 1))
    sources[:, :3] = start[:3] + _QUADRATURE_FRACTIONS[:, None] * (end[:3] - start[:3])
    weights = np.full(len(sources), 1 / len(sources))
    angle = compute_rotation_angles(start[None, 3:], end[None, 3:])
    sigmas = _compute_step_sigmas(scene, weights * scene.key_frame_distance, weights * angle)
    return transport_covariance(sigmas, compose_poses(invert_poses(waypoints)[:, None], sources)).sum(axis=1)
