"""The colours, sizes and stacking order of the markers.

Sizes are in display units of 1% of the map's extent, so that a room and a park are equally legible.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.ros.visualization.markers import Marker, MarkerType

GRAPH_COLOR = (0.75, 0.78, 0.82, 0.8)
LANDMARK_COLOR = (1.0, 1.0, 1.0, 1.0)
ROBOT_COLOR = (1.0, 0.3, 0.3, 1.0)
COVARIANCE_COLOR = (0.35, 0.8, 1.0, 0.9)
SELECTED_COLOR = (0.2, 1.0, 0.35, 1.0)
CLOSURE_COLOR = (0.65, 1.0, 0.7, 0.7)
TOUR_COLOR = (0.3, 0.95, 0.85, 0.8)
BOUNDARY_COLOR = (1.0, 0.7, 0.2, 0.8)
REJECTED_COLOR = (0.5, 0.5, 0.5, 0.5)
TEXT_COLOR = (1.0, 1.0, 1.0, 1.0)
WARNING_COLOR = (1.0, 0.7, 0.2, 1.0)
GAIN_COLORMAP = np.array([(0.62, 0.58, 1.0, 1.0), (1.0, 0.4, 0.75, 1.0), (1.0, 0.55, 0.2, 1.0), (1.0, 0.95, 0.2, 1.0)])

SMALL_TEXT_HEIGHT = 2.8
LARGE_TEXT_HEIGHT = 3.2
UNITS_PER_MAP = 100

_MIN_MAP_EXTENT = 12.0  # metres
_LAYER_SPACING = 0.2
_LEGEND_MARGIN = 12


class Layer(IntEnum):
    """The stacking order on a planar map; a higher layer covers a lower one."""

    GRAPH = 1
    COVARIANCE = 2
    CANDIDATES = 3  # up to 4, by gain
    CLOSURES = 5
    SELECTED = 6
    TEXT = 8
    ROBOT = 12


class MapLayout:
    """The extent of an estimate, from which the sizes and positions of its markers follow.

    Attributes:
        positions: Each variable's position in metres, of shape (variable_count, 3).
        has_position: Whether each variable is a pose or a point.
        is_point: Whether each variable is a point.
        min_corner: The lower corner of the bounding box, of shape (3,).
        max_corner: Its upper corner.
        unit: The length of a display unit in metres.
    """

    def __init__(self, estimate: Estimate) -> None:
        self.positions = estimate.values[:, :3]
        self.has_position = estimate.kinds != VariableKind.OTHER
        self.is_point = estimate.kinds >= VariableKind.POINT2
        valid_positions = self.positions[self.has_position] if self.has_position.any() else np.zeros((1, 3))
        self.min_corner = valid_positions.min(axis=0)
        self.max_corner = valid_positions.max(axis=0)
        self.unit = max(float((self.max_corner - self.min_corner).max()), _MIN_MAP_EXTENT) / UNITS_PER_MAP
        self._is_planar = estimate.is_planar

    @property
    def center_x(self) -> float:
        """The x coordinate of the bounding box's centre in metres."""
        return float(self.min_corner[0] + self.max_corner[0]) / 2

    def compute_layer_offset(self, layer: float) -> FloatArray:
        """Return the translation in metres that stacks `layer` on a planar map; zero for a spatial one."""
        return np.array([0.0, 0.0, _LAYER_SPACING * layer * self.unit * self._is_planar])

    def compute_legend_position(self, x: float, y: float) -> FloatArray:
        """Convert display units from the centre of the legend, which is below the map, to a position in metres."""
        return np.array([self.center_x, *self.min_corner[1:]]) + self.unit * np.array([x, y - _LEGEND_MARGIN, 0])

    def create_text(
        self, namespace: str, text: str, position: ArrayLike, color: ArrayLike, height: float = SMALL_TEXT_HEIGHT
    ) -> Marker:
        """Return a text marker at `position` in metres, with a `height` in display units."""
        position = np.add(position, self.compute_layer_offset(Layer.TEXT))
        return Marker(namespace, MarkerType.TEXT_VIEW_FACING, color, height * self.unit, position=position, text=text)

    def create_lines(self, namespace: str, points: FloatArray, color: ArrayLike, width: float, layer: float) -> Marker:
        """Return a line list of the segments between pairs of `points`, with a `width` in display units."""
        offset = self.compute_layer_offset(layer)
        return Marker(namespace, MarkerType.LINE_LIST, color, width * self.unit, points, offset)

    def create_sphere(
        self, namespace: str, position: FloatArray, color: ArrayLike, diameter: float, layer: float
    ) -> Marker:
        """Return a sphere at `position` in metres, with a `diameter` in display units."""
        position = position + self.compute_layer_offset(layer)
        return Marker(namespace, MarkerType.SPHERE, color, diameter * self.unit, position=position)


def interpolate_gain_colors(fractions: FloatArray) -> FloatArray:
    """Map `fractions` from 0 to 1, of shape (n,), to RGBA colours of shape (n, 4)."""
    stops = np.linspace(0, 1, len(GAIN_COLORMAP))
    return np.stack([np.interp(fractions, stops, channel) for channel in GAIN_COLORMAP.T], axis=-1)


def convert_to_segments(polylines: FloatArray) -> FloatArray:
    """Convert polylines of shape (..., point_count, 3) to the point pairs of a line list, of shape (n, 3)."""
    return np.stack([polylines[..., :-1, :], polylines[..., 1:, :]], axis=-2).reshape(-1, 3)
