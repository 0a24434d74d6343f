import numpy as np

from cbsp_ros.belief.dissection import analyze_with_dissection
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.tree import analyze_pattern


def build_grid_pattern(shape, isolated_count=0):
    indices = np.arange(np.prod(shape)).reshape(shape) + isolated_count
    pairs = np.concatenate(
        [np.stack([np.delete(indices, end, axis).ravel() for end in (0, -1)], 1) for axis in range(len(shape))]
    )
    dims = np.full(indices.size + isolated_count, 6)
    return BlockJacobian.from_arrays(dims, np.zeros(len(pairs)), np.full(len(pairs), 2), pairs.ravel())


def test_dissection_lowers_the_cost_of_a_large_cubic_grid():
    pattern = build_grid_pattern((18, 18, 18), isolated_count=2)
    tree = analyze_with_dissection(pattern)
    assert tree.total_cost < 0.9 * analyze_pattern(pattern).total_cost
    assert sorted(tree.variable_positions) == list(range(0, pattern.dims.sum(), 6))


def test_cheap_tree_is_kept():
    pattern = build_grid_pattern((30, 30))
    tree = analyze_pattern(pattern)
    assert analyze_with_dissection(pattern, tree) is tree
