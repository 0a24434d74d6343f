"""Seeded random block Jacobians, and their dense form."""

import numpy as np

from cbsp_ros.linalg.arrays import compute_offsets
from cbsp_ros.linalg.block_jacobian import BlockJacobian


def sample_factors(rng, dims, variable_groups, max_row_count=5):
    """Return one factor with random entries on each group of variable indices."""
    row_counts = rng.integers(1, max_row_count + 1, len(variable_groups))
    entry_count = sum(row_count * dims[list(group)].sum() for row_count, group in zip(row_counts, variable_groups))
    arities = [len(group) for group in variable_groups]
    entries = rng.normal(size=entry_count)
    return BlockJacobian.from_arrays(dims, row_counts, arities, np.concatenate(variable_groups), entries)


def sample_jacobian(seed, variable_count=None, with_dense_variable=False):
    """Return a full-rank Jacobian with mixed dimensions, arities of 1 to 4, and often several components."""
    rng = np.random.default_rng(seed)
    variable_count = variable_count or int(rng.integers(1, 120))
    dims = rng.integers(1, 8, variable_count)
    groups = []
    for _ in range(variable_count * (seed % 3) // 2 + 1):
        groups.append(rng.choice(variable_count, rng.integers(1, min(variable_count, 4) + 1), replace=False))
    if with_dense_variable:
        groups += [np.array([0, variable]) for variable in range(1, variable_count) for _ in range(2)]
    priors = BlockJacobian.create_identity(dims, np.arange(variable_count))
    return BlockJacobian.concatenate(dims, [sample_factors(rng, dims, groups), priors])


def convert_to_dense(jacobian):
    column_offsets = compute_offsets(jacobian.dims)
    row_offsets = compute_offsets(jacobian.row_counts)
    matrix = np.zeros((row_offsets[-1], column_offsets[-1]))
    for factor in range(len(jacobian.row_counts)):
        variables = jacobian.variable_indices[jacobian.block_offsets[factor] : jacobian.block_offsets[factor + 1]]
        columns = [column for i in variables for column in range(column_offsets[i], column_offsets[i + 1])]
        matrix[row_offsets[factor] : row_offsets[factor + 1], columns] = jacobian.get_factor_matrix(factor)
    return matrix


def compute_dense_information(jacobian):
    matrix = convert_to_dense(jacobian)
    return matrix.T @ matrix
