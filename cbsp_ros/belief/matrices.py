"""Validation of an information matrix or a covariance that the user supplies."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from cbsp_ros import limits
from cbsp_ros.belief.keys import KeyArray, as_key_array
from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import FloatArray, IntArray, as_int_array

_SYMMETRY_TOLERANCE = 1e-6  # relative to the largest diagonal entry
_RELATIVE_JITTERS = (1e-15, 1e-13, 1e-11, 1e-9, 1e-7)
_RELATIVE_VARIANCE_FLOOR = 1e-16  # of the largest variance
_ZERO_COVARIANCE_FLOOR = 1e-30


def validate_symmetric_matrix(matrix: Any, name: str) -> Any:
    """Return an exactly symmetric copy of `matrix`: an array, or a COO matrix if it is sparse.

    Raises:
        InvalidInput: It is not square, finite and symmetric, or is too large. The message calls it `name`.
    """
    try:
        matrix = sparse.csr_matrix(matrix, dtype=float) if sparse.issparse(matrix) else np.asarray(matrix, float)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"the {name} must be a matrix of numbers: {error}") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise InvalidInput(f"the {name} must be square and not empty, got shape {matrix.shape}")
    is_sparse = sparse.issparse(matrix)
    max_rows = limits.MAX_VARIABLES if is_sparse else limits.MAX_DENSE_STATES
    limits.check_limit(f"rows in the {name}", matrix.shape[0], max_rows)
    if not np.isfinite(matrix.data if is_sparse else matrix).all():
        entries = sparse.coo_matrix(matrix)
        index = np.argmin(np.isfinite(entries.data))
        raise InvalidInput(
            f"entry ({entries.row[index]}, {entries.col[index]}) of the {name} is not finite, got {entries.data[index]}"
        )
    symmetric = (matrix + matrix.T) / 2
    asymmetry = abs(matrix - symmetric).max()
    if asymmetry > _SYMMETRY_TOLERANCE * abs(symmetric.diagonal()).max():
        raise InvalidInput(
            f"the {name} is not symmetric: it differs from its transpose by {2 * asymmetry:g}; give both triangles"
        )
    return symmetric.tocoo() if is_sparse else symmetric


def resolve_variables(
    row_count: int, keys: Iterable[int] | None, dims: Iterable[int] | None
) -> tuple[KeyArray, IntArray]:
    """Return the keys and dimensions of a matrix's variables. By default they are scalars with keys from 0."""
    dim_array = np.ones(row_count, np.int64) if dims is None else as_int_array(list(dims))
    key_array = np.arange(len(dim_array), dtype=np.uint64) if keys is None else as_key_array(keys).copy()
    if dim_array.sum() != row_count:
        raise InvalidInput(f"dims must add up to the matrix's {row_count} rows, got a sum of {dim_array.sum()}")
    if dim_array.min() < 1:
        raise InvalidInput(f"dims must be positive, got {dim_array.min()}")
    if len(key_array) != len(dim_array):
        raise InvalidInput(f"keys has {len(key_array)} entries for {len(dim_array)} variables; give matching dims")
    return key_array, dim_array


def compute_covariance_root(covariance: FloatArray) -> FloatArray:
    """Return an upper triangular U with Σ = U Uᵀ.

    The smallest of `_RELATIVE_JITTERS` that makes Σ numerically positive definite is added to each variance.

    Raises:
        InvalidInput: Σ is indefinite by more than that.
    """
    variances = covariance.diagonal()
    if variances.min() < 0:
        raise InvalidInput(f"variance {variances.argmin()} of the covariance is negative, got {variances.min():g}")
    jitter_scales = np.maximum(variances, _RELATIVE_VARIANCE_FLOOR * variances.max() or _ZERO_COVARIANCE_FLOOR)
    for jitter in _RELATIVE_JITTERS:
        flipped = covariance[::-1, ::-1].copy()  # its lower Cholesky factor, flipped back, is U
        flipped[np.diag_indices(len(covariance))] += jitter * jitter_scales[::-1]
        lower, status = lapack.dpotrf(flipped.T, lower=True, overwrite_a=True)
        if status == 0:
            return lower[::-1, ::-1]
    raise InvalidInput("the covariance has a negative eigenvalue; estimate it from complete samples, or shrink it")
