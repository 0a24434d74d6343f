"""Incremental linearisation of a changing graph gives the Jacobian that GTSAM computes from scratch."""

import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, create_diagonal_noise
from gtsam import noiseModel
from gtsam.symbol_shorthand import X

from cbsp_ros.belief import gtsam_memory
from cbsp_ros.errors import InvalidInput, UnknownKey
from cbsp_ros.exchange import incremental
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.incremental import IncrementalLinearizer

PLANAR_AND_SPATIAL = pytest.mark.parametrize("spatial", [False, True])


def update_linearizer(linearizer, graph, values):
    estimate = linearizer.build_estimate(graph, values)
    linearizer.cache_stable_factors()
    return estimate


def assert_matches_gtsam(linearizer, graph, values):
    actual = update_linearizer(linearizer, graph, values)
    expected = Estimate.from_graph(graph, values)
    assert actual.keys.tolist() == expected.keys.tolist() and actual.current_key == expected.current_key
    for name in ("dims", "row_counts", "block_offsets", "variable_indices", "hard_rows"):
        assert np.array_equal(getattr(actual.jacobian, name), getattr(expected.jacobian, name))
    for slot, factor in enumerate(map(graph.at, range(graph.size()))):
        block = expected.jacobian.get_factor_matrix(slot)
        tolerance = (1e-9 + compute_rounding_error(factor, values)) * np.abs(block).max(initial=0)
        assert np.abs(actual.jacobian.get_factor_matrix(slot) - block).max(initial=0) <= tolerance


def compute_rounding_error(factor, values):
    """GTSAM's planar Jacobian loses digits in 1 - cos(angle), and treats an angle below 1e-5 as zero."""
    if not isinstance(factor, gtsam.BetweenFactorPose2):
        return 0
    *translation, angle = np.abs(factor.unwhitenedError(values))
    return 2e-15 * sum(translation) / angle**3 if angle > 1e-5 else 2 * angle


def perturb_values(problem, scale):
    delta = gtsam.VectorValues()
    for key, dim in problem.values.dims().items():
        delta.insert(key, scale * problem.rng.normal(size=dim))
    return problem.values.retract(delta)


def create_noise_models(problem):
    dim = problem.dim
    gaussian_models = [
        problem.sample_noise(dim),
        create_diagonal_noise(*range(1, dim + 1)),
        noiseModel.Isotropic.Sigma(dim, 2),
        noiseModel.Unit.Create(dim),
    ]
    return [
        *gaussian_models,
        noiseModel.Robust.Create(noiseModel.mEstimator.Cauchy(1.0), gaussian_models[0]),
        create_diagonal_noise(0, *[1] * (dim - 1)),
    ]


@pytest.fixture
def gtsam_factor_counts(monkeypatch):
    """The number of factors passed to GTSAM in each linearisation."""
    counts = []
    linearize_graph = incremental.linearize_graph

    def count_and_linearize(graph, values):
        counts.append(graph.nrFactors())
        return linearize_graph(graph, values)

    monkeypatch.setattr(incremental, "linearize_graph", count_and_linearize)
    return counts


@PLANAR_AND_SPATIAL
@pytest.mark.parametrize("error", [0, 1e-9, 1e-3, 0.05, 1, 3])
def test_cached_relative_poses_match_gtsam_at_any_residual(spatial, error, gtsam_factor_counts):
    problem = RandomGraph(1, spatial, landmark_count=0)
    linearizer = IncrementalLinearizer()
    for noise in create_noise_models(problem):
        problem.graph.add(problem.create_between(*problem.sample_pose_keys(2), noise))
    problem.graph.add(problem.create_between(X(3), X(3)))
    for _ in range(2):
        assert_matches_gtsam(linearizer, problem.graph, perturb_values(problem, error))
    # GTSAM keeps the prior, the robust factor, the hard one and the self-loop.
    assert gtsam_factor_counts == [problem.graph.size(), 4]


@pytest.mark.parametrize("angle", [1.1e-5, 1e-4, 1e-3, 0.09, 0.11])
def test_small_planar_angles_match_finite_differences(angle):
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    linearizer = IncrementalLinearizer()
    target = (0.4, 0.1, angle)
    graph.add(gtsam.BetweenFactorPose2(0, 1, gtsam.Pose2(), noiseModel.Unit.Create(3)))
    values.insert(0, gtsam.Pose2())
    values.insert(1, gtsam.Pose2(*target))

    def compute_residual(step):
        pose = gtsam.Pose2(*step[:3]).between(gtsam.Pose2(*target).compose(gtsam.Pose2(*step[3:])))
        half_angle = pose.theta() / 2
        translation = complex(pose.x(), pose.y()) * half_angle * (1 / np.tan(half_angle) - 1j)
        return np.array([translation.real, translation.imag, pose.theta()])

    update_linearizer(linearizer, graph, values)
    expected = np.transpose([(compute_residual(step) - compute_residual(-step)) / 2e-6 for step in 1e-6 * np.eye(6)])
    np.testing.assert_allclose(
        update_linearizer(linearizer, graph, values).jacobian.get_factor_matrix(0), expected, rtol=0, atol=1e-9
    )


@PLANAR_AND_SPATIAL
@pytest.mark.parametrize("seed", range(5))
def test_factors_may_be_added_removed_and_reordered(spatial, seed):
    problem = RandomGraph(seed, spatial)
    linearizer = IncrementalLinearizer()
    graph = problem.graph
    rng = problem.rng
    for change in rng.integers(7, size=40):
        slot = int(rng.integers(graph.size()))
        new_factor = problem.create_between(*problem.sample_pose_keys(2), rng.choice(create_noise_models(problem)))
        if change == 0:
            graph.add(new_factor)
        elif change == 1:
            graph.remove(slot)
        elif change == 2:
            graph.remove(slot)  # first, so that the allocator could reuse its address
            graph.replace(slot, problem.create_between(*problem.sample_pose_keys(2)))
        elif change == 3:
            graph.resize(graph.size() - 1)
        elif change == 4:
            slots = rng.permutation(graph.size())
            previous_graph = graph
            graph = gtsam.NonlinearFactorGraph()
            for factor in filter(None, map(previous_graph.at, slots)):
                graph.add(factor)
        elif change == 5:
            problem.true_values[key := problem.pose_keys[-1] + 1] = problem.sample_step()
            problem.values.insert(key, problem.true_values[key])
            graph.add(problem.create_between(problem.pose_keys[-1], key))
            problem.pose_keys.append(key)
        assert_matches_gtsam(linearizer, graph, perturb_values(problem, 0.1))


def test_next_graph_may_reuse_keys_for_other_types():
    linearizer = IncrementalLinearizer()
    for problem in (
        RandomGraph(0),
        RandomGraph(1, spatial=True),
        RandomGraph(2, pose_count=8),
        RandomGraph(3, pose_count=5000, closure_count=4000),
    ):
        for _ in range(3):
            assert_matches_gtsam(linearizer, problem.graph, perturb_values(problem, 0.1))


@pytest.mark.parametrize(
    "value, error, pattern",
    [
        (None, UnknownKey, "x7"),
        (np.zeros(3), InvalidInput, "cannot linearise"),
        (gtsam.Pose3(), InvalidInput, "cannot linearise"),
        (gtsam.Pose2(np.nan, 0, 0), InvalidInput, "x7.* not finite"),
    ],
)
def test_linearizer_recovers_after_invalid_values(value, error, pattern):
    problem = RandomGraph(landmark_count=0)
    linearizer = IncrementalLinearizer()
    update_linearizer(linearizer, problem.graph, problem.values)
    invalid_values = gtsam.Values(problem.values)
    invalid_values.erase(X(7))
    if value is not None:
        invalid_values.insert(X(7), value)
    with pytest.raises(error, match=pattern):
        update_linearizer(linearizer, problem.graph, invalid_values)
    assert_matches_gtsam(linearizer, problem.graph, problem.values)


@pytest.mark.parametrize(
    "module, name", [(gtsam_memory, "find_jacobian_type_info"), (incremental, "_matches_gtsam_jacobian")]
)
def test_incompatible_gtsam_build_linearizes_every_factor(module, name, monkeypatch, gtsam_factor_counts):
    monkeypatch.setattr(module, name, lambda *_: 0)
    problem = RandomGraph()
    linearizer = IncrementalLinearizer()
    for _ in range(3):
        assert_matches_gtsam(linearizer, problem.graph, perturb_values(problem, 0.1))
    assert gtsam_factor_counts == [problem.graph.size()] * 3
