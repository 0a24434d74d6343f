import gtsam
import numpy as np
import pytest
from graphs import RandomGraph
from scipy.linalg import block_diag

from cbsp_ros import Action, Belief, rank, select
from cbsp_ros.errors import InvalidInput


def compute_noisy_focus_entropy(problem, factors, tolerances):
    graph = gtsam.NonlinearFactorGraph(problem.graph)
    for factor in factors:
        graph.add(factor)
    joint = gtsam.Marginals(graph, problem.values).jointMarginalCovariance(list(tolerances))
    covariance = np.block([[joint.at(row_key, column_key) for column_key in tolerances] for row_key in tolerances])
    noise = block_diag(*(np.eye(len(joint.at(key, key))) * np.square(sigma) for key, sigma in tolerances.items()))
    return np.linalg.slogdet(covariance + noise)[1] / 2


@pytest.mark.parametrize("spatial", [False, True])
def test_tolerance_gives_gain_about_noisy_copy_of_focus(spatial):
    problem = RandomGraph(3, spatial)
    belief = Belief.from_graph(problem.graph, problem.values)
    factors = [problem.create_between(*problem.sample_pose_keys(2)) for _ in range(6)]
    actions = [Action(str(index), factor) for index, factor in enumerate(factors)]
    tolerances = {
        problem.pose_keys[20]: np.linspace(0.1, 1, problem.dim),
        problem.pose_keys[5]: 0.3,
        problem.landmark_keys[1]: 2.0,
    }
    prior_entropy = compute_noisy_focus_entropy(problem, [], tolerances)
    expected = [prior_entropy - compute_noisy_focus_entropy(problem, [factor], tolerances) for factor in factors]
    assert rank(belief, actions, focus=tolerances).scores == pytest.approx(expected, abs=1e-8)
    selection = select(belief, actions, 3, focus=tolerances)
    assert selection.gains.sum() == pytest.approx(
        prior_entropy - compute_noisy_focus_entropy(problem, np.take(factors, selection.indices), tolerances)
    )
    small_tolerance_scores = rank(belief, actions, focus=dict.fromkeys(tolerances, 1e-6)).scores
    assert small_tolerance_scores == pytest.approx(rank(belief, actions, focus=list(tolerances)).scores, abs=1e-6)


@pytest.mark.parametrize("sigma", [0, -1, np.nan, np.inf, [1, 1], "wide", None])
def test_invalid_tolerance_error_names_variable(sigma):
    problem = RandomGraph()
    with pytest.raises(InvalidInput, match="tolerance of x4"):
        rank(
            Belief.from_graph(problem.graph, problem.values),
            [Action("a", problem.graph.at(0))],
            focus={problem.pose_keys[4]: sigma},
        )
