"""Keep a mission's state and status up to date while it is executed."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.decision import Plan
from cbsp_ros.planning.inputs import USER_KINDS
from cbsp_ros.planning.mission import Ending, MissionState, MissionStatus, Phase
from cbsp_ros.planning.routes import Goal

CONFIRMATION_REASON = "nothing is left to do; waiting for the map to catch up (closure_timeout)"


class MissionTracker:
    """Records the robot's motion, its goals' results and the planner's conclusions.

    Args:
        settings: For a mission that was requested, the parameters that it overrides; its home is where the robot is.
            None for the mission that begins with the graph's first pose.

    Attributes:
        state: What the next plan receives.
        plan: The plan that is published, if any.
    """

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        self.state = MissionState()
        self.plan: Plan | None = None
        self._settings = settings or {}
        self._needs_home = settings is not None
        self._unconfirmed_status: MissionStatus | None = None
        self._finish_time = math.inf

    def apply_settings(self, config: Config, boundary: str = "") -> Config:
        """Return `config` with the mission's own settings, and with `boundary` unless that is empty."""
        changes: dict[str, Any] = {**self._settings, "boundary": boundary} if boundary else {**self._settings}
        return replace(config, **changes) if changes else config

    def record_motion(self, distance: float, estimate: Estimate, robot_pose: FloatArray | None) -> None:
        """Add `distance` metres, after which the robot is at `robot_pose` (7,), or at the current key if None."""
        if self._needs_home:
            self._needs_home = False
            self.state = MissionState.start(estimate, robot_pose)
        elif distance:
            self.state = self.state.record_motion(distance)

    def record_result(self, goal: Goal, is_reached: bool) -> None:
        """Add a goal that was reached or that failed. The user's own goals say nothing about the frontiers."""
        if goal.kind not in USER_KINDS:
            self.state = self.state.record_arrival(goal.pose) if is_reached else self.state.record_failure(goal.pose)

    def record_plan(self, plan: Plan | None, now: float) -> None:
        """Add the plan that was published at the time `now`, or None if the decision was withdrawn."""
        self.plan = plan
        status = plan.mission if plan else None
        if status:
            self.state = self.state.record_status(status)
        if not status or status.phase != Phase.FINISHED:
            self._finish_time = math.inf
            self._unconfirmed_status = status or self._unconfirmed_status
            return
        self._finish_time = min(self._finish_time, now)
        was_returning = self._unconfirmed_status and self._unconfirmed_status.phase == Phase.RETURNING
        phase, ending = (Phase.RETURNING, status.ending) if was_returning else (Phase.EXPLORING, Ending.NONE)
        self._unconfirmed_status = replace(status, phase=phase, ending=ending, reason=CONFIRMATION_REASON)

    def get_status(self, timeout: float, now: float) -> MissionStatus | None:
        """Return the last plan's status. `FINISHED` must have lasted `timeout` seconds, because the map can lag."""
        status = self.plan.mission if self.plan else None
        is_unconfirmed = status and status.phase == Phase.FINISHED and now - self._finish_time < timeout
        return self._unconfirmed_status if is_unconfirmed else status
