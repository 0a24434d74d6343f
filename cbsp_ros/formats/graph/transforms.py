"""Batches of rotation matrices and homogeneous transforms. d is the spatial dimension, 2 or 3."""

import numpy as np


def create_identity_transforms(count: int, dimension: int) -> np.ndarray:
    """Return identity transforms of shape (count, d+1, d+1)."""
    return np.tile(np.eye(dimension + 1), (count, 1, 1))


def invert_transforms(transforms: np.ndarray) -> np.ndarray:
    """Invert rigid transforms of shape (..., d+1, d+1)."""
    inverses = transforms.copy()
    inverses[..., :-1, :-1] = np.swapaxes(transforms[..., :-1, :-1], -1, -2)
    inverses[..., :-1, -1:] = -inverses[..., :-1, :-1] @ transforms[..., :-1, -1:]
    return inverses


def compute_adjoints(transforms: np.ndarray) -> np.ndarray:
    """Return the (count, 6, 6) adjoints of (count, 4, 4) transforms, for tangents with rotation first."""
    rotations = transforms[:, :3, :3]
    adjoints = np.zeros((len(transforms), 6, 6))
    adjoints[:, :3, :3] = rotations
    adjoints[:, 3:, 3:] = rotations
    adjoints[:, 3:, :3] = np.cross(transforms[:, :3, 3:], rotations, axis=1)
    return adjoints


def compute_planar_rotations(angles: np.ndarray) -> np.ndarray:
    """Return (count, 2, 2) rotation matrices for (count,) angles in radians."""
    cosines = np.cos(angles)
    sines = np.sin(angles)
    return np.stack([cosines, -sines, sines, cosines], axis=1).reshape(-1, 2, 2)


def project_to_rotations(matrices: np.ndarray) -> np.ndarray:
    """Return the rotation nearest to each of the (..., d, d) matrices in the Frobenius norm."""
    left, _, right = np.linalg.svd(matrices)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right
