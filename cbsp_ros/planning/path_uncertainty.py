"""The position uncertainty at each waypoint of a path, given the measurements made up to that waypoint.

Odometry makes every waypoint a linear function of the existing variables and of its own unit noise. With those as the
latent vector z, measurement rows H in the order of time, and I + H Σ Hᵀ = L Lᵀ, each row of L⁻¹ H Σ is one update of
a Kalman filter. One Cholesky factorisation therefore gives the filtered covariance at every waypoint.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from cbsp_ros.belief.belief import Belief
from cbsp_ros.exchange.outcomes import UncertainBatch
from cbsp_ros.exchange.uncertainty import compute_major_axis_sigmas
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, compute_offsets, concatenate_ranges
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.projection import project_covariance
from cbsp_ros.scoring.batch import ActionBatch

_TRANSLATION_AXES = {3: slice(0, 2), 6: slice(3, 6)}  # by the dimension of a pose, in GTSAM's tangent order


def compute_path_sigmas(belief: Belief, candidates: ActionBatch) -> list[FloatArray]:
    """Return the major-axis position σ in metres at each waypoint of each candidate; empty if it has an error.

    Args:
        belief: The prior. Every variable that the candidates measure must have a finite covariance.
        candidates: Paths whose first factors are their odometry, in order, as from `predict_measurements`. For those
            with events, the covariance is the mean over the outcomes.
    """
    if isinstance(candidates, UncertainBatch):
        successes, probabilities = candidates.outcome_table
    else:
        successes = np.ones((candidates.factor_offsets[-1], 1), bool)
        probabilities = np.ones((len(candidates), 1))
    return [
        compute_major_axis_sigmas(_filter_covariances(belief, candidates, index, successes, probabilities[index]))
        if len(candidates.path(index)) and index not in candidates.errors
        else np.zeros(0)
        for index in range(len(candidates))
    ]


def _filter_covariances(
    belief: Belief, batch: ActionBatch, action_index: int, successes: BoolArray, probabilities: FloatArray
) -> FloatArray:
    """Return one action's mean position covariances, of shape (waypoint_count, 2, 2) or (waypoint_count, 3, 3)."""
    jacobian = batch.jacobian
    start, end = batch.factor_offsets[action_index : action_index + 2]
    matrix, variables, last_variables = _build_dense_rows(jacobian, start, end)
    existing_variables = variables[variables < batch.existing_variable_count]
    prior = _compute_joint_covariance(belief, existing_variables)
    existing_size = len(prior)
    waypoint_count = len(variables) - len(existing_variables)
    dim = int(jacobian.dims[variables[-1]])
    chain_size = waypoint_count * dim

    # Forward substitution through the block bidiagonal odometry gives each waypoint as a function of z.
    steps = np.arange(waypoint_count)
    odometry = matrix[:chain_size, existing_size:].reshape(waypoint_count, dim, waypoint_count, dim)
    noise_roots = np.linalg.inv(odometry[steps, :, steps])
    transitions = -noise_roots[1:] @ odometry[steps[1:], :, steps[:-1]]
    chain = np.zeros((waypoint_count, dim, existing_size + chain_size))
    chain[0, :, :existing_size] = -noise_roots[0] @ matrix[:dim, :existing_size]
    for step in range(waypoint_count):
        if step:
            np.matmul(transitions[step - 1], chain[step - 1], out=chain[step])
        chain[step, :, existing_size + step * dim :][:, :dim] = noise_roots[step]

    def multiply_by_covariance(rows: FloatArray) -> FloatArray:
        return np.concatenate([rows[..., :existing_size] @ prior, rows[..., existing_size:]], axis=-1)

    positions = chain[:, _TRANSLATION_AXES[dim]]
    covariances: FloatArray = multiply_by_covariance(positions) @ positions.transpose(0, 2, 1)
    if len(matrix) == chain_size:
        return covariances
    order = chain_size + np.argsort(last_variables[chain_size:], kind="stable")
    rows = matrix[order, existing_size:] @ chain.reshape(chain_size, -1)
    rows[:, :existing_size] += matrix[order, :existing_size]
    products = multiply_by_covariance(rows)
    innovations = products @ rows.T + np.eye(len(rows))
    cross_covariances = products @ positions.reshape(-1, rows.shape[1]).T
    is_known = last_variables[order, None] <= variables[-waypoint_count:]
    row_successes = np.repeat(successes[start:end], jacobian.row_counts[start:end], axis=0)[order]
    for probability, is_made in zip(probabilities, row_successes.T):
        if probability and is_made.any():
            root = cholesky(innovations[np.ix_(is_made, is_made)], lower=True, check_finite=False)
            updates = solve_triangular(root, cross_covariances[is_made], lower=True, check_finite=False)
            updates = updates.reshape(len(root), waypoint_count, -1) * is_known[is_made, :, None]
            covariances -= probability * np.einsum("rki,rkj->kij", updates, updates)
    return covariances


def _build_dense_rows(jacobian: BlockJacobian, start: int, end: int) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the factors from `start` to `end` as a matrix, its variables ascending, and each row's last variable."""
    block_offsets = jacobian.block_offsets[start : end + 1] - jacobian.block_offsets[start]
    block_variables = jacobian.variable_indices[jacobian.block_offsets[start] : jacobian.block_offsets[end]]
    row_counts = jacobian.row_counts[start:end]
    variables, block_positions = np.unique(block_variables, return_inverse=True)
    column_offsets = compute_offsets(jacobian.dims[variables])
    block_dims = jacobian.dims[block_variables]
    block_columns = concatenate_ranges(column_offsets[block_positions], block_dims)
    factor_offsets = compute_offsets(block_dims)[block_offsets]  # each factor's range of `block_columns`
    row_widths = np.repeat(np.diff(factor_offsets), row_counts)
    columns = block_columns[concatenate_ranges(np.repeat(factor_offsets[:-1], row_counts), row_widths)]
    matrix = np.zeros((len(row_widths), column_offsets[-1]))
    entries = jacobian.entries[jacobian.entry_offsets[start] : jacobian.entry_offsets[end]]
    matrix[np.repeat(np.arange(len(row_widths)), row_widths), columns] = entries
    return matrix, variables, np.repeat(np.maximum.reduceat(block_variables, block_offsets[:-1]), row_counts)


def _compute_joint_covariance(belief: Belief, variables: IntArray) -> FloatArray:
    """Use sparse solves, whose cost does not grow with the graph as that of `Belief.joint_marginal` does."""
    size = belief.dims[variables].sum()
    identity = BlockJacobian.from_arrays(belief.dims, [size], [len(variables)], variables, np.eye(size).ravel())
    upper = np.triu(project_covariance(belief.factor, identity, False)[0].reshape(size, size))
    return np.asarray(upper + np.triu(upper, 1).T)
