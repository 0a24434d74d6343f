"""The papers' baseline, and the tests' independent reference: add each action and eliminate the graph again."""

from collections.abc import Iterable, Sequence

import gtsam
import numpy as np

from cbsp_ros.belief.belief import LOG_2_PI_E, get_pose_keys
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.scoring.action import Action


def compute_reference_scores(
    graph: gtsam.NonlinearFactorGraph,
    values: gtsam.Values,
    actions: Sequence[Action],
    objective: str = "gain",
    focus: Iterable[int] | None = None,
) -> FloatArray:
    """Return the scores of `rank` in nats, by one QR elimination in GTSAM for each action.

    Args:
        graph: The prior's factors.
        values: The linearisation point.
        actions: Actions made of GTSAM factors.
        objective: As for `rank`.
        focus: Keys without tolerances, or None for all variables.
    """
    prior = graph.linearize(values)
    focus_keys = list(prior.keyVector() if focus is None or objective == "joint" else focus)
    prior_log_determinant = _compute_half_log_determinant(prior, focus_keys)
    scores = []
    for action in actions:
        new_values = action.new_values or gtsam.Values()
        all_values = gtsam.Values(values)
        all_values.insert(new_values)
        posterior = gtsam.GaussianFactorGraph()
        posterior.push_back(prior)
        posterior.push_back(action.factors.linearize(all_values))
        if objective == "final_pose":
            keys = action.final or (get_pose_keys(new_values) or get_pose_keys(values))[-1:]
            baseline = all_values.extract(keys).dim() * LOG_2_PI_E / 2
        else:
            keys = focus_keys + new_values.keys() if objective == "joint" else focus_keys
            baseline = prior_log_determinant
        scores.append(_compute_half_log_determinant(posterior, keys) - baseline)
    return np.array(scores)


def _compute_half_log_determinant(linear_graph: gtsam.GaussianFactorGraph, keys: list[int]) -> float:
    """Return ½ ln of the determinant of the marginal information of `keys`, from the last rows of R."""
    key_set = set(keys)
    if len(key_set) == len(linear_graph.keyVector()):
        ordering = gtsam.Ordering.ColamdGaussianFactorGraph(linear_graph)
    else:
        ordering = gtsam.Ordering.ColamdConstrainedLastGaussianFactorGraph(linear_graph, sorted(key_set), False)
    bayes_net = linear_graph.eliminateSequential(ordering, gtsam.EliminateQR)
    total = 0.0
    for conditional in map(bayes_net.at, range(bayes_net.size())):
        if conditional.firstFrontalKey() in key_set:
            total += np.log(np.abs(conditional.jacobian()[0].diagonal())).sum()
    return float(total)
