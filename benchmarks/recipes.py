"""Baselines that use only GTSAM or SciPy. Each is timed from the nonlinear graph to its results.

A slow baseline is timed on its first actions and extrapolated, so it may return fewer results than there are actions.
"""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import NamedTuple

import gtsam
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from workloads import Workload

from cbsp_ros import Action

SAMPLE_SECONDS = 0.7
BAYES_TREE_BATCH_SIZES = (1, 10, 50)
SUPERLU_BATCH_SIZES = (20,)

type JointMarginal = Callable[[list[int]], np.ndarray]


class Baseline(NamedTuple):
    """The time for all inputs, and the results for the first of them."""

    seconds: float
    results: np.ndarray


def eliminate_graph(linear_graph: gtsam.GaussianFactorGraph) -> gtsam.GaussianBayesTree:
    """Eliminate by Cholesky, or by QR where Cholesky throws."""
    try:
        return linear_graph.eliminateMultifrontal()
    except RuntimeError:
        ordering = gtsam.Ordering.ColamdGaussianFactorGraph(linear_graph)
        return linear_graph.eliminateMultifrontal(ordering, gtsam.EliminateQR)


def time_marginals(workload: Workload) -> Baseline:
    """Query the Bayes tree for each variable's covariance. The results are the traces."""
    start = perf_counter()
    tree = eliminate_graph(workload.graph.linearize(workload.values))
    traces = np.array([tree.marginalCovariance(key).trace() for key in workload.values.keys()])  # noqa: SIM118
    return Baseline(perf_counter() - start, traces)


def time_determinant_lemma(workload: Workload, actions: list[Action]) -> Baseline:
    """Compute gains from joint marginals, and return the fastest of GTSAM and SuperLU over several batch sizes."""
    baselines = []
    for factorize, batch_sizes in (
        (_factorize_bayes_tree, BAYES_TREE_BATCH_SIZES),
        (_factorize_superlu, SUPERLU_BATCH_SIZES),
    ):
        start = perf_counter()
        compute_joint_marginal = factorize(workload)
        setup_seconds = perf_counter() - start
        for batch_size in batch_sizes:
            seconds, gains = _time_sample(
                partial(_compute_gains, workload, compute_joint_marginal), actions, batch_size
            )
            baselines.append(Baseline(setup_seconds + seconds, gains))
    return min(baselines, key=lambda baseline: baseline.seconds)


def time_reelimination(workload: Workload, actions: list[Action]) -> Baseline:
    """Eliminate the whole posterior for each action, as the papers' baseline does. The objective is `joint`."""
    start = perf_counter()
    prior = workload.graph.linearize(workload.values)
    prior_log_determinant = eliminate_graph(prior).logDeterminant()
    setup_seconds = perf_counter() - start

    def score_batch(batch: list[Action]) -> list[float]:
        posterior = gtsam.GaussianFactorGraph()
        posterior.push_back(prior)
        posterior.push_back(_linearize_action(workload, batch[0]))
        return [eliminate_graph(posterior).logDeterminant() - prior_log_determinant]

    seconds, scores = _time_sample(score_batch, actions, 1)
    return Baseline(setup_seconds + seconds, scores)


def _time_sample(score_batch: Callable, actions: list[Action], batch_size: int) -> Baseline:
    scores = []
    start = perf_counter()
    while len(scores) < len(actions) and perf_counter() - start < SAMPLE_SECONDS:
        scores += score_batch(actions[len(scores) : len(scores) + batch_size])
    return Baseline((perf_counter() - start) * len(actions) / len(scores), np.array(scores))


def _map_keys_to_states(dims: dict[int, int], keys: list[int]) -> dict[int, np.ndarray]:
    ends = np.cumsum([dims[key] for key in keys])
    return {key: np.arange(end - dims[key], end) for key, end in zip(keys, ends)}


def _factorize_bayes_tree(workload: Workload) -> JointMarginal:
    tree = eliminate_graph(workload.graph.linearize(workload.values))
    return lambda keys: tree.jointMarginalCovariance(keys).fullMatrix()


def _factorize_superlu(workload: Workload) -> JointMarginal:
    triplets = workload.graph.linearize(workload.values).sparseJacobian_()
    size = workload.values.dim()
    jacobian = sparse.csc_matrix((triplets[2], triplets[:2].astype(int) - 1))[:, :size]
    solver = splu((jacobian.T @ jacobian).tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    states_by_key = _map_keys_to_states(workload.values.dims(), workload.values.keys())

    def compute_joint_marginal(keys: list[int]) -> np.ndarray:
        states = np.concatenate([states_by_key[key] for key in keys])
        return solver.solve(sparse.eye(size, format="csc")[:, states].toarray(order="F"))[states]

    return compute_joint_marginal


def _get_existing_keys(workload: Workload, action: Action) -> list[int]:
    return list(filter(workload.values.exists, action.factors.keyVector()))


def _linearize_action(workload: Workload, action: Action) -> gtsam.GaussianFactorGraph:
    values = workload.values.extract(_get_existing_keys(workload, action))
    values.insert(action.new_values or gtsam.Values())
    return action.factors.linearize(values)


def _compute_gains(workload: Workload, compute_joint_marginal: JointMarginal, actions: list[Action]) -> list[float]:
    """Return ½ (ln|P| + ln|DᵀP⁻¹D| − ln|DᵀD|) for each action's rows [C D], with P = I + C Σ Cᵀ."""
    keys_by_action = [_get_existing_keys(workload, action) for action in actions]
    all_keys = sorted(set().union(*keys_by_action))
    covariance = compute_joint_marginal(all_keys)
    states_by_key = _map_keys_to_states(workload.values.extract(all_keys).dims(), all_keys)
    gains = []
    for action, keys in zip(actions, keys_by_action):
        states = np.concatenate([states_by_key[key] for key in keys])
        rows = _linearize_action(workload, action).jacobian()[0]
        c = rows[:, : len(states)]
        d = rows[:, len(states) :]  # the new keys are the highest
        p = np.eye(len(rows)) + c @ covariance[np.ix_(states, states)] @ c.T
        log_determinant = np.linalg.slogdet(p)[1]
        if d.size:
            log_determinant += np.linalg.slogdet(d.T @ np.linalg.solve(p, d))[1] - np.linalg.slogdet(d.T @ d)[1]
        gains.append(log_determinant / 2)
    return gains
