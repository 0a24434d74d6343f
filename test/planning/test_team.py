from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import RandomGraph
from gtsam.symbol_shorthand import X

from cbsp_ros import Belief, CbspError, select
from cbsp_ros.config import Config
from cbsp_ros.exchange.candidates import linearize_candidates
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.planning.planner import decide_among_candidates
from cbsp_ros.planning.team import SharedAction, assume_shared_actions


def test_gain_given_shared_action_equals_second_greedy_pick():
    problem = RandomGraph()
    estimate = Estimate.from_graph(problem.graph, problem.values)
    actions = problem.create_actions()
    batch = linearize_candidates(estimate, problem.values, actions)
    shared = SharedAction.from_decision(decide_among_candidates(estimate, batch, Config()))
    greedy = select(Belief.from_graph(problem.graph, problem.values), actions, 2)
    gains = decide_among_candidates(assume_shared_actions(estimate, [shared]), batch, Config()).gains
    assert gains[greedy.indices[1]] == pytest.approx(greedy.gains[1])


def test_variable_that_estimate_lacks_is_marginalised():
    """Two measurements of a new pose, from x0 and x9, act as one between those, with twice the variance."""
    problem = RandomGraph()
    estimate = Estimate.from_graph(problem.graph, problem.values)
    unit, zero = np.eye(3), np.zeros((3, 3))
    keys = np.array([X(0), X(9), 12345], np.uint64)
    action = SharedAction(
        "", np.zeros((0, 7)), keys, np.full(3, 3), np.block([[unit, zero, -unit], [zero, unit, -unit]])
    )
    expected = replace(action, keys=keys[:2], dims=np.full(2, 3), jacobian=np.hstack([unit, -unit]) / 2**0.5)
    entropies = [assume_shared_actions(estimate, [entry]).belief.entropy() for entry in (action, expected)]
    assert entropies[0] == pytest.approx(entropies[1]) and entropies[0] < estimate.belief.entropy() - 1e-3


@pytest.mark.parametrize("changes", [{"dims": [3]}, {"keys": [1, 1]}, {"jacobian": [1.0]}, {"jacobian": [np.nan] * 6}])
def test_inconsistent_message_is_rejected(changes):
    fields = {"action_id": "a", "path": [], "keys": [1, 2], "dims": [3, 3], "jacobian": [1.0] * 6}
    assert SharedAction.from_message(SimpleNamespace(**fields)).jacobian.shape == (1, 6)
    with pytest.raises(CbspError):
        SharedAction.from_message(SimpleNamespace(**fields | changes))
