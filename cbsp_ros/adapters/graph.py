"""The intermediate graph that every adapter builds and `convert_to_estimate` linearises."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from cbsp_ros.linalg.arrays import BoolArray, FloatArray

PLANAR_AXIS_MASK = np.array([True, True, False, False, False, True])
"""The axes of a planar pose among x y z rx ry rz."""

_SYMBOL_INDEX_BITS = 56


class LinkKind(IntEnum):
    """What a link measures, which defines the axes of its noise."""

    RELATIVE_POSE = 0  # the target relative to the source: x y z rx ry rz in the measured target's frame
    POSE_PRIOR = 1  # the source: x y z rx ry rz in its measured frame
    MAP_FRAME_PRIOR = 2  # the source along the map's axes: x y z for a GPS fix, rx ry for gravity
    BEARING_RANGE = 3  # a point from the source: the bearing (one axis if planar, else two), then the range


class Links(NamedTuple):
    """Measurements, one a row. A unary measurement has the same source and target.

    Attributes:
        kinds: `LinkKind` values, of shape (link_count,).
        sources: Keys, of shape (link_count,); variable indices once the conversion has resolved them.
        targets: As `sources`.
        measured_poses: Shape (link_count, 7).
        noise: Covariances or information matrices, of shape (link_count, 6, 6); whiteners once the conversion has
            factorised them.
        axis_masks: The measured axes, of shape (link_count, 6). The noise of the others is ignored.
    """

    kinds: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    measured_poses: FloatArray
    noise: FloatArray
    axis_masks: BoolArray

    def take_rows(self, rows: BoolArray | slice) -> "Links":
        """Return the links that a mask or a slice selects."""
        if isinstance(rows, np.ndarray) and rows.all():
            return self
        return Links._make(column[rows] for column in self)


@dataclass(frozen=True)
class SlamGraph:
    """A SLAM system's own poses and links.

    Attributes:
        keys: GTSAM keys, of shape (variable_count,).
        poses: Values in the frame `frame_id`, of shape (variable_count, 7).
        is_point: Whether each variable is a point, of shape (variable_count,).
        links: The measurements.
        noise_is_information: Whether `links.noise` holds information matrices, not covariances.
        is_planar: Whether poses are read as x, y and yaw.
        current_key: The key of the robot's pose.
        frame_id: Empty if no message has named a frame.
        warnings: One sentence for each assumption that the adapter made.
    """

    keys: np.ndarray
    poses: FloatArray
    is_point: BoolArray
    links: Links
    noise_is_information: bool
    is_planar: bool
    current_key: int
    frame_id: str
    warnings: list[str] = field(default_factory=list)


def build_pose_axis_masks(count: int, is_planar: bool) -> BoolArray:
    """Return `count` copies of the mask of a pose's axes among x y z rx ry rz, of shape (count, 6)."""
    return np.tile(PLANAR_AXIS_MASK | (not is_planar), (count, 1))


def build_symbol_keys(character_codes: np.ndarray | int, indices: np.ndarray) -> np.ndarray:
    """Return `gtsam.symbol(chr(character_code), index)` elementwise."""
    high_bits = np.asarray(character_codes).astype(np.uint64) << np.uint64(_SYMBOL_INDEX_BITS)
    return high_bits | (indices.astype(np.uint64) & np.uint64(2**_SYMBOL_INDEX_BITS - 1))
