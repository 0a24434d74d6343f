import gtsam
import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros.config import Config
from cbsp_ros.planning.decision import Status
from cbsp_ros.planning.grid import OCCUPIED, UNKNOWN, Grid
from cbsp_ros.planning.map_error import MapError
from cbsp_ros.planning.mission import Ending, MissionState, MissionStatus, Phase
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Goal
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.selection import SelectionContext
from cbsp_ros.planning.tours.error_model import TourErrorModel, _compute_pair_gains, select_anchor_rows

ESTIMATE = build_mapper().estimate()
MAP_ERROR = MapError(ESTIMATE).current


@pytest.mark.parametrize(("max_tour_frontiers", "expected_x"), [(1, 23), (32, 16)])
def test_tour_clears_the_near_end_of_a_corridor_before_the_nearest_frontier(max_tour_frontiers, expected_x):
    cells = np.pad(np.zeros((20, 500), np.int8), ((40, 40), (0, 0)), constant_values=UNKNOWN)
    cells[[39, 60]] = OCCUPIED
    cells[:, [0, -1]] = OCCUPIED
    for door in (155, 225, 400):
        cells[60, door : door + 10] = 0
    config = Config(generators="frontier", area_value=0, sensors="", max_tour_frontiers=max_tour_frontiers)
    result = plan(build_mapper([(19, 5), (20, 5)]).estimate(), config, Grid(cells, 0.1))
    expected_tour = [16, 23, 40.5] if max_tour_frontiers > 1 else [expected_x]
    assert result.tour[:, 0] == pytest.approx(expected_tour, abs=0.6)


@pytest.mark.parametrize("spatial", [False, True])
def test_error_model_agrees_with_exact_error_after_closing_a_loop(spatial):
    corners = [(0, 0), (20, 0), (20, 20), (0, 20), (0, 4)]
    scene = Scene(build_mapper(corners, spatial).estimate(), Config(closure_probability=1, closures_per_pose=1))
    rows = select_anchor_rows(scene)
    model = TourErrorModel(scene, MapError(scene.estimate), rows, np.zeros((0, 3)))
    distances = np.full((2, len(rows)), 100.0)
    distances[:, :2] = [[0, 4], [4, 0]]

    mapper = build_mapper(corners)
    before = MapError(mapper.estimate()).current
    mapper.close_loop(0, mapper.pose_at(0).between(mapper.pose), [0.1, 0.1, 0.04])
    mapper.update()
    expected = (MapError(mapper.estimate()).current / before) ** 2
    assert expected < 0.5
    assert model.compute_ratio(distances, np.array([4.0])) == pytest.approx(expected, rel=0.15)


def test_pair_gains_match_dense_formula():
    rng = np.random.default_rng(0)
    covariance, sensitivity = (root @ root.T for root in rng.normal(size=(2, 12, 12)))
    first, second = np.triu_indices(4, 1)
    noise = np.array([root @ root.T for root in rng.normal(size=(len(first), 3, 3))])
    differences = np.kron(np.eye(4)[first] - np.eye(4)[second], np.eye(3)).reshape(-1, 3, 12)
    expected = [
        np.linalg.solve(rows @ covariance @ rows.T + block, rows @ sensitivity @ rows.T).trace()
        for rows, block in zip(differences, noise)
    ]
    assert _compute_pair_gains(covariance, sensitivity, first, second, noise) == pytest.approx(expected)


@pytest.mark.parametrize(("offset", "closes_loop"), [(1, True), (3, False)])
def test_long_leg_closes_a_loop_only_within_closure_range(offset, closes_loop):
    scene = Scene(build_mapper([(0, 0), (20, 0), (20, 20), (0, 20)]).estimate(), Config())
    rows = select_anchor_rows(scene)
    model = TourErrorModel(scene, MapError(scene.estimate), rows, np.zeros((0, 3)))
    distances = np.full((2, len(rows)), 100.0)
    distances[:, 1] = np.hypot(10, offset)
    assert (model.compute_ratio(distances, np.array([20.0])) < 1) == closes_loop


@pytest.mark.parametrize(("field_of_view", "min_x", "max_x"), [(2 * np.pi, 7, 8.5), (2.0, 9.5, 10)])
def test_omnidirectional_sensor_observes_a_dead_end_from_a_distance(field_of_view, min_x, max_x):
    cells = build_room_grid(unknown_from_x=10).cells.copy()
    cells[:20] = cells[40:] = OCCUPIED
    config = Config(distance_budget=1000, return_home=True, field_of_view=field_of_view)
    result = plan(build_mapper([(1, 3), (6, 3)]).estimate(), config, Grid(cells, 0.1))
    assert result.mission.phase == Phase.EXPLORING
    assert min_x < result.tour[0, 0] < max_x


def test_revisit_stops_short_of_its_pose():
    result = plan(ESTIMATE, Config(target_map_error=0.8 * MAP_ERROR), build_room_grid())
    assert np.linalg.norm(result.tour[0] - result.tour[1]) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("grid", [build_room_grid(), None])
def test_target_is_pursued_whatever_the_weights_and_only_until_it_is_met(grid):
    generators = "revisit, stay"
    result = plan(ESTIMATE, Config(target_map_error=0.8 * MAP_ERROR, travel_cost=100, generators=generators), grid)
    assert result.mission.phase == Phase.REFINING
    assert result.decision.chosen_gains[0] == result.decision.gains[result.decision.chosen[0]] > 0
    result = plan(ESTIMATE, Config(target_map_error=1.01 * MAP_ERROR, travel_cost=0, generators=generators), grid)
    assert (result.mission.phase, result.mission.ending) == (Phase.FINISHED, Ending.DONE)
    assert result.mission.map_error == pytest.approx(MAP_ERROR)


@pytest.mark.parametrize("settings", [{"target_map_error": 0.001}, {"target_map_error": 0.1, "closure_probability": 0}])
def test_unreachable_target_ends_the_mission_at_once(settings):
    result = plan(ESTIMATE, Config(**settings), build_room_grid())
    assert (result.mission.phase, result.mission.ending) == (Phase.FINISHED, Ending.TARGET_UNREACHABLE)
    assert "target_map_error" in result.decision.reason


def test_unreachable_target_is_remembered_until_it_changes():
    target = 0.8 * MAP_ERROR
    status = plan(ESTIMATE, Config(target_map_error=target, closure_probability=0), build_room_grid()).mission
    mission = MissionState().record_status(status)
    phases = [
        plan(ESTIMATE, Config(target_map_error=value), build_room_grid(), mission=mission).mission.phase
        for value in (target, 1.01 * target)
    ]
    assert phases == [Phase.FINISHED, Phase.REFINING]
    assert mission.record_status(MissionStatus(Phase.EXPLORING)).unreachable_target == 0


def test_rest_of_budget_is_planned_as_a_tour_that_ends_at_home():
    result = plan(ESTIMATE, Config(distance_budget=40, return_home=True), build_room_grid())
    assert result.mission.phase == Phase.REFINING
    assert result.tour[-1] == pytest.approx([1, 1], abs=0.3)
    assert 25 < np.linalg.norm(np.diff(result.tour, axis=0, prepend=[[1, 4]]), axis=1).sum() < 40


def test_active_revisit_is_held_while_refining():
    goal = Goal("far", np.array([11.0, 1.0, 0.0]), "revisit")
    context = SelectionContext(active_goal=goal)
    result = plan(ESTIMATE, Config(target_map_error=0.8 * MAP_ERROR), build_room_grid(), [goal], context=context)
    assert result.decision.action_id == "far"


def test_graph_without_anchor_fails_the_decision_of_a_mission():
    mapper = build_mapper()
    graph = mapper.smoother.graph
    graph.replace(0, graph.at(1))
    assert isinstance(graph.at(0), gtsam.BetweenFactorPose2)
    assert plan(mapper.estimate(), Config(target_map_error=0.1), build_room_grid()).decision.status == Status.FAILED
