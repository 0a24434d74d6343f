"""Planar SLAM from time-stamped odometry, landmark detections and loop closures. Times are in nanoseconds."""

import itertools
import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from gtsam import Pose2
from numpy.typing import ArrayLike

from cbsp_ros.config import Config
from cbsp_ros.config.settings import Settings, declare_setting
from cbsp_ros.errors import InvalidInput
from cbsp_ros.estimation.mapper import SYMBOL_INDEX_BITS, Mapper
from cbsp_ros.estimation.trajectory import TimedTrajectory, get_xy_yaw, is_bounded_pose
from cbsp_ros.exchange.odometry import compute_odometry_sigmas
from cbsp_ros.linalg.arrays import FloatArray

DETECTOR_TIMEOUT = 2_000_000_000
"""While detections arrive at least this often, poses are added at their stamps; otherwise at the odometry's."""
MIN_ODOMETRY_SIGMA = 1e-3
"""Metres and radians: the floor on an odometry factor's noise."""
SAME_POSE_TOLERANCE = 1e-3
"""Metres and radians of motion within which detections belong to the newest pose."""
MAX_DETECTIONS = 1000
"""Detections in one message."""
MIN_CLOSURE_PROGRESS = 0.5
"""The fraction of the pose spacing from which a closure adds a pose at its own stamp."""
_MIN_MAGNITUDE = 1e-9  # of a range or a sigma
_MAX_MAGNITUDE = 1e9


@dataclass(frozen=True)
class LiveSlamSettings(Settings):
    """The live estimator's settings. Those that the planner also has share its names and defaults."""

    map_frame: str = declare_setting("map", "The frame of the estimate. It starts where the odometry's frame is.")
    pose_spacing: float = declare_setting(Config.pose_spacing, "Metres driven until a pose is added.", minimum=0.01)
    pose_turn: float = declare_setting(0.5, "Radians turned until a pose is added.", minimum=0.01, maximum=3)
    odometry_sigma: float = declare_setting(
        Config.odometry_sigma, "Metres of position noise after one metre.", minimum=1e-6
    )
    odometry_heading_sigma: float = declare_setting(
        Config.odometry_heading_sigma, "Radians of noise after a metre.", minimum=1e-6
    )
    odometry_turn_sigma: float = declare_setting(
        Config.odometry_turn_sigma, "Radians of noise after a radian turned.", minimum=0
    )
    match_distance: float = declare_setting(
        1.0, "Metres within which a detection with no id is a known landmark.", minimum=0
    )


@dataclass(frozen=True)
class LandmarkDetections:
    """The landmarks detected at one time, as in msg/LandmarkDetections.msg.

    Attributes:
        time: The stamp.
        bearings: (n,) radians from the robot's x axis, counter-clockwise.
        ranges: (n,) metres.
        sigmas: The standard deviations of a bearing and of a range.
        ids: n landmark ids, or none to associate by distance.
    """

    time: int
    bearings: FloatArray
    ranges: FloatArray
    sigmas: tuple[float, float]
    ids: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        count = len(self.bearings)
        if len(self.ranges) != count or len(self.ids) not in (0, count):
            raise InvalidInput(f"{count} bearings came with {len(self.ranges)} ranges and {len(self.ids)} ids")
        if count > MAX_DETECTIONS:
            raise InvalidInput(f"a message must have at most {MAX_DETECTIONS} detections, got {count}")
        if max(self.ids, default=0) >= 1 << SYMBOL_INDEX_BITS:
            raise InvalidInput(f"ids must be below 2^56, got {max(self.ids)}")
        if count and not (np.isfinite(self.bearings).all() and _are_valid_magnitudes([*self.ranges, *self.sigmas])):
            raise InvalidInput("bearings must be finite, and ranges, bearing_sigma and range_sigma from 1e-9 to 1e9")


@dataclass(frozen=True)
class LoopClosure:
    """The robot's pose at one time, measured from its pose at another, as in msg/LoopClosure.msg.

    Attributes:
        source_time: The stamp of the reference pose.
        target_time: The stamp of the measured pose.
        source_T_target: The measurement.
        sigmas: (3,) standard deviations of x, y and yaw.
    """

    source_time: int
    target_time: int
    source_T_target: Pose2
    sigmas: FloatArray

    def __post_init__(self) -> None:
        if not (is_bounded_pose(self.source_T_target) and _are_valid_magnitudes(self.sigmas)):
            raise InvalidInput(
                "a closure needs a finite pose and three sigmas from 1e-9 to 1e9, "
                f"got {get_xy_yaw(self.source_T_target)} and {np.asarray(self.sigmas).tolist()}"
            )

    @property
    def time(self) -> int:
        """The later of its two stamps."""
        return max(self.source_time, self.target_time)


class LiveSlam:
    """Adds a pose whenever the robot has moved by `pose_spacing` or turned by `pose_turn`.

    Pass a measurement only after `odometry` has reached its time. Each `add_` method returns whether the estimate
    changed. Invalid input raises a `CbspError` and changes nothing.

    Attributes:
        settings: May be replaced at any time.
        odometry: The robot's pose in the odometry frame.
        mapper: The pose graph.
        pose_times: The stamp of each of the mapper's poses.
    """

    def __init__(self, time: int, odom_T_base: Pose2, settings: LiveSlamSettings) -> None:
        self.settings = settings
        self.odometry = TimedTrajectory()
        self.odometry.add_pose(time, odom_T_base)
        self.mapper = Mapper(odom_T_base)
        self.pose_times = [time]
        self._last_detection_arrival = -math.inf  # the odometry's time when detections last arrived
        self._last_observing_index = -1  # the newest pose that has detections

    @property
    def map_T_odom(self) -> Pose2:
        """The transform that maps the odometry at the newest pose's time onto that pose's estimate."""
        return self.mapper.pose.compose(self.odometry.interpolate_pose(self.pose_times[-1]).inverse())

    def add_odometry(self, time: int, odom_T_base: Pose2) -> bool:
        """Add an odometry sample."""
        self.odometry.add_pose(time, odom_T_base)
        if time - self._last_detection_arrival <= DETECTOR_TIMEOUT or self._compute_progress(time) < 1:
            return False
        self._add_pose(time)
        self._update_mapper()
        return True

    def add_detections(self, detections: LandmarkDetections) -> bool:
        """Add detections. A pose uses only one message, so the covariance of a stationary robot does not shrink."""
        time = detections.time
        if 0 < self.odometry.times[0] - time < DETECTOR_TIMEOUT:  # in flight when the odometry began
            return False
        progress = self._compute_progress(time)
        self._last_detection_arrival = self.odometry.times[-1]
        if progress >= 1:
            self._add_pose(time)
        elif self._last_observing_index < len(self.pose_times) - 1 and self._is_at_newest_pose(time):
            self.pose_times[-1] = max(self.pose_times[-1], time)
        else:
            return False
        self._last_observing_index = len(self.pose_times) - 1
        landmark_ids = detections.ids or self._associate_detections(detections)
        for landmark_id, bearing, distance in zip(landmark_ids, detections.bearings, detections.ranges):
            if landmark_id is not None:
                self.mapper.observe_landmark(landmark_id, bearing, distance, detections.sigmas)
        self._update_mapper()
        return True

    def add_closure(self, closure: LoopClosure) -> bool:
        """Add a closure of any age. Odometry transfers each end to the nearest pose, and adds its own noise."""
        for time in (closure.source_time, closure.target_time):
            self.odometry.interpolate_pose(time)  # raises before anything changes
        adds_pose = self._compute_progress(closure.time) >= MIN_CLOSURE_PROGRESS
        if adds_pose:
            self._add_pose(closure.time)
        old_index, old_T_source = self._find_nearest_pose(closure.source_time)
        new_index, new_T_target = self._find_nearest_pose(closure.target_time)
        if old_index != new_index:
            old_T_new = old_T_source.compose(closure.source_T_target).compose(new_T_target.inverse())
            target_Ad_source = closure.source_T_target.inverse().AdjointMap()
            new_Ad_target = new_T_target.AdjointMap()
            covariance = np.diag(closure.sigmas**2 + self._compute_sigmas(new_T_target) ** 2)
            covariance += target_Ad_source * self._compute_sigmas(old_T_source) ** 2 @ target_Ad_source.T
            self.mapper.close_loop(old_index, old_T_new, new_Ad_target @ covariance @ new_Ad_target.T, new_index)
        elif not adds_pose:
            return False
        self._update_mapper()
        return True

    def _compute_motion(self, pose_index: int, time: int) -> Pose2:
        """Return the odometry from a pose's time to `time`."""
        start = self.odometry.interpolate_pose(self.pose_times[pose_index])
        return start.between(self.odometry.interpolate_pose(time))

    def _compute_progress(self, time: int) -> float:
        """Return the motion from the newest pose to a later `time`, as a fraction of the threshold for a new pose."""
        motion = self._compute_motion(-1, time)
        if time <= self.pose_times[-1]:
            return 0.0
        distance = math.hypot(motion.x(), motion.y())
        return max(distance / self.settings.pose_spacing, abs(motion.theta()) / self.settings.pose_turn)

    def _is_at_newest_pose(self, time: int) -> bool:
        return bool(self._compute_motion(-1, time).equals(Pose2(), SAME_POSE_TOLERANCE))

    def _find_nearest_pose(self, time: int) -> tuple[int, Pose2]:
        """Return the index of the pose before or after `time` with the lower odometry variance, and that odometry."""
        next_index = bisect_left(self.pose_times, time)
        indices = [index for index in (next_index - 1, next_index) if 0 <= index < len(self.pose_times)]
        motions = [(index, self._compute_motion(index, time)) for index in indices]
        return min(motions, key=lambda item: np.square(self._compute_sigmas(item[1])).sum())

    def _compute_sigmas(self, motion: Pose2) -> FloatArray:
        return compute_odometry_sigmas(
            math.hypot(motion.x(), motion.y()),
            abs(motion.theta()),
            self.settings.odometry_sigma,
            self.settings.odometry_heading_sigma,
            self.settings.odometry_turn_sigma,
        )

    def _add_pose(self, time: int) -> None:
        motion = self._compute_motion(-1, time)
        self.mapper.move(motion, self._compute_sigmas(motion).clip(MIN_ODOMETRY_SIGMA))
        self.pose_times.append(time)

    def _update_mapper(self) -> None:
        try:
            self.mapper.update()
        finally:
            del self.pose_times[self.mapper.pose_count :]  # a failed update discards its poses

    def _associate_detections(self, detections: LandmarkDetections) -> list[int | None]:
        """Return for each detection the only landmark near it, a new id if it is far from all, or None if ambiguous."""
        landmarks = self.mapper.get_landmarks()
        known_ids = list(landmarks)
        known_positions = np.reshape(list(landmarks.values()), (-1, 2))
        new_ids = itertools.count(max(known_ids, default=-1) + 1)
        match_distance = self.settings.match_distance
        ids: list[int | None] = []
        for bearing, distance in zip(detections.bearings, detections.ranges):
            position = self.mapper.pose.transformFrom(distance * np.array([math.cos(bearing), math.sin(bearing)]))
            distances = np.hypot(*(known_positions - position).T)
            matches = np.flatnonzero(distances <= match_distance)
            if (distances > 2 * match_distance).all():
                ids.append(next(new_ids))
            else:
                ids.append(known_ids[matches[0]] if len(matches) == 1 else None)
        return [landmark_id if ids.count(landmark_id) == 1 else None for landmark_id in ids]


def _are_valid_magnitudes(numbers: ArrayLike) -> bool:
    array = np.asarray(numbers)
    return bool(((array >= _MIN_MAGNITUDE) & (array <= _MAX_MAGNITUDE)).all())
