"""The state of a mission, which its executor updates, and the status that the planner reports."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import compose_poses, invert_poses, normalize_poses
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray

MAX_GOAL_FAILURES = 3
"""Failures within `shun_radius` of a goal after which it is abandoned."""


class Phase(IntEnum):
    """What the robot is doing."""

    EXPLORING = 0
    RECOVERING = 1
    REFINING = 2
    RETURNING = 3
    FINISHED = 4


class Ending(IntEnum):
    """How a mission ends. It is `DONE` only if nothing is left to explore and any target is met."""

    NONE = 0
    DONE = 1
    BUDGET_SPENT = 2
    TARGET_UNREACHABLE = 3
    AREA_UNREACHABLE = 4
    HOME_UNREACHABLE = 5
    STOPPED = 6


@dataclass(frozen=True)
class MissionStatus:
    """The progress of a mission at one decision.

    Attributes:
        phase: `RECOVERING` with no goal selected means that the planner is waiting, for the `reason` given.
        ending: `NONE` before the phase `RETURNING`.
        reason: What is left and why, or "".
        map_error: The expected map error in metres; NaN if it is unknown.
        distance: Metres driven.
        area: Square metres of known free space inside the boundary.
        target_map_error: The target in metres, or 0.
    """

    phase: Phase
    ending: Ending = Ending.NONE
    reason: str = ""
    map_error: float = math.nan
    distance: float = 0.0
    area: float = 0.0
    target_map_error: float = 0.0


@dataclass(frozen=True, eq=False)
class MissionState:
    """What has happened since a mission began. Each `record_...` method returns a new state.

    Attributes:
        home_key: The key frame at which the mission began; None for the robot's first pose.
        key_frame_T_home: The base's start pose in that key frame, so that home moves with the map's corrections; None
            if the base was at the key frame.
        distance: Metres driven.
        reached_goals: The x and y of each goal that was reached, in the estimate's frame.
        failed_goals: The same for each failure to reach a goal.
        unreachable_target: The `target_map_error` that was found to be unreachable, or 0.
    """

    home_key: int | None = None
    key_frame_T_home: FloatArray | None = None
    distance: float = 0.0
    reached_goals: tuple[tuple[float, float], ...] = ()
    failed_goals: tuple[tuple[float, float], ...] = ()
    unreachable_target: float = 0.0

    @classmethod
    def start(cls, estimate: Estimate, robot_pose: FloatArray | None = None) -> Self:
        """Return the state of a mission whose home is `robot_pose` (7,), by default the current key frame."""
        if robot_pose is None:
            return cls(estimate.current_key)
        key_frame_T_map = invert_poses(normalize_poses(estimate.values[[estimate.current_index]]))[0]
        return cls(estimate.current_key, compose_poses(key_frame_T_map, robot_pose))

    def record_motion(self, distance: float) -> Self:
        """Add `distance` metres, as measured by odometry."""
        if not 0 <= distance < math.inf:
            raise InvalidInput(f"distance must be finite and at least 0, got {distance}")
        return replace(self, distance=self.distance + distance)

    def record_arrival(self, position: ArrayLike) -> Self:
        """Add a goal that was reached, x and y first. Any frontier that remains there has no value."""
        return replace(self, reached_goals=(*self.reached_goals, _get_xy(position)))

    def record_failure(self, position: ArrayLike) -> Self:
        """Add a goal that could not be reached, x and y first."""
        return replace(self, failed_goals=(*self.failed_goals, _get_xy(position)))

    def record_status(self, status: MissionStatus) -> Self:
        """Remember that a target is unreachable, so that the robot does not turn back to it on its way home.

        That is forgotten if there is more to explore, since a new part of the map may make it reachable.
        """
        if status.phase == Phase.EXPLORING and self.unreachable_target:
            return replace(self, unreachable_target=0.0)
        is_unreachable = status.ending == Ending.TARGET_UNREACHABLE
        return replace(self, unreachable_target=status.target_map_error) if is_unreachable else self

    @cached_property
    def reached_positions(self) -> FloatArray:
        """`reached_goals` with the shape (n, 2)."""
        return np.array(self.reached_goals).reshape(-1, 2)

    @cached_property
    def failed_positions(self) -> FloatArray:
        """`failed_goals` with the shape (n, 2)."""
        return np.array(self.failed_goals).reshape(-1, 2)

    def is_abandoned(self, points: FloatArray, radius: float) -> BoolArray:
        """Return whether `MAX_GOAL_FAILURES` goals have failed within `radius` of each of `points` (n, 2 or more)."""
        return count_nearby(points, self.failed_positions, radius) >= MAX_GOAL_FAILURES


def count_nearby(points: FloatArray, positions: FloatArray, radius: float) -> IntArray:
    """Return the number of `positions` (m, 2) within `radius` metres of each of `points` (n, 2 or more)."""
    squared_distances = (points[:, :1] - positions[:, 0]) ** 2 + (points[:, 1:2] - positions[:, 1]) ** 2
    return np.count_nonzero(squared_distances <= radius * radius, axis=1)


def _get_xy(position: ArrayLike) -> tuple[float, float]:
    x, y = np.asarray(position, float)[:2].tolist()
    return x, y
