import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros.config import Config
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.messages import CandidateMessage
from cbsp_ros.exchange.specs import ActionSpec
from cbsp_ros.planning.decision import Status
from cbsp_ros.planning.inputs import MAX_ROUTED_GOALS, PlannerInputs, plan_from_inputs
from cbsp_ros.planning.routes import Goal, Route

ESTIMATE = build_mapper().estimate()


def create_inputs(config=None, specs=(), grid_frame="map", **fields):
    grid = grid_frame, build_room_grid()
    return PlannerInputs(ESTIMATE, CandidateMessage(specs), config or Config(), grid, **fields)


def test_active_generated_goal_remains_a_candidate():
    active_goal = Goal("revisit x99", from_planar([5, 3, 0]), "revisit")
    inputs = create_inputs(Config(switch_margin=1000), active_goal=active_goal)
    assert plan_from_inputs(inputs).decision.action_id == active_goal.id


def test_blacklisted_supplied_action_is_rejected():
    specs = [ActionSpec("first", cost=-2.0), ActionSpec("second", cost=-1.0)]
    decision = plan_from_inputs(create_inputs(specs=specs, blacklisted_actions={"first": "it failed"})).decision
    assert decision.rejections == ["it failed", ""]
    assert decision.action_id == "second"


def test_goal_in_another_frame_is_rejected():
    decision = plan_from_inputs(create_inputs(proposals=[("odom", Goal("g", np.ones(3)))])).decision
    assert "'odom'" in decision.rejections[-1]


def test_grid_in_another_frame_fails_the_decision():
    decision = plan_from_inputs(create_inputs(grid_frame="odom", input_errors=["refused"])).decision
    assert decision.status == Status.FAILED
    assert decision.reason == "the map is in the frame 'odom', and TF has no level transform to 'map'; refused"


def test_driver_error_is_the_reason_of_a_selection():
    decision = plan_from_inputs(create_inputs(Config(execute=True), driver_error="no server")).decision
    assert (decision.status, decision.reason) == (Status.SELECTED, "not driving: no server")


def test_best_goals_are_scored_again_on_external_routes():
    def plan_routes(goals, frame_id):
        assert frame_id == "map"
        return [Route(goal.id, np.array([[1, 4, 0], [1, 5, 0], [4, 5, 0]]), goal.kind) for goal in goals]

    own_decision = plan_from_inputs(create_inputs()).decision
    ranked_ids = [own_decision.candidates.ids[index] for index in np.argsort(-own_decision.utilities)]
    ranked_ids.remove("stay")
    assert len(ranked_ids) > MAX_ROUTED_GOALS
    result = plan_from_inputs(create_inputs(), plan_routes)
    assert list(result.decision.candidates.ids) == ["stay", *ranked_ids[:MAX_ROUTED_GOALS]]
    assert result.distances[1:] == pytest.approx(4)


def test_own_routes_are_used_when_route_planner_is_unavailable():
    def plan_routes(goals, frame_id):
        raise CbspError("no server")

    decision = plan_from_inputs(create_inputs(), plan_routes).decision
    assert decision.action_id == plan_from_inputs(create_inputs()).decision.action_id
    assert decision.reason == "these are the planner's own routes: no server"


def test_active_user_goal_outside_best_goals_keeps_switch_margin_with_external_routes():
    def plan_routes(goals, frame_id):
        return [Route(goal.id, np.array([[1, 4, 0], goal.pose[:3]]), goal.kind) for goal in goals]

    goals = [Goal(f"goal {index}", np.array([1 + 0.4 * index, 4, 0])) for index in range(MAX_ROUTED_GOALS + 2)]
    config = Config(generators="goals", travel_cost=10, closure_range=4, switch_margin=1000)
    inputs = create_inputs(config, proposals=[("", goal) for goal in goals], active_goal=goals[-1])
    assert plan_from_inputs(inputs, plan_routes).decision.action_id == goals[-1].id
