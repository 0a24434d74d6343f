import numpy as np
import pytest
from block_matrices import convert_to_dense, sample_factors

from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.reduction import reduce_actions


@pytest.mark.parametrize("seed", range(20))
def test_reduced_rows_give_schur_complement(seed):
    rng = np.random.default_rng(seed)
    existing_count = 6
    new_count = 8
    dims = rng.integers(1, 5, existing_count + new_count)
    groups = [rng.choice(len(dims), rng.integers(1, 4), replace=False) for _ in range(25)]
    priors = BlockJacobian.create_identity(dims, existing_count + np.arange(new_count))
    jacobian = BlockJacobian.concatenate(dims, [sample_factors(rng, dims, groups), priors])
    is_kept = rng.random(new_count) < 0.2 * (seed % 2)
    factor_offsets = np.array([0, len(jacobian.row_counts)])
    reduced = reduce_actions(jacobian, existing_count, factor_offsets, np.array([0, new_count]), is_kept)

    c, d = np.hsplit(convert_to_dense(jacobian), [dims[:existing_count].sum()])
    d_others = d[:, ~np.repeat(is_kept, dims[existing_count:])]
    all_rows = convert_to_dense(reduced.rows)
    b = all_rows[: len(all_rows) - reduced.kept_row_counts[0]]
    for eliminated, rows in ((d, b), (d_others, all_rows)):
        schur_complement = c.T @ c - c.T @ eliminated @ np.linalg.pinv(eliminated) @ c
        np.testing.assert_allclose(rows.T @ rows, schur_complement, atol=1e-9)
    np.testing.assert_allclose(2 * reduced.other_log_determinants[0], np.linalg.slogdet(d_others.T @ d_others)[1])
    log_determinant = reduced.other_log_determinants[0] + reduced.kept_log_determinants[0]
    np.testing.assert_allclose(2 * log_determinant, np.linalg.slogdet(d.T @ d)[1])
