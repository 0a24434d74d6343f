"""Record a simulated run and compute its metrics. No other node subscribes to the ground truth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.node import Node

from cbsp_ros.estimation.trajectory import TimedTrajectory, get_xy_yaw
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.msg import ActionOutcome, CandidateScores, MissionStatus, SelectedAction, Trajectory
from cbsp_ros.planning.mission import Ending
from cbsp_ros.ros.common.conversions import NANOSECONDS_PER_SECOND, decode_pose2, decode_stamp
from cbsp_ros.ros.common.qos import LATCHED_QOS, SENSOR_QOS
from cbsp_ros.sim.metrics import compute_aligned_error

_IDLE_TIMEOUT = 5 * NANOSECONDS_PER_SECOND  # the run is done when the mission has been finished for this long
_INITIAL_IDLE_TIMEOUT = 300 * NANOSECONDS_PER_SECOND  # the same before the first goal, when it may still lack a map


@dataclass
class RunRecord:
    """The data of a simulated run so far.

    Attributes:
        odometry: The odometry's poses, in its frame.
        ground_truth: The true poses, in the world frame.
        trajectory: The estimator's newest trajectory.
        outcomes: The outcome of each finished goal.
        planner_status: The reason or the action of the newest decision.
        distance: The true path length in metres.
        is_explored: Whether the planner has run out of frontiers.
        is_done: Whether the mission has finished.
        ending: How it has ended.
    """

    odometry: TimedTrajectory = field(default_factory=TimedTrajectory)
    ground_truth: TimedTrajectory = field(default_factory=TimedTrajectory)
    trajectory: Trajectory = field(default_factory=Trajectory)
    outcomes: list[ActionOutcome] = field(default_factory=list)
    planner_status: str = "no decision was published"
    distance: float = 0.0
    is_explored: bool = False
    is_done: bool = False
    ending: Ending = Ending.NONE

    def compute_metrics(self) -> dict[str, Any] | None:
        """Return the fields of `cbsp gazebo --json`, or None if fewer than two estimated poses have ground truth.

        The errors are RMS position errors in metres over the estimate's poses: `map_error_m` after rigid
        alignment, and `ate_m` with only the first poses aligned.
        """
        estimated_poses = {
            time: pose
            for time, pose in zip(self.trajectory.times, np.reshape(self.trajectory.poses, (-1, 3)))
            if self.ground_truth.contains_time(time) and self.odometry.contains_time(time)
        }
        times = list(estimated_poses)
        if len(times) < 2:
            return None
        poses = np.array(list(estimated_poses.values()))
        odometry_poses = _sample_poses(self.odometry, times)
        true_poses = _sample_poses(self.ground_truth, times)
        reached_ids = [outcome.action_id for outcome in self.outcomes if outcome.succeeded]
        return {
            "explored": self.is_explored,
            "done": self.is_done,
            "ended": self.ending.name.lower() if self.is_done else "interrupted",
            "map_error_m": compute_aligned_error(poses[:, :2], true_poses[:, :2]),
            "odometry_map_error_m": compute_aligned_error(odometry_poses[:, :2], true_poses[:, :2]),
            "ate_m": _compute_rms_error(poses, true_poses),
            "odometry_ate_m": _compute_rms_error(odometry_poses, true_poses),
            "distance_m": self.distance,
            "simulated_s": (max(times) - min(times)) / NANOSECONDS_PER_SECOND,
            "poses": len(times),
            "goals_reached": len(reached_ids),
            "revisits_reached": sum(action_id.startswith("revisit") for action_id in reached_ids),
            "true_path": true_poses[:, :2].round(2),
        }


def _sample_poses(trajectory: TimedTrajectory, times: list[int]) -> FloatArray:
    return np.array([get_xy_yaw(trajectory.interpolate_pose(time)) for time in times])


def _compute_rms_error(poses: FloatArray, true_poses: FloatArray) -> float:
    errors = _compute_relative_positions(poses) - _compute_relative_positions(true_poses)
    return float(np.sqrt(np.mean(np.abs(errors) ** 2)))


def _compute_relative_positions(poses: FloatArray) -> np.ndarray:
    """Return the positions of `poses` (x, y, yaw) in the frame of the first, as x + iy."""
    return (poses[:, :2] - poses[0, :2]) @ (1, 1j) * np.exp(-1j * poses[0, 2])


class EvaluatorNode(Node):
    """Records a run until it is done.

    Args:
        record: The record to fill.
        on_outcome: Called for each finished goal.
        should_stop: Returns whether to stop before the run is done.
    """

    def __init__(
        self, record: RunRecord, on_outcome: Callable[[ActionOutcome], None], should_stop: Callable[[], bool]
    ) -> None:
        super().__init__("evaluator")
        self._record = record
        self._outcome_callback = on_outcome
        self._should_stop = should_stop
        self._is_planner_idle = False
        self._last_busy_time = 0
        self.create_subscription(Odometry, "odom", partial(self._on_pose, record.odometry), SENSOR_QOS)
        self.create_subscription(Odometry, "ground_truth", partial(self._on_pose, record.ground_truth), SENSOR_QOS)
        self.create_subscription(Trajectory, "trajectory", self._on_trajectory, LATCHED_QOS)
        self.create_subscription(SelectedAction, "selected_action", self._on_decision, LATCHED_QOS)
        self.create_subscription(CandidateScores, "candidate_scores", self._on_scores, LATCHED_QOS)
        self.create_subscription(MissionStatus, "mission_status", self._on_mission_status, LATCHED_QOS)
        self.create_subscription(ActionOutcome, "action_outcome", self._on_outcome, 10)

    @property
    def is_finished(self) -> bool:
        """Whether `run_node` should return."""
        return self._record.is_done or self._should_stop()

    def _on_pose(self, trajectory: TimedTrajectory, message: Odometry) -> None:
        time = decode_stamp(message.header.stamp)
        pose = decode_pose2(message.pose.pose)
        if trajectory is self._record.ground_truth and trajectory.times:
            self._record.distance += trajectory.interpolate_pose(trajectory.times[-1]).range(pose.translation())
        trajectory.add_pose(time, pose)
        if not self._is_planner_idle:
            self._last_busy_time = time
        timeout = _IDLE_TIMEOUT if self._record.outcomes else _INITIAL_IDLE_TIMEOUT
        self._record.is_done = time > self._last_busy_time + timeout

    def _on_trajectory(self, trajectory: Trajectory) -> None:
        self._record.trajectory = trajectory

    def _on_decision(self, decision: SelectedAction) -> None:
        self._record.planner_status = decision.reason or f"it selected {decision.action_id}"

    def _on_mission_status(self, status: MissionStatus) -> None:
        self._is_planner_idle = status.phase == MissionStatus.FINISHED
        self._record.ending = Ending(status.ending)

    def _on_scores(self, scores: CandidateScores) -> None:
        if self._record.outcomes and scores.ids:
            self._record.is_explored |= not any(action_id.startswith("frontier") for action_id in scores.ids)

    def _on_outcome(self, outcome: ActionOutcome) -> None:
        self._record.outcomes.append(outcome)
        self._outcome_callback(outcome)
