"""Batched sparse triangular solves W = R⁻ᵀBᵀ, for the factors B of a `BlockJacobian`.

W is nonzero only on the reach of B: the paths from the nodes of its variables to the root. Each solve follows those
paths, and all solves that pass through a node share one dense call. A solve may end early, at a node whose separator
contains all that remains of B, if the covariance of that separator is available.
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
from cbsp_ros.linalg.square_root import SeparatorCovariances
from cbsp_ros.linalg.tree import EliminationTree, get_panel_shape

_BATCH_ROWS = 192  # rows that are solved together: enough to fill the SIMD vectors, few enough to stay in cache
_DEFERRED_ROWS = 96  # rows of a large W that are collected for one product, since each product traverses all of WᵀW
# The overhead of one row at one node, in multiply-adds.
_FRONT_STATE_COST = 20
_NODE_OVERHEAD_COST = 300


@subroutine
def _find_state(states: Pointer, count: int, state: int) -> int:
    """Return the index of `state` in a front's ascending `states`, or -1."""
    low = 0
    high = count - 1
    while low < high:
        middle = (low + high) // 2
        if states[middle] < state:
            low = middle + 1
        else:
            high = middle
    return low if states[low] == state else -1


@kernel
def estimate_path_costs(tree: EliminationTree) -> FloatArray:
    """Return the multiply-adds to solve one row from each node to the root, followed by a zero for "no node"."""
    costs = np.zeros(len(tree.parents) + 1)
    for node in range(len(tree.parents) - 1, -1, -1):
        pivot_count, front_size = get_panel_shape(tree.state_offsets, tree.front_offsets, node)
        node_cost = pivot_count * front_size + _FRONT_STATE_COST * front_size + _NODE_OVERHEAD_COST
        costs[node] = costs[tree.parents[node]] + node_cost
    return costs


@kernel
def plan_solves(
    tree: EliminationTree, rows: BlockJacobian, variable_nodes: IntArray, end_nodes: IntArray, may_end_early: bool
) -> tuple[IntArray, FloatArray]:
    """Return for each factor of `rows` the first node of its solve, and the estimated cost in multiply-adds.

    Args:
        variable_nodes: The node of each variable, or -1 to exclude the variable.
        end_nodes: Filled with -1, of shape (factor_count,). If `may_end_early`, it receives the node at which each
            solve can end.
    """
    node_count = len(tree.parents)
    parents = tree.parents
    path_costs = estimate_path_costs(tree)
    first_nodes = np.full(len(end_nodes), node_count)
    costs = np.zeros(len(end_nodes))
    for factor in range(len(end_nodes)):
        for block in range(rows.block_offsets[factor], rows.block_offsets[factor + 1]):
            if variable_nodes[rows.variable_indices[block]] >= 0:
                first_nodes[factor] = min(first_nodes[factor], variable_nodes[rows.variable_indices[block]])
        node = first_nodes[factor]
        if may_end_early and node < node_count:
            for block in range(rows.block_offsets[factor], rows.block_offsets[factor + 1]):
                variable = rows.variable_indices[block]
                while node >= 0 and variable_nodes[variable] > node:
                    front_size = tree.front_offsets[node + 1] - tree.front_offsets[node]
                    states = get_pointer(tree.front_states, tree.front_offsets[node])
                    if _find_state(states, front_size, tree.variable_positions[variable]) >= 0:
                        break
                    node = parents[node]
            end_nodes[factor] = node
        costs[factor] = path_costs[first_nodes[factor]]
        if end_nodes[factor] >= 0:
            pivot_count, front_size = get_panel_shape(tree.state_offsets, tree.front_offsets, node)
            costs[factor] += (front_size - pivot_count) ** 2 / 2 - path_costs[parents[node]]
        costs[factor] *= rows.row_counts[factor]
    return first_nodes, costs


@subroutine
def _find_nonzero_rows(block: Pointer, row_count: int, dim: int, stride: int) -> tuple[int, int]:
    """Return the start and end of the range of a block's nonzero rows. The end is 0 if there are none."""
    start = row_count
    end = 0
    for i in range(row_count):
        for j in range(dim):
            if block[i * stride + j] != 0:
                start = min(start, i)
                end = i + 1
    return start, end


@subroutine
def _add_deferred_product(w: Pointer, row_count: int, size: int, first_column: int, projection: Pointer) -> None:
    """Add the upper triangle of WᵀW to `projection`, for W of shape (row_count, size) from `first_column` on."""
    count = size - first_column
    source = get_pointer(w, first_column)
    target = get_pointer(projection, first_column * (size + 1))
    dense.add_product(count, count, row_count, 1.0, source, 1, size, source, size, target, size, True)


@kernel
def add_projections(
    tree: EliminationTree,
    entries: FloatArray,
    rows: BlockJacobian,
    variable_nodes: IntArray,
    end_nodes: IntArray,
    factor_indices: IntArray,
    separators: SeparatorCovariances,
    projection_offsets: IntArray,
    projections: FloatArray,
) -> None:
    """Add the upper triangle of B Σ Bᵀ = WᵀW to `projections`, for the factors `factor_indices` of `rows`.

    Each block of a factor starts as a work item, which is queued at its variable's node and covers the block's nonzero
    rows. The items of one factor that meet at a node are merged. The right-hand side at a node has one column for each
    row that its items cover. `variable_nodes` and `end_nodes` are those of `plan_solves`.
    """
    dims, row_counts, block_offsets, variable_indices, entry_offsets, jacobian_entries, _ = rows
    front_offsets = tree.front_offsets
    node_count = len(tree.parents)
    item_count = len(variable_indices)
    factor_count = len(row_counts)

    # By item.
    next_items = np.empty(item_count, np.int64)
    item_factors = np.empty(item_count, np.int64)
    source_nodes = np.empty(item_count, np.int64)  # the child that it comes from, or -1
    source_offsets = np.empty(item_count, np.int64)  # in `stack` if it comes from a child, else in the Jacobian
    item_row_starts = np.empty(item_count, np.int64)
    item_row_ends = np.empty(item_count, np.int64)
    # By factor, at the current node.
    last_nodes = np.full(factor_count, -1)
    factor_row_starts = np.empty(factor_count, np.int64)
    factor_row_ends = np.empty(factor_count, np.int64)
    column_origins = np.empty(factor_count, np.int64)  # the column that the factor's row 0 would have
    # By node.
    queue_heads = np.full(node_count, -1)
    stack_offsets = np.empty(node_count, np.int64)
    stack_strides = np.empty(node_count, np.int64)

    merged_items = np.empty(factor_count, np.int64)  # one for each factor at the current node
    stack = np.empty(INITIAL_CAPACITY)
    rhs = np.empty(INITIAL_CAPACITY)
    deferred = np.empty(INITIAL_CAPACITY)
    queued_count = 0
    while queued_count < len(factor_indices):
        # Queue the items of the next batch of factors.
        batch_rows = 0
        first_node = node_count
        while queued_count < len(factor_indices) and batch_rows < _BATCH_ROWS:
            factor = factor_indices[queued_count]
            queued_count += 1
            batch_rows += row_counts[factor]
            offset = entry_offsets[factor]
            width = (entry_offsets[factor + 1] - entry_offsets[factor]) // max(row_counts[factor], 1)
            for item in range(block_offsets[factor], block_offsets[factor + 1]):
                node = variable_nodes[variable_indices[item]]
                dim = dims[variable_indices[item]]
                item_row_starts[item], item_row_ends[item] = _find_nonzero_rows(
                    get_pointer(jacobian_entries, offset), row_counts[factor] if node >= 0 else 0, dim, width
                )
                if item_row_ends[item]:
                    node = min(node, end_nodes[factor]) if end_nodes[factor] >= 0 else node
                    item_factors[item] = factor
                    source_offsets[item] = offset
                    source_nodes[item] = -1
                    next_items[item] = queue_heads[node]
                    queue_heads[node] = item
                    first_node = min(first_node, node)
                offset += dim

        # Only a batch's last factor can be large. Its rows of W are deferred.
        last_factor = factor_indices[queued_count - 1]
        large_size = row_counts[last_factor] if row_counts[last_factor] >= _BATCH_ROWS else 0
        if 2 * _DEFERRED_ROWS * large_size > len(deferred):
            deferred = resize_array(deferred, _DEFERRED_ROWS * large_size)
        large_projection = get_pointer(projections, projection_offsets[last_factor])
        deferred_count = 0
        deferred_start = large_size

        stack_top = 0
        for node in range(first_node, node_count):
            if queue_heads[node] < 0:
                continue
            pivot_count, front_size = get_panel_shape(tree.state_offsets, front_offsets, node)

            # Merge the items of each factor, and assign the columns of the right-hand side.
            merged_count = 0
            item = queue_heads[node]
            while item >= 0:
                factor = item_factors[item]
                if last_nodes[factor] != node:
                    last_nodes[factor] = node
                    merged_items[merged_count] = item
                    merged_count += 1
                    factor_row_starts[factor] = item_row_starts[item]
                    factor_row_ends[factor] = item_row_ends[item]
                factor_row_starts[factor] = min(factor_row_starts[factor], item_row_starts[item])
                factor_row_ends[factor] = max(factor_row_ends[factor], item_row_ends[item])
                item = next_items[item]
            stride = 0
            for item in merged_items[:merged_count]:
                factor = item_factors[item]
                column_origins[factor] = stride - factor_row_starts[factor]
                stride += factor_row_ends[factor] - factor_row_starts[factor]
            if 2 * stride * front_size > len(rhs):  # the second half is a workspace
                rhs = resize_array(rhs, 2 * stride * front_size)
            dense.fill_zeros(get_pointer(rhs, 0), stride * front_size)

            # Assemble the right-hand side.
            item = queue_heads[node]
            queue_heads[node] = -1
            while item >= 0:
                factor = item_factors[item]
                child = source_nodes[item]
                offset = source_offsets[item]
                next_item = next_items[item]
                column = column_origins[factor] + item_row_starts[item]
                count = item_row_ends[item] - item_row_starts[item]
                if child < 0:
                    states = get_pointer(tree.front_states, front_offsets[node])
                    row = _find_state(states, front_size, tree.variable_positions[variable_indices[item]])
                    width = (entry_offsets[factor + 1] - entry_offsets[factor]) // row_counts[factor]
                    source = get_pointer(jacobian_entries, offset + item_row_starts[item] * width)
                    target = get_pointer(rhs, row * stride + column)
                    for j in range(dims[variable_indices[item]]):
                        for i in range(count):
                            target[j * stride + i] += source[i * width + j]
                else:
                    while (  # coalesce the items whose columns are adjacent both in the child and here
                        next_item >= 0
                        and source_nodes[next_item] == child
                        and source_offsets[next_item] == offset + count
                        and column_origins[item_factors[next_item]] + item_row_starts[next_item] == column + count
                    ):
                        count += item_row_ends[next_item] - item_row_starts[next_item]
                        next_item = next_items[next_item]
                    child_pivot_count, child_front_size = get_panel_shape(tree.state_offsets, front_offsets, child)
                    target_rows = get_pointer(tree.relative_indices, front_offsets[child] + child_pivot_count)
                    child_stride = stack_strides[child]
                    for j in range(child_front_size - child_pivot_count):
                        source = get_pointer(stack, offset + j * child_stride)
                        add_scaled(1.0, source, get_pointer(rhs, target_rows[j] * stride + column), count)
                    stack_top = min(stack_top, stack_offsets[child])
                item = next_item

            panel = get_pointer(entries, tree.panel_offsets[node])
            dense.solve_forward(panel, pivot_count, front_size, get_pointer(rhs, 0), stride)

            # Accumulate WᵀW, then end each solve or queue it at the parent.
            separator_size = front_size - pivot_count
            parent = tree.parents[node]
            has_update = False
            for index in range(merged_count - 1, -1, -1):
                item = merged_items[index]
                factor = item_factors[item]
                row_count = row_counts[factor]
                item_row_starts[item] = factor_row_starts[factor]
                item_row_ends[item] = factor_row_ends[factor]
                column = column_origins[factor] + item_row_starts[item]
                count = item_row_ends[item] - item_row_starts[item]
                w = get_pointer(rhs, column)
                target = get_pointer(projections, projection_offsets[factor] + item_row_starts[item] * (row_count + 1))
                if row_count == large_size and pivot_count < _DEFERRED_ROWS and 2 * count > row_count:
                    for i in range(pivot_count):
                        deferred_row = get_pointer(deferred, (deferred_count + i) * row_count)
                        dense.fill_zeros(deferred_row, row_count)
                        copy_scaled(
                            1.0, get_pointer(w, i * stride), get_pointer(deferred_row, item_row_starts[item]), count
                        )
                    deferred_count += pivot_count
                    deferred_start = min(deferred_start, item_row_starts[item])
                    if deferred_count >= _DEFERRED_ROWS:
                        _add_deferred_product(
                            get_pointer(deferred, 0), deferred_count, large_size, deferred_start, large_projection
                        )
                        deferred_count = 0
                        deferred_start = large_size
                else:
                    dense.add_product(count, count, pivot_count, 1.0, w, 1, stride, w, stride, target, row_count, True)
                if node == end_nodes[factor]:
                    covariance = get_pointer(separators.covariances, separators.offsets[node])
                    remainder = get_pointer(w, pivot_count * stride)
                    workspace = get_pointer(rhs, front_size * stride)
                    dense.add_quadratic_form(
                        covariance, separator_size, remainder, count, stride, workspace, target, row_count
                    )
                elif parent >= 0:
                    source_offsets[item] = stack_top + column
                    source_nodes[item] = node
                    next_items[item] = queue_heads[parent]
                    queue_heads[parent] = item
                    has_update = True
            if has_update:
                update_size = stride * separator_size
                if stack_top + update_size > len(stack):
                    stack = resize_array(stack, stack_top + update_size)
                copy_scaled(1.0, get_pointer(rhs, pivot_count * stride), get_pointer(stack, stack_top), update_size)
                stack_offsets[node] = stack_top
                stack_strides[node] = stride
                stack_top += update_size
        _add_deferred_product(get_pointer(deferred, 0), deferred_count, large_size, deferred_start, large_projection)
        keep_alive(stack, rhs, deferred)
