import subprocess
import sys

import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, compute_dense_covariance, compute_dense_entropy, create_diagonal_noise
from gtsam.symbol_shorthand import L, X
from scipy import sparse

from cbsp_ros import Action, Belief, CbspError, rank
from cbsp_ros.errors import UnconstrainedVariable, UnknownKey


@pytest.mark.parametrize("spatial", [False, True])
def test_marginals_entropy_and_square_root_match_dense_algebra(spatial):
    problem = RandomGraph(0, spatial)
    belief = Belief.from_graph(problem.graph, problem.values)
    covariance, states_by_key = compute_dense_covariance(problem.graph, problem.values)
    marginals = belief.marginals()
    assert sorted(marginals) == problem.values.keys()
    for key, states in states_by_key.items():
        np.testing.assert_allclose(marginals[key], covariance[np.ix_(states, states)], rtol=1e-7, atol=1e-10)
    keys = [X(20), L(1), X(3)]
    states = np.concatenate([states_by_key[key] for key in keys])
    np.testing.assert_allclose(belief.joint_marginal(keys), covariance[np.ix_(states, states)], rtol=1e-7, atol=1e-10)
    assert belief.entropy() == pytest.approx(compute_dense_entropy(problem.graph, problem.values, list(states_by_key)))
    assert belief.entropy(keys) == pytest.approx(compute_dense_entropy(problem.graph, problem.values, keys))
    root, ordering = belief.square_root()
    np.testing.assert_allclose((root.T @ root) @ covariance[np.ix_(ordering, ordering)], np.eye(belief.size), atol=1e-6)
    assert belief.keys[belief.current_index] == X(29)


def test_from_isam2_linearizes_at_current_estimate():
    problem = RandomGraph(landmark_count=0)
    parameters = gtsam.ISAM2Params()
    parameters.enableRelinearization = False
    isam = gtsam.ISAM2(parameters)
    initial_values = gtsam.Values(problem.values)
    gtsam.utilities.perturbPose2(initial_values, 0.3, 0.1)
    isam.update(problem.graph, initial_values)
    covariance, states_by_key = compute_dense_covariance(problem.graph, isam.calculateEstimate())
    states = states_by_key[X(29)]
    marginal = Belief.from_isam2(isam).marginals()[X(29)]
    np.testing.assert_allclose(marginal, covariance[np.ix_(states, states)], rtol=1e-7)
    assert not np.allclose(marginal, isam.marginalCovariance(X(29)), rtol=1e-2)


@pytest.mark.parametrize("form", ["dense", "sparse", "covariance"])
def test_matrix_gives_same_belief_as_its_graph(form):
    problem = RandomGraph(pose_count=8, closure_count=2, landmark_count=1)
    expected = Belief.from_graph(problem.graph, problem.values)
    information = problem.graph.linearize(problem.values).hessian()[0]
    if form == "covariance":
        belief = Belief.from_covariance(np.linalg.inv(information), expected.keys, expected.dims)
    else:
        matrix = sparse.csc_matrix(information) if form == "sparse" else information
        belief = Belief.from_information(matrix, expected.keys, expected.dims)
    for key, block in expected.marginals().items():
        np.testing.assert_allclose(belief.marginals()[key], block, rtol=1e-6, atol=1e-12)
    assert belief.entropy() == pytest.approx(expected.entropy())
    assert belief.entropy([X(3)]) == pytest.approx(expected.entropy([X(3)]))
    np.testing.assert_allclose(information @ belief.covariance_times(np.ones(belief.size)), 1, rtol=1e-5)


def test_from_covariance_accepts_numerically_singular_kernel_matrix():
    positions = np.linspace(0, 1, 200)
    covariance = np.exp(-(np.subtract.outer(positions, positions) ** 2) / 0.2)
    belief = Belief.from_covariance(covariance)
    assert belief.keys.tolist() == list(range(200))
    keys = [0, 50, 199]
    np.testing.assert_allclose(belief.joint_marginal(keys), covariance[np.ix_(keys, keys)], atol=1e-7)
    np.testing.assert_allclose([block.item() for block in belief.marginals().values()], 1, atol=1e-7)
    actions = [Action.from_jacobians("", {20: [1], 120: [-1]}, 0.1)]
    innovation_variance = 2 - 2 * covariance[20, 120] + 0.01
    assert rank(belief, actions).gain == pytest.approx(np.log(innovation_variance / 0.01) / 2, abs=1e-7)
    cross_covariance = covariance[20, 30] - covariance[120, 30]
    expected_gain = -np.log(1 - cross_covariance**2 / innovation_variance) / 2
    assert rank(belief, actions, focus=[30]).gain == pytest.approx(expected_gain, abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Belief.from_information([[1, 2], [0, 1]]), "not symmetric"),
        (lambda: Belief.from_information([[1, -1], [-1, 1]]), "singular or indefinite"),
        (lambda: Belief.from_information(sparse.diags([1.0, 0, 1])), "variable 1 "),
        (lambda: Belief.from_information([[1, np.nan], [np.nan, 1]]), r"\(0, 1\).*not finite"),
        (lambda: Belief.from_information(np.ones(3)), "square"),
        (lambda: Belief.from_information(np.eye(2), keys=[4, 4]), "twice"),
        (lambda: Belief.from_information(np.eye(2), keys=[1.5, 2]), "list of integers"),
        (lambda: Belief.from_information(np.eye(4), dims=[3, 2]), "add up.*got a sum of 5"),
        (lambda: Belief.from_information(np.eye(4), dims=[4, 0]), "positive, got 0"),
        (lambda: Belief.from_covariance([[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: Belief.from_covariance(np.eye(2)).marginals()[7], "variable 7 is not in"),
        (lambda: Belief.from_covariance(np.eye(2)).joint_marginal([7]), "variable 7 is not in"),
        (lambda: Belief.from_graph(gtsam.NonlinearFactorGraph(), gtsam.Values()), "empty"),
        (lambda: Belief.from_graph(gtsam.Values(), gtsam.NonlinearFactorGraph()), "got Values and Nonlinear"),
    ],
)
def test_invalid_input_is_rejected_with_reason(call, message):
    with pytest.raises(CbspError, match=message):
        call()


@pytest.mark.parametrize("spatial", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_graph_without_anchor_is_rejected_with_hint(seed, spatial):
    problem = RandomGraph(seed, spatial, pose_count=2 + 60 * seed, prior_sigma=None)
    with pytest.raises(UnconstrainedVariable, match="no anchor; add a prior"):
        Belief.from_graph(problem.graph, problem.values)


def test_missing_value_error_names_key():
    problem = RandomGraph()
    problem.values.erase(X(7))
    with pytest.raises(UnknownKey, match="x7"):
        Belief.from_graph(problem.graph, problem.values)


@pytest.mark.parametrize(
    "factor",
    [
        gtsam.BetweenFactorPose2(X(3), X(9), gtsam.Pose2(np.nan, 0, 0), create_diagonal_noise(1, 1, 1)),
        gtsam.BetweenFactorPose2(X(3), X(9), gtsam.Pose2(), create_diagonal_noise(1, np.nan, 1)),
        gtsam.RangeFactorPose2(X(3), X(9), np.inf, create_diagonal_noise(1)),
        gtsam.RangeFactorPose2(X(3), X(9), 1.0, gtsam.noiseModel.Isotropic.Sigma(1, 1e-200)),
    ],
)
def test_non_finite_error_names_factor(factor):
    problem = RandomGraph()
    problem.graph.add(factor)
    with pytest.raises(CbspError, match="x3, x9 is not finite"):
        Belief.from_graph(problem.graph, problem.values)


def test_unused_value_is_left_out():
    problem = RandomGraph()
    expected = Belief.from_graph(problem.graph, problem.values).entropy()
    problem.values.insert(5, gtsam.Pose3())
    belief = Belief.from_graph(problem.graph, problem.values)
    assert 5 not in belief.keys
    assert belief.entropy() == pytest.approx(expected)


def test_library_does_not_import_ros():
    code = "import sys; from cbsp_ros import *; sys.exit('rclpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
