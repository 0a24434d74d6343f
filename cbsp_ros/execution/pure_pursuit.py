"""Steer a differential-drive robot along a path by pure pursuit."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.errors import InvalidInput
from cbsp_ros.limits import MAX_PATH_LENGTH, check_limit
from cbsp_ros.linalg.arrays import FloatArray

POINT_SPACING = 0.05
"""Metres between the points into which the path is resampled."""
LOOKAHEAD_DISTANCE = 0.3
"""Metres from the robot to the point that it steers towards."""
SEARCH_WINDOW = 30
"""Points ahead that are searched for the target, so that no part of a self-intersecting path is skipped."""
POSITION_TOLERANCE = 0.15
"""Metres from the path's end within which the robot has arrived."""
YAW_TOLERANCE = 0.25
"""Radians from the final yaw within which the robot is aligned."""
TURN_IN_PLACE_ANGLE = 0.7
"""Radians of heading error from which the forward speed is zero."""
TIME_CONSTANT = 0.4
"""Seconds in which an error would be removed at the commanded rate."""
AVOIDANCE_OFFSETS = 0.15 * np.array([0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6, 7, -7, 8, -8])
"""Radians added to the heading to pass an obstacle, in order of preference."""
_MAX_REPORTED_LENGTH = 1e18  # keeps an infinite length convertible to an integer


class PurePursuit:
    """Tracks the progress along one path, and computes velocity commands.

    Args:
        path: (k, 3) poses as x y yaw. Only the last yaw is used.
        max_speed: In metres per second.
        max_turn_rate: In radians per second.
        robot_radius: In metres.

    Attributes:
        is_blocked: Whether obstacles blocked every heading, as of the last command.
        remaining_distance: Metres left to drive, as of the last command.

    Raises:
        InvalidInput: If `path` is empty, not finite, or longer than `MAX_PATH_LENGTH`.
    """

    def __init__(self, path: FloatArray, max_speed: float, max_turn_rate: float, robot_radius: float) -> None:
        if not (len(path) and np.isfinite(path).all()):
            raise InvalidInput("a path needs at least one pose, and only finite numbers")
        arc_lengths = np.append(0.0, np.hypot(*np.diff(path[:, :2], axis=0).T).cumsum())
        length = arc_lengths[-1]
        check_limit("metres of path", int(min(length, _MAX_REPORTED_LENGTH)), MAX_PATH_LENGTH)
        samples = np.linspace(0.0, length, math.ceil(length / POINT_SPACING) + 1)
        self._points = np.column_stack([np.interp(samples, arc_lengths, path[:, axis]) for axis in (0, 1)])
        self._final_yaw = float(path[-1, 2])
        self._max_speed = max_speed
        self._max_turn_rate = max_turn_rate
        self._robot_radius = robot_radius
        self._target_index = 0
        self._is_at_goal = False
        self.is_blocked = False
        self.remaining_distance = math.inf

    def compute_command(self, pose: FloatArray, obstacles: ArrayLike = ()) -> tuple[float, float] | None:
        """Return the forward speed in m/s and the turn rate in rad/s, or None on arrival.

        The robot steers around nearby obstacles and slows down before those ahead.

        Args:
            pose: The robot's x y yaw in the path's frame.
            obstacles: Points x + iy in the robot's frame, in metres.
        """
        offsets = self._points[self._target_index : self._target_index + SEARCH_WINDOW] - pose[:2]
        distances = np.hypot(*offsets.T)
        within_lookahead = np.flatnonzero(distances <= LOOKAHEAD_DISTANCE)
        advance = int(within_lookahead[-1] if len(within_lookahead) else distances.argmin())
        self._target_index += advance
        target_distance = float(distances[advance])
        remaining_point_count = len(self._points) - 1 - self._target_index
        self.remaining_distance = target_distance + POINT_SPACING * remaining_point_count
        self._is_at_goal |= remaining_point_count == 0 and target_distance <= POSITION_TOLERANCE

        if self._is_at_goal:
            yaw_error = math.remainder(self._final_yaw - pose[2], math.tau)
            return None if abs(yaw_error) <= YAW_TOLERANCE else (0.0, self._compute_turn_rate(yaw_error))

        target_bearing = math.remainder(math.atan2(offsets[advance, 1], offsets[advance, 0]) - pose[2], math.tau)
        headings = np.append(target_bearing + AVOIDANCE_OFFSETS, 0.0)  # the last is straight ahead
        free_distances = compute_free_distances(obstacles, headings, self._robot_radius)
        passable = np.flatnonzero(free_distances[:-1] >= min(target_distance, LOOKAHEAD_DISTANCE))
        self.is_blocked = not len(passable)
        heading_error = math.remainder(headings[0 if self.is_blocked else passable[0]], math.tau)
        speed = min(self._max_speed, self.remaining_distance / TIME_CONSTANT, free_distances[-1] / (2 * TIME_CONSTANT))
        alignment = max(1 - abs(heading_error) / TURN_IN_PLACE_ANGLE, 0.0)
        return max(speed, 0.0) * alignment, self._compute_turn_rate(heading_error)

    def _compute_turn_rate(self, heading_error: float) -> float:
        return min(max(heading_error / TIME_CONSTANT, -self._max_turn_rate), self._max_turn_rate)


def compute_free_distances(obstacles: ArrayLike, headings: FloatArray, robot_radius: float) -> FloatArray:
    """Return the metres that a circular robot can drive along each of `headings` before it touches an obstacle.

    Args:
        obstacles: Points x + iy in the robot's frame, in metres.
        headings: (n,) radians in the robot's frame.
        robot_radius: In metres.
    """
    points = np.exp(-1j * headings)[:, None] * np.asarray(obstacles, complex)
    squared_half_chords = robot_radius**2 - points.imag**2
    is_ahead = (points.real > 0) & (squared_half_chords > 0)
    return np.min(points.real - np.sqrt(squared_half_chords.clip(0)), axis=1, where=is_ahead, initial=math.inf)
