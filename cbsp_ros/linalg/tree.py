"""Symbolic analysis: the supernodal elimination tree, which is the sparsity structure of R.

A node eliminates `pivot_count` consecutive states. Its front consists of those and of a separator of later states,
which is a subset of its parent's front. Its rows of R are one row-major panel of shape (pivot_count, front_size).
Nodes are numbered in postorder, and states in elimination order.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros import limits
from cbsp_ros.linalg.arrays import FloatArray, IntArray, as_int_array
from cbsp_ros.linalg.block_jacobian import find_factors_with_repeated_variables
from cbsp_ros.linalg.components import find_root
from cbsp_ros.linalg.jit import kernel, subroutine
from cbsp_ros.linalg.ordering import compute_ordering, transpose_pattern
from cbsp_ros.linalg.threads import CORE_COUNT, map_parallel

ROOT_TASK = -1
"""The task index of the nodes near the root, which do not run in parallel with the subtree tasks."""

# All costs are in multiply-adds.
_PANEL_ENTRY_COST = 30.0
_UPDATE_ENTRY_COST = 12.0
_NODE_OVERHEAD_COST = 4000.0
_MIN_PARALLEL_COST = 5e6
# The cost limits that are tried for one subtree, as fractions of the total: a geometric sequence.
_MAX_SUBTREE_FRACTION = 0.7
_MIN_SUBTREE_FRACTION = 1 / 40
_SUBTREE_FRACTION_RATIO = 0.75


class EliminationTree(NamedTuple):
    """The tree as flat arrays. An offsets array has one entry for each node, followed by the total.

    Attributes:
        variable_positions: The first state of each variable.
        variable_nodes: The node that eliminates each variable.
        parents: The parent of each node, or -1 for a root.
        last_children: The last child of each node, or -1.
        previous_siblings: The previous child of the same parent, or -1.
        state_offsets: The range of states that each node eliminates.
        front_offsets: Each node's range in `front_states` and `relative_indices`.
        front_states: The states of each front, ascending.
        relative_indices: The index of each separator state within the parent's front.
        panel_offsets: Each node's range in the entries of R.
        update_offsets: The start, in a shared stack, of the square matrix over the separator that passes between a
            node and its parent. The last entry is the size of the stack.
        task_indices: The subtree task of each node, or `ROOT_TASK`. Subtree tasks can run in parallel.
        subtree_costs: The estimated time to factorise each node's subtree, in multiply-adds.
        factor_offsets: Each node's range in `factor_indices`.
        factor_indices: The factors, grouped by the node that eliminates their first variable.
    """

    variable_positions: IntArray
    variable_nodes: IntArray
    parents: IntArray
    last_children: IntArray
    previous_siblings: IntArray
    state_offsets: IntArray
    front_offsets: IntArray
    front_states: IntArray
    relative_indices: IntArray
    panel_offsets: IntArray
    update_offsets: IntArray
    task_indices: IntArray
    subtree_costs: FloatArray
    factor_offsets: IntArray
    factor_indices: IntArray

    @property
    def total_cost(self) -> float:
        """The estimated time of the factorisation, in multiply-adds."""
        return float(self.subtree_costs[self.parents < 0].sum())


class BlockPattern(Protocol):
    """The sparsity pattern of a `BlockJacobian`."""

    @property
    def dims(self) -> IntArray: ...
    @property
    def block_offsets(self) -> IntArray: ...
    @property
    def variable_indices(self) -> IntArray: ...


def analyze_pattern(pattern: BlockPattern, order: ArrayLike = ()) -> EliminationTree:
    """Order the variables and build the tree. There must be a variable, and no factor may list one twice.

    Args:
        pattern: The variables of each factor.
        order: A permutation of the variables in which to eliminate them; by default, by minimum fill.

    Raises:
        LimitExceeded: R would have more than `limits.MAX_FACTOR_ENTRIES` entries.
    """
    entry_count, fields = _run_analysis(pattern, order)
    limits.check_limit("or more entries predicted in the factor R", entry_count, limits.MAX_FACTOR_ENTRIES)
    return EliminationTree._make(fields or ())


def _run_analysis(pattern: BlockPattern, order: ArrayLike) -> tuple[int, tuple | None]:
    arrays = (pattern.dims, pattern.block_offsets, pattern.variable_indices, as_int_array(order))
    return _build_tree(*arrays, limits.MAX_FACTOR_ENTRIES, CORE_COUNT)


class SpeculativeAnalysis:
    """The tree for the expected pattern of a Jacobian that is still being computed.

    The analysis releases the GIL only once, so it runs in parallel with a call that holds the GIL throughout.
    """

    def __init__(self, expected: BlockPattern) -> None:
        _, fields = _run_analysis(expected, ())
        self._expected = expected
        self._tree = EliminationTree._make(fields) if fields else None

    def get_tree(self, actual: BlockPattern) -> EliminationTree | None:
        """Return the tree if the analysis succeeded and `actual` equals the expected pattern, else None."""
        is_equal = (
            np.array_equal(actual.dims, self._expected.dims)
            and np.array_equal(actual.block_offsets, self._expected.block_offsets)
            and np.array_equal(actual.variable_indices, self._expected.variable_indices)
        )
        return self._tree if is_equal else None


def run_subtree_tasks[Result](
    tree: EliminationTree, function: Callable[[int], Result], bottom_up: bool
) -> list[Result]:
    """Call `function` on all subtree tasks in parallel, and on `ROOT_TASK`: last if `bottom_up`, else first."""
    subtree_tasks = range(tree.task_indices.max() + 1)
    if bottom_up:
        return [*map_parallel(function, subtree_tasks), function(ROOT_TASK)]
    return [function(ROOT_TASK), *map_parallel(function, subtree_tasks)]


@subroutine
def get_panel_shape(state_offsets: IntArray, front_offsets: IntArray, node: int) -> tuple[int, int]:
    """Return a node's pivot count and front size."""
    return state_offsets[node + 1] - state_offsets[node], front_offsets[node + 1] - front_offsets[node]


@kernel
def _build_tree(
    dims: IntArray,
    block_offsets: IntArray,
    variable_indices: IntArray,
    order: IntArray,
    max_entry_count: int,
    core_count: int,
) -> tuple[int, tuple | None]:
    """Return the entry count of R and the fields of its tree, which are None for too many entries or a bad pattern."""
    variable_count = len(dims)
    if not variable_count or len(find_factors_with_repeated_variables(variable_count, block_offsets, variable_indices)):
        return 0, None
    pivots, representatives, parent_pivots, pivot_counts, separator_sizes, entry_count = compute_ordering(
        dims, block_offsets, variable_indices, order, max_entry_count
    )
    if entry_count > max_entry_count:
        return entry_count, None
    _amalgamate_nodes(pivots, representatives, parent_pivots, pivot_counts, separator_sizes)
    pivot_nodes, node_pivots = _compute_postorder(pivots, representatives, parent_pivots)

    node_count = len(node_pivots)
    parents = np.full(node_count, -1)
    last_children = np.full(node_count, -1)
    previous_siblings = np.full(node_count, -1)
    state_offsets = np.zeros(node_count + 1, np.int64)
    front_offsets = np.zeros(node_count + 1, np.int64)
    panel_offsets = np.zeros(node_count + 1, np.int64)
    subtree_costs = np.zeros(node_count)
    for node in range(node_count):
        pivot = node_pivots[node]
        front_size = pivot_counts[pivot] + separator_sizes[pivot]
        state_offsets[node + 1] = state_offsets[node] + pivot_counts[pivot]
        front_offsets[node + 1] = front_offsets[node] + front_size
        panel_offsets[node + 1] = panel_offsets[node] + pivot_counts[pivot] * front_size
        subtree_costs[node] += _estimate_node_cost(pivot_counts[pivot], separator_sizes[pivot])
        if parent_pivots[pivot] >= 0:
            parent = pivot_nodes[find_root(representatives, parent_pivots[pivot])]
            parents[node] = parent
            previous_siblings[node] = last_children[parent]
            last_children[parent] = node
            subtree_costs[parent] += subtree_costs[node]

    variable_positions = np.zeros(variable_count, np.int64)
    variable_nodes = np.zeros(variable_count, np.int64)
    assigned_counts = np.zeros(node_count, np.int64)
    for variable in range(variable_count):
        node = pivot_nodes[find_root(representatives, variable)]
        variable_nodes[variable] = node
        variable_positions[variable] = state_offsets[node] + assigned_counts[node]
        assigned_counts[node] += dims[variable]

    factor_nodes = np.full(len(block_offsets) - 1, node_count)  # an empty factor belongs to no node
    unit_offsets = np.zeros(len(block_offsets), np.int64)
    for factor in range(len(factor_nodes)):
        unit_offsets[factor + 1] = factor + 1
        for block in range(block_offsets[factor], block_offsets[factor + 1]):
            factor_nodes[factor] = min(factor_nodes[factor], variable_nodes[variable_indices[block]])
    factor_offsets, factor_indices = transpose_pattern(node_count + 1, unit_offsets, factor_nodes)
    front_states, relative_indices = _compute_front_states(
        dims,
        block_offsets,
        variable_indices,
        factor_nodes,
        variable_positions,
        variable_nodes,
        parents,
        state_offsets,
        front_offsets,
    )
    task_indices = _assign_subtree_tasks(parents, subtree_costs, core_count)
    update_offsets = _assign_update_offsets(
        parents, last_children, previous_siblings, state_offsets, front_offsets, task_indices, core_count
    )
    return entry_count, (
        variable_positions,
        variable_nodes,
        parents,
        last_children,
        previous_siblings,
        state_offsets,
        front_offsets,
        front_states,
        relative_indices,
        panel_offsets,
        update_offsets,
        task_indices,
        subtree_costs,
        factor_offsets,
        factor_indices,
    )


@subroutine
def _estimate_node_cost(p: int, s: int) -> float:
    """Estimate the time for a node with `p` pivots and `s` separator states: arithmetic, data movement and calls."""
    arithmetic = p * (p * p / 6 + p * s / 2 + s * s / 2)
    return arithmetic + _PANEL_ENTRY_COST * p * (p + s) + _UPDATE_ENTRY_COST * s * s + _NODE_OVERHEAD_COST


@subroutine
def _amalgamate_nodes(
    pivots: IntArray,
    representatives: IntArray,
    parent_pivots: IntArray,
    pivot_counts: IntArray,
    separator_sizes: IntArray,
) -> None:
    """Merge a node into its parent where the added zeros cost less than a second node."""
    for pivot in pivots:
        parent = parent_pivots[pivot]
        if parent >= 0:
            child_cost = _estimate_node_cost(pivot_counts[pivot], separator_sizes[pivot])
            parent_cost = _estimate_node_cost(pivot_counts[parent], separator_sizes[parent])
            merged_cost = _estimate_node_cost(pivot_counts[pivot] + pivot_counts[parent], separator_sizes[parent])
            if merged_cost < child_cost + parent_cost:
                representatives[pivot] = parent
                pivot_counts[parent] += pivot_counts[pivot]


@subroutine
def _compute_postorder(
    pivots: IntArray, representatives: IntArray, parent_pivots: IntArray
) -> tuple[IntArray, IntArray]:
    """Number the nodes so that each subtree is contiguous. Returns the node by pivot, and the pivot by node.

    The child that was eliminated last, which tends to have the largest subtree, comes first. The update matrices of
    its siblings then do not wait on the stack while that subtree is factorised.
    """
    subtree_sizes = np.zeros(len(representatives), np.int64)
    node_count = 0
    for pivot in pivots:
        if representatives[pivot] == pivot:
            subtree_sizes[pivot] += 1
            node_count += 1
            if parent_pivots[pivot] >= 0:
                subtree_sizes[find_root(representatives, parent_pivots[pivot])] += subtree_sizes[pivot]
    pivot_nodes = np.zeros(len(representatives), np.int64)
    node_pivots = np.zeros(node_count, np.int64)
    next_child_starts = np.zeros(len(representatives), np.int64)
    next_root_start = 0
    for step in range(len(pivots) - 1, -1, -1):
        pivot = pivots[step]
        if representatives[pivot] == pivot:
            if parent_pivots[pivot] < 0:
                next_child_starts[pivot] = next_root_start
                next_root_start += subtree_sizes[pivot]
            else:
                parent = find_root(representatives, parent_pivots[pivot])
                next_child_starts[pivot] = next_child_starts[parent]
                next_child_starts[parent] += subtree_sizes[pivot]
            pivot_nodes[pivot] = next_child_starts[pivot] + subtree_sizes[pivot] - 1
            node_pivots[pivot_nodes[pivot]] = pivot
    return pivot_nodes, node_pivots


@subroutine
def _compute_front_states(
    dims: IntArray,
    block_offsets: IntArray,
    variable_indices: IntArray,
    factor_nodes: IntArray,
    variable_positions: IntArray,
    variable_nodes: IntArray,
    parents: IntArray,
    state_offsets: IntArray,
    front_offsets: IntArray,
) -> tuple[IntArray, IntArray]:
    """Return `front_states` and `relative_indices`.

    Each variable, in elimination order, is appended to every front on the paths from its factors' nodes to its own.
    """
    adjacency_offsets, adjacent_factors = transpose_pattern(len(dims), block_offsets, variable_indices)
    front_states = np.zeros(front_offsets[-1], np.int64)
    relative_indices = np.zeros(front_offsets[-1], np.int64)
    filled_counts = np.zeros(len(parents), np.int64)
    last_variables = np.full(len(parents), -1)
    variable_by_position = np.full(state_offsets[-1], -1)
    for variable in range(len(dims)):
        variable_by_position[variable_positions[variable]] = variable
    for variable in variable_by_position:
        if variable < 0:
            continue
        dim = dims[variable]
        position = variable_positions[variable]
        node = variable_nodes[variable]
        for j in range(dim):
            front_states[front_offsets[node] + filled_counts[node] + j] = position + j
        filled_counts[node] += dim
        last_variables[node] = variable
        for index in range(adjacency_offsets[variable], adjacency_offsets[variable + 1]):
            node = factor_nodes[adjacent_factors[index]]
            while last_variables[node] != variable:
                parent = parents[node]
                index_in_parent = filled_counts[parent] - (dim if last_variables[parent] == variable else 0)
                for j in range(dim):
                    front_states[front_offsets[node] + filled_counts[node] + j] = position + j
                    relative_indices[front_offsets[node] + filled_counts[node] + j] = index_in_parent + j
                filled_counts[node] += dim
                last_variables[node] = variable
                node = parent
    return front_states, relative_indices


@subroutine
def _assign_subtree_tasks(parents: IntArray, subtree_costs: FloatArray, core_count: int) -> IntArray:
    """Assign subtrees greedily to one task for each core, with the subtree cost limit that minimises the makespan."""
    total_cost = 0.0
    for node in range(len(parents)):
        total_cost += subtree_costs[node] if parents[node] < 0 else 0.0
    best_tasks = np.full(len(parents), ROOT_TASK)
    best_makespan = total_cost - _MIN_PARALLEL_COST / 2
    max_subtree_cost = _MAX_SUBTREE_FRACTION * total_cost
    while total_cost > _MIN_PARALLEL_COST and max_subtree_cost > _MIN_SUBTREE_FRACTION * total_cost:
        tasks = np.full(len(parents), ROOT_TASK)
        loads = np.zeros(core_count)
        serial_cost = total_cost
        for node in range(len(parents) - 1, -1, -1):
            if parents[node] >= 0 and tasks[parents[node]] != ROOT_TASK:
                tasks[node] = tasks[parents[node]]
            elif subtree_costs[node] <= max_subtree_cost:
                tasks[node] = 0
                for task in range(core_count):
                    tasks[node] = task if loads[task] < loads[tasks[node]] else tasks[node]
                loads[tasks[node]] += subtree_costs[node]
                serial_cost -= subtree_costs[node]
        makespan = 0.0
        for load in loads:
            makespan = max(makespan, serial_cost + load)
        if makespan < best_makespan:
            best_tasks = tasks
            best_makespan = makespan
        max_subtree_cost *= _SUBTREE_FRACTION_RATIO
    return best_tasks


@subroutine
def _assign_update_offsets(
    parents: IntArray,
    last_children: IntArray,
    previous_siblings: IntArray,
    state_offsets: IntArray,
    front_offsets: IntArray,
    task_indices: IntArray,
    core_count: int,
) -> IntArray:
    """Give each task two stacks, for odd and even depths, so that no update matrix overlaps those of its children."""
    node_count = len(parents)
    stack_count = 2 * (core_count + 1)
    update_offsets = np.zeros(node_count + 1, np.int64)
    node_stacks = np.zeros(node_count, np.int64)
    stack_tops = np.zeros(stack_count, np.int64)
    stack_offsets = np.zeros(stack_count + 1, np.int64)  # the peak sizes, until they are accumulated
    for node in range(node_count - 1, -1, -1):
        parity = 1 - node_stacks[parents[node]] % 2 if parents[node] >= 0 else 0
        node_stacks[node] = 2 * (task_indices[node] - ROOT_TASK) + parity
    for node in range(node_count):
        pivot_count, front_size = get_panel_shape(state_offsets, front_offsets, node)
        stack = node_stacks[node]
        update_offsets[node] = stack_tops[stack]
        stack_tops[stack] += (front_size - pivot_count) ** 2
        stack_offsets[stack + 1] = max(stack_offsets[stack + 1], stack_tops[stack])
        child = last_children[node]
        while child >= 0:
            if task_indices[child] == task_indices[node]:
                stack_tops[node_stacks[child]] = update_offsets[child]
            child = previous_siblings[child]
    for stack in range(stack_count):
        stack_offsets[stack + 1] += stack_offsets[stack]
    for node in range(node_count):
        update_offsets[node] += stack_offsets[node_stacks[node]]
    update_offsets[node_count] = stack_offsets[-1]
    return update_offsets
