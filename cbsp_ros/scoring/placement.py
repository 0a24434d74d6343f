"""Greedy sensor placement: Algorithm 1 of the conservative paper, with no determinant and no refactorisation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros import limits
from cbsp_ros.belief.belief import Belief
from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.scoring.bound import compute_upper_bound
from cbsp_ros.scoring.focus import MAX_SIGMA, MIN_SIGMA
from cbsp_ros.scoring.placement_criteria import CRITERIA, EntropyCriterion
from cbsp_ros.scoring.ranking import select_best_index
from cbsp_ros.scoring.subset_search import RELATIVE_COST_TOLERANCE, SubsetConstraints, search_subset


@dataclass(frozen=True)
class Placement:
    """The result of `place_sensors`.

    Attributes:
        indices: The chosen sites (scalar states) in order of selection, of shape (k,).
        gains: Each sensor's gain given the earlier ones, of shape (k,): nats, or the reduction of the sum of all
            variances (`variance`) or of the largest one (`max_variance`).
        bound: An upper bound on the total gain of any feasible set; None for the two that are not submodular.
        before: Each site's variance given only the sensors in `taken`, of shape (site_count,).
        after: Each site's variance given the new sensors too.
    """

    indices: IntArray
    gains: FloatArray
    bound: float | None
    before: FloatArray
    after: FloatArray


def place_sensors(
    belief: Belief,
    k: int | None = None,
    sigma: ArrayLike = 0.5,
    *,
    criterion: str = "entropy",
    taken: Iterable[int] = (),
    excluded: Iterable[int] = (),
    costs: ArrayLike | None = None,
    budget: float | None = None,
    exchange: bool = False,
    progress: Callable[[], object] = lambda: None,
) -> Placement:
    """Greedily choose `k` distinct scalar states to measure. Ties, within rounding, go to the lowest index.

    Args:
        belief: The field; each scalar state is a site.
        k: Number of new sensors. With a `budget` it is their maximum number, and optional.
        sigma: The sensors' noise in the field's unit: one number, or one for each site.
        criterion: "entropy", "mutual_information", "variance" or "max_variance".
        taken: Sites that have a sensor already.
        excluded: Sites that cannot get a sensor, but still belong to the field.
        costs: The cost of a new sensor, in any unit: one number, or one for each site. It needs a `budget`.
        budget: The maximum total cost of the new sensors.
        exchange: Whether to replace sensors one at a time afterwards, for as long as that improves the criterion.
        progress: Called after each greedy pick.

    Raises:
        InvalidInput: An argument is invalid or exceeds a limit.
    """
    if not isinstance(belief, Belief):
        raise InvalidInput(
            f"belief must be a Belief, such as Belief.from_covariance(covariance), got {type(belief).__name__}"
        )
    if criterion not in CRITERIA:
        raise InvalidInput(f"criterion must be one of {', '.join(CRITERIA)}, got {criterion!r}")
    noise_variances = _parse_sigmas(sigma, belief.size) ** 2
    taken_sites = _parse_sites(taken, belief.size, "taken")
    is_free = np.ones(belief.size, bool)
    is_free[taken_sites] = False
    is_free[_parse_sites(excluded, belief.size, "excluded")] = False
    constraints = _build_constraints(k, is_free, costs, budget)
    sensor_count = constraints.max_count + len(taken_sites)
    limits.check_limit("sensors times sites", sensor_count * belief.size, limits.MAX_FACTOR_ENTRIES)

    objective = CRITERIA[criterion](belief, noise_variances, sensor_count).add_members(taken_sites.tolist())
    objectives = objective.list_objectives()
    if budget is None and not exchange and len(objectives) == 1:
        return _pick_greedily(objective, constraints, is_free, constraints.max_count, progress)
    sites = search_subset(objectives, constraints, exchange, on_pick=progress)
    return _pick_greedily(objective, constraints, np.isin(np.arange(belief.size), sites), len(sites), lambda: None)


def _pick_greedily(
    objective: EntropyCriterion,
    constraints: SubsetConstraints,
    is_allowed: BoolArray,
    count: int,
    progress: Callable[[], object],
) -> Placement:
    """Pick `count` of the sites in the mask `is_allowed`. The bound holds for all sets within `constraints`."""
    is_free = constraints.is_candidate.copy()
    prior_variances = objective.covariance.diagonal
    bound = np.inf
    indices = np.zeros(count, np.int64)
    gains = np.zeros(count)
    for step in range(count + 1):
        updates_bound = objective.is_submodular and (objective.is_monotone or step == 0)
        candidates = np.flatnonzero(is_free if updates_bound else is_free & is_allowed)
        marginal_gains = objective.compute_candidate_gains(candidates)
        if updates_bound:
            bound = min(bound, compute_upper_bound(float(gains.sum()), marginal_gains, constraints.max_count))
        if step == count:
            break
        best_index = select_best_index(np.where(is_allowed[candidates], marginal_gains, -np.inf))
        indices[step] = candidates[best_index]
        gains[step] = marginal_gains[best_index]
        is_free[indices[step]] = False
        objective.add_sensor(indices[step])
        progress()
    return Placement(
        indices, gains, bound if objective.is_submodular else None, prior_variances, objective.covariance.diagonal
    )


def _build_constraints(
    k: int | None, is_free: BoolArray, costs: ArrayLike | None, budget: float | None
) -> SubsetConstraints:
    free_count = int(is_free.sum())
    is_valid_count = isinstance(k, int | np.integer) and not isinstance(k, bool) and 1 <= k <= free_count
    if not is_valid_count and (k is not None or budget is None):
        raise InvalidInput(f"k must be an integer from 1 to the {free_count:,} free sites, got {k!r}")
    max_count = int(k or free_count)
    if (costs is None) != (budget is None):
        raise InvalidInput("costs and budget must be given together")
    if budget is None:
        return SubsetConstraints(is_free, max_count, np.zeros(len(is_free)), None)
    cost_array = _broadcast_to_sites(costs, len(is_free), "costs")
    if not (is_valid := (cost_array >= 0) & (cost_array < np.inf)).all():
        raise InvalidInput(f"costs must be finite and at least 0, got {cost_array[is_valid.argmin()]:g}")
    lowest_totals = np.cumsum(np.sort(cost_array[is_free]))
    if not free_count:
        raise InvalidInput("every site is taken or excluded")
    if not isinstance(budget, Real) or not lowest_totals[0] <= budget < np.inf:
        raise InvalidInput(f"budget must be finite and at least the lowest cost, {lowest_totals[0]:g}, got {budget!r}")
    affordable_count = int((lowest_totals <= budget * (1 + RELATIVE_COST_TOLERANCE)).sum())
    return SubsetConstraints(is_free, min(max_count, affordable_count), cost_array, float(budget))


def _broadcast_to_sites(values: ArrayLike | None, site_count: int, parameter_name: str) -> FloatArray:
    try:
        return np.broadcast_to(np.asarray(values, float), site_count)
    except (TypeError, ValueError) as error:
        expected = f"one number, or one for each of the {site_count:,} sites"
        raise InvalidInput(f"{parameter_name} must be {expected}: {error}") from None


def _parse_sigmas(sigma: ArrayLike, site_count: int) -> FloatArray:
    sigmas = _broadcast_to_sites(sigma, site_count, "sigma")
    is_valid = (sigmas > MIN_SIGMA) & (sigmas < MAX_SIGMA)
    if not is_valid.all():
        raise InvalidInput(
            f"sigma must be positive and finite, got {sigmas[is_valid.argmin()]:g}; to rule a site out, exclude it"
        )
    return sigmas


def _parse_sites(sites: Iterable[int], site_count: int, parameter_name: str) -> IntArray:
    indices = np.array(list(sites) if isinstance(sites, Iterable) else [sites])
    if indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= site_count):
        raise InvalidInput(f"{parameter_name} must list integers from 0 to {site_count - 1}, got {indices}")
    return np.unique(indices).astype(np.int64)
