"""The exchange step and the worst-case criterion of `select`, against dense formulas and GTSAM."""

import gtsam
import numpy as np
import pytest

from cbsp_ros import Action, Belief, select
from cbsp_ros.errors import InvalidInput

SIZE = 6
ACTION_COUNT = 12


def sample_problem(seed):
    jacobians = np.random.default_rng(seed).normal(size=(ACTION_COUNT, 2, SIZE))
    actions = [Action.from_jacobians("", dict(enumerate(jacobian.T[:, :, None]))) for jacobian in jacobians]
    return Belief.from_information(np.eye(SIZE)), actions, jacobians


def compute_objective(jacobians, indices, criterion, focus):
    rows = jacobians[list(indices)].reshape(-1, SIZE)
    states = focus or range(SIZE)
    covariance = np.linalg.inv(np.eye(SIZE) + rows.T @ rows)[np.ix_(states, states)]
    return -np.linalg.slogdet(covariance)[1] / 2 if criterion == "gain" else -covariance.diagonal().max()


@pytest.mark.parametrize("criterion", ["gain", "max_variance"])
@pytest.mark.parametrize("focus", [None, [0, 3]])
def test_exchange_improves_on_greedy_and_no_single_replacement_is_better(criterion, focus):
    improvements = []
    for seed in range(15):
        belief, actions, jacobians = sample_problem(seed)
        selection = select(belief, actions, 3, focus, criterion=criterion, exchange=True)
        indices = set(selection.indices.tolist())
        value = compute_objective(jacobians, indices, criterion, focus)
        assert len(indices) == 3
        assert selection.gains.sum() == pytest.approx(compute_objective(jacobians, indices, "gain", focus))
        assert selection.max_variance == (None if criterion == "gain" else pytest.approx(-value))
        neighbors = [indices - {old} | {new} for old in indices for new in set(range(ACTION_COUNT)) - indices]
        assert max(compute_objective(jacobians, neighbor, criterion, focus) for neighbor in neighbors) < value + 1e-5
        greedy_indices = select(belief, actions, 3, focus).indices
        improvements.append(value - compute_objective(jacobians, greedy_indices, criterion, focus))
    assert min(improvements) > -1e-9
    assert max(improvements) > 1e-3


@pytest.mark.parametrize("criterion", ["gain", "max_variance"])
def test_exchange_keeps_the_budget(criterion):
    belief, actions, _ = sample_problem(0)
    costs = np.linspace(1, 4, ACTION_COUNT)
    for budget in (0.5, 6):
        indices = select(belief, actions, 9, costs=costs, budget=budget, criterion=criterion, exchange=True).indices
        assert budget - 2 < costs[indices].sum() <= budget


def test_max_variance_of_poses_is_that_of_their_positions():
    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    actions = []
    for key, sigmas in enumerate([[9.0, 9, 9, 1, 1, 1], [1.0, 1, 1, 1, 3, 1]]):
        values.insert(key, gtsam.Pose3())
        graph.add(gtsam.PriorFactorPose3(key, gtsam.Pose3(), gtsam.noiseModel.Diagonal.Sigmas(np.array(sigmas))))
        actions.append(Action("", gtsam.PriorFactorPose3(key, gtsam.Pose3(), gtsam.noiseModel.Unit.Create(6))))
    belief = Belief.from_graph(graph, values)
    selection = select(belief, actions, 1, criterion="max_variance")
    assert (selection.indices.tolist(), selection.max_variance) == ([1], pytest.approx(1))
    assert select(belief, actions, 1).indices.tolist() == [0]


@pytest.mark.parametrize(
    "options, reason",
    [({"criterion": "trace"}, "got 'trace'"), ({"criterion": "max_variance", "costs": np.ones(12)}, "need a budget")],
)
def test_invalid_criterion_is_rejected(options, reason):
    with pytest.raises(InvalidInput, match=reason):
        select(*sample_problem(0)[:2], 2, **options)
