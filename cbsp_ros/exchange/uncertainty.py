"""Marginal covariances of poses and points in the estimate's frame, for drawing and comparison."""

from typing import NamedTuple

import numpy as np

from cbsp_ros.belief.belief import Belief
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import PLANAR_TANGENT, SPATIAL_TANGENT, compute_rotation_matrices
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.linalg.arrays import FloatArray, IntArray

_TANGENT_AXES = {
    VariableKind.POSE2: PLANAR_TANGENT,
    VariableKind.POSE3: SPATIAL_TANGENT,
    VariableKind.POINT2: np.arange(2),
    VariableKind.POINT3: np.arange(3),
}


class Uncertainty(NamedTuple):
    """Marginal covariances along the axes of the estimate's frame.

    Attributes:
        variable_indices: The poses and points, of shape (count,).
        position_covariances: Square metres, of shape (count, 3, 3).
        rotation_covariances: Square radians, of shape (count, 3, 3); zero for a point.
    """

    variable_indices: IntArray
    position_covariances: FloatArray
    rotation_covariances: FloatArray


def compute_uncertainty(estimate: Estimate, belief: Belief | None = None) -> Uncertainty:
    """Return the marginal covariances of the poses and points.

    Args:
        estimate: Supplies the variables and their values.
        belief: A belief about all of its variables. By default the estimate's own is used, and only the anchored
            variables are returned. A variable with a free direction is never returned.
    """
    is_included = estimate.kinds != VariableKind.OTHER
    if belief is None:
        belief = estimate.belief
        is_included &= estimate.anchored_mask
    indices = np.flatnonzero(is_included & ~belief.free_mask)
    marginals = belief.marginals()
    body_covariances = np.zeros((len(indices), 6, 6))
    for kind, axes in _TANGENT_AXES.items():
        rows = np.flatnonzero(estimate.kinds[indices] == kind)
        if rows.size:
            blocks = [marginals[key] for key in estimate.keys[indices[rows]].tolist()]
            body_covariances[rows[:, None, None], axes[:, None], axes] = blocks
    world_R_body = compute_rotation_matrices(estimate.values[indices])
    body_R_world = world_R_body.transpose(0, 2, 1)
    return Uncertainty(
        indices,
        world_R_body @ body_covariances[:, :3, :3] @ body_R_world,
        world_R_body @ body_covariances[:, 3:, 3:] @ body_R_world,
    )


def compute_major_axis_sigmas(covariances: FloatArray) -> FloatArray:
    """Return the standard deviation along the major axis of each of `covariances`, of shape (count, dim, dim)."""
    return np.sqrt(np.linalg.eigvalsh(covariances)[:, -1].clip(0))
