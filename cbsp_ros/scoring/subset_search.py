"""Search for a subset that maximises a set function: greedy picks within a budget, then an exchange step.

The exchange step replaces one member at a time by the best other candidate, until no replacement helps. The states that
lack one member each are built by halving the set, which takes k log k additions for k members instead of k².
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.scoring.ranking import select_best_index

MAX_EXCHANGE_PASSES = 20
SMOOTH_MAX_ORDER = 16
"""The p of the p-norm that guides a search for the least maximum. The maximum itself ignores all but one term."""
RELATIVE_COST_TOLERANCE = 1e-12
_MIN_RELATIVE_IMPROVEMENT = 1e-6


class SubsetState(Protocol):
    """A set function at one subset."""

    def compute_candidate_gains(self, candidates: IntArray) -> FloatArray:
        """Return the increase of the function for each of `candidates`, added alone."""

    def add_members(self, indices: Sequence[int]) -> Self:
        """Return the state with `indices` added. That may invalidate the states made from this one before."""


@dataclass(frozen=True)
class SubsetConstraints:
    """Which subsets are feasible.

    Attributes:
        is_candidate: Whether each index may be a member, of shape (candidate_count,).
        max_count: The maximum number of members.
        costs: Of shape (candidate_count,).
        budget: The maximum total cost, or None for no limit.
    """

    is_candidate: BoolArray
    max_count: int
    costs: FloatArray
    budget: float | None

    def find_additions(self, members: Sequence[int]) -> IntArray:
        """Return the candidates that can each be added to `members`."""
        is_feasible = self.is_candidate & (len(members) < self.max_count)
        if self.budget is not None:
            is_feasible &= self.costs <= self.budget * (1 + RELATIVE_COST_TOLERANCE) - self.costs[list(members)].sum()
        is_feasible[list(members)] = False
        return np.flatnonzero(is_feasible)


def search_subset(
    objectives: Sequence[SubsetState],
    constraints: SubsetConstraints,
    exchange: bool,
    initial_subsets: Sequence[list[int]] = (),
    on_pick: Callable[[], object] = lambda: None,
) -> list[int]:
    """Return the best subset found. With a budget, greedy picks by gain and by gain per cost are both tried.

    Args:
        objectives: States of the empty set. The last is the function to maximise; any earlier one is a smooth
            substitute that guides the greedy picks and a first exchange step.
        constraints: The feasible subsets.
        exchange: Whether to apply the exchange step to each greedy subset.
        initial_subsets: Further feasible subsets to start from.
        on_pick: Called after each greedy pick of the first run.
    """
    costs = constraints.costs
    subsets = [_extend_greedily(objectives[0], constraints, [], np.ones(len(costs)), on_pick), *initial_subsets]
    if constraints.budget is not None:
        positive_costs = np.maximum(costs, RELATIVE_COST_TOLERANCE * (costs.max() or 1))
        subsets.append(_extend_greedily(objectives[0], constraints, [], positive_costs))
    if exchange:
        distinct_subsets = {frozenset(subset): subset for subset in subsets}.values()
        for subset in distinct_subsets:
            starts = [subset, *(exchange_members(substitute, constraints, subset) for substitute in objectives[:-1])]
            distinct_starts = {frozenset(start): start for start in starts}.values()
            subsets += [exchange_members(objectives[-1], constraints, start) for start in distinct_starts]
    if len(subsets) == 1:
        return subsets[0]
    return subsets[_select_maximum(np.array([_compute_total_gain(objectives[-1], subset) for subset in subsets]))]


def exchange_members(empty_state: SubsetState, constraints: SubsetConstraints, subset: Sequence[int]) -> list[int]:
    """Return `subset` after the exchange step. Budget that a replacement frees is spent on further members."""
    members = list(subset)

    def improve_range(state: SubsetState, start: int, stop: int) -> None:
        """Improve `members[start:stop]`, given the `state` of all other members."""
        if stop - start > 1:
            middle = (start + stop) // 2
            improve_range(state.add_members(members[middle:stop]), start, middle)
            improve_range(state.add_members(members[start:middle]), middle, stop)
        elif stop > start:
            candidates = np.union1d(constraints.find_additions(members[:start] + members[stop:]), members[start:stop])
            gains = state.compute_candidate_gains(candidates)
            current_gain = gains[np.searchsorted(candidates, members[start])]
            best_index = _select_maximum(gains)
            if gains[best_index] > current_gain + _MIN_RELATIVE_IMPROVEMENT * abs(current_gain):
                members[start] = int(candidates[best_index])

    for _ in range(MAX_EXCHANGE_PASSES):
        previous_members = members.copy()
        improve_range(empty_state, 0, len(members))
        members[:] = _extend_greedily(empty_state, constraints, members, np.ones(len(constraints.costs)))
        if members == previous_members:
            break
    return members


def compute_smooth_max(values: FloatArray) -> FloatArray:
    """Return the p-norm along the last axis of non-negative `values`."""
    maxima = values.max(axis=-1, keepdims=True)
    powers = values / np.where(maxima > 0, maxima, 1)
    for _ in range(SMOOTH_MAX_ORDER.bit_length() - 1):  # several times faster than a general power
        powers *= powers
    return maxima[..., 0] * powers.sum(axis=-1) ** (1 / SMOOTH_MAX_ORDER)


def _extend_greedily(
    empty_state: SubsetState,
    constraints: SubsetConstraints,
    subset: Sequence[int],
    divisors: FloatArray,
    on_pick: Callable[[], object] = lambda: None,
) -> list[int]:
    """Add the candidate with the highest gain over its divisor, while one fits. A budget is spent only on gains."""
    members = list(subset)
    state = empty_state
    pending = members.copy()
    while (candidates := constraints.find_additions(members)).size:
        state = state.add_members(pending)
        priorities = state.compute_candidate_gains(candidates) / divisors[candidates]
        if constraints.budget is not None and priorities.max() <= 0:
            break
        pending = [int(candidates[_select_maximum(priorities)])]
        members += pending
        on_pick()
    return members


def _select_maximum(values: FloatArray) -> int:
    """Return the first index of the maximum, with a tolerance for ties that does not depend on the values' unit."""
    return select_best_index(values / (np.abs(values).max() or 1))


def _compute_total_gain(state: SubsetState, subset: Sequence[int]) -> float:
    total = 0.0
    for index in subset:
        total += state.compute_candidate_gains(np.array([index]))[0]
        state = state.add_members([index])
    return total
