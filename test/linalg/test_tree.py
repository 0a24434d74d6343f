import numpy as np
import pytest
from block_matrices import compute_dense_information, sample_factors, sample_jacobian

from cbsp_ros import limits
from cbsp_ros.errors import LimitExceeded
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.factorization import factorize_by_cholesky, factorize_by_qr, factorize_jacobian
from cbsp_ros.linalg.tree import analyze_pattern


def test_chain_gives_shallow_tree():
    count = 20_000
    pairs = np.column_stack([np.arange(count - 1), np.arange(1, count)]).ravel()
    chain = BlockJacobian.from_arrays(np.full(count, 3), np.zeros(count - 1), np.full(count - 1, 2), pairs)
    parents = analyze_pattern(chain).parents
    depths = np.zeros(len(parents) + 1, int)
    for node in reversed(range(len(parents))):
        depths[node] = depths[parents[node]] + 1
    assert depths.max() < 20


def check_factorization(jacobian, tree):
    information = compute_dense_information(jacobian)
    for factor in (factorize_by_cholesky(jacobian, tree), factorize_by_qr(jacobian, tree)):
        root = factor.to_sparse_matrix()[:, factor.state_positions]
        np.testing.assert_allclose((root.T @ root).toarray(), information, atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_any_given_order_gives_valid_tree(seed):
    jacobian = sample_jacobian(seed, 150 if seed % 4 == 0 else None, with_dense_variable=seed % 4 == 0)
    order = np.random.default_rng(seed).permutation(len(jacobian.dims))
    check_factorization(jacobian, analyze_pattern(jacobian, order))


@pytest.mark.parametrize("camera_count", [2, 8])
@pytest.mark.parametrize("seed", range(3))
def test_landmarks_of_few_cameras_give_valid_tree_without_fill(seed, camera_count):
    rng = np.random.default_rng(seed)
    dims = np.array([6] * camera_count + [3] * 300)
    groups = [
        np.array([camera, landmark])
        for landmark in range(camera_count, len(dims))
        for camera in rng.choice(camera_count, 3)  # some observe a landmark twice
    ]
    priors = BlockJacobian.create_identity(dims, np.arange(len(dims)))
    jacobian = BlockJacobian.concatenate(dims, [sample_factors(rng, dims, groups), priors])
    tree = analyze_pattern(jacobian)
    check_factorization(jacobian, tree)
    assert np.diff(tree.front_offsets).max() < 6 * camera_count + 60


def test_excessive_fill_is_rejected_before_allocation(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FACTOR_ENTRIES", 10_000)
    with pytest.raises(LimitExceeded, match="factor R"):
        factorize_jacobian(sample_jacobian(2, 350))
