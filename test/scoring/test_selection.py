from itertools import combinations

import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, apply_actions, create_diagonal_noise
from gtsam.symbol_shorthand import L, X

from cbsp_ros import Action, Belief, CbspError, select
from cbsp_ros.scoring import selection
from cbsp_ros.scoring.reference import compute_reference_scores


def select_by_brute_force(problem, actions, k, focus=None, costs=0):
    graph = problem.graph
    values = problem.values
    expected_indices = []
    gains = []
    focus_keys = focus or problem.values.keys()
    for _ in range(k):
        remaining = [index for index in range(len(actions)) if index not in expected_indices]
        scores = compute_reference_scores(graph, values, [actions[index] for index in remaining], focus=focus_keys)
        best = int(np.argmax(scores - np.broadcast_to(costs, len(actions))[remaining]))
        expected_indices.append(remaining[best])
        gains.append(scores[best])
        graph, values = apply_actions(graph, values, actions[expected_indices[-1]])
    return expected_indices, gains


@pytest.mark.parametrize("focus", [None, [X(7), L(0)]])
@pytest.mark.parametrize("seed", range(6))
def test_selection_matches_brute_force_greedy_selection(seed, focus):
    problem = RandomGraph(seed, spatial=seed % 2, pose_count=20, closure_count=3)
    actions = [
        *problem.create_closures(9),
        problem.create_path("path", 3, 2),
        Action("fix", problem.create_prior(X(9))),
    ]
    costs = problem.rng.uniform(0, 2, len(actions)) * (seed > 3)
    result = select(Belief.from_graph(problem.graph, problem.values), actions, 6, focus, costs)
    expected_indices, gains = select_by_brute_force(problem, actions, 6, focus, costs)
    assert result.indices.tolist() == expected_indices and (result.bound is None) == bool(focus)
    np.testing.assert_allclose(result.gains, gains, atol=1e-7)


def test_gains_are_exact_for_first_fix_under_weak_anchor():
    problem = RandomGraph(prior_sigma=1e6)
    actions = [Action(str(i), problem.create_prior(X(i))) for i in range(0, 30, 4)] + problem.create_closures(4)
    result = select(Belief.from_graph(problem.graph, problem.values), actions, 5)
    expected_indices, gains = select_by_brute_force(problem, actions, 5)
    assert result.indices.tolist() == expected_indices
    np.testing.assert_allclose(result.gains, gains, atol=1e-6)


def test_refactorization_gives_same_gains_as_downdates(monkeypatch):
    problem = RandomGraph()
    belief = Belief.from_graph(problem.graph, problem.values)
    actions = problem.create_closures(20)
    expected = select(belief, actions, 10)
    monkeypatch.setattr(selection, "_MAX_DOWNDATE_ENTRIES", 500)
    np.testing.assert_allclose(select(belief, actions, 10).gains, expected.gains)


def test_action_is_not_selected_twice():
    problem = RandomGraph()
    weak_actions = [Action("", gtsam.RangeFactorPose2(X(1), X(2), 1.0, create_diagonal_noise(1e3))), Action("", [])]
    result = select(Belief.from_graph(problem.graph, problem.values), [*weak_actions, *problem.create_closures(1)], 3)
    assert result.indices.tolist() == [2, 0, 1]


@pytest.mark.parametrize("seed", range(3))
def test_bound_lies_between_optimum_and_greedy_guarantee(seed):
    problem = RandomGraph(seed, closure_count=2)
    actions = problem.create_closures(7)
    result = select(Belief.from_graph(problem.graph, problem.values), actions, 3)
    combined_actions = [Action("", [action.factors for action in subset]) for subset in combinations(actions, 3)]
    best = compute_reference_scores(problem.graph, problem.values, combined_actions).max()
    assert result.gains.sum() - 1e-7 <= best <= result.bound + 1e-7
    assert result.bound <= result.gains.sum() / (1 - 1 / np.e)


@pytest.mark.parametrize(("variance", "expected_indices"), [(20, [1, 2]), (1e6, [0])])
def test_budget_selects_better_of_cheap_set_and_expensive_action(variance, expected_indices):
    belief = Belief.from_covariance(np.diag([variance, 9, 8]))
    actions = [Action.from_jacobians("", {state: [1]}) for state in range(3)]
    assert select(belief, actions, 3, costs=[10, 1, 1], budget=10).indices.tolist() == expected_indices


@pytest.mark.parametrize(
    "options", [{"k": 0}, {"k": 3}, {"k": 1.5}, {"budget": 1}, {"costs": [1]}, {"costs": [1, -1], "budget": 1}]
)
def test_select_rejects_invalid_arguments(options):
    actions = [Action.from_jacobians("", {0: [1]})] * 2
    with pytest.raises(CbspError):
        select(Belief.from_covariance([[1]]), actions, **({"k": 1} | options))


@pytest.mark.parametrize(
    "options", [{"costs": ["a", "b"]}, {"costs": [1, [2]]}, {"costs": {}}, {"costs": [1, 2], "budget": "3"}]
)
def test_select_rejects_non_numeric_costs_and_budget(options):
    actions = [Action.from_jacobians(str(key), {key: [1]}) for key in range(2)]
    with pytest.raises(CbspError, match=r"(costs|budget) must be"):
        select(Belief.from_covariance(np.eye(2)), actions, 1, **options)
