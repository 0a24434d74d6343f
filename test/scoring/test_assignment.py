"""`assign_actions`, and gains that are conditioned on teammates' actions."""

from itertools import product

import numpy as np
import pytest
from graphs import RandomGraph, compute_dense_covariance, compute_dense_gains
from gtsam.symbol_shorthand import X

from cbsp_ros import Action, Belief, assign_actions, rank
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.candidates import linearize_candidates
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.scoring import assignment


def merge_actions(actions):
    return Action("", [action.factors for action in actions])


def compute_joint_gains(problem, combinations, focus):
    belief = Belief.from_graph(problem.graph, problem.values)
    return rank(belief, map(merge_actions, combinations), focus=focus).gains


@pytest.mark.parametrize("focus", [None, [X(7), X(29)]])
@pytest.mark.parametrize("seed", range(5))
def test_small_assignment_is_optimal(seed, focus):
    problem = RandomGraph(seed, closure_count=2)
    actions_by_robot = [problem.create_closures(6) for _ in range(3)]
    result = assign_actions(Belief.from_graph(problem.graph, problem.values), actions_by_robot, focus)
    chosen = merge_actions(actions[index] for actions, index in zip(actions_by_robot, result.indices))
    assert result.gain == pytest.approx(compute_dense_gains(problem.graph, problem.values, [chosen], focus)[0])
    assert result.gain == pytest.approx(compute_joint_gains(problem, product(*actions_by_robot), focus).max())


@pytest.mark.parametrize("prior_sigma", [0.1, 1e6])
@pytest.mark.parametrize("seed", range(3))
def test_no_single_robot_can_improve_a_narrow_search(seed, prior_sigma, monkeypatch):
    monkeypatch.setattr(assignment, "_MAX_BEAM_WIDTH", 1)
    problem = RandomGraph(seed, closure_count=2, prior_sigma=prior_sigma)
    actions_by_robot = [
        [*problem.create_closures(5), Action("fix", problem.create_prior(X(5 * robot)))] for robot in range(5)
    ]
    result = assign_actions(Belief.from_graph(problem.graph, problem.values), actions_by_robot)
    chosen = [actions[index] for actions, index in zip(actions_by_robot, result.indices)]
    neighbors = [
        [*chosen[:robot], action, *chosen[robot + 1 :]] for robot in range(5) for action in actions_by_robot[robot]
    ]
    assert result.gain == pytest.approx(compute_joint_gains(problem, neighbors, None).max())


def test_robots_with_the_same_paths_take_different_ones():
    belief = Belief.from_covariance(np.diag([100.0, 90, 1]))
    actions = [
        Action.from_jacobians(f"visit {key}", {key: [[1], [0]], 9: [[1], [1]]}, new_keys=[9]) for key in range(3)
    ]
    result = assign_actions(belief, {"a": actions, "b": actions})
    assert sorted(result.indices) == [0, 1] and result.gain == pytest.approx(np.log(51 * 46) / 2)


@pytest.mark.parametrize(
    ("actions_by_robot", "message"),
    [
        ([], "no robots"),
        ([[]], r"\[0\] is empty"),
        ([3], r"\[0\] must be a list"),
        (3, "list of lists"),
        (["a"], "str"),
    ],
)
def test_invalid_action_lists_are_rejected(actions_by_robot, message):
    with pytest.raises(InvalidInput, match=message):
        assign_actions(Belief.from_covariance(np.eye(2)), actions_by_robot)


@pytest.mark.parametrize("focus", [None, [X(7), X(29)]])
def test_gain_given_assumed_actions_obeys_the_chain_rule(focus):
    problem = RandomGraph()
    teammate = problem.create_path("teammate")
    actions = problem.create_closures(4)
    estimate = Estimate.from_graph(problem.graph, problem.values)
    invalid = Action.from_jacobians("invalid", {12345: [1]})
    assumed = estimate.assume_actions(linearize_candidates(estimate, problem.values, [teammate, invalid]))
    both = [Action("", [teammate.factors, action.factors], teammate.new_values) for action in actions]
    first_gain, *joint_gains = compute_dense_gains(problem.graph, problem.values, [teammate, *both], focus)
    batch = linearize_candidates(estimate, problem.values, actions)
    for _ in range(2):
        np.testing.assert_allclose(rank(assumed.belief, batch, focus=focus).gains, joint_gains - first_gain, atol=1e-8)
        assumed.release_belief()
    covariance, _ = compute_dense_covariance(problem.graph, problem.values)
    np.testing.assert_allclose(estimate.belief.variances(), covariance.diagonal())
