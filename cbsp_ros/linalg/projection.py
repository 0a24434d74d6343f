"""The projected covariance B Σ Bᵀ, for many small sparse B at once.

With W = R⁻ᵀBᵀ it equals WᵀW, which `sparse_solve` computes. For many B, three optimisations share work:

- One selected inverse gives the covariance of every separator, so that solves end early.
- A shared variable, which many B involve (such as the robot's pose), is solved for once and excluded from the solves.
- For a B on many variables, their joint covariance is computed first, which solves for each variable only once.

All three subtract entries of Σ, so the magnitude of the cancelled terms is returned too.
"""

from functools import partial

import numpy as np

from cbsp_ros.linalg import dense
from cbsp_ros.linalg.arrays import (
    FloatArray,
    FloatMatrix,
    IntArray,
    compute_diagonal_indices,
    compute_offsets,
    concatenate_ranges,
)
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.jit import get_pointer, keep_alive, kernel
from cbsp_ros.linalg.sparse_solve import add_projections, estimate_path_costs, plan_solves
from cbsp_ros.linalg.square_root import SeparatorCovariances, SquareRootFactor
from cbsp_ros.linalg.threads import CORE_COUNT, Task, map_parallel

_MAX_SHARED_VARIABLES = 4
_MIN_SHARED_USES = 8
_MIN_TASK_COST = 3e6  # multiply-adds
_MAX_TASKS_PER_CORE = 3
_MIN_LARGE_PROJECTION_ENTRIES = 40_000  # from this mean size on, each task's work arrays are expensive to allocate
_INVERSE_COST_RATIO = 3  # the cost of the selected inverse over that of the factorisation
# The joint covariances are computed first if B, on average, has many variables but is neither flat nor so wide that
# the dense product with them would dominate.
_MIN_JOINT_ARITY = 3
_MAX_JOINT_ASPECT_RATIO = 3
_MAX_JOINT_WIDTH = 500


def prefetch_separator_covariances(factor: SquareRootFactor, row_count: float) -> None:
    """Start the selected inverse on another core, if projecting about `row_count` rows is likely to need it."""
    tree = factor.tree
    solve_cost = row_count * estimate_path_costs(tree)[tree.variable_nodes].mean()
    if solve_cost > _INVERSE_COST_RATIO / 2 * tree.total_cost > _MIN_TASK_COST and factor.separator_task:
        factor.separator_task.start()


def project_covariance(
    factor: SquareRootFactor, rows: BlockJacobian, use_selected_inverse: bool
) -> tuple[FloatArray, FloatArray]:
    """Compute B Σ Bᵀ for each factor B of `rows`.

    Args:
        factor: R, with Σ = (RᵀR)⁻¹.
        rows: The matrices B, over the variables of R.
        use_selected_inverse: Whether to allow the optimisations, which are faster but subject to cancellation.

    Returns:
        projections: The square matrices, flattened and concatenated. Only their upper triangles are valid.
        magnitudes: For each row, the magnitude of the terms that cancelled in its diagonal entry, or 0 if none did.
    """
    tree = factor.tree
    factor_count = len(rows.row_counts)
    separator_task = factor.separator_task if use_selected_inverse else None
    if separator_task and not separator_task.is_started:
        _, costs = plan_solves(tree, rows, tree.variable_nodes, np.full(factor_count, -1), False)
        if not costs.sum() > _INVERSE_COST_RATIO * tree.total_cost:
            separator_task = None
    if not separator_task:
        return _run_solves(factor, rows, tree.variable_nodes, None), np.zeros(rows.row_counts.sum())

    shared_variables = _find_shared_variables(rows, len(tree.variable_nodes))
    variable_nodes = tree.variable_nodes.copy()
    variable_nodes[shared_variables] = -1
    shared_task = Task(partial(_compute_shared_terms, factor, rows, shared_variables))
    if shared_variables.size and tree.total_cost > _MIN_TASK_COST:
        shared_task.start(is_stealable=True)
    projection_size = (rows.row_counts**2).sum()
    use_joint_covariances = (
        len(rows.variable_indices) > _MIN_JOINT_ARITY * factor_count
        and len(rows.entries) < _MAX_JOINT_ASPECT_RATIO * projection_size
        and len(rows.entries) < _MAX_JOINT_WIDTH * rows.row_counts.sum()
    )
    selection = _build_selection_rows(rows, variable_nodes) if use_joint_covariances else None
    try:
        separators = separator_task.get_result()
    except KeyboardInterrupt:
        vars(factor).pop("separator_task", None)  # the cached task would raise it again at the next call
        raise
    if selection:
        selection_rows, selected_columns = selection
        joint_covariances = _run_solves(factor, selection_rows, variable_nodes, separators)
        projections = np.zeros(projection_size)
        _project_joint_covariances(rows, selection_rows.row_counts, selected_columns, joint_covariances, projections)
    else:
        projections = _run_solves(factor, rows, variable_nodes, separators)
    magnitudes = np.empty(rows.row_counts.sum())
    _bound_variances(rows, tree.variable_positions, np.sqrt(separators.variances[:, 0]), magnitudes)
    if shared_variables.size:
        projections += shared_task.get_result()
    return projections, magnitudes


@kernel
def _bound_variances(rows: BlockJacobian, variable_positions: IntArray, sigmas: FloatArray, bounds: FloatArray) -> None:
    """Write (|b|ᵀσ)² for each row b to `bounds`, which is the variance of bᵀx if all states were fully correlated."""
    dims, row_counts, block_offsets, variable_indices = rows[:4]
    source = get_pointer(rows.entries, 0)
    row = 0
    for factor in range(len(row_counts)):
        for _ in range(row_counts[factor]):
            total = 0.0
            for block in range(block_offsets[factor], block_offsets[factor + 1]):
                block_sigmas = get_pointer(sigmas, variable_positions[variable_indices[block]])
                for j in range(dims[variable_indices[block]]):
                    total += abs(source[j]) * block_sigmas[j]
                source = get_pointer(source, dims[variable_indices[block]])
            bounds[row] = total * total
            row += 1


def _find_shared_variables(rows: BlockJacobian, variable_count: int) -> IntArray:
    """Return the variables that a large fraction of the factors involve, the most frequent first."""
    use_counts = np.bincount(rows.variable_indices, minlength=variable_count)
    threshold = max(len(rows.row_counts) // _MAX_SHARED_VARIABLES // 2, _MIN_SHARED_USES)
    frequent_variables = np.flatnonzero(use_counts > threshold)
    return frequent_variables[np.argsort(-use_counts[frequent_variables])[:_MAX_SHARED_VARIABLES]]


def _run_solves(
    factor: SquareRootFactor, rows: BlockJacobian, variable_nodes: IntArray, separators: SeparatorCovariances | None
) -> FloatArray:
    """Return the projections. Factors are sorted by their first node, and split into tasks of equal cost."""
    offsets = compute_offsets(rows.row_counts**2)
    projections = np.zeros(offsets[-1])
    end_nodes = np.full(len(rows.row_counts), -1)
    first_nodes, costs = plan_solves(factor.tree, rows, variable_nodes, end_nodes, separators is not None)
    order = np.argsort(first_nodes, kind="stable")
    tasks_per_core = _MAX_TASKS_PER_CORE if offsets[-1] < _MIN_LARGE_PROJECTION_ENTRIES * len(order) else 1
    task_count = int(min(costs.sum() / _MIN_TASK_COST, tasks_per_core * CORE_COUNT)) if CORE_COUNT > 1 else 0
    split_costs = costs.sum() * np.arange(1, task_count) / max(task_count, 1)
    batches = np.split(order, np.searchsorted(np.cumsum(costs[order]), split_costs))
    covariances = separators or SeparatorCovariances(np.zeros((0, 1)), np.zeros(0), offsets)  # unused if empty

    def solve_batch(batch: IntArray) -> None:
        add_projections(
            factor.tree, factor.entries, rows, variable_nodes, end_nodes, batch, covariances, offsets, projections
        )

    map_parallel(solve_batch, batches)
    return projections


def _build_selection_rows(rows: BlockJacobian, variable_nodes: IntArray) -> tuple[BlockJacobian, IntArray]:
    """Return for each B the identity on its variables, sorted by node, and the column of B that each row selects."""
    block_factors = np.repeat(np.arange(len(rows.row_counts)), rows.arities)
    block_dims = rows.dims[rows.variable_indices]
    column_offsets = compute_offsets(block_dims)
    blocks = np.flatnonzero(variable_nodes[rows.variable_indices] >= 0)
    blocks = blocks[np.lexsort((variable_nodes[rows.variable_indices[blocks]], block_factors[blocks]))]
    block_offsets = np.searchsorted(block_factors[blocks], np.arange(len(rows.block_offsets)))
    sizes = np.diff(compute_offsets(block_dims[blocks])[block_offsets])
    entries = np.zeros((sizes**2).sum())
    entries[compute_diagonal_indices(sizes)] = 1
    identities = BlockJacobian.from_arrays(
        rows.dims, sizes, np.diff(block_offsets), rows.variable_indices[blocks], entries
    )
    first_columns = column_offsets[blocks] - column_offsets[rows.block_offsets[block_factors[blocks]]]
    return identities, concatenate_ranges(first_columns, block_dims[blocks])


@kernel
def _project_joint_covariances(
    rows: BlockJacobian,
    sizes: IntArray,
    selected_columns: IntArray,
    joint_covariances: FloatArray,
    projections: FloatArray,
) -> None:
    """Add B J Bᵀ to each projection, given the upper triangle of the covariance J of B's `selected_columns`."""
    max_entry_count = 0
    for factor in range(len(sizes)):
        max_entry_count = max(max_entry_count, sizes[factor] * rows.row_counts[factor])
    buffer = np.empty(2 * max_entry_count)
    transposed = get_pointer(buffer, 0)
    workspace = get_pointer(buffer, max_entry_count)
    covariance = get_pointer(joint_covariances, 0)
    projection = get_pointer(projections, 0)
    columns = get_pointer(selected_columns, 0)
    for factor in range(len(sizes)):
        row_count = rows.row_counts[factor]
        size = sizes[factor]
        matrix = get_pointer(rows.entries, rows.entry_offsets[factor])
        width = (rows.entry_offsets[factor + 1] - rows.entry_offsets[factor]) // max(row_count, 1)
        for j in range(size):
            for i in range(row_count):
                transposed[j * row_count + i] = matrix[i * width + columns[j]]
            for i in range(j):
                covariance[j * size + i] = covariance[i * size + j]
        dense.add_quadratic_form(covariance, size, transposed, row_count, row_count, workspace, projection, row_count)
        covariance = get_pointer(covariance, size * size)
        projection = get_pointer(projection, row_count * row_count)
        columns = get_pointer(columns, size)
    keep_alive(buffer)


def _compute_shared_terms(factor: SquareRootFactor, rows: BlockJacobian, shared_variables: IntArray) -> FloatArray:
    """Return the terms of each B Σ Bᵀ that involve a shared variable."""
    positions = factor.tree.variable_positions
    offsets = compute_offsets(rows.row_counts**2)
    terms = np.zeros(offsets[-1])
    for variable in shared_variables.tolist():
        columns = factor.compute_covariance_columns(positions[variable] + np.arange(rows.dims[variable]))
        # A term between two shared variables is added once for each of them.
        columns[concatenate_ranges(positions[shared_variables], rows.dims[shared_variables])] /= 2
        _add_shared_terms(rows, variable, rows.multiply_vectors(columns, positions), offsets, terms)
    return terms


@kernel
def _add_shared_terms(
    rows: BlockJacobian, variable: int, products: FloatMatrix, offsets: IntArray, projections: FloatArray
) -> None:
    """Add Y Cᵀ + C Yᵀ to each projection, for B's block C of `variable` and the `products` Y = B Σ[:, variable]."""
    y = get_pointer(products, 0)
    dim = products.shape[1]
    for factor in range(len(rows.row_counts)):
        row_count = rows.row_counts[factor]
        width = (rows.entry_offsets[factor + 1] - rows.entry_offsets[factor]) // max(row_count, 1)
        c = get_pointer(rows.entries, rows.entry_offsets[factor])
        projection = get_pointer(projections, offsets[factor])
        for block in range(rows.block_offsets[factor], rows.block_offsets[factor + 1]):
            for i in range(row_count if rows.variable_indices[block] == variable else 0):
                for j in range(i, row_count):
                    total = 0.0
                    for k in range(dim):
                        total += y[i * dim + k] * c[j * width + k] + c[i * width + k] * y[j * dim + k]
                    projection[i * row_count + j] += total
            c = get_pointer(c, rows.dims[rows.variable_indices[block]])
        y = get_pointer(y, row_count * dim)
