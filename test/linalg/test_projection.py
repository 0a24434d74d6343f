import numpy as np
import pytest
from block_matrices import compute_dense_information, convert_to_dense, sample_factors, sample_jacobian

from cbsp_ros.linalg.arrays import compute_offsets
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.determinants import compute_log_pivots
from cbsp_ros.linalg.factorization import factorize_jacobian
from cbsp_ros.linalg.projection import project_covariance


@pytest.mark.parametrize(
    ("factor_count", "max_arity", "max_row_count"), [(3, 4, 12), (900, 4, 12), (200, 8, 40), (20, 90, 400)]
)
@pytest.mark.parametrize("seed", range(6))
def test_projection_matches_dense_product_with_and_without_selected_inverse(
    seed, factor_count, max_arity, max_row_count
):
    jacobian = sample_jacobian(seed, 90)
    factor = factorize_jacobian(jacobian)
    rng = np.random.default_rng(seed)
    shared_variables = [3, 77]
    groups = [
        np.unique([*rng.choice(90, rng.integers(1, max_arity + 1)), *shared_variables[: i % 3]])
        for i in range(factor_count)
    ]
    rows = sample_factors(rng, jacobian.dims, groups, max_row_count)
    covariance = np.linalg.inv(compute_dense_information(jacobian))
    matrices = np.split(convert_to_dense(rows), compute_offsets(rows.row_counts)[1:-1])
    expected_projections = [matrix @ covariance @ matrix.T for matrix in matrices]

    projections, magnitudes = project_covariance(factor, rows, use_selected_inverse=True)
    assert magnitudes.any() == (factor_count > 3)
    for actual, expected in zip(np.split(projections, compute_offsets(rows.row_counts**2)[1:-1]), expected_projections):
        np.testing.assert_allclose(np.triu(actual.reshape(expected.shape)), np.triu(expected), atol=1e-9)
    pivots = [np.linalg.cholesky(np.eye(len(expected)) + expected).diagonal() for expected in expected_projections]
    np.testing.assert_allclose(compute_log_pivots(factor, rows), np.log(np.concatenate(pivots)), atol=1e-9)


def test_small_pivot_stays_accurate_after_large_pivot():
    dims = np.array([1, 1])
    factor = factorize_jacobian(BlockJacobian.from_arrays(dims, [1, 1], [1, 1], [0, 1], [1e-9, 1.0]))
    log_pivots = compute_log_pivots(factor, BlockJacobian.from_arrays(dims, [2], [2], [0, 1], [1.0, 0, 1, 1]))
    np.testing.assert_allclose(log_pivots, [np.log(1e9), np.log(3) / 2], rtol=1e-6)
