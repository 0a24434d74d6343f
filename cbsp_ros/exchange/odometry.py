"""The odometry noise model, shared by prediction, estimation and simulation."""

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.exchange.geometry import PLANAR_TANGENT, compute_adjoints
from cbsp_ros.linalg.arrays import FloatArray

MIN_PREDICTED_DISTANCE = 1e-3
"""Metres. A shorter predicted step has the noise of this one, so that a turn in place is not a hard constraint."""


def compute_odometry_sigmas(
    distance: ArrayLike,
    angle: ArrayLike,
    position_sigma: float | FloatArray,
    heading_sigma: float | FloatArray,
    turn_sigma: float | FloatArray,
    is_planar: bool = True,
) -> FloatArray:
    """Return the standard deviations of odometry steps, whose variances grow linearly with the motion.

    σ_position = position_sigma √distance, and σ_heading = √(heading_sigma² distance + turn_sigma² angle).

    Args:
        distance: Metres driven, at least 0; a scalar or of shape (step_count,).
        angle: Radians turned, at least 0, of the same shape.
        position_sigma: Metres of position noise after one metre.
        heading_sigma: Radians of heading noise after one metre.
        turn_sigma: Radians of heading noise after one radian turned.
        is_planar: Whether to return x y yaw, or x y z rx ry rz.

    Returns:
        Metres and radians, in a last axis of length 3 or 6. A step without motion has zero noise.
    """
    distance = np.asarray(distance)
    position = position_sigma * np.sqrt(distance)
    heading = np.sqrt(heading_sigma**2 * distance + turn_sigma**2 * np.asarray(angle))
    return np.array([position, position, heading] if is_planar else [position] * 3 + [heading] * 3).T


def transport_covariance(sigmas: FloatArray, target_T_source: FloatArray) -> FloatArray:
    """Return the covariance that noise at a source pose causes at a target pose, through the lever arm between them.

    Args:
        sigmas: The noise in the source's frame, of shape (..., 3) for x y yaw, or (..., 6) with translation first.
        target_T_source: Poses of shape (..., 7).

    Returns:
        Covariances in the target's frame, of shape (..., 3, 3) or (..., 6, 6).
    """
    adjoints = compute_adjoints(target_T_source)
    if sigmas.shape[-1] == len(PLANAR_TANGENT):
        adjoints = adjoints[..., PLANAR_TANGENT[:, None], PLANAR_TANGENT]
    factors = adjoints * sigmas[..., None, :]
    return factors @ np.swapaxes(factors, -1, -2)
