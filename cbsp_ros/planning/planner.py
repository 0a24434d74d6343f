"""The planning pipeline: generate, predict, score, select."""

from collections.abc import Iterable, Sequence

import gtsam
import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.specs import ActionSpec
from cbsp_ros.planning.decision import Decision, Plan
from cbsp_ros.planning.focus import apply_default_focus
from cbsp_ros.planning.frames import RobotFrames
from cbsp_ros.planning.generation import generate_candidates
from cbsp_ros.planning.generators import Generator
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.mission import MissionState
from cbsp_ros.planning.navigation import plan_navigation
from cbsp_ros.planning.prediction import predict_measurements, reject_invalid_candidates
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.scoring import score_candidates
from cbsp_ros.planning.selection import SelectionContext, select_candidate
from cbsp_ros.planning.sensors import Sensor
from cbsp_ros.planning.supplied import predict_specs
from cbsp_ros.scoring.batch import ActionBatch


def plan(
    estimate: Estimate,
    config: Config,
    grid: Grid | None = None,
    proposals: Iterable[Goal | Route] = (),
    supplied: ActionBatch | Sequence[ActionSpec] | None = None,
    blacklisted_positions: ArrayLike = (),
    generators: Iterable[Generator] | None = None,
    sensors: Iterable[Sensor] | None = None,
    context: SelectionContext | None = None,
    *,
    frames: RobotFrames | None = None,
    failed_closure_positions: ArrayLike = (),
    mission: MissionState | None = None,
) -> Plan:
    """Select the candidate with the highest utility = score + area value - travel cost.

    Candidates are ordered as the generators', then `proposals`, then `supplied`. An error in scoring is reported in
    the decision's status and reason, not raised. With `task="navigate"` the result is that of `plan_navigation`.

    Args:
        estimate: The SLAM estimate. Its current key is the robot's last key frame.
        config: The planner's settings.
        grid: An occupancy grid in the estimate's frame. Without one, paths follow the roadmap of existing poses.
        proposals: The user's goals and routes, in the estimate's frame.
        supplied: Action specifications, or actions that are already linearised for `estimate`.
        blacklisted_positions: Failed goals, of shape (n, 2 or more), in metres. Paths that end within
            `config.shun_radius` of one are rejected.
        generators: Replace the generators that `config.generators` names.
        sensors: Replace the sensor models that `config.sensors` names.
        context: The active goal and other execution state that affects the selection.
        frames: The robot's live pose and its mountings. By default the base is at the estimate's current key.
        failed_closure_positions: From a `SlamLearner`. No loop closure is predicted near them.
        mission: The distance driven, and the goals that were reached or failed. By default there are none.

    Raises:
        InvalidInput: If the current key is not a pose, or an input exceeds a limit.
    """
    context = context or SelectionContext()
    config = apply_default_focus(config)
    frames = frames or RobotFrames()
    mission = mission or MissionState()
    scene = Scene(estimate, config, grid, blacklisted_positions, frames, failed_closure_positions, mission)

    if config.task == "navigate":
        return plan_navigation(scene, list(proposals), sensors, context)
    if isinstance(supplied, Sequence):
        sensors = None if sensors is None else list(sensors)
        supplied = predict_specs(scene, supplied, sensors)

    paths = generate_candidates(scene, proposals, generators)
    candidates = predict_measurements(scene, paths, sensors, supplied)
    ranking = score_candidates(estimate, candidates, config)
    return select_candidate(estimate, candidates, ranking, config, context, paths)


def plan_supplied(estimate: Estimate, supplied: ActionBatch, config: Config, context: SelectionContext) -> Plan:
    """Score and select among actions that are already linearised for `estimate`; generate none."""
    candidates = reject_invalid_candidates(estimate, supplied)
    ranking = score_candidates(estimate, candidates, config)
    return select_candidate(estimate, candidates, ranking, config, context)


def decide_among_candidates(estimate: Estimate, candidates: ActionBatch, config: Config) -> Decision:
    """Return the decision of `plan_supplied` for a caller that executes nothing."""
    return plan_supplied(estimate, candidates, config, SelectionContext()).decision


def warm_up_kernels() -> None:
    """Load the planning kernels from the cache, or compile them."""
    graph = gtsam.NonlinearFactorGraph()
    graph.add(gtsam.PriorFactorPose2(0, gtsam.Pose2(), gtsam.noiseModel.Unit.Create(3)))
    values = gtsam.Values()
    values.insert(0, gtsam.Pose2())
    grid = Grid(np.zeros((8, 8), np.int8), resolution=0.5, origin=(-2.0, -2.0, 0.0))
    plan(Estimate.from_graph(graph, values), Config(), grid)
