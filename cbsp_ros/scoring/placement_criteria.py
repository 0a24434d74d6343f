"""The marginal gain of a scalar sensor at each site, maintained by one rank-one update for each sensor placed."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Self, override

import numpy as np

from cbsp_ros import limits
from cbsp_ros.belief.belief import Belief
from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.threads import limit_blas_threads
from cbsp_ros.scoring.subset_search import SubsetState, compute_smooth_max

type ColumnFunction = Callable[[int], FloatArray]

ROUNDING_TOLERANCE = 1e-14
"""Fraction of an initial diagonal entry below which its remainder is rounding error."""

_MIN_RESIDUAL_FRACTION = 1e4 * ROUNDING_TOLERANCE
_BLOCK_COLUMN_COUNT = 128


class DowndatedMatrix:
    """M − UᵀU: a symmetric matrix M after conditioning on some sites, with one row of U for each.

    Args:
        diagonal: The diagonal of M, of shape (site_count,).
        compute_column: Returns one column of M.
        max_rank: The maximum number of rows of U.

    Attributes:
        diagonal: The diagonal of M − UᵀU. An update replaces this array and does not modify it.
            A shallow copy is therefore a snapshot, which stays valid while only it and its copies are updated.
    """

    def __init__(self, diagonal: FloatArray, compute_column: ColumnFunction, max_rank: int) -> None:
        self.diagonal = diagonal.copy()
        self._min_pivots = ROUNDING_TOLERANCE * diagonal
        self._compute_column = compute_column
        self._row_buffer = np.empty((max_rank, len(diagonal)))
        self._rank = 0

    @property
    def rows(self) -> FloatArray:
        """U, of shape (rank, site_count)."""
        return self._row_buffer[: self._rank]

    def condition_on_site(self, site: int, noise_variance: float) -> FloatArray:
        """Condition on a measurement of `site`, and return the new row of U."""
        with limit_blas_threads():  # these products are memory-bound, so threads only add overhead
            column = self._compute_column(site) - self.rows[:, site] @ self.rows
        pivot = max(column[site] + noise_variance, self._min_pivots[site], noise_variance)
        max_entries = np.sqrt(self.diagonal)  # keeps the diagonal non-negative, so rounding errors do not grow
        row = np.clip(column / np.sqrt(pivot), -max_entries, max_entries)
        self._row_buffer[self._rank] = row
        self._rank += 1
        self.diagonal = np.maximum(self.diagonal - row**2, 0)
        return row


class EntropyCriterion:
    """½ ln(1 + Σ_ii / σ_i²) nats. The conservative space has n Σ_ii there, so it orders the sites identically.

    Args:
        belief: The field, with the covariance Σ.
        noise_variances: σ² at each site, of shape (site_count,).
        max_sensor_count: The maximum number of calls to `add_sensor`.

    Attributes:
        covariance: Σ conditioned on the sensors added.
    """

    is_submodular = True
    is_monotone = True

    def __init__(self, belief: Belief, noise_variances: FloatArray, max_sensor_count: int) -> None:
        self._belief = belief
        self._noise_variances = noise_variances
        compute_column = partial(_compute_covariance_column, belief)
        self.covariance = DowndatedMatrix(belief.variances(), compute_column, max_sensor_count)

    def compute_gains(self) -> FloatArray:
        """Return each site's marginal gain given the sensors added, of shape (site_count,)."""
        return np.log1p(self.covariance.diagonal / self._noise_variances) / 2

    def add_sensor(self, site: int) -> None:
        """Condition on a sensor at `site`."""
        self.covariance.condition_on_site(site, self._noise_variances[site])

    def compute_candidate_gains(self, candidates: IntArray) -> FloatArray:
        """Return the marginal gains of the sites `candidates`."""
        return self.compute_gains()[candidates]

    def add_members(self, indices: Sequence[int]) -> Self:
        """Return a copy with sensors at `indices`. It shares memory with earlier copies, and invalidates them."""
        state = copy(self)
        vars(state).update({name: copy(part) for name, part in vars(self).items() if type(part) is DowndatedMatrix})
        for site in indices:
            state.add_sensor(site)
        return state

    def list_objectives(self) -> list[SubsetState]:
        """Return the `objectives` of `search_subset`."""
        return [self]


class MutualInformationCriterion(EntropyCriterion):
    """Mutual information between the sensors' readings and all other sites' (Krause, Singh and Guestrin, 2008).

    A site gains ½ ln of its reading's variance given the sensors, over that given all other free sites. With
    K = Σ + diag(σ²), the latter's reciprocal is the diagonal of K⁻¹ conditioned on the sensors.
    """

    is_monotone = False

    def __init__(self, belief: Belief, noise_variances: FloatArray, max_sensor_count: int) -> None:
        super().__init__(belief, noise_variances, max_sensor_count)
        invert_covariance = _invert_dense_covariance if belief.is_dense else _invert_sparse_covariance
        self._precision = DowndatedMatrix(*invert_covariance(belief, noise_variances), max_sensor_count)

    @override
    def compute_gains(self) -> FloatArray:
        variance_ratios = (self.covariance.diagonal + self._noise_variances) * self._precision.diagonal
        return np.log(np.maximum(variance_ratios, np.finfo(float).tiny)) / 2

    @override
    def add_sensor(self, site: int) -> None:
        super().add_sensor(site)
        self._precision.condition_on_site(site, 0.0)


class VarianceCriterion(EntropyCriterion):
    """|Σ e_i|² / (Σ_ii + σ_i²): the reduction of the sum of all sites' variances."""

    is_submodular = False

    def __init__(self, belief: Belief, noise_variances: FloatArray, max_sensor_count: int) -> None:
        quantity = "sites for the variance criterion, which needs a solve for each,"
        limits.check_limit(quantity, belief.size, limits.MAX_DENSE_STATES)
        super().__init__(belief, noise_variances, max_sensor_count)
        squared_norms = [np.einsum("ij,ij->j", block, block) for block in _iterate_covariance_blocks(belief)]
        self._squared_column_norms = np.concatenate(squared_norms)

    @override
    def compute_gains(self) -> FloatArray:
        variances = self.covariance.diagonal
        # The Cauchy-Schwarz bound prevents rounding errors from promoting a site that is already known.
        squared_norms = np.clip(self._squared_column_norms, 0, variances * variances.sum())
        return squared_norms / (variances + self._noise_variances)

    @override
    def add_sensor(self, site: int) -> None:
        previous_rows = self.covariance.rows
        row = self.covariance.condition_on_site(site, self._noise_variances[site])
        covariance_times_row = self._belief.covariance_times(row) - (previous_rows @ row) @ previous_rows
        change = row * (row * (row @ row) - 2 * covariance_times_row)
        self._squared_column_norms = self._squared_column_norms + change  # copies share the old array


class MaxVarianceCriterion(EntropyCriterion):
    """The reduction of the largest variance: a sensor at j leaves Σ_ii − Σ_ij² / (Σ_jj + σ_j²) at site i."""

    is_submodular = False

    def __init__(self, belief: Belief, noise_variances: FloatArray, max_sensor_count: int) -> None:
        quantity = "sites for the max_variance criterion, which stores their covariance,"
        limits.check_limit(quantity, belief.size, limits.MAX_DENSE_STATES)
        super().__init__(belief, noise_variances, max_sensor_count)
        self._prior_covariance = belief.joint_marginal(belief.keys)
        self._aggregate: Callable[[FloatArray], FloatArray] = partial(np.max, axis=-1)

    @override
    def compute_gains(self) -> FloatArray:
        return self.compute_candidate_gains(np.arange(self._belief.size))

    @override
    def compute_candidate_gains(self, candidates: IntArray) -> FloatArray:
        variances = self.covariance.diagonal
        downdates = self.covariance.rows
        remainders = []
        with limit_blas_threads():
            for sites in np.array_split(candidates, len(candidates) // _BLOCK_COLUMN_COUNT + 1):
                squares = (self._prior_covariance[sites] - downdates[:, sites].T @ downdates) ** 2
                squares = np.minimum(squares, np.outer(variances[sites], variances))  # Cauchy-Schwarz, as above
                reductions = squares / (variances + self._noise_variances)[sites, None]
                remainders.append(self._aggregate(np.maximum(variances - reductions, 0)))
        return self._aggregate(variances) - np.concatenate(remainders)

    @override
    def list_objectives(self) -> list[SubsetState]:
        smooth_state = self.add_members([])
        smooth_state._aggregate = compute_smooth_max
        return [smooth_state, self]


CRITERIA: dict[str, type[EntropyCriterion]] = {
    "entropy": EntropyCriterion,
    "mutual_information": MutualInformationCriterion,
    "variance": VarianceCriterion,
    "max_variance": MaxVarianceCriterion,
}


def _compute_covariance_column(belief: Belief, site: int) -> FloatArray:
    return belief.covariance_times(np.eye(1, belief.size, site)[0])


def _iterate_covariance_blocks(belief: Belief) -> Iterator[FloatArray]:
    """Yield consecutive blocks of columns of Σ."""
    for start in range(0, belief.size, _BLOCK_COLUMN_COUNT):
        yield belief.covariance_times(np.eye(belief.size, min(_BLOCK_COLUMN_COUNT, belief.size - start), -start))


def _invert_dense_covariance(belief: Belief, noise_variances: FloatArray) -> tuple[FloatArray, ColumnFunction]:
    """Return the diagonal and the columns of K⁻¹, which exists even if Σ is singular."""
    from scipy.linalg import lapack

    reading_covariance = np.hstack(list(_iterate_covariance_blocks(belief)))
    reading_covariance[np.diag_indices(belief.size)] += noise_variances
    lower, error_code = lapack.dpotrf(reading_covariance.T, lower=True, overwrite_a=True)
    if error_code:
        raise InvalidInput(
            f"sigma {noise_variances.min() ** 0.5:g} is below the rounding error of this singular covariance; raise it"
        )
    inverse_root = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
    return np.einsum("ij,ij->j", inverse_root, inverse_root), lambda site: inverse_root.T @ inverse_root[:, site]


def _invert_sparse_covariance(belief: Belief, noise_variances: FloatArray) -> tuple[FloatArray, ColumnFunction]:
    """Return the same from K⁻¹ = N⁻¹ − N⁻¹ (Λ + N⁻¹)⁻¹ N⁻¹ with N = diag(σ²), which takes one more factorisation."""
    identity = BlockJacobian.create_identity(belief.dims, np.arange(len(belief.dims)))
    jacobian = BlockJacobian.concatenate(belief.dims, [belief.jacobian, identity.scale_rows(noise_variances**-0.5)])
    posterior = Belief.from_jacobian(belief.keys, jacobian)
    residual_fractions = 1 - posterior.variances() / noise_variances
    if residual_fractions.min() < _MIN_RESIDUAL_FRACTION:
        sigma = noise_variances[residual_fractions.argmin()] ** 0.5
        raise InvalidInput(
            f"sigma {sigma:g} is too small relative to this field's variance for mutual information; raise it"
        )

    def compute_column(site: int) -> FloatArray:
        unit_vector = np.eye(1, belief.size, site)[0]
        return (unit_vector - _compute_covariance_column(posterior, site) / noise_variances) / noise_variances[site]

    return residual_fractions / noise_variances, compute_column
