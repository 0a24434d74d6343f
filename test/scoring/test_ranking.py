import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, apply_actions, compute_dense_entropy, compute_dense_gains, create_diagonal_noise
from gtsam.symbol_shorthand import L, X, Z

from cbsp_ros import Action, Belief, CbspError, limits, rank
from cbsp_ros.scoring.reference import compute_reference_scores


@pytest.fixture(params=[False, True], ids=["planar", "spatial"])
def ranking_problem(request):
    problem = RandomGraph(4, request.param)
    return problem, Belief.from_graph(problem.graph, problem.values), problem.create_actions()


def test_lemma_1_gives_ratio_of_determinants(ranking_problem):
    problem, belief, actions = ranking_problem

    def compute_half_log_determinant(graph, values):
        return np.log(np.abs(np.linalg.qr(graph.linearize(values).jacobian()[0], "r").diagonal())).sum()

    expected = [
        compute_half_log_determinant(*apply_actions(problem.graph, problem.values, action))
        - compute_half_log_determinant(problem.graph, problem.values)
        for action in actions
    ]
    np.testing.assert_allclose(rank(belief, actions, objective="joint").scores, expected, atol=1e-7)


def test_lemma_2_gives_entropy_of_last_new_pose_or_current_pose(ranking_problem):
    problem, belief, actions = ranking_problem
    final_keys = [[max(action.new_values.keys())] if action.new_values else [X(29)] for action in actions]
    with_landmark = next(action for action in actions if action.id == "path 2")
    actions.append(Action("named", with_landmark.factors, with_landmark.new_values, final=[L(999), Z(1)]))
    final_keys.append([L(999), Z(1)])
    expected = [
        -compute_dense_entropy(*apply_actions(problem.graph, problem.values, action), keys)
        for action, keys in zip(actions, final_keys)
    ]
    np.testing.assert_allclose(rank(belief, actions, objective="final_pose").scores, expected, atol=1e-7)


@pytest.mark.parametrize("focus", [None, [X(29)], [L(0), X(5), X(17)]])
def test_lemma_3_gives_entropy_reduction_of_existing_variables(ranking_problem, focus):
    problem, belief, actions = ranking_problem
    expected = compute_dense_gains(problem.graph, problem.values, actions, focus)
    ranking = rank(belief, actions, focus=focus)
    np.testing.assert_allclose(ranking.scores, expected, atol=1e-6)
    assert (ranking.best, ranking.exact) == (expected.argmax(), True)


@pytest.mark.parametrize("options", [{}, {"focus": [X(2), L(1)]}, {"objective": "joint"}, {"objective": "final_pose"}])
def test_scores_match_reference_method(ranking_problem, options):
    problem, belief, actions = ranking_problem
    expected = compute_reference_scores(problem.graph, problem.values, actions, **options)
    np.testing.assert_allclose(rank(belief, actions, **options).scores, expected, atol=1e-7)


@pytest.mark.parametrize("focus", [None, [X(11)]])
@pytest.mark.parametrize("objective", ["gain", "joint", "final_pose"])
@pytest.mark.parametrize("method", ["auto", "amdl", "conservative"])
def test_reported_gain_is_true_gain_for_every_method(ranking_problem, method, objective, focus):
    problem, belief, actions = ranking_problem
    ranking = rank(belief, actions, method, objective, focus)
    assert ranking.gain == pytest.approx(
        compute_dense_gains(problem.graph, problem.values, [actions[ranking.best]], focus)[0], abs=1e-6
    )
    assert ranking.exact == (method != "conservative")


@pytest.mark.parametrize("prior_sigma", [0.1, 1e5])
def test_batched_scores_match_individual_scores(prior_sigma):
    problem = RandomGraph(1, pose_count=150, closure_count=60, prior_sigma=prior_sigma)
    belief = Belief.from_graph(problem.graph, problem.values)
    actions = problem.create_closures(400) + [problem.create_path(str(i), 9, 4) for i in range(120)]
    individual_gains = [rank(belief, [action]).gain for action in actions[::7]]
    np.testing.assert_allclose(rank(belief, actions).scores[::7], individual_gains, atol=1e-7)


@pytest.mark.parametrize("defect", [None, "hard", "not finite"])
def test_multithreaded_linearization_validates_factors(defect):
    problem = RandomGraph(2, pose_count=700, closure_count=400)
    actions = problem.create_closures(150)
    graph = problem.graph
    limit_graph = gtsam.NonlinearFactorGraph(problem.graph)
    if defect:
        graph.add(problem.create_between(X(5), X(600), create_diagonal_noise(0 if defect == "hard" else np.nan, 1, 1)))
        limit_graph.add(problem.create_between(X(5), X(600), create_diagonal_noise(1e-6, 1, 1)))
    if defect == "not finite":
        with pytest.raises(CbspError, match="x5, x600 is not finite"):
            Belief.from_graph(graph, problem.values)
    else:
        scores = rank(Belief.from_graph(graph, problem.values), actions).scores
        np.testing.assert_allclose(
            scores[:3], compute_reference_scores(limit_graph, problem.values, actions[:3]), atol=1e-6
        )


def test_pure_odometry_has_zero_gain_and_ties_go_to_lowest_index():
    problem = RandomGraph()
    ranking = rank(
        Belief.from_graph(problem.graph, problem.values),
        [problem.create_path("a", 3, 0), problem.create_path("b", 30, 0), Action("c", [])],
    )
    assert ranking.scores.tolist() == [0, 0, 0] and ranking.best == 0


def test_actions_may_reuse_new_key_for_different_types():
    problem = RandomGraph()
    actions = [problem.create_path("pose", 1, 1)]
    for value in (np.array([3.0, 1]), np.array([3.0, 1, 2])):
        new_values = gtsam.Values()
        size = len(value)
        new_values.insert(Z(0), value)
        problem.true_values[Z(0)] = value
        factors = (
            [problem.create_bearing_range(X(i), Z(0)) for i in (2, 20)]
            if size == 2
            else gtsam.PriorFactorVector(Z(0), value, create_diagonal_noise(1, 1, 1))
        )
        actions.append(Action(str(size), factors, new_values))
    for subset in (actions, actions[::2]):
        scores = rank(Belief.from_graph(problem.graph, problem.values), subset).scores
        np.testing.assert_allclose(scores, compute_dense_gains(problem.graph, problem.values, subset), atol=1e-6)


def test_linear_action_scores_equal_factor_action_scores(ranking_problem):
    problem, belief, _ = ranking_problem
    path = problem.create_path("path", 1, 1)
    jacobian = path.factors.linearize(apply_actions(problem.graph, problem.values, path)[1]).jacobian()[0]
    blocks = dict(zip(path.factors.keyVector(), np.hsplit(2 * jacobian, jacobian.shape[1] // problem.dim)))
    for objective in ("gain", "final_pose"):
        scores = rank(belief, [Action.from_jacobians("linear", blocks, 2.0, [Z(0)]), path], objective=objective).scores
        assert scores[0] == pytest.approx(scores[1])


def test_belief_ignores_later_changes_to_values(ranking_problem):
    problem, belief, actions = ranking_problem
    expected = rank(belief, actions).scores
    problem.values.clear()
    np.testing.assert_allclose(rank(belief, actions).scores, expected)


def build_values(key, value):
    values = gtsam.Values()
    values.insert(key, value)
    return values


def create_between(source, target, x=1.0):
    return gtsam.BetweenFactorPose2(source, target, gtsam.Pose2(x, 0, 0), create_diagonal_noise(1, 1, 1))


POINT_VALUES = build_values(L(50), np.array([40.0, 3]))


@pytest.mark.parametrize(
    ("invalid", "pattern"),
    [
        (Action("bad", create_between(X(1), X(77))), "x77 is not in.*'bad'"),
        (Action("bad", create_between(X(1), Z(0))), "z0 is not in.*'bad'"),
        (
            Action("bad", [create_between(X(1), Z(0)), create_between(X(1), Z(9))], build_values(Z(9), gtsam.Pose2())),
            "z0 is not in.*'bad'",
        ),
        (Action("bad", create_between(X(1), X(2), np.nan)), "'bad'.*x1, x2 is not finite"),
        (Action("bad", create_between(X(1), L(0))), "'bad'.*cannot linearise"),
        (Action("bad", create_between(X(1), X(2)), build_values(X(2), gtsam.Pose2())), "'bad'.*x2 is already in"),
        (
            Action("bad", gtsam.RangeFactor2D(X(1), L(50), 1.0, create_diagonal_noise(1)), POINT_VALUES),
            "l50 is not fully constrained.*'bad'",
        ),
        (
            Action(
                "bad", [gtsam.RangeFactor2D(X(1), L(50), 1.0, create_diagonal_noise(s)) for s in (1, 3)], POINT_VALUES
            ),
            "l50 is not fully",
        ),
        (Action("bad", create_between(X(1), X(2)), POINT_VALUES), "l50 is not fully constrained"),
        (
            Action("bad", gtsam.BetweenFactorPose2(X(1), X(9), gtsam.Pose2(), create_diagonal_noise(0, 1, 1))),
            "'bad'.*infinite",
        ),
        (Action.from_jacobians("bad", {X(1): [1, 0]}), "'bad'.*2 columns"),
        (Action.from_jacobians("bad", {X(1): [1, 0, np.inf]}), "'bad'.*not finite"),
        (Action.from_jacobians("bad", {X(77): [1, 0, 0]}), "x77 is not in"),
    ],
)
def test_invalid_action_error_names_action_and_reason(invalid, pattern):
    problem = RandomGraph()
    with pytest.raises(CbspError, match=pattern):
        rank(
            Belief.from_graph(problem.graph, problem.values),
            [*problem.create_actions(), invalid, *problem.create_actions()],
        )


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"actions": []}, "no actions"),
        ({"actions": Action("alone", [])}, "list of actions"),
        ({"actions": [3]}, "must be a cbsp_ros.Action"),
        ({"method": "fast"}, "method must be one of"),
        ({"objective": "best"}, "objective must be one of"),
        ({"focus": []}, "focus is empty"),
        ({"focus": [X(77)]}, "x77 is not in"),
    ],
)
def test_rank_rejects_invalid_arguments(options, pattern):
    problem = RandomGraph()
    with pytest.raises(CbspError, match=pattern):
        rank(Belief.from_graph(problem.graph, problem.values), **({"actions": problem.create_closures(2)} | options))


@pytest.mark.parametrize(
    ("limit_name", "pattern"), [("MAX_CANDIDATES", "8 actions"), ("MAX_ACTION_ROWS", "limit of 7 rows")]
)
def test_rank_rejects_input_above_limit(monkeypatch, limit_name, pattern):
    problem = RandomGraph()
    monkeypatch.setattr(limits, limit_name, 7)
    with pytest.raises(CbspError, match=pattern):
        rank(Belief.from_graph(problem.graph, problem.values), problem.create_actions())
