import gtsam
import numpy as np
import pytest
from drives import build_mapper, build_room_grid

from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import compute_rotation_matrices
from cbsp_ros.exchange.outcomes import get_outcomes
from cbsp_ros.planning.map_error import MapError
from cbsp_ros.planning.planner import plan
from cbsp_ros.planning.routes import Goal


def build_dense_jacobian(jacobian, factors):
    offsets = np.cumsum([0, *jacobian.dims])
    return jacobian.take_factors(np.array(factors, int)).multiply_vectors(np.eye(offsets[-1]), offsets)


def compute_dense_error(estimate, covariance, is_aligned=True):
    """Return the RMS residual of a weighted least-squares fit of a rigid motion to the map-frame position errors."""
    positions = estimate.values[:, :3]
    _, cells, counts = np.unique(positions // 2, axis=0, return_inverse=True, return_counts=True)
    roots = np.repeat(1 / np.sqrt(counts[cells.ravel()] * len(counts)), 3)[:, None]
    dim = estimate.jacobian.dims[0]
    to_map = np.zeros((3 * len(positions), len(covariance)))
    for index, rotation in enumerate(compute_rotation_matrices(estimate.values)):
        axes = [0, 1] if dim == 3 else [3, 4, 5]
        to_map[3 * index : 3 * index + 3, dim * index + np.array(axes)] = rotation[:, : len(axes)]
    modes = roots * np.concatenate([np.hstack([np.eye(3), np.cross(np.eye(3), point).T]) for point in positions])
    residuals = (np.eye(len(modes)) - is_aligned * modes @ np.linalg.pinv(modes)) @ (roots * to_map)
    return np.sqrt(np.trace(residuals @ covariance @ residuals.T))


def compute_covariance(estimate):
    matrix = build_dense_jacobian(estimate.jacobian, range(len(estimate.jacobian.row_counts)))
    return np.linalg.inv(matrix.T @ matrix)


@pytest.mark.parametrize("spatial", [False, True])
def test_map_error_matches_dense_formula(spatial):
    estimate = build_mapper(spatial=spatial).estimate()
    assert MapError(estimate).current == pytest.approx(compute_dense_error(estimate, compute_covariance(estimate)))


def test_weak_anchor_does_not_change_the_map_error():
    mapper = build_mapper()
    expected = MapError(mapper.estimate()).current
    graph = mapper.smoother.graph
    noise = gtsam.noiseModel.Isotropic.Sigma(3, 1e5)
    graph.replace(0, gtsam.PriorFactorPose2(graph.at(0).keys()[0], mapper.pose_at(0), noise))
    assert MapError(mapper.estimate()).current == pytest.approx(expected, rel=1e-6)


def test_graph_with_position_fixes_is_not_aligned():
    mapper = build_mapper()
    graph = mapper.smoother.graph
    graph.add(gtsam.PriorFactorPose2(mapper.current_key, mapper.pose, gtsam.noiseModel.Isotropic.Sigma(3, 1.0)))
    estimate = Estimate.from_graph(graph, mapper.smoother.values)
    expected = compute_dense_error(estimate, compute_covariance(estimate), is_aligned=False)
    assert MapError(estimate).current == pytest.approx(expected)


def test_map_error_after_each_candidate_matches_dense_posteriors():
    estimate = build_mapper().estimate()
    result = plan(estimate, Config(max_revisits=3), build_room_grid(), [Goal("outside", np.full(3, 50.0))])
    prior = np.linalg.inv(compute_covariance(estimate))
    outcomes = get_outcomes(result.decision.candidates)
    squares = []
    for start, end in zip(outcomes.batch.factor_offsets, outcomes.batch.factor_offsets[1:]):
        rows = build_dense_jacobian(outcomes.batch.jacobian, range(start, end))
        rows = rows[:, rows.any(axis=0) | (np.arange(rows.shape[1]) < len(prior))]
        information = rows.T @ rows
        information[: len(prior), : len(prior)] += prior
        squares.append(compute_dense_error(estimate, np.linalg.inv(information)[: len(prior), : len(prior)]) ** 2)
    expected = np.sqrt(outcomes.compute_expectation(np.array(squares)))
    assert result.map_errors[:-1] == pytest.approx(expected[:-1], rel=1e-5)
    assert result.map_errors[:-1].min() < 0.8 * result.map_error
    assert np.isnan(result.map_errors[-1])


def test_robot_sigma_falls_after_a_closure_and_grows_without_one():
    estimate = build_mapper().estimate()
    goals = [
        Goal("start", np.array([1.0, 1, 0])),
        Goal("corner", np.array([0.5, 5.5, 0])),
        Goal("no", np.full(3, 50.0)),
    ]
    result = plan(estimate, Config(generators="stay, goals", closure_probability=1), build_room_grid(), goals)
    assert result.robot_sigma == pytest.approx(
        np.sqrt(np.linalg.eigvalsh(compute_covariance(estimate)[-3:-1, -3:-1])[1])
    )
    after_stay, after_closure, after_odometry, after_rejection = result.robot_sigmas
    assert after_closure < 0.2 * after_stay < 0.2 * after_odometry
    assert after_stay == result.robot_sigma
    assert np.isnan(after_rejection)
