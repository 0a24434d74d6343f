"""GTSAM factors, anchors and values for a `GraphModel`."""

from functools import partial
from typing import Any

import gtsam
import numpy as np

from cbsp_ros.exchange.geometry import ANCHOR_SIGMA
from cbsp_ros.formats.graph.model import EdgeGroup, GraphModel
from cbsp_ros.formats.graph.records import RecordKind


def build_measurement_factors(model: GraphModel) -> list[gtsam.NonlinearFactor]:
    """Return one factor for each measurement, in the order of the file's lines."""
    is_planar = model.dimension == 2
    factors = [factor for edges in model.edge_groups for factor in _build_factors(edges, model.keys, is_planar)]
    lines = np.concatenate([edges.lines for edges in model.edge_groups])
    return [factors[index] for index in np.argsort(lines)]


def build_anchor_factors(
    model: GraphModel, component_labels: np.ndarray, transforms: np.ndarray
) -> list[gtsam.NonlinearFactor]:
    """Return priors on the fixed vertices, and on the first pose of each connected component with gauge freedom.

    Args:
        model: The graph.
        component_labels: Each variable's connected component, numbered consecutively from 0.
        transforms: The priors' means as world_T_variable, of shape (variable_count, d+1, d+1).
    """

    def count_constrained(*kinds: RecordKind, is_fixed: np.ndarray | bool = False) -> np.ndarray:
        """Return for each variable how many in its component are in `is_fixed` or have a prior of `kinds`."""
        mask = np.zeros(len(model.keys), bool) | is_fixed
        for edges in model.edge_groups:
            mask[edges.sources] |= edges.kind in kinds
        return np.bincount(component_labels, mask)[component_labels]

    is_planar = model.dimension == 2
    position_kinds = (RecordKind.POSITION_PRIOR, RecordKind.POINT_PRIOR)
    fixed_points = model.is_fixed & model.is_point
    position_counts = count_constrained(*position_kinds, is_fixed=fixed_points)
    horizontal_counts = count_constrained(*position_kinds, RecordKind.HORIZONTAL_PRIOR, is_fixed=fixed_points)
    has_free_rotation = (position_counts < model.dimension) & (count_constrained(RecordKind.ORIENTATION_PRIOR) == 0)
    has_free_tilt = has_free_rotation & (count_constrained(RecordKind.GRAVITY_PRIOR) == 0)
    has_free_yaw = has_free_rotation & (
        (horizontal_counts < 2) | has_free_tilt & (horizontal_counts == position_counts)
    )
    # Rotations about the world's x, y and z, then translations along them.
    free_axes = np.column_stack(
        [
            has_free_tilt,
            has_free_tilt,
            has_free_yaw,
            horizontal_counts == 0,
            horizontal_counts == 0,
            position_counts == 0,
        ]
    )
    free_axes[count_constrained(RecordKind.POSE_PRIOR, is_fixed=model.is_fixed & ~model.is_point) > 0] = False
    free_poses = np.flatnonzero(~model.is_point & free_axes.any(axis=1))
    first_free_poses = free_poses[np.unique(component_labels[free_poses], return_index=True)[1]]

    anchors = []
    for index in np.union1d(np.flatnonzero(model.is_fixed), first_free_poses):
        key = int(model.keys[index])
        mean = _build_poses(transforms[index, None])[0]
        if model.is_point[index]:
            prior_class = gtsam.PriorFactorPoint2 if is_planar else gtsam.PriorFactorPoint3
            residual_dim = model.dimension
            mean = mean.translation()
        elif model.is_fixed[index] or free_axes[index].all():
            prior_class = gtsam.PriorFactorPose2 if is_planar else gtsam.PriorFactorPose3
            residual_dim = 3 if is_planar else 6
        elif free_axes[index].tolist() == [True] * 3 + [False] * 3:
            prior_class = gtsam.PoseRotationPrior2D if is_planar else gtsam.PoseRotationPrior3D
            residual_dim = 1 if is_planar else 3
        else:  # only 3-D priors constrain other subsets of the axes
            whitener = free_axes[index, :, None] * np.kron(np.eye(2), transforms[index, :3, :3]) / ANCHOR_SIGMA
            anchors.append(gtsam.PriorFactorPose3(key, mean, _build_noise_model(np.linalg.qr(whitener).R)))
            continue
        anchors.append(prior_class(key, mean, gtsam.noiseModel.Isotropic.Sigma(residual_dim, ANCHOR_SIGMA)))
    return anchors


def build_values(model: GraphModel, transforms: np.ndarray) -> gtsam.Values:
    """Return poses and points by key, from world_T_variable of shape (variable_count, d+1, d+1)."""
    values = gtsam.Values()
    for key, pose in zip(model.keys[~model.is_point].tolist(), _build_poses(transforms[~model.is_point])):
        values.insert(key, pose)
    for key, point in zip(model.keys[model.is_point].tolist(), transforms[model.is_point, :-1, -1]):
        values.insert(key, point)
    return values


def _build_poses(transforms: np.ndarray) -> list[Any]:
    if transforms.shape[1] == 4:
        return [gtsam.Pose3(transform) for transform in transforms]
    angles = np.arctan2(transforms[:, 1, 0], transforms[:, 0, 0])
    return list(map(gtsam.Pose2, transforms[:, 0, 2].tolist(), transforms[:, 1, 2].tolist(), angles.tolist()))


def _build_noise_model(whitener: np.ndarray) -> Any:
    # smart=False, or GTSAM would turn very large information into a hard constraint and drop small correlations.
    return gtsam.noiseModel.Gaussian.SqrtInformation(whitener, False)


def _build_factors(edges: EdgeGroup, keys: np.ndarray, is_planar: bool) -> list[gtsam.NonlinearFactor]:
    noise_models = list(map(_build_noise_model, edges.whiteners))
    source_keys = keys[edges.sources].tolist()
    target_keys = keys[edges.targets].tolist()
    points = edges.measurements[:, :-1, -1]
    match edges.kind:
        case RecordKind.BETWEEN:
            between_class = gtsam.BetweenFactorPose2 if is_planar else gtsam.BetweenFactorPose3
            return list(map(between_class, source_keys, target_keys, _build_poses(edges.measurements), noise_models))
        case RecordKind.POSE_PRIOR:
            prior_class = gtsam.PriorFactorPose2 if is_planar else gtsam.PriorFactorPose3
            return list(map(prior_class, source_keys, _build_poses(edges.measurements), noise_models))
        case RecordKind.POSITION_PRIOR:
            prior_class = gtsam.PoseTranslationPrior2D if is_planar else gtsam.PoseTranslationPrior3D
            return list(map(prior_class, source_keys, _build_poses(edges.measurements), noise_models))
        case RecordKind.HORIZONTAL_PRIOR | RecordKind.GRAVITY_PRIOR | RecordKind.ORIENTATION_PRIOR:
            return [
                gtsam.CustomFactor(noise_model, [key], partial(_compute_partial_prior_error, edges.kind, key, measured))
                for key, measured, noise_model in zip(source_keys, _build_poses(edges.measurements), noise_models)
            ]
        case RecordKind.POINT_PRIOR:
            return list(map(gtsam.PriorFactorPoint2, source_keys, points, noise_models))
        case RecordKind.RELATIVE_POINT if is_planar:
            from gtsam_unstable import DeltaFactor  # slow to import

            return list(map(DeltaFactor, source_keys, target_keys, points, noise_models))
        case RecordKind.RELATIVE_POINT:
            return list(map(_build_relative_point3_factor, source_keys, target_keys, points, noise_models))
    bearings = [pose.rotation() for pose in _build_poses(edges.measurements)]
    if edges.kind is RecordKind.BEARING:
        return list(map(gtsam.BearingFactor2D, source_keys, target_keys, bearings, noise_models))
    return list(map(gtsam.BearingRangeFactor2D, source_keys, target_keys, bearings, np.hypot(*points.T), noise_models))


def _compute_partial_prior_error(
    kind: RecordKind,
    key: int,
    measured: gtsam.Pose3,
    _factor: gtsam.CustomFactor,
    values: gtsam.Values,
    jacobians: list | None,
) -> np.ndarray:
    """Return hdl_graph_slam's error in x and y, in the direction of gravity, or in a quaternion's vector part."""
    pose = values.atPose3(key)
    world_R_body = pose.rotation().matrix()
    if kind is RecordKind.HORIZONTAL_PRIOR:
        error = (pose.translation() - measured.translation())[:2]
        jacobian = np.hstack([np.zeros((2, 3)), world_R_body[:2]])
    elif kind is RecordKind.GRAVITY_PRIOR:
        error = world_R_body[2] - measured.translation()
        jacobian = np.hstack([gtsam.SO3.Hat(world_R_body[2]), np.zeros((3, 3))])
    else:
        measured_quaternion = measured.rotation().toQuaternion().coeffs()
        quaternion = pose.rotation().toQuaternion().coeffs()
        quaternion = quaternion * np.copysign(1, quaternion @ measured_quaternion)
        error = (quaternion - measured_quaternion)[:3]
        jacobian = np.hstack([(quaternion[3] * np.eye(3) + gtsam.SO3.Hat(quaternion[:3])) / 2, np.zeros((3, 3))])
    if jacobians is not None:
        jacobians[0] = jacobian
    return error


def _build_relative_point3_factor(
    pose_key: int, point_key: int, measured_point: np.ndarray, noise_model: Any
) -> gtsam.CustomFactor:
    """Return a factor on a 3-D point's position in a pose's frame, which GTSAM lacks."""
    compute_error = partial(_compute_relative_point3_error, pose_key, point_key, measured_point)
    return gtsam.CustomFactor(noise_model, [pose_key, point_key], compute_error)


def _compute_relative_point3_error(
    pose_key: int,
    point_key: int,
    measured_point: np.ndarray,
    _factor: gtsam.CustomFactor,
    values: gtsam.Values,
    jacobians: list | None,
) -> np.ndarray:
    pose_jacobian = np.empty((3, 6), order="F")
    point_jacobian = np.empty((3, 3), order="F")
    predicted_point = values.atPose3(pose_key).transformTo(values.atPoint3(point_key), pose_jacobian, point_jacobian)
    if jacobians is not None:
        jacobians[0] = pose_jacobian
        jacobians[1] = point_jacobian
    return predicted_point - measured_point
