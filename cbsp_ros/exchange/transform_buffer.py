"""The newest transforms of a TF tree, without ROS."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from cbsp_ros.exchange.geometry import IDENTITY_POSE, QUATERNION_TOLERANCE, compose_poses, invert_poses, normalize_poses
from cbsp_ros.linalg.arrays import FloatArray


class _Link(NamedTuple):
    parent_frame: str
    parent_T_child: Sequence[float]
    stamp: int
    update_time: float


class Transform(NamedTuple):
    """The result of a lookup.

    Attributes:
        pose: target_T_source as x y z qx qy qz qw.
        update_time: When the least recently updated link of the chain last advanced; infinite if all are static.
        oldest_link: That link as text, such as "'map' to 'odom'".
    """

    pose: FloatArray
    update_time: float
    oldest_link: str

    def check_age(self, timeout: float, now: float) -> str:
        """Return an error if a link has not advanced for `timeout` seconds, or else "". A timeout of 0 is infinite."""
        if 0 < timeout < now - self.update_time:
            return f"the transform from {self.oldest_link} has not been updated for {timeout:g} s (tf_timeout)"
        return ""


class TransformBuffer:
    """Stores the newest transform to each frame from its parent, and chains and inverts them on demand."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}  # by child frame

    def add_transform(
        self, parent_frame: str, child_frame: str, parent_T_child: Sequence[float], stamp: int, now: float
    ) -> None:
        """Store a transform, or ignore it if it is not finite or its quaternion is not of unit length.

        A repeated stamp is not an update, because a SLAM system that has hung can keep publishing its last transform.

        Args:
            parent_frame: The header's `frame_id`.
            child_frame: The `child_frame_id`.
            parent_T_child: x y z qx qy qz qw.
            stamp: The header's stamp in nanoseconds; 0 if the publisher sets none.
            now: Monotonic time in seconds; infinite for a static transform.
        """
        is_unit = abs(math.hypot(*parent_T_child[3:]) - 1) < QUATERNION_TOLERANCE / 2
        if not (is_unit and math.isfinite(sum(parent_T_child))):
            return
        child_frame = child_frame.removeprefix("/")
        previous = self._links.get(child_frame)
        is_repeated = previous is not None and stamp and stamp == previous.stamp and math.isfinite(now)
        update_time = previous.update_time if previous and is_repeated else now
        self._links[child_frame] = _Link(parent_frame.removeprefix("/"), parent_T_child, stamp, update_time)

    def lookup_transform(self, target_frame: str, source_frame: str) -> Transform | None:
        """Return the newest target_T_source, or None if the frames are not connected."""
        target_chain = self._list_ancestors(target_frame)
        source_chain = self._list_ancestors(source_frame)
        ancestor = next((frame for frame in source_chain if frame in target_chain), None)
        if ancestor is None:
            return None
        target_chain = target_chain[: target_chain.index(ancestor)]
        source_chain = source_chain[: source_chain.index(ancestor)]
        if not (target_chain or source_chain):
            return Transform(IDENTITY_POSE, math.inf, "")
        poses = [invert_poses(self._get_pose(frame)[None])[0] for frame in target_chain]
        poses += [self._get_pose(frame) for frame in reversed(source_chain)]
        oldest_frame = min(target_chain + source_chain, key=lambda frame: self._links[frame].update_time)
        oldest = self._links[oldest_frame]
        return Transform(
            reduce(compose_poses, poses), oldest.update_time, f"{oldest.parent_frame!r} to {oldest_frame!r}"
        )

    def _list_ancestors(self, frame: str) -> list[str]:
        """Return `frame`, its parent, and so on up to the root, or up to a cycle."""
        chain = [frame.removeprefix("/")]
        while (link := self._links.get(chain[-1])) and link.parent_frame not in chain:
            chain.append(link.parent_frame)
        return chain

    def _get_pose(self, child_frame: str) -> FloatArray:
        return normalize_poses(np.array(self._links[child_frame].parent_T_child))
