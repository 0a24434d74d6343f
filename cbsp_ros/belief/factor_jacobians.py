"""Jacobians of relative-pose, bearing-range and projection factors, as GTSAM defines them, for many at once.

A pose is a row x y z qx qy qz qw with a unit quaternion. Its tangent coordinates are x y z rx ry rz in its own frame;
a planar factor is the submatrix of x, y and rz.
"""

from typing import Annotated, Literal

import numpy as np

from cbsp_ros.linalg.arrays import (
    FloatArray,
    FloatMatrix,
    IntArray,
    IntMatrix,
    as_float_array,
    as_int_array,
)
from cbsp_ros.linalg.jit import Pointer, get_pointer, kernel, subroutine
from cbsp_ros.linalg.memory import allocate_work_array
from cbsp_ros.linalg.threads import CORE_COUNT, map_parallel

type Vector = tuple[float, float, float]
type Pose = tuple[Vector, Vector, float]  # the position, the quaternion's vector part and its real part

MIN_RANGE = 1e-9
"""Metres at or below which a bearing is undefined."""

_MIN_FACTORS_PER_TASK = 4000
_MAX_SERIES_SQUARED_ANGLE = 1e-2  # below this, the closed forms of the coefficients lose digits to cancellation


def compute_relative_pose_jacobians(
    sources: FloatArray, targets: FloatArray, measured_poses: FloatArray | None = None
) -> FloatArray:
    """Return the derivatives of Log(measured⁻¹ source⁻¹ target).

    Args:
        sources: Poses, of shape (factor_count, 7).
        targets: Poses in the same frame, of shape (factor_count, 7).
        measured_poses: Measurements of source⁻¹ target, of shape (factor_count, 7); None for a zero residual.

    Returns:
        Shape (factor_count, 6, 12): the source's six columns, then the target's.
    """
    factor_count = len(sources)
    columns = compute_whitened_relative_pose_columns(
        np.concatenate([sources, targets]),
        np.arange(2 * factor_count).reshape(2, factor_count).T,
        np.zeros((0, 7)) if measured_poses is None else measured_poses,
        np.tile(np.eye(6), (factor_count, 1, 1)),
        np.arange(6),
    )
    return columns[:, :-1].transpose(0, 2, 1)


def compute_whitened_relative_pose_columns(
    poses: FloatArray, endpoints: IntArray, measured_poses: FloatArray, whiteners: FloatArray, axes: IntArray
) -> FloatArray:
    """Return each relative-pose factor's whitened [A b] in GTSAM's column-major layout, with b set to zero.

    Args:
        poses: Shape (pose_count, 7).
        endpoints: The source's and the target's index in `poses`, of shape (factor_count, 2). Not bounds-checked.
        measured_poses: Shape (factor_count, 7), or (0, 7) for zero residuals.
        whiteners: Shape (factor_count, dim, dim).
        axes: The `dim` tangent coordinates, as indices into x y z rx ry rz.

    Returns:
        Shape (factor_count, 2 dim + 1, dim): the source's columns, the target's columns, then b.
    """
    factor_count = len(endpoints)
    dim = len(axes)
    columns = allocate_work_array(factor_count * (2 * dim + 1) * dim)
    arrays = (as_float_array(poses), as_int_array(endpoints), as_float_array(measured_poses), as_float_array(whiteners))
    task_size = max(factor_count // CORE_COUNT + 1, _MIN_FACTORS_PER_TASK)
    factor_ranges = [(start, min(start + task_size, factor_count)) for start in range(0, factor_count, task_size)]
    map_parallel(lambda factor_range: _fill_relative_pose_columns(*arrays, axes, columns, factor_range), factor_ranges)
    return columns.reshape(factor_count, 2 * dim + 1, dim)


def compute_bearing_range_jacobians(
    world_R_source: FloatArray, offsets: FloatArray, basis: Literal["planar", "azimuth_elevation", "unit3"]
) -> FloatArray:
    """Return the derivatives of the bearing and the range of points from poses.

    Args:
        world_R_source: The poses' rotations, of shape (factor_count, 3, 3).
        offsets: Each point less its pose's position, in metres in the world frame, of shape (factor_count, 3).
        basis: The rows. "planar": bearing, range and a zero row. "azimuth_elevation": the angle sideways, the angle
            upwards and range. "unit3": the two axes of `gtsam.Unit3` and range.

    Returns:
        Shape (factor_count, 3, 9): the pose's six columns, then the point's three in the world frame. A factor
        whose range is at most `MIN_RANGE` is NaN.
    """
    source_R_world = world_R_source.transpose(0, 2, 1)
    local_points = np.einsum("mij,mj->mi", source_R_world, offsets)
    ranges = np.linalg.norm(local_points, axis=1, keepdims=True)
    ranges[ranges <= MIN_RANGE] = np.nan
    directions = local_points / ranges
    if basis == "unit3":
        first_axes = np.cross(directions, np.eye(3)[np.abs(directions).argmin(axis=1)])
        first_axes /= np.linalg.norm(first_axes, axis=1, keepdims=True)
    else:
        azimuths = np.arctan2(directions[:, 1], directions[:, 0])
        first_axes = np.column_stack([-np.sin(azimuths), np.cos(azimuths), np.zeros_like(azimuths)])
    if basis == "planar":
        rows = [first_axes / ranges, directions, 0 * directions]
    else:
        rows = [first_axes / ranges, np.cross(directions, first_axes) / ranges, directions]
    return _chain_local_point(np.stack(rows, axis=1), local_points, source_R_world)


def compute_projection_jacobians(world_R_camera: FloatArray, offsets: FloatArray) -> FloatArray:
    """Return the derivatives of normalised image coordinates, for pinhole cameras that look along their x axes.

    The rows are u = -y/x, to the right, and v = -z/x, downwards. The arguments and columns are those of
    `compute_bearing_range_jacobians`. A factor whose depth x is at most `MIN_RANGE` is NaN.
    """
    camera_R_world = world_R_camera.transpose(0, 2, 1)
    local_points = np.einsum("mij,mj->mi", camera_R_world, offsets)
    depths = np.where(local_points[:, :1] > MIN_RANGE, local_points[:, :1], np.nan)
    by_local_point = np.tile(-np.eye(3)[1:], (len(offsets), 1, 1))
    by_local_point[:, :, 0] = local_points[:, 1:] / depths
    return _chain_local_point(by_local_point / depths[:, :, None], local_points, camera_R_world)


def _chain_local_point(by_local_point: FloatArray, local_points: FloatArray, source_R_world: FloatArray) -> FloatArray:
    """Convert derivatives by a point in the source's frame to those by the source's pose and the point in the world."""
    by_rotation = np.cross(by_local_point, local_points[:, None])
    return np.concatenate([-by_local_point, by_rotation, by_local_point @ source_R_world], axis=2)


@subroutine
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@subroutine
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@subroutine
def _scale_vector(scale: float, a: Vector) -> Vector:
    return scale * a[0], scale * a[1], scale * a[2]


@subroutine
def _add_scaled(a: Vector, scale: float, b: Vector) -> Vector:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@subroutine
def _multiply_skew_polynomial(a: Vector, w: Vector, linear: float, quadratic: float) -> Vector:
    """Return aᵀ(I + linear W + quadratic W²) for W = [w]×."""
    product = _cross(a, w)
    return _add_scaled(_add_scaled(a, linear, product), quadratic, _cross(product, w))


@subroutine
def _unrotate_vector(pose: Pose, a: Vector) -> Vector:
    """Return Rᵀa."""
    return _multiply_skew_polynomial(a, pose[1], 2 * pose[2], 2.0)


@subroutine
def _load_pose(row: Pointer) -> Pose:
    return (row[0], row[1], row[2]), (row[3], row[4], row[5]), row[6]


@subroutine
def _compute_relative_pose(a: Pose, b: Pose) -> Pose:
    """Return a⁻¹b."""
    vector_part = _add_scaled(_add_scaled(_cross(b[1], a[1]), a[2], b[1]), -b[2], a[1])
    return _unrotate_vector(a, _add_scaled(b[0], -1.0, a[0])), vector_part, a[2] * b[2] + _dot(a[1], b[1])


@subroutine
def _compute_logarithm(pose: Pose) -> tuple[Vector, Vector, float, float]:
    """Return the twist (u, w), and the coefficients c and f of SE(3)'s inverse right Jacobian at that twist."""
    sine = max(np.sqrt(_dot(pose[1], pose[1])), 1e-100)
    cosine = abs(pose[2])
    half_angle = np.arctan(sine / cosine)
    w = _scale_vector(np.copysign(2 * half_angle / sine, pose[2]), pose[1])
    squared_angle = 4 * half_angle * half_angle
    if squared_angle < _MAX_SERIES_SQUARED_ANGLE:
        c = 1 / 12 + squared_angle * (1 / 720 + squared_angle * (1 / 30240 + squared_angle / 1209600))
        f = -1 / 720 - squared_angle * (1 / 15120 + squared_angle / 403200)
    else:
        scaled_cotangent = half_angle * cosine / sine
        c = (1 - scaled_cotangent) / squared_angle
        f = ((scaled_cotangent - (half_angle / sine) ** 2) / (2 * squared_angle) + c) / squared_angle
    return _multiply_skew_polynomial(pose[0], w, 0.5, c), w, c, f


@kernel
def _fill_relative_pose_columns(
    poses: FloatMatrix,
    endpoints: IntMatrix,
    measured_poses: FloatMatrix,
    whiteners: Annotated[FloatArray, 3],
    axes: IntArray,
    columns: FloatArray,
    factor_range: tuple[int, int],
) -> None:
    """Multiply each whitener row (a, b) by the inverse right Jacobian [P Q; 0 P] of the residual twist (u, w).

    P = I + W/2 + cW² and Q = U/2 + c(uwᵀ + wuᵀ) + 2 u·w (f(w·w − wwᵀ) − c), with W = [w]× and U = [u]×. The product
    is the target's row; the source's is that times −Ad(target⁻¹ source).
    """
    dim = len(axes)
    whitener_row = np.zeros(6)
    jacobian_rows = np.zeros((2, 6))
    for factor in range(*factor_range):
        source = _load_pose(get_pointer(poses, 7 * endpoints[factor, 0]))
        target = _load_pose(get_pointer(poses, 7 * endpoints[factor, 1]))
        target_T_source = _compute_relative_pose(target, source)
        residual = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0), 1.0)
        if len(measured_poses):
            measured = _load_pose(get_pointer(measured_poses, 7 * factor))
            residual = _compute_relative_pose(measured, _compute_relative_pose(source, target))
        u, w, c, f = _compute_logarithm(residual)
        twice_u_dot_w = 2 * _dot(u, w)
        output = get_pointer(columns, factor * (2 * dim + 1) * dim)
        for i in range(dim):
            for j in range(dim):
                whitener_row[axes[j]] = whiteners[factor, i, j]
            a = (whitener_row[0], whitener_row[1], whitener_row[2])
            b = (whitener_row[3], whitener_row[4], whitener_row[5])
            translation = _multiply_skew_polynomial(a, w, 0.5, c)
            rotation = _add_scaled(_multiply_skew_polynomial(b, w, 0.5, c), 0.5, _cross(a, u))
            rotation = _add_scaled(rotation, c * _dot(a, w), u)
            rotation = _add_scaled(rotation, c * _dot(a, u) - f * twice_u_dot_w * _dot(a, w), w)
            rotation = _add_scaled(rotation, twice_u_dot_w * (f * _dot(w, w) - c), a)
            source_translation = _unrotate_vector(target_T_source, translation)
            lever_term = _cross(translation, target_T_source[0])
            source_rotation = _unrotate_vector(target_T_source, _add_scaled(rotation, 1.0, lever_term))
            for j in range(3):
                jacobian_rows[0, j] = -source_translation[j]
                jacobian_rows[0, 3 + j] = -source_rotation[j]
                jacobian_rows[1, j] = translation[j]
                jacobian_rows[1, 3 + j] = rotation[j]
            for j in range(dim):
                output[j * dim + i] = jacobian_rows[0, axes[j]]
                output[(dim + j) * dim + i] = jacobian_rows[1, axes[j]]
            output[2 * dim * dim + i] = 0.0
