"""Directions of single variables that no factor constrains, such as the depth of a landmark that was seen once.

Such a free direction n has A n = 0. A prior on it makes Λ invertible and changes nothing about the other directions.
Rows with B n = 0 do not depend on that prior, so a free direction is eliminated from an action's rows as if it were
one of its new variables.
"""

import math

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from cbsp_ros.linalg.arrays import FloatArray, IntArray, compute_offsets, concatenate_ranges, sum_segments
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.jit import kernel
from cbsp_ros.linalg.reduction import ReducedActions
from cbsp_ros.linalg.threads import limit_blas_threads

_MAX_NULL_SINGULAR_VALUE = 1e-12  # of a variable's columns, after each row of A is scaled to unit norm
_MIN_OBSERVED_SINGULAR_VALUE = 1e-10  # of B N, relative to the largest entry of B


def find_free_directions(jacobian: BlockJacobian) -> BlockJacobian:
    """Return one unary factor for each variable that has free directions. Its rows are an orthonormal basis of them."""
    dims = jacobian.dims
    offsets = compute_offsets(dims**2)
    triangles = np.zeros(offsets[-1])
    _triangularize_variables(jacobian, offsets, triangles)
    parts = []
    for dim in np.unique(dims).tolist():
        variables = np.flatnonzero(dims == dim)
        matrices = triangles[offsets[variables, None] + np.arange(dim * dim)].reshape(-1, dim, dim)
        # The determinant is the product of the singular values, and the Frobenius norm bounds each of them.
        norms = np.maximum(np.linalg.norm(matrices, axis=(1, 2)), 1)
        relative_determinants = np.abs(matrices.diagonal(axis1=1, axis2=2) / norms[:, None]).prod(axis=1)
        may_be_singular = relative_determinants <= _MAX_NULL_SINGULAR_VALUE
        _, singular_values, directions = np.linalg.svd(matrices[may_be_singular])
        is_free = singular_values <= _MAX_NULL_SINGULAR_VALUE * norms[may_be_singular, None]
        free_counts = is_free.sum(axis=1)
        variables = variables[may_be_singular][free_counts > 0]
        parts.append(
            BlockJacobian.from_arrays(
                dims, free_counts[free_counts > 0], np.ones_like(variables), variables, directions[is_free].ravel()
            )
        )
    return BlockJacobian.concatenate(dims, parts)


def add_free_direction_priors(jacobian: BlockJacobian, free_directions: BlockJacobian) -> BlockJacobian:
    """Append a prior on each free direction, with the weight of the other directions of its variable."""
    dims = jacobian.dims
    norms = np.sqrt(sum_segments(jacobian.compute_squared_column_norms(compute_offsets(dims)), dims))
    weights = np.where(norms > 0, norms, 1)[free_directions.variable_indices]
    priors = free_directions.scale_rows(np.repeat(weights, free_directions.row_counts))
    return BlockJacobian.concatenate(dims, [jacobian, priors])


def eliminate_free_directions(reduced: ReducedActions, free_directions: BlockJacobian) -> ReducedActions:
    """Eliminate from each action the free directions that it observes.

    Their determinant is added to `other_log_determinants`. If a kept variable depends on a direction that stays free,
    its entry of `kept_log_determinants` becomes -inf.
    """
    rows = reduced.rows
    free_factors = np.full(len(rows.dims), -1)
    free_factors[free_directions.variable_indices] = np.arange(len(free_directions.variable_indices))
    block_free_factors = free_factors[rows.variable_indices]
    block_actions = np.repeat(np.arange(len(rows.row_counts)), rows.arities)
    other_logs = reduced.other_log_determinants.copy()
    kept_logs = reduced.kept_log_determinants.copy()
    matrices = {}
    with limit_blas_threads():
        for action in np.unique(block_actions[block_free_factors >= 0]).tolist():
            blocks = slice(*rows.block_offsets[action : action + 2])
            basis = _build_basis(free_directions, block_free_factors[blocks], rows.dims[rows.variable_indices[blocks]])
            matrix = rows.get_factor_matrix(action)
            matrices[action], other_log, kept_log = _eliminate_basis(matrix, reduced.kept_row_counts[action], basis)
            other_logs[action] += other_log
            kept_logs[action] += kept_log
    return reduced._replace(
        rows=rows.replace_factors(matrices), other_log_determinants=other_logs, kept_log_determinants=kept_logs
    )


def _build_basis(free_directions: BlockJacobian, free_factors: IntArray, block_dims: IntArray) -> FloatArray:
    """Return N, of shape (sum(block_dims), direction_count), given each block's factor of `free_directions` or -1."""
    is_free = free_factors >= 0
    factors = free_factors[is_free]
    counts = free_directions.row_counts[factors]
    widths = np.repeat(block_dims[is_free], counts)
    states = concatenate_ranges(np.repeat(compute_offsets(block_dims)[:-1][is_free], counts), widths)
    entry_indices = concatenate_ranges(free_directions.entry_offsets[factors], counts * block_dims[is_free])
    basis = np.zeros((block_dims.sum(), len(widths)))
    basis[states, np.repeat(np.arange(len(widths)), widths)] = free_directions.entries[entry_indices]
    return basis


def _eliminate_basis(matrix: FloatArray, kept_row_count: int, basis: FloatArray) -> tuple[FloatArray, float, float]:
    """Return the rows [B; S] of `matrix` without the directions `basis`, and the changes of both log-determinants."""
    measured, kept = np.split(matrix, [len(matrix) - kept_row_count])
    threshold = _MIN_OBSERVED_SINGULAR_VALUE * np.abs(matrix).max(initial=0)
    left, singular_values, right = np.linalg.svd(measured @ basis)
    rank = int((singular_values > threshold).sum())
    rotated = left.T @ measured
    other_log = float(np.log(singular_values[:rank]).sum())
    if not kept_row_count:
        return rotated[rank:], other_log, 0.0

    # Substitute the observed directions into S. Its noise then has the covariance I + K Kᵀ, and is whitened again.
    dependence = kept @ basis @ right.T
    coefficients = dependence[:, :rank] / singular_values[:rank]
    noise_root = cholesky(np.eye(kept_row_count) + coefficients @ coefficients.T, lower=True)
    kept = solve_triangular(noise_root, kept - coefficients @ rotated[:rank], lower=True)
    is_determined = np.abs(dependence[:, rank:]).max(initial=0) <= threshold
    kept_log = -float(np.log(noise_root.diagonal()).sum()) if is_determined else -np.inf
    return np.concatenate([rotated[rank:], kept]), other_log, kept_log


@kernel
def _triangularize_variables(jacobian: BlockJacobian, triangle_offsets: IntArray, triangles: FloatArray) -> None:
    """Compute the R of each variable's own columns by Givens rotations, after scaling each row of A to unit norm."""
    dims, row_counts, block_offsets, variable_indices, entry_offsets, entries, _ = jacobian
    row = np.empty(len(triangles))
    for factor in range(len(row_counts)):
        width = (entry_offsets[factor + 1] - entry_offsets[factor]) // max(row_counts[factor], 1)
        for row_index in range(row_counts[factor]):
            source = entry_offsets[factor] + row_index * width
            squared_norm = 0.0
            for j in range(width):
                squared_norm += entries[source + j] * entries[source + j]
            if squared_norm == 0:
                continue
            scale = 1 / math.sqrt(squared_norm)
            for block in range(block_offsets[factor], block_offsets[factor + 1]):
                dim = dims[variable_indices[block]]
                for j in range(dim):
                    row[j] = scale * entries[source + j]
                source += dim
                for i in range(dim):
                    target = triangle_offsets[variable_indices[block]] + i * dim
                    pivot = math.sqrt(triangles[target + i] * triangles[target + i] + row[i] * row[i])
                    if pivot > 0:
                        cosine = triangles[target + i] / pivot
                        sine = row[i] / pivot
                        for j in range(i, dim):
                            entry = triangles[target + j]
                            triangles[target + j] = cosine * entry + sine * row[j]
                            row[j] = cosine * row[j] - sine * entry
