"""Detect reflective poles in a lidar scan."""

import numpy as np

from cbsp_ros.linalg.arrays import FloatArray

MAX_CLUSTER_RADIUS = 1.5
"""Pole radii from a cluster's centroid beyond which a return shows that the cluster is not a pole."""


def find_poles(angles: FloatArray, ranges: FloatArray, radius: float) -> tuple[FloatArray, FloatArray]:
    """Return the bearing in radians and the range in metres of each pole's axis.

    Clusters of one return, and clusters too wide to be a pole, are ignored.

    Args:
        angles: (n,) radians of the high-intensity returns, in beam order.
        ranges: (n,) their ranges in metres.
        radius: A pole's radius in metres.
    """
    points = ranges * np.exp(1j * angles)
    cluster_starts = np.flatnonzero(np.abs(points - np.roll(points, 1)) > 2 * radius)
    shift = cluster_starts[0] if len(cluster_starts) else 0  # so that a pole across the scan's wrap-around stays whole
    centers = []
    for cluster in np.split(np.roll(points, -shift), cluster_starts[1:] - shift):
        if len(cluster) > 1 and np.abs(cluster - cluster.mean()).max() < MAX_CLUSTER_RADIUS * radius:
            centroid = cluster.mean()  # of the visible half circle, which is π/4 radii nearer than the axis
            centers.append(centroid + np.pi / 4 * radius * np.exp(1j * np.angle(centroid)))
    center_array = np.array(centers, complex)
    return np.angle(center_array), np.abs(center_array)
