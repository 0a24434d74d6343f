"""Errors of an estimated trajectory, measured against the true one."""

import math

import numpy as np

from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.map_error import compute_cell_weights


def compute_aligned_error(positions: FloatArray, true_positions: FloatArray) -> float:
    """Return the realised map error in metres: the weighted RMS error of `positions` (n, 2) after rigid alignment."""
    weights = compute_cell_weights(true_positions)
    weights /= weights.sum()
    source, target = ((points - weights @ points) @ (1, 1j) for points in (positions, true_positions))
    rotation = np.exp(1j * np.angle(weights @ (target * source.conj())))
    return math.sqrt(weights @ np.abs(rotation * source - target) ** 2)
