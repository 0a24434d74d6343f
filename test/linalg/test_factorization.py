import numpy as np
import pytest
from block_matrices import compute_dense_information, convert_to_dense, sample_factors, sample_jacobian
from scipy import sparse

from cbsp_ros.linalg import factorization, tree
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.factorization import SingularMatrix, factorize_information, factorize_jacobian, fix_variables


def assert_factor_matches(factor, information):
    ordering = np.argsort(factor.state_positions)
    root = factor.to_sparse_matrix().toarray()
    assert not np.tril(root, -1).any()
    np.testing.assert_allclose(root.T @ root, information[np.ix_(ordering, ordering)], atol=1e-9)
    covariance = np.linalg.inv(information)
    np.testing.assert_allclose(factor.covariance_band[factor.state_positions, 0], covariance.diagonal(), rtol=1e-9)
    for vector_count in (1, 7, 30):
        vectors = np.random.default_rng(vector_count).normal(size=(factor.size, vector_count))
        solutions = factor.solve_in_place(vectors[ordering].copy())[factor.state_positions]
        np.testing.assert_allclose(solutions, covariance @ vectors, atol=1e-9)
    np.testing.assert_allclose(compute_dense_information(factor.to_jacobian()), information, atol=1e-9)


@pytest.fixture(params=["cholesky", "qr"])
def method(request, monkeypatch):
    if request.param == "qr":
        monkeypatch.setattr(factorization, "MAX_CHOLESKY_ERROR", 0)
    return request.param


@pytest.mark.parametrize("seed", range(15))
def test_factor_matches_dense_information_and_inverse(seed, method):
    jacobian = sample_jacobian(seed)
    factor = factorize_jacobian(jacobian)
    assert factor.is_well_conditioned == (method == "cholesky")
    assert_factor_matches(factor, compute_dense_information(jacobian))


def test_large_fronts_and_dense_variables_match_dense_information(method):
    jacobian = sample_jacobian(2, 750, with_dense_variable=True)
    factor = factorize_jacobian(jacobian)
    assert np.diff(factor.tree.front_offsets).max() > 500
    assert factor.tree.variable_nodes[0] == len(factor.tree.parents) - 1
    assert_factor_matches(factor, compute_dense_information(jacobian))


def test_large_grid_is_factorized_in_parallel_subtree_tasks(monkeypatch):
    monkeypatch.setattr(tree, "CORE_COUNT", 3)
    side = 150
    line = sparse.diags([-1, 2.1, -1], [-1, 0, 1], (side, side))
    information = sparse.kronsum(line, line).tocoo()
    factor = factorize_information(np.ones(side**2, np.int64), information)
    assert set(factor.tree.task_indices) == {tree.ROOT_TASK, 0, 1, 2}
    states = [0, 11_111]
    positions = factor.state_positions[states]
    columns = factor.compute_covariance_columns(positions)[factor.state_positions]
    np.testing.assert_allclose(information @ columns, sparse.eye(side**2).tocsc()[:, states].toarray(), atol=1e-12)
    np.testing.assert_allclose(factor.covariance_band[positions, 0], columns[states, [0, 1]])
    assert len(factor.entries) < 80 * side**2


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_matrix])
@pytest.mark.parametrize("seed", range(4))
def test_information_matrix_is_factorized_dense_or_sparse(seed, convert):
    jacobian = sample_jacobian(seed)
    information = compute_dense_information(jacobian)
    assert_factor_matches(factorize_information(jacobian.dims, convert(information)), information)


@pytest.mark.parametrize("seed", range(8))
def test_rank_deficiency_names_its_variable(seed):
    jacobian = sample_jacobian(seed, 40)
    rng = np.random.default_rng(seed)
    dims = np.append(jacobian.dims, 3)
    partial_rows = sample_factors(rng, dims, [np.array([40, rng.integers(40)])], max_row_count=2)
    dependent_rows = partial_rows.scale_rows(np.full(partial_rows.row_counts[0], 0.37))
    with pytest.raises(SingularMatrix) as error:
        factorize_jacobian(BlockJacobian.concatenate(dims, [jacobian, partial_rows, dependent_rows]))
    assert error.value.variable_index == 40


@pytest.mark.parametrize("seed", range(5))
def test_fixed_variables_are_conditioned_on(seed):
    jacobian = sample_jacobian(seed, 50)
    is_fixed = np.random.default_rng(seed).random(50) < 0.2
    state_mask = np.repeat(is_fixed, jacobian.dims)
    matrix = convert_to_dense(jacobian)
    matrix[:, state_mask] = 0
    factor = factorize_jacobian(*fix_variables(jacobian, is_fixed, tree.analyze_pattern(jacobian)))
    assert_factor_matches(factor, matrix.T @ matrix + np.diag(state_mask))
