"""Graphs that break GTSAM's own queries, each compared with an independently computed value."""

import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, apply_actions, compute_dense_gains, create_diagonal_noise
from gtsam.symbol_shorthand import B, L, V, X, Z

from cbsp_ros import Action, Belief, rank
from cbsp_ros.errors import UnconstrainedVariable
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.scoring.reference import compute_reference_scores


def compute_scores(graph, values, actions, **options):
    return rank(Belief.from_graph(graph, values), actions, **options).scores


def build_chain(pose_count, prior_sigma=0.1):
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    noise = create_diagonal_noise(0.1, 0.1, 0.1)
    for key in range(pose_count):
        values.insert(key, gtsam.Pose2(key, 0, 0))
        if key:
            graph.add(gtsam.BetweenFactorPose2(key - 1, key, gtsam.Pose2(1, 0, 0), noise))
    if prior_sigma:
        graph.add(
            gtsam.PriorFactorPose2(0, gtsam.Pose2(), create_diagonal_noise(prior_sigma, prior_sigma, prior_sigma))
        )
    return graph, values


@pytest.mark.parametrize(("pose_count", "prior_sigma"), [(1_000, 0.1), (1_000, 1e6), (100_000, 0.1)])
def test_straight_chain_gains_match_closed_form(pose_count, prior_sigma):
    """Over n steps with σ = 0.1, x has n σ², and y adds the lever arms of the headings before it."""
    graph, values = build_chain(pose_count, prior_sigma)
    spans = [(0, pose_count - 1), (pose_count // 2, pose_count - 1), (pose_count - 3, pose_count - 1)]
    actions = [
        Action("", gtsam.BetweenFactorPose2(a, b, gtsam.Pose2(b - a, 0, 0), create_diagonal_noise(0.1, 0.1, 0.1)))
        for a, b in spans
    ]
    expected = []
    for n in (b - a for a, b in spans):
        lateral_variance = n + (n - 1) * n * (2 * n - 1) // 6
        cross_covariance = n * (n - 1) // 2
        expected.append(np.log(float((1 + n) * ((1 + lateral_variance) * (1 + n) - cross_covariance**2))) / 2)
    belief = Belief.from_graph(graph, values)
    np.testing.assert_allclose(rank(belief, actions).scores, expected, rtol=1e-6)
    x_covariance = belief.joint_marginal([pose_count - 1, 0])[np.ix_([0, 3], [0, 3])]
    np.testing.assert_allclose(x_covariance, prior_sigma**2 + np.diag([0.01 * (pose_count - 1), 0]), rtol=1e-6)
    assert np.isfinite(belief.entropy()) and belief.marginals()[pose_count - 1][0, 0] == pytest.approx(
        x_covariance[0, 0]
    )


def test_long_unanchored_chain_is_detected_as_singular():
    with pytest.raises(UnconstrainedVariable, match="no anchor"):
        Belief.from_graph(*build_chain(20_000, None))


@pytest.mark.parametrize("spatial", [False, True])
@pytest.mark.parametrize("prior_sigma", [0, 1e-9, 1e-6, 1e-3, 1e3, 1e6])
def test_relative_gains_do_not_depend_on_the_anchor(prior_sigma, spatial):
    reference_problem = RandomGraph(5, spatial)
    problem = RandomGraph(5, spatial, prior_sigma=prior_sigma)
    actions = reference_problem.create_actions()[:-1]
    np.testing.assert_allclose(
        compute_scores(problem.graph, problem.values, actions),
        compute_dense_gains(reference_problem.graph, reference_problem.values, actions),
        atol=1e-6,
    )


@pytest.mark.parametrize("name", ["MIT", "ais2klinik", "input_INTEL_g2o"])
def test_gains_are_exact_on_public_graphs_where_cholesky_fails(shared_directory, name):
    graph, values = gtsam.readG2o(str(shared_directory / f"data/2d/{name}.g2o"))
    graph.add(gtsam.PriorFactorPose2(0, values.atPose2(0), create_diagonal_noise(0.1, 0.1, 0.1)))
    last = values.size() - 1
    action = Action(
        "",
        gtsam.BetweenFactorPose2(
            9, last, values.atPose2(9).between(values.atPose2(last)), create_diagonal_noise(1, 1, 1)
        ),
    )
    np.testing.assert_allclose(
        compute_scores(graph, values, [action]), compute_reference_scores(graph, values, [action]), rtol=1e-6
    )


@pytest.mark.parametrize("focus", [None, [X(20), X(8)]])
def test_hard_constraints_give_gains_of_zero_sigma_limit(focus):
    def build_problem(sigma):
        problem = RandomGraph(prior_sigma=None)
        anchor = (
            problem.create_prior(X(0), create_diagonal_noise(sigma, sigma, sigma))
            if sigma
            else gtsam.NonlinearEqualityPose2(X(0), problem.true_values[X(0)])
        )
        for factor in (
            problem.create_between(X(4), X(15), create_diagonal_noise(sigma, 0.3, sigma)),
            anchor,
            problem.create_prior(X(22), create_diagonal_noise(1, sigma, 1)),
        ):
            problem.graph.add(factor)
        new_values = gtsam.Values()
        new_values.insert(Z(0), problem.true_values.setdefault(Z(0), problem.sample_step()))
        rigid = Action(
            "rigid",
            [
                problem.create_between(X(29), Z(0), create_diagonal_noise(sigma, sigma, sigma)),
                problem.create_between(X(3), Z(0)),
            ],
            new_values,
        )
        return problem.graph, problem.values, [rigid, *problem.create_actions()]

    expected = compute_reference_scores(*build_problem(1e-6), focus=focus)
    np.testing.assert_allclose(compute_scores(*build_problem(0), focus=focus), expected, atol=1e-6)


def test_robust_kernel_weights_match_gtsam():
    problem = RandomGraph()
    actions = problem.create_actions()
    plain_scores = compute_scores(problem.graph, problem.values, actions)
    huber = gtsam.noiseModel.Robust.Create(
        gtsam.noiseModel.mEstimator.Huber.Create(1.0), create_diagonal_noise(0.1, 0.1, 0.1)
    )
    problem.graph.add(gtsam.BetweenFactorPose2(X(2), X(27), gtsam.Pose2(30, 0, 1), huber))
    tukey = gtsam.noiseModel.Robust.Create(
        gtsam.noiseModel.mEstimator.Tukey.Create(1.0), create_diagonal_noise(0.1, 0.1, 0.1)
    )
    problem.graph.add(gtsam.BetweenFactorPose2(X(5), X(20), gtsam.Pose2(30, 0, 1), tukey))
    robust_scores = compute_scores(problem.graph, problem.values, actions)
    np.testing.assert_allclose(robust_scores, compute_dense_gains(problem.graph, problem.values, actions), atol=1e-6)
    assert np.abs(robust_scores - plain_scores).max() > 0.01


def test_custom_factors_work_in_the_graph_and_in_actions():
    def compute_difference_error(factor, values, jacobians):
        source, target = (values.atPoint2(key) for key in factor.keys())  # noqa: SIM118
        if jacobians is not None:
            jacobians[0] = -np.eye(2)
            jacobians[1] = np.eye(2)
        return target - source

    problem = RandomGraph()
    problem.graph.add(gtsam.CustomFactor(problem.sample_noise(2), [L(0), L(1)], compute_difference_error))
    actions = [
        Action("custom", gtsam.CustomFactor(problem.sample_noise(2), [L(3), L(1)], compute_difference_error)),
        *problem.create_actions(),
    ]
    np.testing.assert_allclose(
        compute_scores(problem.graph, problem.values, actions),
        compute_dense_gains(problem.graph, problem.values, actions),
        atol=1e-6,
    )


@pytest.mark.parametrize("smart", [False, True])
def test_imu_and_projection_factor_gains_match_dense_formula(smart):
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    rng = np.random.default_rng(0)
    params = gtsam.PreintegrationParams.MakeSharedU(9.81)
    camera = gtsam.Cal3_S2(500, 500, 0, 320, 240)
    params.setAccelerometerCovariance(1e-3 * np.eye(3))
    params.setGyroscopeCovariance(1e-4 * np.eye(3))
    params.setIntegrationCovariance(1e-6 * np.eye(3))
    bias = gtsam.imuBias.ConstantBias()
    state = gtsam.NavState(gtsam.Pose3(), np.array([1.0, 0, 0]))
    poses = []
    values.insert(B(0), bias)
    for step in range(6):
        poses.append(state.pose())
        values.insert(X(step), state.pose())
        values.insert(V(step), state.velocity())
        preintegrated = gtsam.PreintegratedImuMeasurements(params, bias)
        for _ in range(5):
            preintegrated.integrateMeasurement(np.array([0.1, 0.3, 9.81]), np.array([0, 0, 0.2]), 0.1)
        state = preintegrated.predict(state, bias)
        if step < 5:
            graph.add(gtsam.ImuFactor(X(step), V(step), X(step + 1), V(step + 1), B(0), preintegrated))
    graph.addPriorPose3(X(0), poses[0], create_diagonal_noise(*[0.1] * 6))
    graph.addPriorVector(V(0), np.array([1.0, 0, 0]), create_diagonal_noise(0.1, 0.1, 0.1))
    graph.addPriorConstantBias(B(0), bias, create_diagonal_noise(*[0.1] * 6))
    for landmark_index in range(3):
        point = rng.normal(size=3) + np.array([1, 0, 9])
        pixel_noise = gtsam.noiseModel.Isotropic.Sigma(2, 1.0)
        smart_factor = gtsam.SmartProjectionPoseFactorCal3_S2(pixel_noise, camera)
        for step in range(landmark_index, landmark_index + 3):
            pixel = gtsam.PinholeCameraCal3_S2(poses[step], camera).project(point)
            smart_factor.add(pixel, X(step))
            if not smart:
                graph.add(gtsam.GenericProjectionFactorCal3_S2(pixel, pixel_noise, X(step), L(landmark_index), camera))
        if smart:
            graph.add(smart_factor)
        else:
            values.insert(L(landmark_index), point)
    actions = [
        Action("gps", gtsam.GPSFactor(X(5), poses[5].translation(), create_diagonal_noise(0.1, 0.1, 0.1))),
        Action(
            "loop", gtsam.BetweenFactorPose3(X(1), X(5), poses[1].between(poses[5]), create_diagonal_noise(*[0.01] * 6))
        ),
    ]

    def compute_half_log_determinant(graph, values):
        return np.linalg.slogdet(graph.linearize(values).hessian()[0])[1] / 2

    expected = [
        compute_half_log_determinant(*apply_actions(graph, values, action))
        - compute_half_log_determinant(graph, values)
        for action in actions
    ]
    np.testing.assert_allclose(compute_scores(graph, values, actions), expected, rtol=1e-5)
    estimate = Estimate.from_graph(graph, values)
    assert estimate.kinds[estimate.key_index.get_indices([B(0), V(1), X(1)])].tolist() == [
        VariableKind.OTHER,
        VariableKind.OTHER,
        VariableKind.POSE3,
    ]
    assert (estimate.kinds == VariableKind.POINT3).sum() == (0 if smart else 3)


def test_removed_factors_and_variables_are_ignored():
    problem = RandomGraph()
    isam = problem.build_isam()
    actions = problem.create_actions()
    extra_action = problem.create_path("", 2, 1)
    added_indices = isam.update(extra_action.factors, extra_action.new_values).getNewFactorsIndices()
    isam.update(gtsam.NonlinearFactorGraph(), gtsam.Values(), added_indices)
    assert isam.getFactorsUnsafe().nrFactors() < isam.getFactorsUnsafe().size()
    np.testing.assert_allclose(
        rank(Belief.from_isam2(isam), actions).scores,
        compute_dense_gains(problem.graph, problem.values, actions),
        atol=1e-6,
    )


def test_marginalised_variables_keep_their_information():
    problem = RandomGraph(pose_count=12, closure_count=0, landmark_count=0)
    smoother = gtsam.IncrementalFixedLagSmoother(5.0)
    for step, key in enumerate(problem.pose_keys):
        factors = gtsam.NonlinearFactorGraph()
        new_values = gtsam.Values()
        factors.add(problem.graph.at(step - 1 if step else 11))
        new_values.insert(key, problem.true_values[key])
        smoother.update(factors, new_values, {key: float(step)})
    belief = Belief.from_isam2(smoother.getISAM2())
    actions = [Action("fix", problem.create_prior(X(11)))]
    assert X(2) not in belief.keys
    np.testing.assert_allclose(
        rank(belief, actions).scores, compute_dense_gains(problem.graph, problem.values, actions), atol=1e-6
    )


def test_hessian_factor_keeps_weak_directions():
    graph, values = build_chain(2, None)
    weak = gtsam.HessianFactor(0, np.diag([1.0, 1e-9, 1.0]), np.zeros(3), 0.0)
    graph.add(gtsam.LinearContainerFactor(weak, values))
    np.testing.assert_allclose(Belief.from_graph(graph, values).marginals()[0].diagonal(), [1, 1e9, 1], rtol=1e-6)


def test_landmark_with_one_or_two_ranges_changes_no_other_gain():
    problem = RandomGraph()
    actions = problem.create_closures(3)
    expected = compute_dense_gains(problem.graph, problem.values, actions)
    problem.values.insert(L(50), np.array([9.0, 4]))
    problem.graph.add(gtsam.RangeFactor2D(X(4), L(50), 1.0, create_diagonal_noise(0.1)))
    np.testing.assert_allclose(compute_scores(problem.graph, problem.values, actions), expected, atol=1e-6)
    problem.graph.add(gtsam.RangeFactor2D(X(20), L(50), 1.0, create_diagonal_noise(0.1)))  # two ranges only locate it
    np.testing.assert_allclose(compute_scores(problem.graph, problem.values, actions), expected, atol=1e-6)


def test_each_connected_component_needs_an_anchor():
    problem = RandomGraph()
    graph, values = build_chain(5, None)
    problem.graph.push_back(graph)
    problem.values.insert(values)
    with pytest.raises(UnconstrainedVariable, match=r"variable [0-4] .* of 5 variables, has no anchor"):
        Belief.from_graph(problem.graph, problem.values)
    problem.graph.add(gtsam.PriorFactorPose2(2, gtsam.Pose2(), create_diagonal_noise(1, 1, 1)))
    actions = [
        Action("join", gtsam.BetweenFactorPose2(4, X(9), gtsam.Pose2(), create_diagonal_noise(1, 1, 1))),
        *problem.create_actions(),
    ]
    np.testing.assert_allclose(
        compute_scores(problem.graph, problem.values, actions),
        compute_dense_gains(problem.graph, problem.values, actions),
        atol=1e-6,
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("change", ["millimetres", "kilometres", "key names", "factor order", "pose of the map"])
def test_gain_is_non_negative_and_invariant_to_conventions(change, seed):
    def compute_changed_scores(change):
        rng = np.random.default_rng(seed)
        permutation_rng = np.random.default_rng(99)
        length_scale = {"millimetres": 1e3, "kilometres": 1e-3}.get(change, 1)
        keys = permutation_rng.integers(1 << 62, size=43).tolist() if change == "key names" else list(range(43))
        origin = gtsam.Pose2(5e5, -4e6, 2.0) if change == "pose of the map" else gtsam.Pose2()
        poses = [
            origin.compose(gtsam.Pose2(*row))
            for row in rng.normal(size=(43, 3)).cumsum(axis=0) * [length_scale, length_scale, 1]
        ]

        def sample_noise():
            return create_diagonal_noise(*rng.uniform(0.01, 1, 3) * [length_scale, length_scale, 1])

        def create_between(a, b):
            return gtsam.BetweenFactorPose2(keys[a], keys[b], poses[a].between(poses[b]), sample_noise())

        factors = [create_between(a, a + 1) for a in range(39)] + [
            create_between(*rng.choice(40, 2, replace=False)) for _ in range(9)
        ]
        factors.append(gtsam.PriorFactorPose2(keys[0], poses[0], sample_noise()))
        values = gtsam.Values()
        new_values = gtsam.Values()
        for index, pose in enumerate(poses):
            (values if index < 40 else new_values).insert(keys[index], pose)
        odometry = [create_between(a, a + 1) for a in range(39, 42)]
        factor_lists = [
            factors,
            odometry,
            [*odometry, create_between(3, 42)],
            [create_between(7, 30)],
            [gtsam.PriorFactorPose2(keys[9], poses[9], sample_noise())],
        ]
        factor_lists = (
            [[factor_list[i] for i in permutation_rng.permutation(len(factor_list))] for factor_list in factor_lists]
            if change == "factor order"
            else factor_lists
        )
        actions = [
            Action("", factor_list, new_values if len(factor_list) > 1 else None) for factor_list in factor_lists[1:]
        ]
        graph = Action("", factor_lists[0]).factors
        return np.array([compute_scores(graph, values, actions, focus=focus) for focus in (None, [keys[20]])])

    assert compute_changed_scores(change).min() >= 0
    np.testing.assert_allclose(compute_changed_scores(change), compute_changed_scores(None), atol=1e-6)
