"""Goals that must not be driven to at present."""

import math

import numpy as np

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.inputs import USER_KINDS
from cbsp_ros.planning.routes import Goal


class GoalBlacklist:
    """Holds failed goals until a timeout, and reached ones until something has changed.

    Attributes:
        completed_poses: The final pose of each supplied action that has been driven, by its id.
    """

    def __init__(self) -> None:
        self.completed_poses: dict[str, FloatArray] = {}
        self._failures: list[tuple[float, Goal]] = []  # with the time of failure
        self._reached_goals: list[Goal] = []  # generated ones, since the graph last changed its size
        self._graph_size = 0, 0

    @property
    def positions(self) -> list[FloatArray]:
        """The poses of the failed goals, as x y z qx qy qz qw."""
        return [goal.pose for _, goal in self._failures]

    @property
    def rejections(self) -> dict[str, str]:
        """The rejection of each supplied action that failed, by its id."""
        failed_ids = [goal.id for _, goal in self._failures if goal.kind == "supplied"]
        return dict.fromkeys(failed_ids, "it is blacklisted after a recent failure")

    def add_failure(self, goal: Goal, now: float) -> None:
        """Blacklist a goal that failed at the time `now`, in seconds."""
        self._failures.append((now, goal))

    def add_arrival(self, goal: Goal, estimate: Estimate) -> None:
        """Record a goal that was reached while `estimate` was the newest; its source may keep offering it."""
        if goal.kind == "supplied":
            self.completed_poses = self.completed_poses | {goal.id: goal.pose}
        elif goal.kind not in USER_KINDS:
            self._expire_reached_goals(estimate)
            self._reached_goals.append(goal)

    def is_reached(self, goal: Goal, estimate: Estimate, tolerance: float) -> bool:
        """Return whether a generated goal within `tolerance` metres was reached, and the graph has not grown since."""
        self._expire_reached_goals(estimate)
        return any(
            goal.kind == reached.kind and math.dist(goal.pose[:3], reached.pose[:3]) <= tolerance
            for reached in self._reached_goals
        )

    def expire_failures(self, timeout: float, now: float) -> bool:
        """Remove the failures that are at least `timeout` seconds old, and return whether there were any."""
        previous_count = len(self._failures)
        self._failures = [(time, goal) for time, goal in self._failures if now - time < timeout]
        return len(self._failures) < previous_count

    def expire_completed_actions(self, final_poses: dict[str, FloatArray]) -> None:
        """Forget the completed actions that are not in `final_poses`, the candidates' by id, with the same pose."""
        self.completed_poses = {
            action_id: pose
            for action_id, pose in self.completed_poses.items()
            if np.array_equal(final_poses.get(action_id, ()), pose)
        }

    def _expire_reached_goals(self, estimate: Estimate) -> None:
        graph_size = len(estimate.keys), len(estimate.jacobian.row_counts)
        if graph_size != self._graph_size:
            self._graph_size = graph_size
            self._reached_goals.clear()
