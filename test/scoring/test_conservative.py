"""Indelman's conservative information space: where its order is provably right, and where it is wrong."""

import numpy as np
import pytest
from graphs import RandomGraph

from cbsp_ros import Action, Belief, rank


def sample_problem(size):
    rng = np.random.default_rng(size)
    root = np.triu(rng.normal(size=(size, size)), 1) / np.sqrt(size) + np.diag(rng.uniform(0.5, 2, size))
    states = rng.integers(size, size=12)
    weights = rng.uniform(0.1, 3, 12)
    actions = [Action.from_jacobians("", {state: [weight]}) for state, weight in zip(states.tolist(), weights)]
    return root.T @ root, states, weights, actions


def compute_posterior_log_determinant(information, state, weight):
    return np.linalg.slogdet(information + np.diag(weight**2 * (np.arange(len(information)) == state)))[1]


@pytest.mark.parametrize("size", [1, 2, 3, 5, 10, 25, 50, 100, 150, 200])
def test_scalar_measurements_have_same_order_in_both_spaces(size):
    information, states, weights, actions = sample_problem(size)
    diagonal = np.diag(1 / (size * np.linalg.inv(information).diagonal()))
    true_gains, conservative = (
        np.array(
            [
                compute_posterior_log_determinant(matrix, *pair) - np.linalg.slogdet(matrix)[1]
                for pair in zip(states, weights)
            ]
        )
        / 2
        for matrix in (information, diagonal)
    )
    belief = Belief.from_information(information)
    rankings = {method: rank(belief, actions, method) for method in ("auto", "amdl", "conservative")}
    np.testing.assert_allclose(rankings["conservative"].scores, conservative, atol=1e-9)
    np.testing.assert_allclose([rankings["auto"].scores, rankings["amdl"].scores], [true_gains, true_gains], atol=1e-9)
    assert rankings["conservative"].scores.argsort().tolist() == true_gains.argsort().tolist()
    assert rankings["auto"].method == "conservative"
    assert all(ranking.exact and ranking.gain == pytest.approx(true_gains.max()) for ranking in rankings.values())


def test_equation_21_holds_for_every_size_up_to_200():
    """|Λc⁺| = α/β (n |Λ⁺| − (n − 1) η) with η = |Λ|. With no measurement it shows that α/β = |Λc| / |Λ|."""
    for size in range(1, 201):
        information, states, weights, actions = sample_problem(size)
        belief = Belief.from_information(information)
        ratio = np.exp(
            compute_posterior_log_determinant(information, states[0], weights[0]) - np.linalg.slogdet(information)[1]
        )
        conservative_ratio = np.exp(2 * rank(belief, actions[:1], "conservative").scores[0])
        assert conservative_ratio == pytest.approx(size * ratio - (size - 1), rel=1e-8)


def test_conservative_order_is_wrong_for_relative_measurements():
    """States 0 and 1 are uncertain but highly correlated, so their difference is known; 2 and 3 are independent."""
    belief = Belief.from_covariance([[100, 99.9, 0, 0], [99.9, 100, 0, 0], [0, 0, 2, 0], [0, 0, 0, 2]])
    actions = [Action.from_jacobians("", {first: [1], first + 1: [-1]}) for first in (0, 2)]
    conservative = rank(belief, actions, "conservative")
    exact = rank(belief, actions)
    np.testing.assert_allclose(conservative.scores, np.log([1 + 4 * 200, 1 + 4 * 4]) / 2)
    assert (conservative.best, conservative.exact, conservative.gain) == (0, False, pytest.approx(np.log(1.2) / 2))
    assert (exact.best, exact.exact, exact.gain) == (1, True, pytest.approx(np.log(5) / 2))


@pytest.mark.parametrize(
    ("rows", "options", "exact"),
    [
        ([[0, 2, 0], [0, 1, 0]], {}, True),
        ([[1, 0, 0], [0, 1, 0]], {}, False),
        ([[1, 1, 0]], {}, False),
        ([[0, 2, 0]], {"focus": [0]}, False),
        ([[0, 2, 0]], {"objective": "final_pose"}, False),
    ],
)
def test_conservative_method_is_exact_only_for_one_unfocused_scalar_state(rows, options, exact):
    problem = RandomGraph()
    belief = Belief.from_information(problem.graph.linearize(problem.values).hessian()[0], dims=[2] * 4 + [3] * 30)
    assert rank(belief, [Action.from_jacobians("", {9: rows})], "conservative", **options).exact == exact
