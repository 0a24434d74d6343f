"""Log-determinants of P = I + B Σ Bᵀ that stay accurate when P is ill-conditioned."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from cbsp_ros.linalg import dense
from cbsp_ros.linalg.arrays import (
    BoolArray,
    FloatArray,
    FloatMatrix,
    IntArray,
    compute_diagonal_indices,
    compute_offsets,
    concatenate_ranges,
)
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.jit import copy_scaled, get_pointer, keep_alive, kernel
from cbsp_ros.linalg.projection import project_covariance
from cbsp_ros.linalg.square_root import SquareRootFactor
from cbsp_ros.linalg.threads import limit_blas_threads

_MAX_CANCELLATION = 1e7  # a squared pivot is accurate if the terms that cancelled in it are at most this much larger
_MAX_BATCH_ENTRIES = 20_000_000
_WORK_ENTRIES_PER_ROW = 100  # in addition to the row of P
_MAX_REFINEMENT_ROUNDS = 4
_RELATIVE_SHIFT = 1e-14  # for each row of P; makes an inaccurate P positive definite


def compute_log_pivots(factor: SquareRootFactor, rows: BlockJacobian) -> FloatArray:
    """Return the logarithm of the diagonal of P's Cholesky factor, for each factor B of `rows`.

    Returns:
        One entry for each row. The sum over the first k rows of a B is ½ ln|P| for those rows alone. The entries of
        a B are NaN if its values overflow.
    """
    batch_indices = np.cumsum(rows.row_counts * (rows.row_counts + _WORK_ENTRIES_PER_ROW)) // _MAX_BATCH_ENTRIES
    if len(batch_indices) and batch_indices[0] != batch_indices[-1]:
        batches = np.split(np.arange(len(batch_indices)), np.flatnonzero(np.diff(batch_indices)) + 1)
        return np.concatenate([_compute_batch(factor, rows.take_factors(batch)) for batch in batches])
    return _compute_batch(factor, rows)


def _compute_batch(factor: SquareRootFactor, rows: BlockJacobian) -> FloatArray:
    row_counts = rows.row_counts
    projections, magnitudes = project_covariance(factor, rows, use_selected_inverse=True)
    projections[compute_diagonal_indices(row_counts)] += 1
    log_pivots, inaccurate = factorize_projections(row_counts, projections, magnitudes)
    if inaccurate.size:
        row_indices = concatenate_ranges(compute_offsets(row_counts)[inaccurate], row_counts[inaccurate])
        entry_indices = concatenate_ranges(compute_offsets(row_counts**2)[inaccurate], row_counts[inaccurate] ** 2)
        log_pivots[row_indices] = _refine_log_pivots(
            factor, rows.take_factors(inaccurate), projections[entry_indices], magnitudes[row_indices]
        )
    return log_pivots


def _refine_log_pivots(
    factor: SquareRootFactor, rows: BlockJacobian, projections: FloatArray, magnitudes: FloatArray
) -> FloatArray:
    """Precondition each B, in place, with the inverse of an approximate Cholesky factor L of P, and project again.

    The large terms then cancel in the rows, before they are squared, and L⁻¹P L⁻ᵀ is close to I.
    """
    row_counts = rows.row_counts
    entry_offsets = compute_offsets(row_counts**2)
    row_offsets = compute_offsets(row_counts)
    preconditioners = [np.eye(row_count) for row_count in row_counts]
    removed_log_pivots = np.zeros(row_offsets[-1])
    inaccurate = np.arange(len(row_counts))
    for _ in range(_MAX_REFINEMENT_ROUNDS):
        with limit_blas_threads(), np.errstate(all="ignore"):
            for index in inaccurate.tolist():
                row_count = row_counts[index]
                row_range = slice(row_offsets[index], row_offsets[index + 1])
                projection = projections[entry_offsets[index] : entry_offsets[index + 1]].reshape(row_count, row_count)
                shift = _RELATIVE_SHIFT * row_count * np.maximum(projection.diagonal(), magnitudes[row_range])
                try:
                    lower = cholesky(projection + np.diag(shift), check_finite=False).T
                except np.linalg.LinAlgError:
                    continue
                matrix = rows.get_factor_matrix(index)
                matrix[:] = solve_triangular(lower, matrix, lower=True, check_finite=False)
                preconditioners[index] = solve_triangular(lower, preconditioners[index], lower=True, check_finite=False)
                removed_log_pivots[row_range] += np.log(lower.diagonal())
            projections, magnitudes = project_covariance(factor, rows, use_selected_inverse=False)
            projections += np.concatenate([(inverse @ inverse.T).ravel() for inverse in preconditioners])
        log_pivots, inaccurate = factorize_projections(row_counts, projections, magnitudes)
        log_pivots += removed_log_pivots
        if not inaccurate.size:
            break
    log_pivots[concatenate_ranges(row_offsets[inaccurate], row_counts[inaccurate])] = np.nan
    return log_pivots


def factorize_projections(
    row_counts: IntArray, projections: FloatArray, magnitudes: FloatArray
) -> tuple[FloatArray, IntArray]:
    """Factorise symmetric matrices by Cholesky, and detect cancellation.

    Args:
        row_counts: The size of each matrix.
        projections: The matrices, flattened and concatenated. Only their upper triangles are read.
        magnitudes: For each row, the magnitude of the terms that cancelled in its diagonal entry.

    Returns:
        The logarithm of each pivot, and the indices of the matrices whose pivots are inaccurate.
    """
    pivots = np.ones(len(magnitudes))
    is_inaccurate = np.zeros(len(row_counts), bool)
    _compute_pivots(row_counts, projections, magnitudes, pivots, is_inaccurate)
    return np.log(pivots), np.flatnonzero(is_inaccurate)


@kernel
def _compute_pivots(
    row_counts: IntArray, projections: FloatArray, magnitudes: FloatArray, pivots: FloatArray, is_inaccurate: BoolArray
) -> None:
    max_size = 0
    for size in row_counts:
        max_size = max(max_size, size)
    buffer = np.empty(max_size * max_size)
    triangle = get_pointer(buffer, 0)
    projection = get_pointer(projections, 0)
    row_offset = 0
    for index in range(len(row_counts)):
        size = row_counts[index]
        copy_scaled(1.0, projection, triangle, size * size)
        positive_count = dense.factorize_panel(triangle, size, size, triangle)
        is_inaccurate[index] = positive_count < size
        for i in range(positive_count):
            pivot = triangle[i * size + i]
            pivots[row_offset + i] = pivot
            if not max(projection[i * size + i], magnitudes[row_offset + i]) < _MAX_CANCELLATION * pivot**2:
                is_inaccurate[index] = True
        projection = get_pointer(projection, size * size)
        row_offset += size
    keep_alive(buffer)


@kernel
def downdate_projections(row_counts: IntArray, projections: FloatArray, vectors: FloatMatrix) -> None:
    """Subtract VᵀV from the upper triangle of each projection, in place.

    `vectors` has the shape (rank, sum(row_counts)), and V is the block of columns that belongs to the projection.
    """
    rank, stride = vectors.shape
    projection = get_pointer(projections, 0)
    v = get_pointer(vectors, 0)
    for size in row_counts:
        dense.add_product(size, size, rank, -1.0, v, 1, stride, v, stride, projection, size, True)
        projection = get_pointer(projection, size * size)
        v = get_pointer(v, size)
