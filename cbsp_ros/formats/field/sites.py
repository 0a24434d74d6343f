"""Site coordinates, and their covariance under a stationary kernel."""

import math
from typing import NamedTuple

import numpy as np

from cbsp_ros import limits
from cbsp_ros.errors import InvalidInput

EARTH_RADIUS_KM = 6371.0
KERNELS = {
    "matern32": lambda r: (1 + math.sqrt(3) * r) * np.exp(-math.sqrt(3) * r),
    "matern52": lambda r: (1 + math.sqrt(5) * r + 5 / 3 * r**2) * np.exp(-math.sqrt(5) * r),
    "exponential": lambda r: np.exp(-r),
    "gaussian": lambda r: np.exp(-(r**2) / 2),
}
"""Correlation at a distance of r length scales."""
_MAX_LENGTH_SCALE = 1e30
_MAX_VARIANCE = 1e100
_CHUNK_ROW_COUNT = 256
"""Rows of the covariance that are evaluated at a time, to limit the size of temporary arrays."""


class Sites(NamedTuple):
    """The coordinates of a field's sites.

    Attributes:
        positions: x, y and z, of shape (site_count, 1 to 3); or longitude and latitude in degrees.
        is_geographic: Whether `positions` are longitude and latitude.
    """

    positions: np.ndarray
    is_geographic: bool = False

    def compute_covariance(self, kernel: str, length_scale: float, variance: float = 1.0) -> np.ndarray:
        """Return the (site_count, site_count) covariance.

        Args:
            kernel: A key of `KERNELS`.
            length_scale: In the unit of `positions`, or in kilometres for geographic sites.
            variance: The variance of every site.
        """
        from scipy.spatial.distance import cdist  # slow to import

        if kernel not in KERNELS:
            raise InvalidInput(f"kernel must be one of {', '.join(KERNELS)}, got {kernel!r}")
        if not 1 / _MAX_LENGTH_SCALE < length_scale < _MAX_LENGTH_SCALE:
            raise InvalidInput(f"length_scale must be a positive, finite number, got {length_scale}")
        if not 1 / _MAX_VARIANCE < variance < _MAX_VARIANCE:
            raise InvalidInput(f"variance must be a positive, finite number, got {variance}")
        limits.check_limit("sites in a dense field", len(self.positions), limits.MAX_DENSE_STATES)
        points = self.positions
        if self.is_geographic:  # chordal distance keeps every kernel positive definite
            lon, lat = np.radians(points.T)
            points = EARTH_RADIUS_KM * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        matrix = cdist(points / length_scale, points / length_scale)
        for rows in np.array_split(matrix, len(matrix) // _CHUNK_ROW_COUNT + 1):
            rows[:] = variance * KERNELS[kernel](rows)
        return matrix
