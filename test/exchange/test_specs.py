import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, create_diagonal_noise, sample_covariance
from gtsam.symbol_shorthand import L, X, Z

from cbsp_ros import Action, Belief, rank
from cbsp_ros.config import Config
from cbsp_ros.exchange.candidates import find_closure_endpoints
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import IDENTITY_POSE, extract_poses
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.specs import ActionSpec, Measurement, Step, linearize_specs
from cbsp_ros.planning.decision import Status
from cbsp_ros.planning.planner import decide_among_candidates


def decide_among_specs(problem, specs, **settings):
    estimate = Estimate.from_graph(problem.graph, problem.values)
    return decide_among_candidates(estimate, linearize_specs(estimate, specs), Config(**settings))


def create_gaussian_noise(covariance, is_pose3=False):
    """Return GTSAM's noise model for a covariance that is translation first."""
    return gtsam.noiseModel.Gaussian.Covariance(np.roll(covariance, (3, 3), (0, 1)) if is_pose3 else covariance)


@pytest.mark.parametrize("spatial", [False, True])
def test_gain_of_each_measurement_kind_matches_gtsam_factor(spatial):
    problem = RandomGraph(1, spatial)
    values = problem.true_values
    point_dim = 3 if spatial else 2
    pose_covariance, position_covariance, bearing_range_covariance = (
        sample_covariance(problem.rng, size) for size in (problem.dim, point_dim, 2)
    )
    bearing_range_covariance = np.diag([0.01, 0.01, 0.3]) if spatial else bearing_range_covariance
    position_factor = gtsam.PoseTranslationPrior3D if spatial else gtsam.PoseTranslationPrior2D
    point_prior_factor = gtsam.PriorFactorPoint3 if spatial else gtsam.PriorFactorPoint2
    point_range_factor = gtsam.RangeFactor3D if spatial else gtsam.RangeFactor2D
    pose_range_factor = gtsam.RangeFactorPose3 if spatial else gtsam.RangeFactorPose2
    pairs = [
        (
            Measurement(MeasurementKind.POSE, X(9), covariance=pose_covariance),
            problem.create_prior(X(9), create_gaussian_noise(pose_covariance, spatial)),
        ),
        (
            Measurement(MeasurementKind.POSITION, None, covariance=position_covariance),
            position_factor(X(29), values[X(29)], create_gaussian_noise(position_covariance)),
        ),
        (
            Measurement(MeasurementKind.POSITION, L(1), covariance=position_covariance),
            point_prior_factor(L(1), values[L(1)], create_gaussian_noise(position_covariance)),
        ),
        (
            Measurement(MeasurementKind.RELATIVE_POSE, X(20), X(3), (), pose_covariance),
            problem.create_between(X(20), X(3), create_gaussian_noise(pose_covariance, spatial)),
        ),
        (
            Measurement(MeasurementKind.RANGE, X(7), L(2), [0.1]),
            point_range_factor(X(7), L(2), 1.0, create_diagonal_noise(0.1)),
        ),
        (
            Measurement(MeasurementKind.RANGE, X(7), X(25), [0.1]),
            pose_range_factor(X(7), X(25), 1.0, create_diagonal_noise(0.1)),
        ),
        (
            Measurement(MeasurementKind.BEARING_RANGE, X(12), L(0), (), bearing_range_covariance),
            problem.create_bearing_range(X(12), L(0), create_gaussian_noise(bearing_range_covariance)),
        ),
    ]
    decision = decide_among_specs(problem, [ActionSpec(str(i), [pair[0]]) for i, pair in enumerate(pairs)])
    expected = rank(Belief.from_graph(problem.graph, problem.values), [Action("", pair[1]) for pair in pairs]).scores
    np.testing.assert_allclose(decision.gains, expected, rtol=1e-7)


@pytest.mark.parametrize("objective", ["gain", "final_pose", "joint"])
@pytest.mark.parametrize("spatial", [False, True])
def test_path_starts_at_robot_and_follows_odometry_model(spatial, objective):
    problem = RandomGraph(2, spatial)
    new_values = gtsam.Values()
    factors = []
    for previous_key, key in ((X(29), Z(0)), (Z(0), Z(1))):
        step = problem.sample_step()
        problem.true_values[key] = problem.true_values[previous_key].compose(step)
        new_values.insert(key, problem.true_values[key])
        angle = np.linalg.norm(gtsam.Rot3.Logmap(step.rotation())) if spatial else abs(step.theta())
        distance = np.linalg.norm(step.translation())
        position_sigma = 0.1 * np.sqrt(distance)
        heading_sigma = 0.03 * np.sqrt(distance + angle)
        step_sigmas = [heading_sigma] * 3 + [position_sigma] * 3 if spatial else [position_sigma] * 2 + [heading_sigma]
        factors.append(problem.create_between(previous_key, key, create_diagonal_noise(*step_sigmas)))
    factors.append(problem.create_between(X(2), Z(1), create_diagonal_noise(*[0.2] * problem.dim)))
    closure = Measurement(MeasurementKind.RELATIVE_POSE, X(2), Step(1), [0.2] * problem.dim)
    decision = decide_among_specs(
        problem, [ActionSpec("back", [closure], extract_poses(new_values)[2], (0.1, 0.03))], objective=objective
    )
    expected = rank(
        Belief.from_graph(problem.graph, problem.values), [Action("", factors, new_values)], objective=objective
    )
    np.testing.assert_allclose([decision.scores[0], decision.chosen_gains[0]], [expected.scores[0], expected.gain])
    expected_endpoints = [problem.true_values[X(2)].translation(), problem.true_values[Z(1)].translation()]
    [endpoints] = find_closure_endpoints(decision.estimate, decision.candidates, 0)
    np.testing.assert_allclose(endpoints[:, : len(expected_endpoints[0])], expected_endpoints)


VALID_SPEC = ActionSpec("good", [Measurement(MeasurementKind.POSITION, sigmas=[1, 1])])


@pytest.mark.parametrize(
    ("invalid", "pattern"),
    [
        (ActionSpec("bad", [Measurement(MeasurementKind.POSITION, X(99), sigmas=[1, 1])]), "x99 is not in"),
        (ActionSpec("bad", [Measurement(MeasurementKind.POSITION, Step(0), sigmas=[1, 1])]), "step 0"),
        (ActionSpec("bad", [Measurement(MeasurementKind.POSITION, sigmas=[1])]), "needs 2 sigmas"),
        (ActionSpec("bad", [Measurement(MeasurementKind.POSITION, sigmas=[1, 0])]), "positive"),
        (ActionSpec("bad", [Measurement(MeasurementKind.POSITION, sigmas=[1, np.nan])]), "finite"),
        (ActionSpec("bad", [Measurement(MeasurementKind.POSITION, covariance=[1, 2, 2, 1])]), "not positive definite"),
        (ActionSpec("bad", [Measurement(MeasurementKind.POSITION, covariance=[1, 0.5, 0, 1])]), "not symmetric"),
        (ActionSpec("bad", [Measurement(MeasurementKind.POSE, L(0), sigmas=[1, 1, 1])]), "does not apply"),
        (ActionSpec("bad", [Measurement(MeasurementKind.RANGE, X(1), X(1), [1])]), "both ends"),
        (ActionSpec("bad", [Measurement(9, X(1), X(2), [1])]), "not a kind"),
        (
            ActionSpec("bad", [Measurement(MeasurementKind.RANGE, Step(0), Step(1), [1])], [IDENTITY_POSE] * 2),
            "same position",
        ),
        (ActionSpec("bad", path=np.zeros(7)), "quaternion"),
        (ActionSpec("bad", path=IDENTITY_POSE, odometry_sigmas=[1]), "odometry_sigmas"),
        (ActionSpec("bad", cost=np.nan), "cost"),
        (VALID_SPEC, "same id"),
    ],
)
def test_invalid_spec_is_rejected_and_others_are_scored(invalid, pattern):
    last_spec = ActionSpec("last", [Measurement(MeasurementKind.POSITION, Step(0), sigmas=[9, 9])], IDENTITY_POSE)
    decision = decide_among_specs(RandomGraph(), [VALID_SPEC, invalid, last_spec])
    reference_decision = decide_among_specs(RandomGraph(), [VALID_SPEC, last_spec])
    assert decision.status == Status.SELECTED and pattern in decision.rejections[1]
    np.testing.assert_allclose(decision.gains, [reference_decision.gains[0], 0, reference_decision.gains[1]])
