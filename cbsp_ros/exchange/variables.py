"""The kind and the geometric value of each variable."""

from enum import IntEnum
from typing import NamedTuple

import gtsam
import numpy as np
from numpy.typing import NDArray

from cbsp_ros.belief.keys import KeyIndex, has_symbol
from cbsp_ros.belief.linearization import VariableLayout
from cbsp_ros.exchange.geometry import IDENTITY_POSE, extract_planar_poses, extract_spatial_poses
from cbsp_ros.linalg.arrays import FloatArray


class VariableKind(IntEnum):
    """The type of a variable, as in the message `FactorGraphEstimate`."""

    OTHER = 0
    POSE2 = 1
    POSE3 = 2
    POINT2 = 3
    POINT3 = 4


class VariableTable(NamedTuple):
    """The contents of a `gtsam.Values` as arrays.

    Attributes:
        key_index: Maps a key to its row.
        kinds: `VariableKind` values, of shape (variable_count,).
        values: Poses, of shape (variable_count, 7). A point has the identity rotation, and `OTHER` the identity pose.
    """

    key_index: KeyIndex
    kinds: NDArray[np.uint8]
    values: FloatArray

    @classmethod
    def from_values(cls, values: gtsam.Values, layout: VariableLayout) -> "VariableTable":
        """Read `values`, whose keys and dimensions are `layout`."""
        key_index, dims = layout
        kinds = np.zeros(len(dims), np.uint8)
        pose_groups = []
        for kind, dim, extract_poses, filter_values in (
            (VariableKind.POSE2, 3, extract_planar_poses, gtsam.utilities.allPose2s),
            (VariableKind.POSE3, 6, extract_spatial_poses, gtsam.utilities.allPose3s),
        ):
            indices = np.flatnonzero(dims == dim)
            if not indices.size or not len(poses := extract_poses(values)):
                continue
            if len(poses) != len(indices):  # other types have this dimension too
                indices = key_index.get_indices(filter_values(values).keys())
            kinds[indices] = kind
            if len(indices) == len(dims):
                return cls(key_index, kinds, poses)
            pose_groups.append((indices, poses))
        rows = IDENTITY_POSE[None].repeat(len(dims), axis=0)
        for indices, poses in pose_groups:
            rows[indices] = poses

        # A point and a vector have the same type in GTSAM. By convention, the symbol character v marks a velocity.
        keys = key_index.keys
        is_velocity = has_symbol(keys, "v")
        indices = np.flatnonzero((kinds == VariableKind.OTHER) & (dims >= 2) & (dims <= 3) & ~is_velocity)
        for index, key, dim in zip(indices.tolist(), keys[indices].tolist(), dims[indices].tolist()):
            try:
                rows[index, :dim] = values.atPoint2(key) if dim == 2 else values.atPoint3(key)
            except RuntimeError:  # a rotation, a direction or a calibration
                continue
            kinds[index] = VariableKind.POINT2 if dim == 2 else VariableKind.POINT3
        return cls(key_index, kinds, rows)
