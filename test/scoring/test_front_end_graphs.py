"""Landmarks that were seen once, smart factors and surveyed landmarks, against GTSAM's own elimination."""

from dataclasses import replace

import gtsam
import numpy as np
import pytest
from front_end_graphs import CASES, WEAK_SIGMA, CameraGraph, add_weak_priors, build_once_seen_case, build_surveyed_case
from graphs import RandomGraph, apply_actions, compute_dense_gains, create_diagonal_noise
from gtsam.symbol_shorthand import L, X, Z

from cbsp_ros import Action, Belief, assign_actions, rank, select
from cbsp_ros.errors import InvalidAction, UnconstrainedVariable
from cbsp_ros.exchange.candidates import linearize_candidates
from cbsp_ros.exchange.estimate import Estimate, mark_gauge_anchors
from cbsp_ros.exchange.uncertainty import compute_uncertainty
from cbsp_ros.scoring.reference import compute_reference_scores


@pytest.mark.parametrize("name", CASES)
def test_gains_match_gtsam(name):
    case = CASES[name]()
    estimate = Estimate.from_graph(case.graph, case.values)
    for belief, actions in (
        (Belief.from_graph(case.graph, case.values), case.actions),
        (estimate.belief, linearize_candidates(estimate, case.values, case.actions)),
    ):
        np.testing.assert_allclose(rank(belief, actions, focus=case.focus).gains, case.gains, atol=1e-6)
    assert case.gains.max() > 0.1


def test_unfocused_gain_is_about_all_constrained_directions():
    """The reference replaces each landmark by its two directions across the first ray."""
    problem = CameraGraph(once_seen_count=3)
    action = problem.create_view(range(len(problem.points)))
    weak_graph = add_weak_priors(problem.graph, problem.values, problem.once_seen_keys)

    def compute_entropy(graph, values):
        keys = problem.graph.keyVector()
        ordering = gtsam.Ordering()
        for key in [*keys, *set(values.keys()) - set(keys)]:
            ordering.push_back(key)
        root = np.linalg.inv(np.linalg.qr(graph.linearize(values).jacobian(ordering)[0], "r"))
        jacobian = problem.graph.linearize(problem.values).jacobian()[0]
        constrained = np.linalg.svd(jacobian)[2][: jacobian.shape[1] - 3]
        return np.log(np.linalg.svd(constrained @ root[: jacobian.shape[1]], compute_uv=False)).sum()

    expected = compute_entropy(weak_graph, problem.values) - compute_entropy(
        *apply_actions(weak_graph, problem.values, action)
    )
    assert rank(Belief.from_graph(problem.graph, problem.values), [action]).gain == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("objective", ["final_pose", "joint"])
def test_other_objectives_match_weak_prior_limit(objective):
    problem = CameraGraph(once_seen_count=3)
    actions = [problem.create_view(range(len(problem.points)))]
    weak_graph = add_weak_priors(problem.graph, problem.values, problem.once_seen_keys)
    expected = compute_reference_scores(weak_graph, problem.values, actions, objective)
    if objective == "joint":  # the three depths count as new variables, which have no prior
        expected -= 3 * np.log(WEAK_SIGMA)
    scores = rank(Belief.from_graph(problem.graph, problem.values), actions, objective=objective).scores
    np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_focus_with_tolerances_on_free_landmark_ignores_its_free_direction():
    problem = RandomGraph()
    problem.values.insert(L(50), problem.true_values[X(4)].translation() + np.array([2.0, 1]))
    problem.graph.add(gtsam.RangeFactor2D(X(4), L(50), 1.0, create_diagonal_noise(0.1)))
    actions = problem.create_actions()
    focus = {L(50): [0.1, 2.0], X(20): 0.1}
    weak_belief = Belief.from_graph(add_weak_priors(problem.graph, problem.values, [L(50)]), problem.values)
    gains = rank(Belief.from_graph(problem.graph, problem.values), actions, focus=focus).gains
    np.testing.assert_allclose(gains, rank(weak_belief, actions, focus=focus).gains, atol=1e-6)


def test_final_pose_that_depends_on_free_direction_is_rejected():
    problem = RandomGraph()
    problem.values.insert(L(50), np.array([9.0, 4]))
    problem.graph.add(gtsam.RangeFactor2D(X(4), L(50), 1.0, create_diagonal_noise(0.1)))
    action = Action.from_jacobians("offset", {L(50): np.eye(2), Z(0): -np.eye(2)}, new_keys=[Z(0)])
    with pytest.raises(InvalidAction, match="offset"):
        rank(Belief.from_graph(problem.graph, problem.values), [action], objective="final_pose")


def test_covariances_are_infinite_only_along_free_directions():
    problem = RandomGraph()
    expected = Belief.from_graph(problem.graph, problem.values)
    problem.values.insert(L(50), problem.true_values[X(4)].translation() + np.array([2.0, 0]))
    problem.graph.add(gtsam.RangeFactor2D(X(4), L(50), 2.0, create_diagonal_noise(0.1)))
    belief = Belief.from_graph(problem.graph, problem.values)
    assert belief.keys[belief.free_mask].tolist() == [L(50)]
    assert np.isinf(belief.marginals()[L(50)]).tolist() == [[False, False], [False, True]]
    assert np.isinf(belief.variances()).sum() == np.isinf(belief.joint_marginal([X(3), L(50)])).sum() == 1
    assert belief.entropy() == belief.entropy([L(50)]) == np.inf
    assert belief.entropy(expected.keys) == pytest.approx(expected.entropy())
    np.testing.assert_allclose(belief.joint_marginal(expected.keys), expected.joint_marginal(expected.keys), atol=1e-9)
    estimate = Estimate.from_graph(problem.graph, problem.values)
    assert estimate.keys[compute_uncertainty(estimate).variable_indices].tolist() == expected.keys.tolist()


def test_selection_and_assignment_accept_free_directions():
    case = build_once_seen_case()
    belief = Belief.from_graph(case.graph, case.values)
    assert select(belief, case.actions, 2, focus=case.focus).gains[0] == pytest.approx(case.gains.max(), abs=1e-6)
    problem = CameraGraph(once_seen_count=3)
    views = [problem.create_view(range(len(problem.points)), key) for key in (Z(0), Z(1))]
    graph, values = apply_actions(gtsam.NonlinearFactorGraph(), gtsam.Values(), *views)
    weak_graph = add_weak_priors(problem.graph, problem.values, problem.once_seen_keys)
    expected = compute_reference_scores(weak_graph, problem.values, [Action("", graph, values)], focus=case.focus)
    assert assign_actions(belief, [views[:1], views[1:]], case.focus).gain == pytest.approx(expected[0], abs=1e-6)


def test_graph_without_anchor_is_rejected_despite_free_directions():
    problem = CameraGraph(once_seen_count=3, is_anchored=False)
    with pytest.raises(UnconstrainedVariable, match="no anchor"):
        Belief.from_graph(problem.graph, problem.values)


def test_estimate_rejects_free_direction_of_robot_pose():
    problem = RandomGraph()
    problem.values.insert(X(30), gtsam.Pose2(50, 0, 0))
    problem.graph.add(gtsam.RangeFactorPose2(X(29), X(30), 1.0, create_diagonal_noise(0.1)))
    with pytest.raises(UnconstrainedVariable, match=r"x30 .* robot's pose"):
        _ = Estimate.from_graph(problem.graph, problem.values).belief


@pytest.mark.parametrize("mode", ["HESSIAN", "JACOBIAN_Q", "JACOBIAN_SVD"])
@pytest.mark.parametrize("pixel_sigma", [0.05, 1.0])
def test_smart_factors_with_one_observation_add_no_information(mode, pixel_sigma):
    problem = CameraGraph(is_smart=True, pixel_sigma=pixel_sigma)
    expected = Belief.from_graph(problem.graph, problem.values).entropy()
    parameters = gtsam.SmartProjectionParams()
    parameters.setLinearizationMode(getattr(gtsam.LinearizationMode, mode))
    for index in range(len(problem.points)):
        for pose_index in range(len(problem.poses)):
            problem.graph.add(problem.create_smart_factor(index, [pose_index], parameters))
    assert Belief.from_graph(problem.graph, problem.values).entropy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_replacing_noisy_smart_factors_is_close_to_gtsam(seed):
    problem = CameraGraph(seed, is_smart=True, pixel_error=1.0)
    action, expected = problem.create_smart_view()
    assert rank(Belief.from_graph(problem.graph, problem.values), [action]).gain == pytest.approx(expected, rel=0.01)


def test_replacing_ordinary_factor_adds_the_difference_in_information():
    problem = RandomGraph()
    old, new, difference = (
        problem.create_between(X(2), X(25), gtsam.noiseModel.Isotropic.Precision(3, precision))
        for precision in (100, 400, 300)
    )
    problem.graph.add(old)
    belief = Belief.from_graph(problem.graph, problem.values)
    actions = [Action("refine", new, replaces=old), Action("same", old, replaces=[old]), Action("add", difference)]
    expected = compute_dense_gains(problem.graph, problem.values, actions[2:])[0]
    np.testing.assert_allclose(rank(belief, actions).gains, [expected, 0, expected], atol=1e-9)
    with pytest.raises(InvalidAction, match="both replace the factor on x2, x25"):
        select(belief, actions, 3)


@pytest.mark.parametrize(
    ("target", "sigma", "message"),
    [(X(25), 0.101, "can only add information"), (X(24), 0.01, "no factor on all those keys"), (X(25), 0, "hard")],
)
def test_replacement_that_is_not_added_information_is_rejected(target, sigma, message):
    problem = RandomGraph()
    old = problem.create_between(X(2), X(25), create_diagonal_noise(0.1, 0.1, 0.1))
    problem.graph.add(old)
    action = Action("swap", problem.create_between(X(2), target, create_diagonal_noise(0.1, 0.1, sigma)), replaces=old)
    with pytest.raises(InvalidAction, match=message):
        rank(Belief.from_graph(problem.graph, problem.values), [action])


def test_only_components_that_their_priors_determine_are_anchored():
    case = build_surveyed_case()
    noise = create_diagonal_noise(1, 1, 1)
    for key in range(8):
        case.values.insert(key, gtsam.Pose2(key, 0, 0))
        if key % 2:
            case.graph.add(gtsam.BetweenFactorPose2(key - 1, key, gtsam.Pose2(1, 0, 0), noise))
    case.graph.addPriorPose2(0, gtsam.Pose2(), noise)
    case.graph.add(gtsam.PoseTranslationPrior2D(2, gtsam.Pose2(), create_diagonal_noise(1, 1)))  # free to rotate
    case.graph.addPriorPose2(4, gtsam.Pose2(), noise)
    estimate = Estimate.from_graph(case.graph, case.values)
    assert estimate.keys[~estimate.anchored_mask].tolist() == [2, 3, 6, 7]
    assert L(50) in estimate.keys[estimate.landmark_indices] and 0 not in estimate.keys[estimate.pose_indices]
    marked = replace(estimate, jacobian=mark_gauge_anchors(estimate.jacobian, np.array([4, estimate.current_index])))
    assert marked.keys[~marked.anchored_mask].tolist() == [2, 3, 4, 5, 6, 7]
    assert marked.belief.entropy([0, X(9)]) == pytest.approx(estimate.belief.entropy([0, X(9)]))


def test_poses_with_symbol_l_are_landmarks():
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    noise = create_diagonal_noise(1, 1, 1)
    graph.addPriorPose2(0, gtsam.Pose2(), noise)
    for key in (0, 1, L(7)):
        values.insert(key, gtsam.Pose2())
        if key:
            graph.add(gtsam.BetweenFactorPose2(0, key, gtsam.Pose2(), noise))
    estimate = Estimate.from_graph(graph, values)
    assert estimate.current_key == 1 and Belief.from_graph(graph, values).current_index == 1
    assert estimate.pose_indices.tolist() == [0, 1] and estimate.landmark_indices.tolist() == [2]


@pytest.mark.parametrize("objective", ["gain", "joint", "final_pose"])
def test_view_of_many_landmarks_matches_reference(objective):
    problem = CameraGraph(point_count=120)
    actions = [problem.create_view(range(120)), problem.create_view(range(0, 120, 3))]
    expected = compute_reference_scores(problem.graph, problem.values, actions, objective)
    scores = rank(Belief.from_graph(problem.graph, problem.values), actions, objective=objective).scores
    np.testing.assert_allclose(scores, expected, atol=1e-7)
