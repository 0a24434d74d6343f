import numpy as np
import pytest
from graphs import RandomGraph

from cbsp_ros import rank
from cbsp_ros.errors import InvalidAction
from cbsp_ros.exchange.candidates import linearize_candidates
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.scoring.batch import ActionBatch
from cbsp_ros.scoring.ranking import score_batch


@pytest.fixture
def belief_and_batch():
    problem = RandomGraph()
    estimate = Estimate.from_graph(problem.graph, problem.values)
    actions = problem.create_actions()
    return estimate.belief, linearize_candidates(estimate, problem.values, actions, np.arange(float(len(actions))))


def test_take_and_concatenate_keep_scores_costs_and_paths(belief_and_batch):
    belief, batch = belief_and_batch
    order = np.random.default_rng(0).permutation(len(batch))
    shuffled = ActionBatch.concatenate([batch.take_actions(part) for part in np.array_split(order, 3)])
    assert shuffled.ids == [batch.ids[index] for index in order]
    assert shuffled.costs.tolist() == order.tolist()
    assert [shuffled.path(new).tolist() for new in range(len(order))] == [batch.path(old).tolist() for old in order]
    np.testing.assert_allclose(rank(belief, shuffled).scores, rank(belief, batch).scores[order], atol=1e-9)


@pytest.mark.parametrize("method", ["amdl", "conservative"])
def test_rejected_action_is_never_best(belief_and_batch, method):
    belief, batch = belief_and_batch
    first, second = np.argsort(-rank(belief, batch, method, "final_pose").scores)[:2].tolist()
    batch = batch.reject_actions({first: InvalidAction(batch.ids[first], "rejected by the test")})
    ranking = score_batch(belief, batch, method, "final_pose", None)
    assert (ranking.best, list(ranking.errors), ranking.scores[first]) == (second, [first], 0)
