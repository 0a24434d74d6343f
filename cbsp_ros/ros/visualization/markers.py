"""An rviz marker whose points and colours are arrays."""

from dataclasses import dataclass
from enum import IntEnum

from numpy.typing import ArrayLike


class MarkerType(IntEnum):
    """The supported values of `type` in visualization_msgs/Marker."""

    SPHERE = 2
    LINE_LIST = 5
    SPHERE_LIST = 7
    TEXT_VIEW_FACING = 9


@dataclass(frozen=True)
class Marker:
    """One marker, in the estimate's frame.

    Attributes:
        namespace: The rviz namespace.
        type: The shape.
        color: RGBA from 0 to 1, of shape (4,), or (point_count, 4) for one colour a point.
        scale: The line width, diameter or text height in metres; for an ellipsoid, its three diameters.
        points: The points of a list type relative to the marker's pose, of shape (point_count, 3).
        position: x y z in metres.
        orientation: qx qy qz qw.
        text: The text of a TEXT_VIEW_FACING marker.
    """

    namespace: str
    type: MarkerType
    color: ArrayLike
    scale: ArrayLike
    points: ArrayLike = ()
    position: ArrayLike = (0.0, 0.0, 0.0)
    orientation: ArrayLike = (0.0, 0.0, 0.0, 1.0)
    text: str = ""
