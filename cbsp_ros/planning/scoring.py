"""The third stage of planning: score the candidates on the estimate's belief."""

from dataclasses import replace

import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.errors import CbspError, InvalidInput
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.outcomes import Outcomes, UncertainBatch, get_outcomes
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.planning.focus import FocusKeys, resolve_focus
from cbsp_ros.scoring.batch import ActionBatch
from cbsp_ros.scoring.focus import Focus
from cbsp_ros.scoring.ranking import Ranking, score_batch, select_best_index
from cbsp_ros.scoring.selection import select


def score_candidates(estimate: Estimate, candidates: ActionBatch, config: Config) -> Ranking | CbspError:
    """Score `candidates` by the method, objective and focus of `config`, as expectations over their outcomes.

    Returns:
        The scores, or the error that prevented all scoring, such as a singular graph or an unknown focus key.
        `select_candidate` turns that error into the decision's status and reason.
    """
    if not len(candidates):
        return InvalidInput("there are no candidate actions")
    method = config.method
    is_uncertain = isinstance(candidates, UncertainBatch)
    has_costs = np.nan_to_num(candidates.costs, posinf=0, neginf=0).any()
    if method == "conservative" and (config.count > 1 or has_costs or is_uncertain):
        method = "auto"  # conservative scores are not nats, so they cannot be summed, averaged or compared with costs
    try:
        belief = estimate.belief
        focus = Focus.from_keys(belief, resolve_focus(estimate, config))
        if not is_uncertain:
            return score_batch(belief, candidates, method, config.objective, focus)
        outcomes = get_outcomes(candidates)
        return _average_ranking(score_batch(belief, outcomes.batch, method, config.objective, focus), outcomes)
    except CbspError as error:
        return error


def select_greedily(
    estimate: Estimate, batch: ActionBatch, count: int, focus_keys: FocusKeys
) -> tuple[IntArray, FloatArray]:
    """Return the indices and gains of `count` actions, each selected given that the earlier ones succeed.

    The first pick of an `UncertainBatch` is exact. A later one's gain is its gain on success, times the ratio that its
    expected gain had to its gain on success before any pick.
    """
    belief = estimate.belief
    costs = batch.costs
    ratios = np.ones(len(batch))
    if isinstance(batch, UncertainBatch):
        focus = Focus.from_keys(belief, focus_keys)
        success_gains = score_batch(belief, batch, "amdl", "gain", focus).scores
        outcome_gains = score_batch(belief, batch.outcomes.batch, "amdl", "gain", focus).scores
        expected_gains = batch.outcomes.compute_expectation(outcome_gains)
        np.divide(expected_gains, success_gains, out=ratios, where=success_gains > 0)
        costs = costs + success_gains - expected_gains
    selection = select(belief, batch, count, focus_keys, costs)
    indices = np.asarray(selection.indices)
    return indices, selection.gains * ratios[indices]


def _average_ranking(ranking: Ranking, outcomes: Outcomes) -> Ranking:
    """Convert an exact ranking of outcomes to one of their actions. An error in any outcome rejects its action."""
    assert ranking.gains is not None
    action_indices = outcomes.action_indices
    errors = {int(action_indices[index]): error for index, error in ranking.errors.items()}
    is_valid = np.ones(len(outcomes.offsets) - 1, bool)
    is_valid[list(errors)] = False
    scores = outcomes.compute_expectation(ranking.scores) * is_valid
    gains = outcomes.compute_expectation(ranking.gains) * is_valid
    best = select_best_index(np.where(is_valid, scores, -np.inf))
    return replace(ranking, scores=scores, gains=gains, errors=errors, best=best, gain=float(gains[best]))
