import math

import gtsam
import numpy as np
import pytest
from drives import build_mapper, build_room_grid, lift_to_pose3
from gtsam.symbol_shorthand import L, X

from cbsp_ros.config import Config
from cbsp_ros.estimation.mapper import Mapper
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import from_planar, to_planar
from cbsp_ros.planning.decision import Status
from cbsp_ros.planning.grid import OCCUPIED, Grid
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.planning.selection import SelectionContext

HALL = Grid(np.pad(np.zeros((78, 128), np.int8), 1, constant_values=OCCUPIED), 0.2)
GOAL = Goal("goal", np.array([23.0, 4.0, 0.0]))
LANDMARKS = [(17.0, 11.0), (19.0, 11.5), (18.0, 13.0)]


def create_mapper(landmarks=LANDMARKS):
    mapper = Mapper(gtsam.Pose2(2, 4, 0))
    values = gtsam.Values()
    for index, position in enumerate(landmarks):
        values.insert(L(index), np.array(position))
    noise = gtsam.noiseModel.Isotropic.Sigma(2, 0.02)
    priors = [gtsam.PriorFactorPoint2(L(index), position, noise) for index, position in enumerate(landmarks)]
    mapper.smoother.update(priors, values)
    return mapper


def navigate(bound, estimate=None, grid=HALL, proposals=(GOAL,), context=None, **settings):
    settings = {"sensors": "landmarks", "landmark_probability": 1.0} | settings
    config = Config(task="navigate", max_position_sigma=bound, **settings)
    return plan(estimate or create_mapper().estimate(), config, grid, proposals, context=context)


def get_route(result):
    return result.decision.candidates.path(result.decision.chosen[0])


def compute_gtsam_sigmas(mapper, route):
    """Return the σ after each step of 0.5 m or less, with the landmarks within 4 m weighted by the step's length."""
    graph = gtsam.NonlinearFactorGraph(mapper.smoother.graph)
    values = gtsam.Values(mapper.smoother.values)
    previous = gtsam.Pose2(2, 4, 0)
    sigmas = []
    for index, pose in enumerate((gtsam.Pose2(*row) for row in to_planar(route)), start=1):
        step = previous.between(pose)
        length = np.linalg.norm(step.translation())
        variances = [0.05**2 * length] * 2 + [0.02**2 * (length + abs(step.theta()))]
        graph.add(
            gtsam.BetweenFactorPose2(X(index - 1), X(index), step, gtsam.noiseModel.Diagonal.Variances(variances))
        )
        values.insert(X(index), pose)
        noise = gtsam.noiseModel.Diagonal.Sigmas(np.array([0.02, 0.1]) / math.sqrt(length / 0.5))
        for landmark_id, point in mapper.get_landmarks().items():
            if pose.range(point) <= 4:
                key = L(landmark_id)
                graph.add(gtsam.BearingRangeFactor2D(X(index), key, pose.bearing(point), pose.range(point), noise))
        covariance = gtsam.Marginals(graph, values).marginalCovariance(X(index))[:2, :2]
        sigmas.append(math.sqrt(np.linalg.eigvalsh(covariance)[-1]))
        previous = pose
    return sigmas


def test_reported_sigmas_equal_gtsam():
    mapper = create_mapper([(15.0, 6.5), (16.0, 2.0)])
    result = navigate(0.0, mapper.estimate(), proposals=[Route("straight", np.array([[2.0, 4, 0], [22, 4, 0]]))])
    sigmas = compute_gtsam_sigmas(mapper, get_route(result))
    assert result.arrival_sigmas == pytest.approx([sigmas[-1]])
    assert result.max_sigmas == pytest.approx([max(sigmas)])
    assert max(sigmas) > 1.1 * sigmas[-1]


def test_spatial_sigma_equals_gtsam():
    mapper = build_mapper(spatial=True)
    route = Route("ahead", np.array([[1.0, 4, 0], [0, 4, 0]]))
    result = navigate(0.0, mapper.estimate(), None, [route])
    for _ in range(2):
        mapper.move(lift_to_pose3(gtsam.Pose2(0.5, 0, 0)), np.repeat([0.02, 0.05], 3) * math.sqrt(0.5))
    mapper.update()
    covariance = mapper.smoother.isam.marginalCovariance(mapper.current_key)[3:, 3:]
    assert result.arrival_sigmas[0] ** 2 == pytest.approx(np.linalg.eigvalsh(covariance)[-1])


def test_variance_is_mean_over_outcomes_of_closure():
    estimate = build_mapper().estimate()
    goals = [Goal("start", np.array([1.0, 1.0, 0.0]))]
    never, always, half = (
        navigate(0.0, estimate, build_room_grid(), goals, sensors="closures", closure_probability=probability)
        for probability in (0.0, 1.0, 0.5)
    )
    assert always.arrival_sigmas[0] < 0.2 * never.arrival_sigmas[0]
    assert half.arrival_sigmas**2 == pytest.approx((never.arrival_sigmas**2 + always.arrival_sigmas**2) / 2, rel=0.01)


@pytest.mark.parametrize("bound", [0.0, 10.0])
def test_loose_bound_selects_shortest_path_with_goal_orientation(bound):
    result = navigate(bound, proposals=[Goal("goal", from_planar([23, 4, 1.0]))])
    assert result.decision.action_id == "goal"
    assert result.distances == pytest.approx([21], abs=0.2)
    assert to_planar(result.goals[0])[2] == pytest.approx(1.0)


def test_tight_bound_selects_detour_that_just_reaches_landmarks():
    result = navigate(0.4)
    (index,) = result.decision.chosen
    assert result.decision.action_id == "goal"
    assert result.arrival_sigmas[index] <= 0.4 < result.arrival_sigmas[0]
    assert "exceeds max_position_sigma" in result.decision.rejections[0]
    assert compute_gtsam_sigmas(create_mapper(), get_route(result))[-1] <= 0.42
    assert 7 < get_route(result)[:, 1].max() < 8.5


def test_route_takes_the_side_of_an_obstacle_that_has_landmarks():
    cells = HALL.cells.copy()
    cells[10:50, 30:100] = OCCUPIED
    grid = Grid(cells, HALL.resolution)
    assert get_route(navigate(10.0, grid=grid))[:, 1].max() < 5
    route = get_route(navigate(0.5, grid=grid))
    assert route[:, 1].max() > 10
    assert grid.free[*grid.to_cells(route).astype(int).T[::-1]].all()


@pytest.mark.parametrize("has_grid", [True, False])
def test_route_passes_closure_site(has_grid):
    estimate = build_mapper([(2, 2), (16, 2), (16, 12), (3, 12), (3, 3), (3, 7)]).estimate()
    goals = [Goal("goal", np.array([3.0, 8.0, 0.0]))]
    result = navigate(0.5, estimate, HALL if has_grid else None, goals, sensors="closures", closure_probability=1.0)
    assert result.arrival_sigmas[0] > 1
    assert 4 < result.distances[result.decision.chosen[0]] < 10


def test_unreachable_bound_selects_nothing_and_gives_lowest_sigma():
    result = navigate(0.01)
    assert (result.decision.status, result.decision.chosen) == (Status.ALL_REJECTED, [])
    assert f"{result.arrival_sigmas.min():.3g} m" in result.decision.reason
    assert result.arrival_sigmas.min() < 0.3


def test_active_route_is_kept_while_it_meets_the_bound():
    def get_length(via):
        route = np.array([[2.0, 4, 0], [*via, 0], [23, 4, 0]])
        result = navigate(0.4, context=SelectionContext(active_route=route))
        return result.distances[result.decision.chosen[0]], np.linalg.norm(np.diff(route, axis=0), axis=1).sum()

    selected_length, active_length = get_length((18, 8.6))
    assert selected_length == pytest.approx(active_length)
    selected_length, active_length = get_length((18, 5))
    assert selected_length > active_length + 1


def test_route_comes_closer_to_landmarks_that_were_missed():
    mapper = create_mapper()
    mapper.move(gtsam.Pose2(13, 4.2, 0), [0.1, 0.1, 0.05])
    for _ in range(12):
        mapper.move(gtsam.Pose2(0.5, 0, 0), [0.2, 0.2, 0.02])
    mapper.update()
    assert get_route(navigate(0.4, mapper.estimate()))[:, 1].max() > 8.6


def test_missing_and_unreachable_goals_give_reasons():
    assert "needs a goal" in navigate(0.4, proposals=[]).decision.reason
    decision = navigate(0.4, proposals=[Goal("outside", np.array([50.0, 50, 0]))]).decision
    assert decision.status == Status.ALL_REJECTED
    assert "no collision-free path" in decision.reason


def test_landmark_with_unknown_range_is_not_relied_on():
    mapper = create_mapper([])
    graph = mapper.smoother.graph
    values = mapper.smoother.values
    point = np.array([22.0, 6.0])
    values.insert(L(0), point)
    graph.add(gtsam.BearingFactor2D(X(0), L(0), mapper.pose.bearing(point), gtsam.noiseModel.Isotropic.Sigma(1, 0.1)))
    expected = navigate(0.0, sensors="").arrival_sigmas
    assert navigate(0.0, Estimate.from_graph(graph, values)).arrival_sigmas == pytest.approx(expected)
