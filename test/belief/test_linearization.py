import threading

import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, create_diagonal_noise
from gtsam.symbol_shorthand import L, X

from cbsp_ros import Action, Belief, CbspError, rank
from cbsp_ros.belief import gtsam_memory
from cbsp_ros.belief.linearization import VariableLayout, extract_keyed_jacobian, linearize_graph
from cbsp_ros.exchange.estimate import Estimate

TUKEY_NOISE = gtsam.noiseModel.Robust.Create(
    gtsam.noiseModel.mEstimator.Tukey.Create(1.0), create_diagonal_noise(0.1, 0.1, 0.1)
)
# Slots of `create_mixed_graph`.
EMPTY_SLOT = 11
CONSTRAINED_SLOT = 20
CONTAINER_SLOTS = [22, 23]


@pytest.fixture(params=["fast path", "slow path"])
def read_path(request, monkeypatch):
    if request.param == "slow path":
        monkeypatch.setattr(gtsam_memory, "find_jacobian_type_info", lambda: 0)


def create_custom_factor(keys, blocks, noise):
    def compute_error(factor, values, jacobians):
        if jacobians is not None:
            for index, block in enumerate(blocks):
                jacobians[index] = block
        return np.ones(len(blocks[0]))

    return gtsam.CustomFactor(noise, keys, compute_error)


def create_mixed_graph(seed):
    """Return a graph that linearises to every class of Gaussian factor, with an empty slot and an unused value."""
    problem = RandomGraph(seed, spatial=seed % 2, pose_count=12, closure_count=4, landmark_count=2)
    blocks = [problem.rng.normal(size=(4, width)) for width in (problem.dim, problem.point_dim, problem.dim)]
    unwhitened = gtsam.JacobianFactor(X(7), blocks[0], X(2), blocks[2], np.ones(4), create_diagonal_noise(1, 2, 3, 4))
    constrained_noise = create_diagonal_noise(0, *[0.5] * (problem.dim - 1))
    problem.graph.add(problem.create_between(*problem.sample_pose_keys(2), constrained_noise))
    problem.graph.add(create_custom_factor([X(9), L(1), X(3)], blocks, problem.sample_noise(4)))
    problem.graph.add(gtsam.LinearContainerFactor(unwhitened, problem.values))
    problem.graph.add(gtsam.LinearContainerFactor(gtsam.HessianFactor(unwhitened), problem.values))
    problem.graph.add(problem.create_prior(X(4)))
    problem.graph.remove(EMPTY_SLOT)
    problem.values.insert(5, gtsam.Pose3())
    return problem


def test_whitened_jacobian_factors_are_read_in_place():
    problem = create_mixed_graph(0)
    views = gtsam_memory.read_factor_views(linearize_graph(problem.graph, problem.values))
    missing_slots = np.flatnonzero(gtsam_memory.is_missing_view(views))
    assert missing_slots.tolist() == [EMPTY_SLOT, CONSTRAINED_SLOT, *CONTAINER_SLOTS]


@pytest.mark.parametrize("seed", range(6))
def test_extracted_rows_match_gtsam(seed, read_path):
    problem = create_mixed_graph(seed)
    linear_graph = problem.graph.linearize(problem.values)
    keys, jacobian = extract_keyed_jacobian(linear_graph, VariableLayout.from_values(problem.values))
    assert keys.tolist() == problem.graph.keyVector()
    for slot in range(linear_graph.size()):
        factor = linear_graph.at(slot)
        variables = jacobian.variable_indices[jacobian.block_offsets[slot] : jacobian.block_offsets[slot + 1]]
        matrix = jacobian.get_factor_matrix(slot)
        assert keys[variables].tolist() == ([] if factor is None else factor.keys())
        if isinstance(factor, gtsam.HessianFactor):
            np.testing.assert_allclose(matrix.T @ matrix, factor.information(), atol=1e-12)
        elif factor is not None:
            np.testing.assert_array_equal(matrix, factor.jacobian()[0])
    assert jacobian.hard_rows.tolist() == [jacobian.row_counts[:CONSTRAINED_SLOT].sum()]


def test_jacobian_blocks_in_wrong_order_are_rejected(read_path):
    problem = RandomGraph()
    problem.graph.add(create_custom_factor([X(3), L(1)], [np.ones((2, 2)), np.ones((2, 3))], problem.sample_noise(2)))
    with pytest.raises(CbspError, match="x3, l1 has a Jacobian whose columns"):
        Belief.from_graph(problem.graph, problem.values)


def test_nan_in_jacobian_with_finite_error_is_rejected(read_path):
    problem = RandomGraph()
    problem.graph.add(create_custom_factor([L(1)], [np.array([[1, np.nan]])], create_diagonal_noise(1)))
    with pytest.raises(CbspError, match="l1 is not finite"):
        Belief.from_graph(problem.graph, problem.values)


def test_zero_weight_outlier_does_not_connect_components():
    problem = RandomGraph(pose_count=600, closure_count=20)
    expected = Belief.from_graph(problem.graph, problem.values).entropy()
    problem.graph.add(gtsam.BetweenFactorPose2(X(5), X(400), gtsam.Pose2(900, 0, 1), TUKEY_NOISE))
    assert Belief.from_graph(problem.graph, problem.values).entropy() == pytest.approx(expected)
    problem.values.insert(0, gtsam.Pose2())
    problem.graph.add(gtsam.BetweenFactorPose2(0, X(9), gtsam.Pose2(900, 0, 1), TUKEY_NOISE))
    assert not Estimate.from_graph(problem.graph, problem.values).robot_component_mask[0]


def test_repeated_variable_gets_sum_of_its_blocks(read_path):
    problem = RandomGraph()
    first, second = problem.rng.normal(size=(2, 3, 3))
    noise = problem.sample_noise(3)
    repeated = create_custom_factor([X(3), X(8), X(3)], [first, first, second], noise)
    summed = create_custom_factor([X(3), X(8)], [first + second, first], noise)
    self_loop = problem.create_between(X(4), X(4))
    prior = Belief.from_graph(problem.graph, problem.values)
    scores = rank(prior, [Action("", factor) for factor in (repeated, summed, self_loop)]).scores
    problem.graph.add(repeated)
    gain = prior.entropy() - Belief.from_graph(problem.graph, problem.values).entropy()
    np.testing.assert_allclose(scores, [gain, gain, 0], atol=1e-9)


def test_custom_factor_is_evaluated_on_calling_thread():
    threads = set()

    def compute_error(factor, values, jacobians):
        threads.add(threading.current_thread())
        jacobians[0] = np.eye(3)
        return np.zeros(3)

    problem = RandomGraph(pose_count=2000)
    problem.graph.add(gtsam.CustomFactor(problem.sample_noise(3), [X(5)], compute_error))
    Belief.from_graph(problem.graph, problem.values)
    Estimate.from_graph(problem.graph, problem.values)
    assert threads == {threading.current_thread()}


def test_very_weak_prior_is_preserved():
    graph = gtsam.NonlinearFactorGraph()
    graph.addPriorPose2(0, gtsam.Pose2(), create_diagonal_noise(1, 1e14, 1))
    values = gtsam.Values()
    values.insert(0, gtsam.Pose2())
    np.testing.assert_allclose(Belief.from_graph(graph, values).variances(), [1, 1e28, 1])
