"""Draw the 95% confidence regions of positions."""

from typing import NamedTuple

import numpy as np

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import compute_rotation_matrices
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.ros.visualization.markers import Marker, MarkerType
from cbsp_ros.ros.visualization.style import COVARIANCE_COLOR, UNITS_PER_MAP, Layer, MapLayout, convert_to_segments

_KINDS_BY_DIMENSION = {2: (VariableKind.POSE2, VariableKind.POINT2), 3: (VariableKind.POSE3, VariableKind.POINT3)}
_MAHALANOBIS_RADIUS_95 = {2: 2.448, 3: 2.795}  # by dimension
_POSE_CELL_SIZE = UNITS_PER_MAP / 12  # display units; one region is drawn in each cell
_LANDMARK_CELL_SIZE = 2
_MAX_REGION_COUNT = 200  # for poses, and again for landmarks
_MAX_MEDIAN_RADIUS = 10  # display units; larger regions would hide the map
_MIN_VARIANCE = 1e-8  # m²
_ELLIPSE_SEGMENT_COUNT = 24
_ELLIPSOID_ALPHA = 0.3


class _Regions(NamedTuple):
    """Ellipses or ellipsoids in the estimate's frame, in metres."""

    centers: FloatArray  # (n, 3)
    axes: FloatArray  # (n, 3, dimension): unit vectors as columns
    radii: FloatArray  # (n, dimension), ascending


def draw_covariances(estimate: Estimate, layout: MapLayout) -> list[Marker]:
    """Return the 95% regions of the robot's position, and of a sample of the poses and landmarks connected to it.

    Raises:
        CbspError: The estimate has no covariance, for example because it has no anchor.
    """
    connected = np.flatnonzero(layout.has_position & estimate.has_covariance)
    connected = np.append(connected[connected == estimate.current_index], connected)  # the robot is always sampled
    pose_indices = _sample_by_cell(layout, connected[~layout.is_point[connected]], _POSE_CELL_SIZE)
    landmark_indices = _sample_by_cell(layout, connected[layout.is_point[connected]], _LANDMARK_CELL_SIZE)
    indices = np.append(pose_indices, landmark_indices)
    ellipses, ellipsoids = _compute_regions(estimate, indices)

    major_radii = np.concatenate([ellipses.radii[:, -1], ellipsoids.radii[:, -1]])
    median_radius = np.median(major_radii) if len(indices) else 0.0
    shrink_factor = 10 ** np.ceil(np.log10(max(median_radius / (_MAX_MEDIAN_RADIUS * layout.unit), 1)))
    markers = [_draw_ellipses(ellipses, shrink_factor, layout), *_draw_ellipsoids(ellipsoids, shrink_factor)]
    if shrink_factor > 1:
        note = f"95% regions are drawn {shrink_factor:g} times too small"
        markers.append(layout.create_text("covariance", note, layout.compute_legend_position(0, -9), COVARIANCE_COLOR))
    return markers


def _sample_by_cell(layout: MapLayout, indices: IntArray, cell_size: float) -> IntArray:
    """Return the first of `indices` in each cell of a grid, thinned evenly to `_MAX_REGION_COUNT`."""
    cells = (layout.positions[indices] - layout.min_corner) // (cell_size * layout.unit)
    cell_ids = cells @ (1, 1e4, 1e8)
    sampled = indices[np.sort(np.unique(cell_ids, return_index=True)[1])]
    return sampled[:: 1 + len(sampled) // (_MAX_REGION_COUNT + 1)]


def _compute_regions(estimate: Estimate, indices: IntArray) -> list[_Regions]:
    """Return the regions of the planar and of the spatial variables among `indices`."""
    marginals = estimate.belief.marginals()
    regions = []
    for dimension, kinds in _KINDS_BY_DIMENSION.items():
        selected = indices[np.isin(estimate.kinds[indices], kinds)]
        covariances = [marginals[key] for key in estimate.keys[selected].tolist()]
        # A Pose3 has its rotation first; every other kind has its position first.
        blocks = [block[3:, 3:] if len(block) == 6 else block[:dimension, :dimension] for block in covariances]
        variances, body_axes = np.linalg.eigh(np.reshape(blocks, (-1, dimension, dimension)))
        axes = compute_rotation_matrices(estimate.values[selected])[:, :, :dimension] @ body_axes
        radii = _MAHALANOBIS_RADIUS_95[dimension] * np.sqrt(variances.clip(_MIN_VARIANCE))
        regions.append(_Regions(estimate.values[selected, :3], axes, radii))
    return regions


def _draw_ellipses(regions: _Regions, shrink_factor: float, layout: MapLayout) -> Marker:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_SEGMENT_COUNT + 1)
    unit_circle = np.array([np.cos(angles), np.sin(angles)])
    offsets = np.einsum("nij,nj,jk->nki", regions.axes, regions.radii / shrink_factor, unit_circle)
    segments = convert_to_segments(regions.centers[:, None] + offsets)
    return layout.create_lines("covariance", segments, COVARIANCE_COLOR, width=0.2, layer=Layer.COVARIANCE)


def _draw_ellipsoids(regions: _Regions, shrink_factor: float) -> list[Marker]:
    if not len(regions.centers):
        return []
    from scipy.spatial.transform import Rotation  # lazy: it is slow to import

    color = (*COVARIANCE_COLOR[:3], _ELLIPSOID_ALPHA)
    right_handed_axes = regions.axes * np.linalg.det(regions.axes)[:, None, None]
    quaternions = Rotation.from_matrix(right_handed_axes).as_quat()
    return [
        Marker("covariance", MarkerType.SPHERE, color, 2 * radii, position=center, orientation=quaternion)
        for radii, center, quaternion in zip(regions.radii / shrink_factor, regions.centers, quaternions)
    ]
