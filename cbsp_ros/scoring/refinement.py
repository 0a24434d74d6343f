"""The exchange step and the worst-case criterion of `select`. Each trial set of actions is factorised anew."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import gtsam
import numpy as np

from cbsp_ros.belief.belief import Belief
from cbsp_ros.errors import InvalidInput, format_key
from cbsp_ros.linalg.arrays import FloatArray, IntArray, sum_segments
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.determinants import compute_log_pivots
from cbsp_ros.scoring.focus import Focus
from cbsp_ros.scoring.subset_search import (
    SubsetConstraints,
    compute_smooth_max,
    exchange_members,
    search_subset,
)

SELECTION_CRITERIA = ("gain", "max_variance")


def refine_selection(
    belief: Belief,
    rows: BlockJacobian,
    focus: Focus | None,
    constraints: SubsetConstraints,
    greedy_indices: list[int],
    criterion: str,
    exchange: bool,
) -> tuple[list[int], float | None]:
    """Return actions that are at least as good by `criterion` as the greedy selection by gain.

    Args:
        belief: The prior.
        rows: The reduced rows of each action.
        focus: The variables that count; None for all.
        constraints: The feasible sets. Without a budget, its costs are in nats.
        greedy_indices: The greedy selection by gain.
        criterion: One of `SELECTION_CRITERIA`.
        exchange: Whether to apply the exchange step; required for "gain".

    Returns:
        The indices, in no particular order, and for "max_variance" the largest variance that they leave.
    """
    penalties = constraints.costs if constraints.budget is None else np.zeros_like(constraints.costs)
    if criterion == "gain":
        return exchange_members(_GainState(belief, rows, (), focus, penalties), constraints, greedy_indices), None
    if penalties.any():
        raise InvalidInput("with the criterion max_variance, costs need a budget")
    compute_variances = _create_variance_function(belief, focus)
    smooth = _VarianceState(belief, rows, (), lambda posterior: compute_smooth_max(compute_variances(posterior)))
    exact = _VarianceState(belief, rows, (), lambda posterior: compute_variances(posterior).max())
    indices = search_subset([smooth, exact], constraints, exchange, [greedy_indices])
    return indices, float(exact.add_members(indices).value)


@dataclass(frozen=True, eq=False)
class _State:
    """The prior, the rows of all actions, and the indices of the selected ones."""

    prior: Belief
    rows: BlockJacobian
    members: tuple[int, ...]

    @cached_property
    def posterior(self) -> Belief:
        return self.prior.add_rows(self.rows.take_factors(np.array(self.members, np.int64)))

    def add_members(self, indices: Sequence[int]) -> Self:
        return replace(self, members=(*self.members, *indices))


@dataclass(frozen=True, eq=False)
class _GainState(_State):
    focus: Focus | None
    penalties: FloatArray

    def compute_candidate_gains(self, candidates: IntArray) -> FloatArray:
        rows = self.rows.take_factors(candidates)
        log_pivots = compute_log_pivots(self.posterior.factor, rows)
        if self.focus:
            conditioned_factor = self.focus.condition_belief(self.posterior).factor
            log_pivots -= compute_log_pivots(conditioned_factor, self.focus.condition_rows(rows))
        return sum_segments(log_pivots, rows.row_counts) - self.penalties[candidates]


@dataclass(frozen=True, eq=False)
class _VarianceState(_State):
    compute_value: Callable[[Belief], float | FloatArray]

    @cached_property
    def value(self) -> float | FloatArray:
        return self.compute_value(self.posterior)

    def compute_candidate_gains(self, candidates: IntArray) -> FloatArray:
        return self.value - np.array([self.add_members([index]).value for index in candidates.tolist()])


def _create_variance_function(belief: Belief, focus: Focus | None) -> Callable[[Belief], FloatArray]:
    """Return a function from a posterior to each focus variable's major-axis variance; for a pose, its position's."""
    values = gtsam.Values() if belief.values is None else belief.values
    position_axes = dict.fromkeys(gtsam.utilities.allPose2s(values).keys(), (0, 2))
    position_axes |= dict.fromkeys(gtsam.utilities.allPose3s(values).keys(), (3, 6))
    mask = focus.mask if focus else slice(None)
    prior_marginals = belief.marginals()
    keys_by_axes: dict[tuple[int, int, int], list[int]] = {}
    for key, dim in zip(belief.keys[mask].tolist(), belief.dims[mask].tolist()):
        if not np.isfinite(prior_marginals[key]).all():
            raise InvalidInput(f"variable {format_key(key)} has an infinite variance; give a focus without it")
        keys_by_axes.setdefault((dim, *position_axes.get(key, (0, dim))), []).append(key)

    def compute_variances(posterior: Belief) -> FloatArray:
        marginals = posterior.marginals()
        groups = (
            np.array([marginals[key] for key in keys])[:, start:stop, start:stop]
            for (_, start, stop), keys in keys_by_axes.items()
        )
        return np.concatenate([np.linalg.eigvalsh(blocks)[:, -1] for blocks in groups])

    return compute_variances
