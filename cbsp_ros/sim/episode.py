"""One robot exploring one world under one policy, until the policy selects no further path."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.estimation.guarded_isam import GuardedIsam
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import from_planar, to_planar
from cbsp_ros.execution.outcome import compute_realised_gain
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.frames import RobotFrames
from cbsp_ros.planning.generators import is_omnidirectional
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.learning import SlamLearner
from cbsp_ros.planning.map_error import MapError
from cbsp_ros.planning.mission import MissionState, Phase
from cbsp_ros.planning.path_uncertainty import compute_path_sigmas
from cbsp_ros.planning.scene import Scene
from cbsp_ros.sim.metrics import compute_aligned_error
from cbsp_ros.sim.policies import LEARNING_POLICIES, PathCommand, create_policy, get_default_config
from cbsp_ros.sim.robot import GOAL_TOLERANCE, Robot
from cbsp_ros.sim.settings import RobotSettings
from cbsp_ros.sim.world import World

MAX_DISTANCE = 1000.0
"""Metres after which an episode ends by default."""
MIN_PROGRESS = 0.5
"""Metres by which an action must move the robot not to count as stalled."""
STALLS_UNTIL_BLACKLIST = 4
"""Consecutive stalled actions after which the last goal counts as failed."""
STALLS_UNTIL_STUCK = 200
"""Consecutive stalled actions after which the episode ends as stuck."""
BLACKLIST_DISTANCE = 30.0
"""Metres of driving for which a goal stays blacklisted."""


@dataclass(frozen=True)
class ActionRecord:
    """One executed action, as in the JSON of `cbsp simulate`.

    Attributes:
        kind: The kind of goal.
        outcome: arrived, blocked, bumped or corrected.
        first_pose: The index of the newest pose at the start.
        last_pose: The index of the newest pose at the end.
        distance_m: True metres driven.
        predicted_gain: Nats about the plan's focus; None unless the policy is cbsp.
        realised_gain: The same, as realised by the end of the action.
        map_error_m: The expected map error at the start; None unless the policy is cbsp.
        predicted_map_error_m: That of the same poses at the end of the whole path, as predicted.
        robot_sigma_m: The major-axis σ of the robot's position at the start.
        predicted_robot_sigma_m: That at the end of the whole path, as predicted.
    """

    kind: str
    outcome: str
    first_pose: int
    last_pose: int
    distance_m: float
    predicted_gain: float | None = None
    realised_gain: float | None = None
    map_error_m: float | None = None
    predicted_map_error_m: float | None = None
    robot_sigma_m: float | None = None
    predicted_robot_sigma_m: float | None = None


@dataclass(frozen=True, eq=False)
class Frame:
    """The state of an episode at one decision.

    Attributes:
        grid: The robot's map.
        poses: (n, 2 or more) its estimated poses, x and y first.
        true_poses: (n, 3) the true poses as x y yaw.
        kind: The kind of the selected goal; in the last frame, how the episode ended.
        path: (k, 2 or more) the selected path.
        tour: (m, 2) its goal, and the stops that are planned after it.
    """

    grid: Grid
    poses: FloatArray
    true_poses: FloatArray
    kind: str
    path: FloatArray
    tour: FloatArray = field(default_factory=partial(np.zeros, (0, 2)))


@dataclass(frozen=True, eq=False)
class Episode:
    """A finished run.

    Attributes:
        world: The ground truth.
        grid: The robot's final map.
        estimate: The robot's final estimate.
        smoother: Its factor graph and values.
        actions: Every executed action.
        ended: The mission's `Ending` in words, such as done or budget spent; or distance limit, or stuck.
        reason: What is left and why; "" if the episode is done.
    """

    world: World
    grid: Grid
    estimate: Estimate
    smoother: GuardedIsam
    actions: list[ActionRecord]
    ended: str
    reason: str

    def get_last_frame(self) -> Frame:
        """Return the final state."""
        return Frame(self.grid, self.estimate.values, self.world.trajectory, self.ended, np.empty((0, 2)))

    def compute_summary(self) -> dict[str, Any]:
        """Return the metrics. An expected error is the one that the estimate's covariance predicts."""
        errors = self.estimate.values[:, :2] - self.world.trajectory[:, :2]
        variances = self.estimate.belief.variances().reshape(-1, 3)[:, :2]
        pose_count = len(errors)
        return {
            "map_error_m": compute_aligned_error(self.estimate.values[:, :2], self.world.trajectory[:, :2]),
            "expected_map_error_m": MapError(self.estimate).current,
            "ate_m": math.sqrt(np.square(errors).sum(axis=1).mean()),
            "expected_ate_m": math.sqrt(variances.sum(axis=1).mean()),
            "coverage": self.world.coverage,
            "distance_m": self.world.distance,
            "poses": pose_count,
            "closures": len(self.estimate.compute_edges()) - (pose_count - 1),
            "decisions": len(self.actions),
            "revisits": sum(action.kind == "revisit" for action in self.actions),
            "ended": self.ended,
            "reason": self.reason,
        }


def run_episode(
    world_map: Grid,
    policy: str = "cbsp",
    seed: int = 0,
    config: Config | None = None,
    max_distance: float = MAX_DISTANCE,
    on_decision: Callable[[Frame], None] | None = None,
    robot_settings: RobotSettings | None = None,
    records_predictions: bool = True,
) -> Episode:
    """Simulate one exploration.

    Args:
        world_map: The true floor plan.
        policy: A key of `POLICY_SETTINGS`.
        seed: Determines the start pose, the noise and the random policy's choices.
        config: The policy's settings; by default `get_default_config(policy)`.
        max_distance: Metres after which no further action starts.
        on_decision: Called before each action.
        robot_settings: The true robot; by default the benchmark's, whatever `config` assumes.
        records_predictions: Whether to fill in the gains and errors of each `ActionRecord`, which takes longer.
    """
    config = config or get_default_config(policy)
    world = World(world_map, seed, robot_settings)
    robot = Robot(world)
    choose_path = create_policy(policy, robot.mapper.smoother.graph, np.random.default_rng(seed))
    executor = _Executor(robot, config)
    learner = SlamLearner()
    grid = robot.update_map()
    actions: list[ActionRecord] = []

    def finish_episode(ended: str, reason: str) -> Episode:
        return Episode(world, grid, robot.get_estimate(), robot.mapper.smoother, actions, ended, reason)

    while world.distance < max_distance:
        if executor.stall_count >= STALLS_UNTIL_STUCK:
            return finish_episode("stuck", f"{STALLS_UNTIL_STUCK} actions in a row did not move the robot")
        frames = RobotFrames(from_planar(robot.pose))
        estimate = robot.get_estimate()
        if policy in LEARNING_POLICIES:
            learner.update(estimate, config, grid, frames)
        blacklist = executor.get_blacklist()
        failed_closures = learner.failed_closure_positions
        scene = Scene(estimate, learner.apply(config), grid, blacklist, frames, failed_closures, executor.mission)
        command = choose_path(scene)
        status = command.status
        if status.phase == Phase.FINISHED:
            return finish_episode(status.ending.name.lower().replace("_", " "), status.reason)
        if not len(command.path):
            if not len(blacklist):
                return finish_episode("stuck", status.reason)
            executor.clear_blacklist()  # the robot waits until it has expired
            continue
        if on_decision:
            tour = command.plan.tour if command.plan else np.zeros((0, 2))
            on_decision(Frame(grid, robot.mapper.get_poses(), world.trajectory, command.kind, command.path, tour))

        start_distance = world.distance
        first_pose = robot.mapper.pose_count - 1
        outcome = executor.execute_command(command)
        last_pose = robot.mapper.pose_count - 1
        grid = robot.update_map()
        distance = world.distance - start_distance
        predictions = _compare_predictions(command, robot) if records_predictions else {}
        actions.append(ActionRecord(command.kind, outcome, first_pose, last_pose, distance, **predictions))
    return finish_episode("distance limit", f"the robot has driven the maximum distance of {max_distance:g} m")


class _Executor:
    """Drives commands, and records their results as the planner node does.

    Attributes:
        mission: The mission's state.
        stall_count: The number of consecutive actions that did not move the robot.
    """

    def __init__(self, robot: Robot, config: Config) -> None:
        self.mission = MissionState()
        self.stall_count = 0
        self._robot = robot
        self._config = config
        self._blacklist: list[tuple[FloatArray, float]] = []  # each goal with the odometer reading at which it expires

    def get_blacklist(self) -> FloatArray:
        """Return the positions (n, 2) of the goals that failed recently."""
        return np.array([goal for goal, expiry in self._blacklist if self._robot.odometer < expiry]).reshape(-1, 2)

    def clear_blacklist(self) -> None:
        """Let every blacklisted goal expire."""
        self._blacklist.clear()

    def execute_command(self, command: PathCommand) -> str:
        """Drive a command's path, and return the outcome."""
        robot = self._robot
        start_pose = robot.pose
        start_odometer = robot.odometer
        goal = to_planar(command.path[-1])
        outcome = robot.follow_path(command.path, is_frontier=command.kind == "frontier")
        self.mission = self.mission.record_status(command.status).record_motion(robot.odometer - start_odometer)
        if outcome == "arrived" and math.dist(robot.pose[:2], goal[:2]) <= GOAL_TOLERANCE:
            self.mission = self.mission.record_arrival(goal)
            if not is_omnidirectional(self._config):
                robot.turn_to_heading(goal[2])

        has_stalled = outcome != "corrected" and math.dist(start_pose[:2], robot.pose[:2]) < MIN_PROGRESS
        self.stall_count = self.stall_count + 1 if has_stalled else 0
        if has_stalled and self.stall_count % STALLS_UNTIL_BLACKLIST == 0:
            self._blacklist.append((goal[:2], robot.odometer + BLACKLIST_DISTANCE))
            self.mission = self.mission.record_failure(goal)
        return outcome


def _compare_predictions(command: PathCommand, robot: Robot) -> dict[str, float]:
    """Return the optional fields of the `ActionRecord` of a command that has been executed."""
    plan = command.plan
    if not (plan and plan.decision.estimate and plan.decision.candidates and plan.map_error_model):
        return {}
    decision = plan.decision
    selected = plan.decision.candidates.take_actions(np.array(decision.chosen[:1]))
    return {
        "predicted_gain": decision.chosen_gains[0],
        "realised_gain": compute_realised_gain(plan.decision.estimate, robot.get_estimate(), plan.focus),
        "map_error_m": plan.map_error,
        "predicted_map_error_m": float(plan.map_error_model.compute_after(selected)[0]),
        "robot_sigma_m": plan.robot_sigma,
        "predicted_robot_sigma_m": float(compute_path_sigmas(plan.decision.estimate.belief, selected)[0][-1]),
    }
