"""Numeric multifrontal factorisation of the nodes of one task, by Cholesky or by QR.

Each node assembles its front from its factors and its children's update matrices, stores its rows of R in `entries`,
and stores its own update matrix in `stack`, at the tree's `update_offsets`.
"""

import numpy as np

from cbsp_ros.linalg import dense
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.jit import (
    INITIAL_CAPACITY,
    Pointer,
    add_scaled,
    copy_scaled,
    get_pointer,
    keep_alive,
    kernel,
    resize_array,
    subroutine,
)
from cbsp_ros.linalg.tree import EliminationTree, get_panel_shape

_MAX_UNGROUPED_CHILDREN = 64
_GROUP_ENTRY_RATIO = 4  # a group ends when its children have this many times the entries of the front
_MIN_CHUNK_ROWS = 256  # of a tall front, which is triangularised in chunks that stay in the cache


@subroutine
def _map_factor_columns(
    dims: IntArray,
    variable_positions: IntArray,
    column_by_state: IntArray,
    variables: Pointer,
    arity: int,
    factor_columns: IntArray,
) -> int:
    """Write the front column of each column of a factor to `factor_columns`, and return the factor's width."""
    width = 0
    for block in range(arity):
        first_column = column_by_state[variable_positions[variables[block]]]
        dim = dims[variables[block]]
        target = get_pointer(factor_columns, width)
        for j in range(dim):
            target[j] = first_column + j
        width += dim
    return width


@subroutine
def _get_front_row(panel: Pointer, update: Pointer, pivot_count: int, front_size: int, row: int) -> Pointer:
    """Return a pointer to column 0 of a row of a front, which is stored as its panel and its update matrix."""
    if row < pivot_count:
        return get_pointer(panel, row * front_size)
    return get_pointer(update, (row - pivot_count) * (front_size - pivot_count) - pivot_count)


@subroutine
def find_contiguous_runs(indices: Pointer, count: int, run_offsets: Pointer) -> int:
    """Write the offsets of the runs of consecutive values in `indices`, and return the number of runs."""
    run_count = 0
    for j in range(count):
        if j == 0 or indices[j] != indices[j - 1] + 1:
            run_offsets[run_count] = j
            run_count += 1
    run_offsets[run_count] = count
    return run_count


@kernel
def factorize_cholesky(
    tree: EliminationTree,
    jacobian: BlockJacobian,
    task: int,
    entries: FloatArray,
    stack: FloatArray,
    is_prefilled: bool,
) -> int:
    """Factorise AᵀA, plus the matrix in `entries` if `is_prefilled`. Returns a state with no positive pivot, or -1."""
    dims, row_counts, block_offsets, variable_indices, entry_offsets, jacobian_entries, _ = jacobian
    state_offsets = tree.state_offsets
    front_offsets = tree.front_offsets
    column_by_state = np.empty(state_offsets[-1], np.int64)
    run_buffer = np.empty(state_offsets[-1] + 1, np.int64)
    group_buffer = np.empty(INITIAL_CAPACITY)
    for node in range(len(tree.parents)):
        if tree.task_indices[node] != task:
            continue
        pivot_count, front_size = get_panel_shape(state_offsets, front_offsets, node)
        panel = get_pointer(entries, tree.panel_offsets[node])
        update = get_pointer(stack, tree.update_offsets[node])
        dense.fill_zeros(update, (front_size - pivot_count) ** 2)
        dense.fill_zeros(panel, 0 if is_prefilled else pivot_count * front_size)
        for j in range(front_size):
            column_by_state[tree.front_states[front_offsets[node] + j]] = j

        # Add the upper triangle of AᵀA for each of the node's factors, one pair of blocks at a time.
        for index in range(tree.factor_offsets[node], tree.factor_offsets[node + 1]):
            factor = tree.factor_indices[index]
            row_count = row_counts[factor]
            width = (entry_offsets[factor + 1] - entry_offsets[factor]) // max(row_count, 1)
            left = get_pointer(jacobian_entries, entry_offsets[factor])
            for left_block in range(block_offsets[factor], block_offsets[factor + 1]):
                left_dim = dims[variable_indices[left_block]]
                row = column_by_state[tree.variable_positions[variable_indices[left_block]]]
                front_row = _get_front_row(panel, update, pivot_count, front_size, row)
                stride = front_size if row < pivot_count else front_size - pivot_count
                right = get_pointer(jacobian_entries, entry_offsets[factor])
                for right_block in range(block_offsets[factor], block_offsets[factor + 1]):
                    right_dim = dims[variable_indices[right_block]]
                    column = column_by_state[tree.variable_positions[variable_indices[right_block]]]
                    if column >= row:
                        target = get_pointer(front_row, column)
                        dense.add_product(
                            left_dim, right_dim, row_count, 1.0, left, 1, width, right, width, target, stride, False
                        )
                    right = get_pointer(right, right_dim)
                left = get_pointer(left, left_dim)

        # Extend-add the upper triangle of each child's update matrix. Hundreds of children, such as a camera's
        # landmarks, are summed in groups first, since the rounding error grows with the length of a running sum.
        child_count = 0
        child = tree.last_children[node]
        while child >= 0:
            child_count += 1
            child = tree.previous_siblings[child]
        panel_size = pivot_count * front_size
        group_size = panel_size + (front_size - pivot_count) ** 2 if child_count > _MAX_UNGROUPED_CHILDREN else 0
        if group_size > len(group_buffer):
            group_buffer = resize_array(group_buffer, group_size)
        sum_panel = get_pointer(group_buffer, 0) if group_size else panel
        sum_update = get_pointer(group_buffer, panel_size) if group_size else update
        dense.fill_zeros(sum_panel, group_size)
        added_count = 0
        child = tree.last_children[node]
        while child >= 0:
            child_pivot_count, child_front_size = get_panel_shape(state_offsets, front_offsets, child)
            update_size = child_front_size - child_pivot_count
            columns = get_pointer(tree.relative_indices, front_offsets[child] + child_pivot_count)
            run_offsets = get_pointer(run_buffer, 0)
            run_count = find_contiguous_runs(columns, update_size, run_offsets)
            for row_run in range(run_count):
                for i in range(run_offsets[row_run], run_offsets[row_run + 1]):
                    front_row = _get_front_row(sum_panel, sum_update, pivot_count, front_size, columns[i])
                    source = get_pointer(stack, tree.update_offsets[child] + i * update_size)
                    j = i
                    for run in range(row_run + 1, run_count + 1):
                        add_scaled(
                            1.0, get_pointer(source, j), get_pointer(front_row, columns[j]), run_offsets[run] - j
                        )
                        j = run_offsets[run]
            added_count += update_size * update_size
            child = tree.previous_siblings[child]
            if group_size and (child < 0 or added_count > _GROUP_ENTRY_RATIO * group_size):
                add_scaled(1.0, sum_panel, panel, panel_size)
                add_scaled(1.0, sum_update, update, group_size - panel_size)
                dense.fill_zeros(sum_panel, group_size)
                added_count = 0

        positive_count = dense.factorize_panel(panel, pivot_count, front_size, update)
        if positive_count < pivot_count:
            return state_offsets[node] + positive_count
        keep_alive(run_buffer, group_buffer)
    return -1


@subroutine
def _triangularize_front(
    front: Pointer, row_count: int, size: int, staircase: Pointer, chunk_staircase: Pointer, workspace: Pointer
) -> None:
    """Make a front of at least as many rows as pivots upper triangular. Each chunk is moved below the triangle."""
    chunk_rows = max(_MIN_CHUNK_ROWS, 2 * size)
    start = 0
    end = row_count if row_count < size + 2 * chunk_rows else size + chunk_rows
    while start < row_count:
        triangle_rows = size if start else 0
        for i in range(triangle_rows):
            dense.fill_zeros(get_pointer(front, i * size), i)
        if start:
            copy_scaled(1.0, get_pointer(front, start * size), get_pointer(front, size * size), (end - start) * size)
        for j in range(size):
            chunk_staircase[j] = triangle_rows + min(staircase[j], end) - start if staircase[j] > start else 0
        dense.triangularize_columns(front, triangle_rows + end - start, size, size, chunk_staircase, workspace)
        start = end
        end = min(end + chunk_rows, row_count)


@kernel
def factorize_qr(
    tree: EliminationTree,
    jacobian: BlockJacobian,
    task: int,
    entries: FloatArray,
    stack: FloatArray,
    update_row_counts: IntArray,
) -> None:
    """Factorise A itself. `update_row_counts` receives the number of rows that each node passes to its parent."""
    dims, row_counts, block_offsets, variable_indices, entry_offsets, jacobian_entries, _ = jacobian
    state_offsets = tree.state_offsets
    front_offsets = tree.front_offsets
    column_by_state = np.empty(state_offsets[-1], np.int64)
    factor_columns = np.empty(state_offsets[-1], np.int64)
    staircase = np.empty(2 * state_offsets[-1] + 1, np.int64)  # followed by a chunk's
    buffer = np.empty(INITIAL_CAPACITY)
    for node in range(len(tree.parents)):
        if tree.task_indices[node] != task:
            continue
        pivot_count, front_size = get_panel_shape(state_offsets, front_offsets, node)
        for j in range(front_size):
            column_by_state[tree.front_states[front_offsets[node] + j]] = j
            staircase[j] = 0

        # Counting sort of the rows by their first column: the first pass counts them, and the second copies them.
        row_count = 0
        for is_copying in (False, True):
            for index in range(tree.factor_offsets[node], tree.factor_offsets[node + 1]):
                factor = tree.factor_indices[index]
                arity = block_offsets[factor + 1] - block_offsets[factor]
                variables = get_pointer(variable_indices, block_offsets[factor])
                width = _map_factor_columns(
                    dims, tree.variable_positions, column_by_state, variables, arity, factor_columns
                )
                first_column = front_size
                for j in range(width):
                    first_column = min(first_column, factor_columns[j])
                for i in range(row_counts[factor] if is_copying else 0):
                    target = get_pointer(buffer, (staircase[first_column] + i) * front_size)
                    source = get_pointer(jacobian_entries, entry_offsets[factor] + i * width)
                    for j in range(width):
                        target[factor_columns[j]] = source[j]
                staircase[first_column] += row_counts[factor]
            child = tree.last_children[node]
            while child >= 0:
                child_pivot_count, child_front_size = get_panel_shape(state_offsets, front_offsets, child)
                update_size = child_front_size - child_pivot_count
                columns = get_pointer(tree.relative_indices, front_offsets[child] + child_pivot_count)
                for i in range(update_row_counts[child]):
                    target = get_pointer(buffer, staircase[columns[i]] * front_size)
                    source = get_pointer(stack, tree.update_offsets[child] + i * update_size)
                    for j in range(i, update_size if is_copying else 0):
                        target[columns[j]] = source[j]
                    staircase[columns[i]] += 1
                child = tree.previous_siblings[child]
            if not is_copying:
                for j in range(front_size):
                    count = staircase[j]
                    staircase[j] = row_count
                    row_count += count
                row_count = max(row_count, pivot_count)  # a front with too few rows gets zero pivots
                required_size = row_count * front_size + dense.get_workspace_size(front_size)
                if required_size > len(buffer):
                    buffer = resize_array(buffer, required_size)
                dense.fill_zeros(get_pointer(buffer, 0), row_count * front_size)

        front = get_pointer(buffer, 0)
        workspace = get_pointer(front, row_count * front_size)
        _triangularize_front(
            front, row_count, front_size, get_pointer(staircase, 0), get_pointer(staircase, front_size), workspace
        )
        update_row_counts[node] = min(row_count, front_size) - pivot_count
        panel = get_pointer(entries, tree.panel_offsets[node])
        update = get_pointer(stack, tree.update_offsets[node])
        dense.fill_zeros(panel, pivot_count * front_size)
        for i in range(min(row_count, front_size)):
            target = _get_front_row(panel, update, pivot_count, front_size, i)
            copy_scaled(1.0, get_pointer(front, i * front_size + i), get_pointer(target, i), front_size - i)
        keep_alive(buffer, staircase)
