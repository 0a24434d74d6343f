"""Drive to a goal among surveyed landmarks, and compare the real arrival errors with the predicted σ.

The robot knows the floor plan, but localises only by odometry and landmarks. Walls hide landmarks and constrain the
routes; collisions are not simulated.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import gtsam
import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.errors import InvalidInput
from cbsp_ros.estimation.mapper import Mapper, make_landmark_key
from cbsp_ros.exchange.odometry import MIN_PREDICTED_DISTANCE, compute_odometry_sigmas
from cbsp_ros.exchange.uncertainty import compute_major_axis_sigmas
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.decision import Plan, join_reasons
from cbsp_ros.planning.grid import FREE, OCCUPIED, Grid
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Goal, resample_path
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.routing.ray_casting import has_line_of_sight
from cbsp_ros.planning.selection import SelectionContext
from cbsp_ros.planning.sensors import LANDMARK_RADIUS
from cbsp_ros.sim.world import compose_poses, compute_relative_pose

CLUSTER_COUNT = 4
LANDMARKS_PER_CLUSTER = 5
CLUSTER_RADIUS = 2.0
SURVEY_SIGMA = 0.02
"""Metres of error in a landmark's surveyed position."""
REPLAN_DISTANCE = 4.0
"""Metres after which the robot plans again."""
MAX_LENGTH_RATIO = 4
"""A run is abandoned after this many times the length of its first route."""


@dataclass(frozen=True, eq=False)
class Scenario:
    """A navigation problem.

    Attributes:
        grid: The floor plan.
        start: x y yaw.
        goal: x y.
        landmarks: True positions, of shape (n, 2).
    """

    grid: Grid
    start: FloatArray
    goal: FloatArray
    landmarks: FloatArray


@dataclass(frozen=True, eq=False)
class NavigationRun:
    """One drive.

    Attributes:
        trajectory: The true positions, of shape (n, 2).
        error: The true final position minus the estimated one, in metres.
        sigma: The estimate's own major-axis position σ at the end.
        failure_reason: Why the robot did not arrive, or "".
    """

    trajectory: FloatArray
    error: FloatArray
    sigma: float
    failure_reason: str


@dataclass(frozen=True, eq=False)
class NavigationTrial:
    """The first plan of a scenario, and the runs that start with it; none if it selects nothing."""

    first_plan: Plan
    runs: list[NavigationRun]

    def compute_summary(self) -> dict[str, Any]:
        """Return the predicted and the realised figures. Those that do not exist are None."""
        first_plan = self.first_plan
        index = next(iter(first_plan.decision.chosen), None)
        arrivals = [run for run in self.runs if not run.failure_reason]
        errors = np.array([run.error for run in arrivals]).reshape(-1, 2)
        distances = [np.linalg.norm(np.diff(run.trajectory, axis=0), axis=1).sum() for run in arrivals]
        moments = errors.T @ errors / max(len(errors), 1)
        return {
            "reason": join_reasons(first_plan.decision.reason, *(run.failure_reason for run in self.runs)),
            "length_m": None if index is None else float(first_plan.distances[index]),
            "arrival_sigma_m": None if index is None else float(first_plan.arrival_sigmas[index]),
            "max_sigma_m": None if index is None else float(first_plan.max_sigmas[index]),
            "runs": len(self.runs),
            "arrivals": len(arrivals),
            "distance_m": float(np.mean(distances)) if arrivals else None,
            "estimated_sigma_m": math.sqrt(np.mean([run.sigma**2 for run in arrivals])) if arrivals else None,
            "arrival_error_m": float(compute_major_axis_sigmas(moments[None])[0]) if arrivals else None,
        }


def create_hall() -> Grid:
    """Return a hall of 40 m by 24 m with two blocks."""
    cells = np.pad(np.full((238, 398), FREE, np.int8), 1, constant_values=OCCUPIED)
    cells[60:110, 120:170] = OCCUPIED
    cells[140:190, 240:290] = OCCUPIED
    return Grid(cells, 0.1)


def create_scenario(grid: Grid, seed: int, config: Config) -> Scenario:
    """Choose a start and a goal that are far apart, and clusters of landmarks away from the line between them.

    Raises:
        InvalidInput: If the robot cannot move in `grid`.
    """
    rng = np.random.default_rng(seed)
    free_points = grid.to_map(np.argwhere(grid.free)[:, ::-1] + 0.5)
    for point in rng.permutation(free_points)[:20]:
        router = GridRouter(grid, np.append(point, 0), config)
        nodes = np.flatnonzero(np.isfinite(router.path_lengths))
        if len(nodes) * router.lattice.spacing**2 > len(free_points) * grid.resolution**2 / 4:
            break
    else:
        raise InvalidInput(f"the map has no large free space for a robot of radius {config.robot_radius} m")
    points = router.lattice.get_positions(nodes)
    points = points[np.argsort(points[:, np.ptp(points, axis=0).argmax()])]  # along the longer side
    ends = np.array_split(points, 6)[::5]
    start, goal = (part[np.linalg.norm(part - part.mean(axis=0), axis=1).argmin()] for part in ends)
    normal = (goal - start)[::-1] * (1, -1)
    landmarks = []
    for part in np.array_split(points, CLUSTER_COUNT):
        offsets = np.abs((part - start) @ normal)
        center = rng.choice(part[offsets >= np.quantile(offsets, 0.75)])
        nearby_points = points[np.linalg.norm(points - center, axis=1) <= CLUSTER_RADIUS]
        landmarks.append(rng.choice(nearby_points, LANDMARKS_PER_CLUSTER))
    return Scenario(grid, np.append(start, 0.0), goal, np.concatenate(landmarks))


def run_trial(scenario: Scenario, config: Config, truth: Config, run_count: int, seed: int) -> NavigationTrial:
    """Plan with `config`, and drive `run_count` times with different noise.

    Args:
        scenario: The problem.
        config: The planner's settings. Its task and sensors are replaced.
        truth: The simulated robot's pose spacing, odometry noise, field of view and landmark sensor.
        run_count: The number of runs.
        seed: Determines the noise.
    """
    config = replace(config, task="navigate", sensors="landmarks")
    first_plan = _plan_route(scenario, _create_mapper(scenario, scenario.landmarks), config, None)
    if not first_plan.decision.chosen:
        return NavigationTrial(first_plan, [])
    rngs = np.random.default_rng(seed).spawn(run_count)
    return NavigationTrial(first_plan, [_drive_to_goal(scenario, config, truth, first_plan, rng) for rng in rngs])


def get_selected_route(result: Plan) -> FloatArray | None:
    """Return the poses (k, 7) of the route that a plan selects, if it selects one."""
    decision = result.decision
    return decision.candidates.path(decision.chosen[0]) if decision.candidates and decision.chosen else None


def _create_mapper(scenario: Scenario, surveyed_positions: FloatArray) -> Mapper:
    mapper = Mapper(gtsam.Pose2(*scenario.start))
    noise = gtsam.noiseModel.Isotropic.Sigma(2, SURVEY_SIGMA)
    values = gtsam.Values()
    priors = []
    for landmark_id, position in enumerate(surveyed_positions):
        values.insert(make_landmark_key(landmark_id), position)
        priors.append(gtsam.PriorFactorPoint2(make_landmark_key(landmark_id), position, noise))
    mapper.smoother.update(priors, values)
    return mapper


def _plan_route(scenario: Scenario, mapper: Mapper, config: Config, active_route: FloatArray | None) -> Plan:
    goal = Goal("goal", np.append(scenario.goal, 0))
    return plan(mapper.estimate(), config, scenario.grid, [goal], context=SelectionContext(active_route=active_route))


def _drive_to_goal(
    scenario: Scenario, config: Config, truth: Config, first_plan: Plan, rng: np.random.Generator
) -> NavigationRun:
    """Follow the route by the estimate, and plan again every `REPLAN_DISTANCE`."""
    mapper = _create_mapper(scenario, rng.normal(scenario.landmarks, SURVEY_SIGMA))
    true_poses = [scenario.start]
    route = get_selected_route(first_plan)
    max_pose_count = MAX_LENGTH_RATIO * first_plan.distances[first_plan.decision.chosen[0]] / truth.pose_spacing + 1
    step_count = math.ceil(REPLAN_DISTANCE / truth.pose_spacing)
    failure_reason = f"a run was abandoned after {MAX_LENGTH_RATIO} times the planned length"
    while route is not None and len(true_poses) <= max_pose_count:
        targets = resample_path(np.vstack([mapper.pose.translation(), route[:, :2]]), truth.pose_spacing)[1:]
        # The steps are relative, so that a correction of the estimate takes effect with the next plan.
        planned_pose = np.append(mapper.pose.translation(), mapper.pose.theta())
        for target in targets[:step_count]:
            x, y, _ = compute_relative_pose(planned_pose, np.append(target, 0.0))
            odometry = np.array([x, y, math.atan2(y, x)])
            planned_pose = compose_poses(planned_pose, odometry)
            true_poses.append(_move_robot(mapper, true_poses[-1], odometry, truth, rng))
            _detect_landmarks(scenario, mapper, true_poses[-1], truth, rng)
        mapper.update()
        mapper.update()  # a second iteration, since a landmark can correct metres of drift
        if len(targets) <= step_count and math.dist(mapper.pose.translation(), route[-1, :2]) <= config.goal_tolerance:
            failure_reason = ""
            break
        remaining = np.column_stack([targets, np.zeros(len(targets))])[min(step_count, len(targets)) - 1 :]
        result = _plan_route(scenario, mapper, config, remaining)
        route = get_selected_route(result)
        if route is None:
            failure_reason = f"a run stopped: {result.decision.reason}"
    covariance = mapper.estimate().belief.joint_marginal([mapper.current_key])[:2, :2]
    trajectory = np.array(true_poses)[:, :2]
    sigma = float(compute_major_axis_sigmas(covariance[None])[0])
    return NavigationRun(trajectory, trajectory[-1] - mapper.pose.translation(), sigma, failure_reason)


def _move_robot(
    mapper: Mapper, true_pose: FloatArray, odometry: FloatArray, truth: Config, rng: np.random.Generator
) -> FloatArray:
    """Drive until the odometry reads `odometry`, and return the new true pose."""
    distance = max(math.hypot(*odometry[:2]), MIN_PREDICTED_DISTANCE)
    sigmas = compute_odometry_sigmas(
        distance, abs(odometry[2]), truth.odometry_sigma, truth.odometry_heading_sigma, truth.odometry_turn_sigma
    )
    mapper.move(gtsam.Pose2(*odometry), sigmas)
    return compose_poses(compose_poses(true_pose, odometry), rng.normal(0, sigmas))


def _detect_landmarks(
    scenario: Scenario, mapper: Mapper, true_pose: FloatArray, truth: Config, rng: np.random.Generator
) -> None:
    offsets = (scenario.landmarks - true_pose[:2]) @ (1, 1j) * np.exp(-1j * true_pose[2])
    ranges = np.abs(offsets)
    bearings = np.angle(offsets)
    is_detected = (ranges > truth.robot_radius) & (ranges <= truth.landmark_range)
    is_detected &= np.abs(bearings) <= truth.field_of_view / 2
    is_detected &= has_line_of_sight(scenario.grid, true_pose, scenario.landmarks, LANDMARK_RADIUS)
    is_detected &= rng.random(len(ranges)) < truth.landmark_probability
    sigmas = np.array([truth.landmark_bearing_sigma, truth.landmark_range_sigma])
    for landmark_id in np.flatnonzero(is_detected).tolist():
        bearing, distance = rng.normal([bearings[landmark_id], ranges[landmark_id]], sigmas)
        if distance > 0:
            mapper.observe_landmark(landmark_id, bearing, distance, sigmas)
