import math

import gtsam
import numpy as np
import pytest
from drives import build_mapper, build_room_grid
from gtsam.symbol_shorthand import B, X

from cbsp_ros.config import Config
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.candidates import find_closure_endpoints
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import from_planar, to_planar
from cbsp_ros.exchange.specs import ActionSpec, linearize_specs
from cbsp_ros.planning.decision import Status
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Goal, Route


def plan_single_proposal(proposal, grid=None, **options):
    return plan(build_mapper().estimate(), Config(), grid, [proposal], generators=(), **options)


@pytest.mark.parametrize("spatial", [False, True])
def test_plan_selects_nearby_closure_of_large_loop(spatial):
    estimate = build_mapper(spatial=spatial).estimate()
    result = plan(estimate, Config(), build_room_grid())
    (best_index,) = result.decision.chosen
    assert result.kinds[best_index] == "revisit"
    endpoints = find_closure_endpoints(estimate, result.decision.candidates, best_index)
    assert endpoints[..., 1].min() == pytest.approx(1, abs=0.2)  # on the first segment of the trajectory


def test_plan_selects_revisit_for_landmarks_alone():
    estimate = build_mapper(landmarks=[(-1.0, 0.8), (-0.2, 2.0)]).estimate()
    result = plan(estimate, Config(sensors="landmarks", landmark_range=2.0), build_room_grid())
    assert result.kinds[result.decision.chosen[0]] == "revisit"
    assert plan(estimate, Config(sensors=""), build_room_grid()).decision.status == Status.NOTHING_INFORMATIVE


def test_plan_selects_stay_when_travel_costs_more_than_any_gain():
    assert plan(build_mapper().estimate(), Config(travel_cost=100), build_room_grid()).decision.action_id == "stay"


def test_utility_is_gain_plus_area_value_minus_travel_cost():
    config = Config(area_value=0.5, travel_cost=0.25, finish_exploring=False)
    result = plan(build_mapper().estimate(), config, build_room_grid(unknown_from_x=12))
    decision = result.decision
    assert {"stay", "frontier", "revisit"} == set(result.kinds)
    assert result.areas.max() > 5
    assert decision.area_values == pytest.approx(0.5 * result.areas)
    assert decision.travel_costs == pytest.approx(0.25 * result.distances)
    assert decision.utilities == pytest.approx(decision.gains + 0.5 * result.areas - 0.25 * result.distances)


@pytest.mark.parametrize("sensors", ["closures", ""])
def test_finish_exploring_selects_frontier_at_any_cost(sensors):
    estimate = build_mapper().estimate()
    grid = build_room_grid(unknown_from_x=12)
    result = plan(estimate, Config(travel_cost=100, sensors=sensors), grid)
    assert result.kinds[result.decision.chosen[0]] == "frontier"
    assert "finish_exploring" in result.decision.rejections[result.kinds.index("stay")]
    result = plan(estimate, Config(travel_cost=100, sensors=sensors, finish_exploring=False), grid)
    assert result.decision.action_id in ("stay", "")


def test_detour_cost_includes_distance_to_nearest_frontier():
    config = Config(travel_cost=0.5, detour_factor=2, max_tour_frontiers=1, frontier_standoff=0)
    detour = Goal("detour", np.array([1, 1, 0]))
    result = plan(build_mapper().estimate(), config, build_room_grid(unknown_from_x=12), [detour])
    assert result.decision.travel_costs[-1] == pytest.approx(3 + 11, abs=0.5)


def test_frontier_goal_faces_unknown_space_with_narrow_field_of_view():
    config = Config(generators="frontier", field_of_view=1.0)
    result = plan(build_mapper().estimate(), config, build_room_grid(unknown_from_x=12))
    assert to_planar(result.goals)[:, 2] == pytest.approx(0)


def test_path_avoids_wall_and_ends_at_requested_yaw():
    result = plan_single_proposal(Goal("dock", from_planar([1, 1, 2.0])), build_room_grid(with_wall=True))
    assert 18 < result.distances[0] < 21
    assert to_planar(result.goals[0]) == pytest.approx([1, 1, 2.0], abs=0.15)


def test_path_follows_trajectory_without_grid():
    assert plan_single_proposal(Goal("home", np.array([1, 1, 0]))).distances[0] == pytest.approx(23)


def test_path_turns_at_trajectory_intersection_without_grid():
    estimate = build_mapper([(0, 0), (10, 0), (10, 5), (5, 5), (5, -2)]).estimate()
    assert plan(estimate, Config(), None, [Goal("home", np.zeros(3))], generators=()).distances == pytest.approx([7])


@pytest.mark.parametrize(
    ("proposal", "grid", "expected_text"),
    [
        (Goal("g", np.array([30, 30, 0])), build_room_grid(), "no collision-free path"),
        (Goal("g", np.array([5, 2.5, 0])), None, "no roadmap pose"),
        (Goal("g", np.array([math.nan, 0, 0])), build_room_grid(), "finite"),
        (Goal("g", np.array([1e300, 0, 0])), build_room_grid(), "limit"),
        (Goal("g", np.zeros(2)), build_room_grid(), "3 or 7"),
        (Goal("g", np.array([8.2, 4, 0])), build_room_grid(), "blacklisted"),
        (Route("r", np.array([[1, 4, 0], [1, 1, 0]])), build_room_grid(with_wall=True), "obstacle"),
        (Route("r", np.array([[1, 4, 0], [5, 2.7, 0]])), build_room_grid(with_wall=True), "radius"),
        (Route("r", np.empty((0, 7)), rejection="Nav2 found none"), None, "Nav2 found none"),
    ],
)
def test_infeasible_candidate_is_rejected_with_reason(proposal, grid, expected_text):
    decision = plan_single_proposal(proposal, grid, blacklisted_positions=[(8, 4)]).decision
    assert decision.status == Status.ALL_REJECTED
    assert expected_text in decision.rejections[0]


def test_goal_is_rejected_when_robot_is_outside_grid():
    estimate = build_mapper([(50, 50), (52, 50)]).estimate()
    decision = plan(estimate, Config(), build_room_grid(), [Goal("g", np.ones(3))]).decision
    assert "not in the map's free space" in decision.rejections[-1]


def test_route_starts_where_it_passes_the_robot():
    grid = build_room_grid()
    line = np.linspace([1, 5.5, 0], [1, 1, 0], 91)
    assert plan_single_proposal(Route("passing", line), grid).distances == pytest.approx([3])
    distant_route = Route("distant", line + np.array([4, 0, 0]))
    assert plan_single_proposal(distant_route, grid).distances == pytest.approx([4.3 + 4.5], abs=0.3)


def test_custom_generator_competes_with_supplied_candidates():
    def generate_dock_goal(scene):
        return [Goal("dock", np.ones(3), "dock")]

    estimate = build_mapper().estimate()
    supplied = linearize_specs(estimate, [ActionSpec("wait", cost=-50.0)])
    result = plan(estimate, Config(), build_room_grid(), supplied=supplied, generators=[generate_dock_goal])
    assert result.kinds == ["dock", "supplied"]
    assert result.decision.action_id == "wait"
    assert result.decision.travel_costs[1] == -50


@pytest.mark.parametrize("is_connected", [True, False])
def test_other_robots_new_pose_is_closure_target_only_if_connected(is_connected):
    smoother = build_mapper([(0, 0), (3, 0)]).smoother
    noise = gtsam.noiseModel.Isotropic.Sigma(3, 0.1)
    other_pose = gtsam.Pose2(5, 1, 0)
    smoother.values.insert(B(0), other_pose)
    if is_connected:
        smoother.graph.add(gtsam.BetweenFactorPose2(X(0), B(0), other_pose, noise))
    else:
        smoother.graph.add(gtsam.PriorFactorPose2(B(0), other_pose, noise))
    estimate = Estimate.from_graph(smoother.graph, smoother.values, X(6))
    route = Route("ahead", np.array([[3, 0, 0], [4, 0, 0]]))
    decision = plan(estimate, Config(), None, [route], generators=()).decision
    assert decision.rejections == [""]
    assert (decision.gains[0] > 1e-5) == is_connected


def test_scoring_error_is_reported_as_failed_decision():
    decision = plan(build_mapper().estimate(), Config(focus="x999"), build_room_grid()).decision
    assert decision.status == Status.FAILED
    assert "x999" in decision.reason


def test_config_rejects_unknown_generator():
    with pytest.raises(InvalidInput, match="generators must list"):
        Config(generators="revisit, frontiers")
