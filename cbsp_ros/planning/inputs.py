"""Plan from a snapshot of the planner node's inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.config import Config
from cbsp_ros.config.settings import split_names
from cbsp_ros.errors import CbspError, InvalidInput
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.messages import CandidateMessage
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.decision import Decision, Plan, Status, join_reasons
from cbsp_ros.planning.focus import apply_default_focus
from cbsp_ros.planning.frames import RobotFrames
from cbsp_ros.planning.generation import generate_candidates
from cbsp_ros.planning.generators import Generator, get_configured_generators
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.learning import SlamLearner
from cbsp_ros.planning.mission import MissionState
from cbsp_ros.planning.planner import plan, plan_supplied
from cbsp_ros.planning.prediction import predict_measurements, reject_candidates
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.scoring import score_candidates
from cbsp_ros.planning.selection import SelectionContext, select_candidate
from cbsp_ros.planning.supplied import predict_specs
from cbsp_ros.planning.team import SharedAction, assume_shared_actions
from cbsp_ros.scoring.batch import ActionBatch

MAX_ROUTED_GOALS = 8
"""The number of best goals for which an external route planner is queried."""
USER_KINDS = ("supplied", "goal", "route")
"""Kinds of candidates that come from the user, and so persist from one decision to the next."""

type RoutePlanner = Callable[[Sequence[Goal], str], list[Route]]
"""Returns a route to each goal in the given frame, or raises a `CbspError` if it is unavailable."""


@dataclass(frozen=True, eq=False)
class PlannerInputs:
    """Everything that one decision depends on.

    Attributes:
        estimate: The SLAM estimate.
        supplied: The user's candidate actions.
        config: The planner's settings.
        grid: The occupancy grid's frame id, and the grid.
        proposals: The user's goals and routes, each after its frame id.
        active_goal: The goal that the robot is driving to.
        active_route: The path to it, as last planned.
        frames: The robot's live pose and mountings.
        blacklisted_positions: Poses of the goals that failed recently.
        blacklisted_actions: The rejection of each supplied action that must not be driven, by its id.
        completed_poses: The final pose of each supplied action that has been driven, by its id.
        driver_error: Why no goal can be sent although `config.execute` is set, or "".
        failed_closure_positions: Where a predicted loop closure has not happened.
        mission: What has happened since the mission began.
        teammate_actions: What other robots on the same graph have selected.
        input_errors: Why messages were refused; appended to the decision's reason.
    """

    estimate: Estimate
    supplied: CandidateMessage
    config: Config
    grid: tuple[str, Grid] | None = None
    proposals: Sequence[tuple[str, Goal | Route]] = ()
    active_goal: Goal | None = None
    active_route: FloatArray | None = None
    frames: RobotFrames = field(default_factory=RobotFrames)
    blacklisted_positions: Sequence[FloatArray] = ()
    blacklisted_actions: Mapping[str, str] = field(default_factory=dict)
    completed_poses: Mapping[str, FloatArray] = field(default_factory=dict)
    driver_error: str = ""
    failed_closure_positions: ArrayLike = ()
    mission: MissionState = field(default_factory=MissionState)
    teammate_actions: Sequence[SharedAction] = ()
    input_errors: Sequence[str] = ()

    @property
    def active_generated_goal(self) -> Goal | None:
        """The active goal if a generator proposed it. The generator may not propose it again."""
        return self.active_goal if self.active_goal and self.active_goal.kind not in USER_KINDS else None


def plan_from_inputs(
    inputs: PlannerInputs, route_planner: RoutePlanner | None = None, learner: SlamLearner | None = None
) -> Plan:
    """Return the plan whose decision is published unchanged. A `CbspError` becomes the status `FAILED`.

    Args:
        inputs: The node's inputs.
        route_planner: If given, the best goals are scored again along the routes that it returns.
        learner: If given, it learns from the estimate, and its model of the SLAM system predicts the measurements.
    """
    estimate = inputs.estimate
    driver_errors = [f"not driving: {inputs.driver_error}"] if inputs.driver_error else []
    context = SelectionContext(
        active_goal=inputs.active_goal,
        active_route=inputs.active_route,
        is_executing=inputs.config.execute and not inputs.driver_error,
        input_errors=[*driver_errors, *inputs.input_errors],
    )
    try:
        result = _plan_in_context(inputs, context, route_planner, learner)
    except CbspError as error:
        reason = join_reasons(str(error), *inputs.input_errors)
        return Plan(Decision(Status.FAILED, reason, estimate, seconds=perf_counter() - context.start_time))
    if result.decision.estimate is estimate:
        return result
    # Covariances and realised gains must not include what the teammates have yet to measure.
    return replace(result, decision=replace(result.decision, estimate=estimate))


def _plan_in_context(
    inputs: PlannerInputs, context: SelectionContext, route_planner: RoutePlanner | None, learner: SlamLearner | None
) -> Plan:
    is_navigating = inputs.config.task == "navigate"
    generators = _get_generators(inputs)
    proposals = _get_proposals(inputs)
    is_generating = bool(generators or proposals) or is_navigating
    is_predicting = is_generating or any(spec.predict for spec in inputs.supplied.specs)
    grid = _get_grid(inputs) if is_predicting else None
    if learner and is_predicting:
        learner.update(inputs.estimate, inputs.config, grid, inputs.frames)
        config = learner.apply(inputs.config)
        inputs = replace(inputs, config=config, failed_closure_positions=learner.failed_closure_positions)
    if not is_navigating:  # the bound on σ must hold whatever the teammates do
        inputs = _include_teammates(inputs)
    supplied = _linearize_supplied(inputs, grid)
    if not is_generating:
        return plan_supplied(inputs.estimate, supplied, inputs.config, context)
    if route_planner and not is_navigating:
        return _plan_with_external_routes(inputs, grid, proposals, supplied, generators, context, route_planner)
    return _run_planner(inputs, grid, proposals, supplied, generators, context)


def _include_teammates(inputs: PlannerInputs) -> PlannerInputs:
    """Condition the estimate on the teammates' measurements, and leave their goals to them."""
    if not inputs.teammate_actions:
        return inputs
    goals = [action.path[-1] for action in inputs.teammate_actions if len(action.path)]
    estimate = assume_shared_actions(inputs.estimate, inputs.teammate_actions)
    return replace(inputs, estimate=estimate, blacklisted_positions=[*inputs.blacklisted_positions, *goals])


def _run_planner(
    inputs: PlannerInputs,
    grid: Grid | None,
    proposals: Sequence[Goal | Route],
    supplied: ActionBatch,
    generators: list[Generator],
    context: SelectionContext,
) -> Plan:
    return plan(
        inputs.estimate,
        inputs.config,
        grid,
        proposals,
        supplied,
        inputs.blacklisted_positions,
        generators,
        context=context,
        frames=inputs.frames,
        failed_closure_positions=inputs.failed_closure_positions,
        mission=inputs.mission,
    )


def _linearize_supplied(inputs: PlannerInputs, grid: Grid | None) -> ActionBatch:
    scene = Scene(inputs.estimate, inputs.config, grid, (), inputs.frames, inputs.failed_closure_positions)
    supplied = inputs.supplied.linearize_actions(inputs.estimate, partial(predict_specs, scene))
    if not (inputs.blacklisted_actions or inputs.completed_poses):
        return supplied
    reasons = {}
    for index, action_id in enumerate(supplied.ids):
        if action_id in inputs.blacklisted_actions:
            reasons[index] = inputs.blacklisted_actions[action_id]
        elif action_id in inputs.completed_poses and np.array_equal(
            supplied.path(index)[-1:], [inputs.completed_poses[action_id]]
        ):
            reasons[index] = "it has been driven already"
    return reject_candidates(supplied, reasons)


def _get_generators(inputs: PlannerInputs) -> list[Generator]:
    """Return the generators to run, extended so that the active goal remains a candidate."""
    config = inputs.config
    if config.generate == "never" or (config.generate == "auto" and inputs.supplied):
        return []
    generators = get_configured_generators(config)
    active_goal = inputs.active_generated_goal
    if not generators or active_goal is None:
        return generators

    def generate_with_active_goal(scene: Scene) -> list[Goal | Route]:
        proposals = [proposal for generator in generators for proposal in generator(scene)]
        return [*(proposal for proposal in proposals if proposal.id != active_goal.id), active_goal]

    return [generate_with_active_goal]


def _get_proposals(inputs: PlannerInputs) -> list[Goal | Route]:
    """Return the user's goals and routes; one that is still in another frame becomes a rejected route."""
    if "goals" not in split_names(inputs.config.generators):
        return []
    proposals: list[Goal | Route] = []
    for frame_id, proposal in inputs.proposals:
        if frame_id in ("", inputs.estimate.frame_id):
            proposals.append(proposal)
        else:
            rejection = f"it is in the frame {frame_id!r}, which TF does not connect to {inputs.estimate.frame_id!r}"
            proposals.append(Route(proposal.id, np.zeros((0, 7)), proposal.kind, rejection))
    return proposals


def _get_grid(inputs: PlannerInputs) -> Grid | None:
    if inputs.grid is None:
        return None
    frame_id, grid = inputs.grid
    if frame_id not in ("", inputs.estimate.frame_id):
        map_frame = inputs.estimate.frame_id
        raise InvalidInput(f"the map is in the frame {frame_id!r}, and TF has no level transform to {map_frame!r}")
    return grid


def _plan_with_external_routes(
    inputs: PlannerInputs,
    grid: Grid | None,
    proposals: list[Goal | Route],
    supplied: ActionBatch,
    generators: list[Generator],
    context: SelectionContext,
    route_planner: RoutePlanner,
) -> Plan:
    """Plan on our own paths, then again on the route planner's routes to the best goals."""
    estimate = inputs.estimate
    config = apply_default_focus(inputs.config)
    scene = Scene(
        estimate,
        config,
        grid,
        inputs.blacklisted_positions,
        inputs.frames,
        inputs.failed_closure_positions,
        inputs.mission,
    )
    paths = generate_candidates(scene, proposals, generators)
    candidates = predict_measurements(scene, paths, supplied=supplied)
    ranking = score_candidates(estimate, candidates, config)
    preliminary = select_candidate(estimate, candidates, ranking, config, context, paths)
    if preliminary.decision.status != Status.SELECTED:
        return preliminary

    active_goal = inputs.active_goal
    stay_routes: list[Route] = []
    goals: list[Goal] = []
    for index in np.argsort(-preliminary.decision.utilities):
        action_id = candidates.ids[index]
        kind = preliminary.kinds[index]
        if preliminary.decision.rejections[index] or kind == "supplied":
            continue
        if kind == "stay":
            stay_routes.append(Route(action_id, np.zeros((0, 7)), kind))
        elif len(goals) < MAX_ROUTED_GOALS or (active_goal and action_id == active_goal.id):
            goals.append(Goal(action_id, preliminary.goals[index], kind))
    if not goals:
        return preliminary
    try:
        routes = route_planner(goals, estimate.frame_id)
    except CbspError as error:
        context = replace(context, default_reason=f"these are the planner's own routes: {error}")
        return select_candidate(estimate, candidates, ranking, config, context, paths)
    return _run_planner(inputs, grid, [*stay_routes, *routes], supplied, [], context)
