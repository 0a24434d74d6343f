"""Poses as rows of seven numbers: x y z in metres, then the unit quaternion qx qy qz qw."""

from collections.abc import Callable, Sequence

import gtsam
import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray

IDENTITY_POSE = np.array([0.0, 0, 0, 0, 0, 0, 1])
PLANAR_TANGENT = np.array([0, 1, 5])
"""The tangent coordinates of `gtsam.Pose2`, as indices into x y z rx ry rz."""
SPATIAL_TANGENT = np.array([3, 4, 5, 0, 1, 2])
"""The tangent coordinates of `gtsam.Pose3`, likewise."""
ANCHOR_SIGMA = 1e-6
"""Metres and radians of noise in the prior added to a fixed vertex or to an unanchored connected component."""
MAX_POSITION_NORM = 1e12
"""Metres from the origin beyond which a position is invalid."""
QUATERNION_TOLERANCE = 0.02
"""Largest difference between a valid quaternion's squared norm and 1."""


def from_planar(planar: ArrayLike) -> FloatArray:
    """Convert x y yaw in metres and radians, of shape (..., 3), to poses of shape (..., 7)."""
    planar = np.asarray(planar, float)
    poses = np.zeros((*planar.shape[:-1], 7))
    poses[..., :2] = planar[..., :2]
    poses[..., 5] = np.sin(planar[..., 2] / 2)
    poses[..., 6] = np.cos(planar[..., 2] / 2)
    return poses


def to_planar(poses: ArrayLike) -> FloatArray:
    """Project poses of shape (..., 7) to x y yaw in metres and radians, of shape (..., 3)."""
    x, y, _, qx, qy, qz, qw = np.moveaxis(np.asarray(poses, float), -1, 0)
    return np.stack([x, y, np.arctan2(2 * (qw * qz + qx * qy), qw**2 + qx**2 - qy**2 - qz**2)], axis=-1)


def normalize_poses(poses: ArrayLike) -> FloatArray:
    """Return a copy of `poses`, of shape (..., 7), with quaternions of exactly unit norm."""
    normalized = np.array(poses, float)
    normalized[..., 3:] /= np.linalg.norm(normalized[..., 3:], axis=-1, keepdims=True)
    return normalized


def invert_poses(poses: FloatArray) -> FloatArray:
    """Return the inverses of `poses`, of shape (pose_count, 7)."""
    conjugates = poses[:, 3:] * [-1, -1, -1, 1]
    twice_cross = 2 * np.cross(conjugates[:, :3], poses[:, :3])
    rotated_positions = poses[:, :3] + conjugates[:, 3:] * twice_cross + np.cross(conjugates[:, :3], twice_cross)
    return np.hstack([-rotated_positions, conjugates])


def compose_poses(a_T_b: FloatArray, b_T_c: FloatArray) -> FloatArray:
    """Return a_T_c. The arguments have shapes (..., 7) that broadcast, and unit quaternions."""
    vector_part = a_T_b[..., 3:6]
    real_part = a_T_b[..., 6:]
    twice_cross = 2 * np.cross(vector_part, b_T_c[..., :3])
    positions = a_T_b[..., :3] + b_T_c[..., :3] + real_part * twice_cross + np.cross(vector_part, twice_cross)
    vector_parts = real_part * b_T_c[..., 3:6] + b_T_c[..., 6:] * vector_part + np.cross(vector_part, b_T_c[..., 3:6])
    real_parts = real_part * b_T_c[..., 6:] - (vector_part * b_T_c[..., 3:6]).sum(axis=-1, keepdims=True)
    return np.concatenate([positions, vector_parts, real_parts], axis=-1)


def compute_adjoints(a_T_b: FloatArray) -> FloatArray:
    """Return the matrices (..., 6, 6) that map twists x y z rx ry rz from frame b to frame a, for poses (..., 7)."""
    rotations = compute_rotation_matrices(a_T_b)
    adjoints = np.zeros((*rotations.shape[:-2], 6, 6))
    adjoints[..., :3, :3] = rotations
    adjoints[..., 3:, 3:] = rotations
    adjoints[..., :3, 3:] = np.cross(a_T_b[..., :3, None], rotations, axis=-2)
    return adjoints


def compute_rotation_matrices(poses: ArrayLike) -> FloatArray:
    """Return parent_R_body, of shape (..., 3, 3), for `poses` of shape (..., 7)."""
    quaternions = normalize_poses(poses)[..., 3:]
    skew = np.zeros((*quaternions.shape[:-1], 3, 3))
    skew[..., [2, 0, 1], [1, 2, 0]] = quaternions[..., :3]
    skew[..., [1, 2, 0], [2, 0, 1]] = -quaternions[..., :3]
    return np.eye(3) + 2 * (quaternions[..., 3, None, None] * skew + skew @ skew)


def compute_rotation_angles(first_quaternions: FloatArray, second_quaternions: FloatArray) -> FloatArray:
    """Return the angles, from 0 to π radians, between pairs of unit quaternions of shape (count, 4)."""
    return 2 * np.arccos(np.minimum(np.abs((first_quaternions * second_quaternions).sum(axis=1)), 1))


def extract_planar_poses(values: gtsam.Values) -> FloatArray:
    """Return the `Pose2` values by ascending key, of shape (pose_count, 7)."""
    return from_planar(gtsam.utilities.extractPose2(values).reshape(-1, 3))


def extract_spatial_poses(values: gtsam.Values) -> FloatArray:
    """Return the `Pose3` values by ascending key, of shape (pose_count, 7)."""
    return _convert_matrix_rows(gtsam.utilities.extractPose3(values))


def extract_poses(values: gtsam.Values) -> tuple[list[int], list[int], FloatArray]:
    """Return the keys of the `Pose2` values, those of the `Pose3` values, and all those poses in that order."""
    planar = gtsam.utilities.allPose2s(values)
    spatial = gtsam.utilities.allPose3s(values)
    return planar.keys(), spatial.keys(), np.concatenate([extract_planar_poses(planar), extract_spatial_poses(spatial)])


def extract_paths(path_values: Sequence[gtsam.Values]) -> tuple[FloatArray, IntArray]:
    """Return the poses of all `path_values` in order, each one's planar poses first.

    Returns:
        The poses, of shape (pose_count, 7), and each pose's index in `path_values`.
    """
    planar = [np.zeros((0, 3)), *map(gtsam.utilities.extractPose2, path_values)]
    spatial = [np.zeros((0, 12)), *map(gtsam.utilities.extractPose3, path_values)]
    poses = np.concatenate([from_planar(np.concatenate(planar)), _convert_matrix_rows(np.concatenate(spatial))])
    pose_counts = [len(rows) for rows in planar[1:] + spatial[1:]]
    path_indices = np.repeat(np.tile(np.arange(len(path_values)), 2), pose_counts)
    return poses[np.argsort(path_indices, kind="stable")], np.sort(path_indices)


def is_valid_pose(poses: FloatArray) -> BoolArray:
    """Return whether each of `poses`, of shape (pose_count, 7), is finite and has a unit quaternion."""
    with np.errstate(all="ignore"):
        squared_distances = np.einsum("ij,ij->i", poses[:, :3], poses[:, :3])
        squared_norms = np.einsum("ij,ij->i", poses[:, 3:], poses[:, 3:])
    return (squared_distances < MAX_POSITION_NORM**2) & (np.abs(squared_norms - 1) < QUATERNION_TOLERANCE)


def check_poses(poses: FloatArray, describe_row: Callable[[int], str]) -> None:
    """Raise `InvalidInput` for the first invalid pose; `describe_row` names it by its row index."""
    is_valid = is_valid_pose(poses)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InvalidInput(
            f"{describe_row(row)} is not finite, or its quaternion is not of unit length: {poses[row].tolist()}"
        )


def swap_tangent_order(matrices: ArrayLike) -> FloatArray:
    """Convert `matrices`, of shape (..., 6, 6), from rotation first to translation first, or back."""
    return np.roll(np.asarray(matrices, float), (3, 3), axis=(-2, -1))


def ros_covariance(pose: ArrayLike, covariance: ArrayLike) -> FloatArray:
    """Convert a pose's covariance from GTSAM's convention to ROS's.

    Args:
        pose: x y z qx qy qz qw in the parent frame.
        covariance: In the body frame: of shape (3, 3) over x y yaw, or (6, 6) with the rotation first.

    Returns:
        Shape (6, 6): x y z, then the rotations about the parent frame's axes, in metres and radians.
    """
    covariance = np.asarray(covariance, float)
    if len(covariance) == 3:
        body_covariance = np.zeros((6, 6))
        body_covariance[np.ix_(PLANAR_TANGENT, PLANAR_TANGENT)] = covariance
    else:
        body_covariance = swap_tangent_order(covariance)
    parent_R_body = np.kron(np.eye(2), compute_rotation_matrices(pose))
    return parent_R_body @ body_covariance @ parent_R_body.T


def _convert_matrix_rows(rows: FloatArray) -> FloatArray:
    """Convert rows of a flattened rotation matrix and a position, of shape (pose_count, 12), to poses."""
    if not len(rows):
        return np.zeros((0, 7))
    from scipy.spatial.transform import Rotation

    return np.column_stack([rows[:, 9:], Rotation.from_matrix(rows[:, :9].reshape(-1, 3, 3)).as_quat()])
