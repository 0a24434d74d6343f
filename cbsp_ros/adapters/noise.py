"""Validation and factorisation of the links' covariances or information matrices."""

import numpy as np

from cbsp_ros.linalg.arrays import BoolArray, FloatArray

SYMMETRY_TOLERANCE = 1e-3
"""Largest difference between mirrored correlations; it allows for a matrix inverted in single precision."""
MIN_PIVOT = 1e-15
"""Smallest Cholesky pivot of a correlation matrix that counts as positive."""


def compute_whiteners(noise: FloatArray, axis_masks: BoolArray, is_information: bool) -> tuple[FloatArray, BoolArray]:
    """Return the matrices W for which WᵀW is the information on the measured axes.

    The Cholesky factorisation is vectorised here because NumPy's rejects a whole stack for one invalid matrix.

    Args:
        noise: Covariances or information matrices, of shape (link_count, 6, 6).
        axis_masks: The measured axes, of shape (link_count, 6).
        is_information: Whether `noise` holds information matrices.

    Returns:
        W, of shape (link_count, 6, 6), and whether each matrix is symmetric and positive definite. W is meaningless
        where it is not.
    """
    is_measured = axis_masks[:, :, None] & axis_masks[:, None, :]
    matrices = np.where(is_measured, noise, np.eye(6)).transpose(1, 2, 0).copy()  # row, column, link
    lower = np.zeros_like(matrices)
    with np.errstate(all="ignore"):
        scales = np.sqrt(np.einsum("iim->im", matrices))
        matrices /= scales[:, None] * scales
        is_valid = (np.abs(matrices - matrices.swapaxes(0, 1)) < SYMMETRY_TOLERANCE).all(axis=(0, 1))
        for j in range(6):
            column = matrices[j:, j] - (lower[j:, :j] * lower[j, :j]).sum(axis=1)
            is_valid &= column[0] > MIN_PIVOT
            lower[j:, j] = column / np.sqrt(column[0])
        lower *= scales[:, None]
        if is_information:
            return lower.transpose(2, 1, 0), is_valid
        inverse = np.zeros_like(lower)
        for j in range(6):
            inverse[j] = (np.eye(6)[j, :, None] - (lower[j, :j, None] * inverse[:j]).sum(axis=0)) / lower[j, j]
    return inverse.transpose(2, 0, 1), is_valid


def build_pose_diagonal(translation_entry: float, rotation_entry: float) -> FloatArray:
    """Return the 6 by 6 diagonal matrix over x y z rx ry rz with these two entries."""
    return np.diag(np.repeat([translation_entry, rotation_entry], 3))
