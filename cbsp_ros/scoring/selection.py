"""Greedy selection of several actions, each by its gain given the earlier ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cholesky, solve_triangular

from cbsp_ros.belief.belief import Belief
from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import (
    FloatArray,
    IntArray,
    compute_diagonal_indices,
    compute_offsets,
    concatenate_ranges,
    sum_segments,
)
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.determinants import compute_log_pivots, downdate_projections, factorize_projections
from cbsp_ros.linalg.projection import project_covariance
from cbsp_ros.linalg.threads import limit_blas_threads
from cbsp_ros.scoring.action import Action
from cbsp_ros.scoring.batch import ActionBatch, convert_costs
from cbsp_ros.scoring.bound import compute_upper_bound
from cbsp_ros.scoring.focus import Focus
from cbsp_ros.scoring.ranking import build_batch, reduce_valid_batch, select_best_index
from cbsp_ros.scoring.refinement import SELECTION_CRITERIA, refine_selection
from cbsp_ros.scoring.replacement import check_distinct_replacements
from cbsp_ros.scoring.subset_search import RELATIVE_COST_TOLERANCE, SubsetConstraints

_MAX_DOWNDATE_ENTRIES = 50_000_000  # above this, the belief is refactorised with the selected actions
_RESERVED_DOWNDATES = 8  # the buffer grows by at least this many downdates at a time
# Estimated times, in multiply-adds: of refactorising, relative to the factorisation alone and for each row that is
# projected again; and of reading one entry of an earlier downdate.
_REFACTORIZATION_COST_RATIO = 8
_PROJECTION_ROW_COST = 5000
_DOWNDATE_ENTRY_COST = 8


@dataclass(frozen=True)
class Selection:
    """The result of `select`.

    Attributes:
        indices: The selected actions, in order of selection.
        gains: Each one's gain in nats, given the earlier ones.
        bound: An upper bound on the total gain of any k actions; None with a focus, whose gain is not submodular.
        max_variance: For that criterion, the largest variance that the actions leave; otherwise None.
    """

    indices: IntArray
    gains: FloatArray
    bound: float | None
    max_variance: float | None = None


def select(
    belief: Belief,
    actions: Iterable[Action] | ActionBatch,
    k: int,
    focus: Iterable[int] | None = None,
    costs: ArrayLike | None = None,
    budget: float | None = None,
    *,
    criterion: str = "gain",
    exchange: bool = False,
) -> Selection:
    """Greedily select `k` distinct actions.

    Args:
        belief: The prior.
        actions: At least `k` candidates.
        k: Number of actions to select.
        focus: As for `rank`.
        costs: One for each action. Without a `budget` they are in nats, and each step maximises gain minus cost.
        budget: Maximum total cost, in any unit; fewer than `k` actions may fit. The result is the better of the
            greedy selections by gain and by gain per cost.
        criterion: "gain", or "max_variance" to minimise the largest major-axis variance of any variable in the focus.
            For a pose that is its position's, in square metres.
        exchange: Whether to replace actions one at a time afterwards, for as long as that improves the criterion.

    Raises:
        CbspError: An argument is invalid, or an action cannot be scored.
    """
    actions = list(actions) if isinstance(actions, Iterable) else actions
    batch = build_batch(belief, actions)
    resolved_focus = Focus.from_keys(belief, focus)
    if not isinstance(k, Integral) or not 1 <= int(k) <= len(batch):
        raise InvalidInput(f"k must be an integer from 1 to the number of actions, {len(batch)}, got {k!r}")
    if criterion not in SELECTION_CRITERIA:
        raise InvalidInput(f"criterion must be one of {', '.join(SELECTION_CRITERIA)}, got {criterion!r}")
    cost_array = _parse_costs(costs, budget, len(batch))
    rows = reduce_valid_batch(belief, batch, resolved_focus)

    def select_by_priority(compute_priorities: Callable[[FloatArray], FloatArray]) -> Selection:
        max_cost = np.inf if budget is None else budget
        return _select_greedily(belief, rows, k, resolved_focus, compute_priorities, cost_array, max_cost)

    with limit_blas_threads():
        if budget is None:
            selection = select_by_priority(lambda gains: gains - cost_array)
        else:
            positive_costs = np.maximum(cost_array, RELATIVE_COST_TOLERANCE * (cost_array.max() or 1))
            runs = [select_by_priority(lambda gains: gains / positive_costs), select_by_priority(lambda gains: gains)]
            selection = runs[select_best_index(np.array([run.gains.sum() for run in runs]))]
        if exchange or criterion != "gain":
            constraints = SubsetConstraints(np.ones(len(batch), bool), int(k), cost_array, budget)
            indices, max_variance = refine_selection(
                belief, rows, resolved_focus, constraints, selection.indices.tolist(), criterion, exchange
            )
            ordered = _order_by_gain(belief, rows, resolved_focus, np.array(sorted(indices), np.int64))
            selection = Selection(*ordered, selection.bound, max_variance)
    if isinstance(actions, list):
        check_distinct_replacements(actions[index] for index in selection.indices)
    return selection


def _order_by_gain(
    belief: Belief, rows: BlockJacobian, focus: Focus | None, indices: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return `indices` in greedy order, and each one's gain given the earlier ones."""
    if not indices.size:
        return indices, np.zeros(0)
    costs = np.zeros(len(indices))
    run = _select_greedily(belief, rows.take_factors(indices), len(indices), focus, lambda gains: gains, costs, np.inf)
    return indices[run.indices], run.gains


def _parse_costs(costs: ArrayLike | None, budget: float | None, action_count: int) -> FloatArray:
    if costs is None and budget is not None:
        raise InvalidInput(f"budget {budget!r} needs costs, one for each action")
    if budget is not None and not isinstance(budget, Real):
        raise InvalidInput(f"budget must be a number, got {budget!r}")
    cost_array = convert_costs(costs, action_count)
    if not np.isfinite(cost_array).all():
        raise InvalidInput(f"costs must be {action_count} finite numbers, one for each action, got {cost_array}")
    if budget is not None and not (budget >= 0 and cost_array.min() >= 0):
        raise InvalidInput(
            f"budget and costs must not be negative, got {budget!r} and a minimum cost of {cost_array.min():g}"
        )
    return cost_array


def _select_greedily(
    belief: Belief,
    rows: BlockJacobian,
    k: int,
    focus: Focus | None,
    compute_priorities: Callable[[FloatArray], FloatArray],
    costs: FloatArray,
    budget: float,
) -> Selection:
    """Select the affordable action with the highest priority, a function of the marginal gains, up to `k` times."""
    total = _MarginalGainTracker(belief, rows)
    unfocused = _MarginalGainTracker(focus.condition_belief(belief), focus.condition_rows(rows)) if focus else None
    is_available = np.ones(len(costs), bool)
    bound = np.inf
    selected_indices: list[int] = []
    selected_gains: list[float] = []
    while True:
        gains = np.maximum(total.compute_gains() - (unfocused.compute_gains() if unfocused else 0), 0)
        if not np.isfinite(gains).all():
            raise InvalidInput(f"action {np.argmin(np.isfinite(gains))} is too ill-conditioned to be scored")
        bound = min(bound, compute_upper_bound(sum(selected_gains), gains[is_available], k))
        remaining_budget = budget - costs[selected_indices].sum()
        is_feasible = is_available & (costs <= remaining_budget + RELATIVE_COST_TOLERANCE * budget)
        if len(selected_indices) == k or not is_feasible.any():
            return Selection(np.array(selected_indices, np.int64), np.array(selected_gains), None if focus else bound)
        index = select_best_index(np.where(is_feasible, compute_priorities(gains), -np.inf))
        selected_indices.append(index)
        selected_gains.append(float(gains[index]))
        is_available[index] = False
        total.add_action(index)
        if unfocused:
            unfocused.add_action(index)


class _MarginalGainTracker:
    """Maintains P = I + B Σ Bᵀ of every action, where Σ follows the selected actions by low-rank downdates.

    If a downdate cancels too many digits, as for the first position fix under a weak anchor, the belief is
    refactorised with the selected actions instead. Each downdate reads all earlier ones, so that is also done as soon
    as they have taken as long as it does, which makes the total time linear in the number of selected actions.
    """

    def __init__(self, belief: Belief, rows: BlockJacobian) -> None:
        self._belief = belief
        self._rows = rows
        self._row_offsets = compute_offsets(rows.row_counts)
        self._projection_offsets = compute_offsets(rows.row_counts**2)
        self._reset_projections()

    def compute_gains(self) -> FloatArray:
        """Return ½ ln|P| of every action."""
        row_counts = self._rows.row_counts
        log_pivots, self._inaccurate_indices = factorize_projections(row_counts, self._projections, self._magnitudes)
        inaccurate = self._inaccurate_indices
        if inaccurate.size and self._pending_indices:
            self._refactorize_belief()
            return self.compute_gains()
        if inaccurate.size:
            row_indices = concatenate_ranges(self._row_offsets[inaccurate], row_counts[inaccurate])
            log_pivots[row_indices] = compute_log_pivots(self._belief.factor, self._rows.take_factors(inaccurate))
        return sum_segments(log_pivots, row_counts)

    def add_action(self, index: int) -> None:
        """Condition Σ on the action at `index`."""
        row_count = self._rows.row_counts[index]
        self._pending_indices.append(index)
        entry_count = (self._rank + row_count) * self._row_offsets[-1]
        self._remaining_cost -= entry_count * max(row_count, _DOWNDATE_ENTRY_COST)
        if index in self._inaccurate_indices or entry_count > _MAX_DOWNDATE_ENTRIES or self._remaining_cost < 0:
            self._refactorize_belief()
        elif row_count:
            self._apply_downdate(index, row_count)

    def _reset_projections(self) -> None:
        self._projections, magnitudes = project_covariance(self._belief.factor, self._rows, use_selected_inverse=True)
        diagonal_indices = compute_diagonal_indices(self._rows.row_counts)
        self._projections[diagonal_indices] += 1
        self._magnitudes = np.maximum(magnitudes, self._projections[diagonal_indices])
        self._pending_indices: list[int] = []  # selected, but not yet in the belief's factor
        self._downdate_buffer = np.zeros((0, self._row_offsets[-1]))  # U, with B Σ⁺ Bᵀ = B Σ Bᵀ − UᵀU
        self._rank = 0
        factorization_cost = self._belief.factor.tree.total_cost
        self._remaining_cost = _REFACTORIZATION_COST_RATIO * factorization_cost + _PROJECTION_ROW_COST * len(magnitudes)
        self._inaccurate_indices = np.zeros(0, np.int64)

    def _refactorize_belief(self) -> None:
        self._belief = self._belief.add_rows(self._rows.take_factors(np.array(self._pending_indices)))
        self._reset_projections()

    def _apply_downdate(self, index: int, row_count: int) -> None:
        action_rows = self._rows.take_factors(np.array([index]))
        prior_cross_covariance = self._belief.factor.compute_cross_covariance(action_rows, self._rows)
        previous = self._downdate_buffer[: self._rank]
        previous_columns = previous[:, self._row_offsets[index] : self._row_offsets[index + 1]]
        cross_covariance = prior_cross_covariance - previous_columns.T @ previous
        projection = self._projections[self._projection_offsets[index] : self._projection_offsets[index + 1]]
        downdate = solve_triangular(cholesky(projection.reshape(row_count, row_count)), cross_covariance, trans="T")
        downdate_projections(self._rows.row_counts, self._projections, np.ascontiguousarray(downdate))

        if self._rank + row_count > len(self._downdate_buffer):
            spare_rows = np.empty((self._rank + _RESERVED_DOWNDATES * row_count, previous.shape[1]))
            self._downdate_buffer = np.concatenate([previous, spare_rows])
        self._downdate_buffer[self._rank : self._rank + row_count] = downdate
        self._rank += row_count
