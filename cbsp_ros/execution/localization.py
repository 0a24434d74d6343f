"""Where the robot is and how far it has driven, from TF or else from the graph."""

import math

import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import IDENTITY_POSE, compute_rotation_angles, from_planar, to_planar
from cbsp_ros.exchange.transform_buffer import TransformBuffer
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.decision import Decision, Status
from cbsp_ros.planning.frames import RobotFrames

REPLAN_ANGLE = 0.8
"""Radians that the live pose must turn to cause a new decision."""
MOUNTING_TOLERANCE = 0.02
"""Metres and radians by which a mounting must change to cause a new decision."""
MIN_ODOMETER_STEP = 0.05
"""Metres below which motion is not counted yet, so that the noise of a stationary robot adds no distance."""


class RobotTracker:
    """Resolves the robot's frames, and measures the distance driven.

    Attributes:
        frames: The current transforms.
        planning_frames: `frames` as of the last significant motion. A new object means that a new decision is due.
        idle_decision: If the transforms cannot be used, a decision that states why.
    """

    def __init__(self) -> None:
        self.frames = RobotFrames()
        self.planning_frames = self.frames
        self.idle_decision: Decision | None = None
        self._odometer_frame = ""  # of `_odometer_position`; "" while key frames are counted
        self._odometer_position: FloatArray | None = None
        self._odometer_key: int | None = None

    def update_frames(self, transforms: TransformBuffer, estimate: Estimate, config: Config, now: float) -> None:
        """Look up the robot's frames at the monotonic time `now`. Without TF, the robot is at the current key."""
        self.idle_decision = None
        mountings = []
        for parameter, frame in (("graph_frame", config.graph_frame), ("sensor_frame", config.sensor_frame)):
            transform = transforms.lookup_transform(config.base_frame, frame) if frame else None
            if frame and not transform:
                reason = f"waiting for the transform from {config.base_frame!r} to {frame!r} ({parameter})"
                self.idle_decision = Decision(Status.WAITING, reason)
            mountings.append(transform.pose if transform else IDENTITY_POSE)

        map_T_base = None
        if config.base_frame and (transform := transforms.lookup_transform(estimate.frame_id, config.base_frame)):
            map_T_base = from_planar(to_planar(transform.pose)) if estimate.is_planar else transform.pose
            if error := transform.check_age(config.tf_timeout, now):
                self.idle_decision = Decision(Status.STALE, error, estimate)
        if map_T_base is None and self.frames.map_T_base is None and np.array_equal(mountings, self._get_mountings()):
            return
        self.frames = RobotFrames(map_T_base, *mountings)
        if _has_moved(self.planning_frames, self.frames, config.replan_distance):
            self.planning_frames = self.frames

    def measure_motion(self, transforms: TransformBuffer, estimate: Estimate, config: Config) -> float:
        """Return the metres driven since the last call: in `odom_frame` if TF has it, so that closures add none."""
        for frame in (config.odom_frame, estimate.frame_id) if config.base_frame else ():
            if transform := transforms.lookup_transform(frame, config.base_frame):
                self._odometer_key = None
                return self._advance_odometer(frame, transform.pose[:3])
        previous_key = self._odometer_key
        self._odometer_key = estimate.current_key
        self._odometer_position = None
        if previous_key is None or previous_key == estimate.current_key:
            return 0.0
        keys = estimate.keys[estimate.pose_indices]
        new_poses = estimate.pose_indices[(keys >= previous_key) & (keys <= estimate.current_key)]
        return float(np.linalg.norm(np.diff(estimate.values[new_poses, :3], axis=0), axis=1).sum())

    def _advance_odometer(self, frame: str, position: FloatArray) -> float:
        distance = 0.0
        if self._odometer_position is not None and frame == self._odometer_frame:
            distance = math.dist(position, self._odometer_position)
            if distance < MIN_ODOMETER_STEP:
                return 0.0
        self._odometer_frame = frame
        self._odometer_position = position
        return distance

    def _get_mountings(self) -> list[FloatArray]:
        return [self.frames.base_T_graph, self.frames.base_T_sensor]


def _has_moved(before: RobotFrames, after: RobotFrames, replan_distance: float) -> bool:
    return (
        _do_poses_differ(before.map_T_base, after.map_T_base, replan_distance, REPLAN_ANGLE)
        or _do_poses_differ(before.base_T_graph, after.base_T_graph, MOUNTING_TOLERANCE, MOUNTING_TOLERANCE)
        or _do_poses_differ(before.base_T_sensor, after.base_T_sensor, replan_distance, REPLAN_ANGLE)
    )


def _do_poses_differ(first: FloatArray | None, second: FloatArray | None, distance: float, angle: float) -> bool:
    if first is None or second is None:
        return first is not second
    rotation = compute_rotation_angles(first[None, 3:], second[None, 3:])[0]
    return bool(math.dist(first[:3], second[:3]) >= distance or rotation >= angle)
