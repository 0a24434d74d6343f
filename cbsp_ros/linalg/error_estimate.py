"""A randomised estimate of the error of a computed R.

E = R⁻ᵀAᵀAR⁻¹ − I bounds the relative error of every variance. For independent random vectors s and t with entries of
unit variance, sᵀE t has the variance ‖E‖², in the Frobenius norm. With probe vectors S and X = R⁻¹S, the off-diagonal
entries of SᵀE S = (AX)ᵀAX − SᵀS are samples of it.
"""

import numpy as np

from cbsp_ros.linalg import dense
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.jit import INITIAL_CAPACITY, get_pointer, keep_alive, kernel, resize_array
from cbsp_ros.linalg.memory import allocate_work_array
from cbsp_ros.linalg.square_root import SquareRootFactor, allocate_front_buffer, back_substitute_node
from cbsp_ros.linalg.tree import EliminationTree, get_panel_shape, run_subtree_tasks

_PROBE_COUNT = 8
_PROBE_PAIRS = np.triu_indices(_PROBE_COUNT, 1)
_UNIT_VARIANCE_SCALE = 3**0.5 / 2.0**63  # for a uniformly distributed int64


def estimate_factor_error(factor: SquareRootFactor, jacobian: BlockJacobian) -> float:
    """Estimate ‖E‖ for the `factor` R of the `jacobian` A. Every call uses the same probe vectors."""
    solutions = allocate_work_array(factor.size * _PROBE_COUNT)

    def probe_task(task: int) -> FloatArray:
        return _probe_fronts(factor.tree, factor.entries, jacobian, task, solutions)

    terms = run_subtree_tasks(factor.tree, probe_task, bottom_up=False)
    with np.errstate(all="ignore"):
        samples = sum(term[_PROBE_PAIRS] for term in terms)
        return float(np.linalg.norm(samples) / np.sqrt(len(_PROBE_PAIRS[0])))


@kernel
def _probe_fronts(
    tree: EliminationTree, entries: FloatArray, jacobian: BlockJacobian, task: int, solutions: FloatArray
) -> FloatArray:
    """Write one task's rows of X to `solutions`, and return its term of SᵀE S."""
    dims, row_counts, block_offsets, variable_indices, entry_offsets, jacobian_entries, _ = jacobian
    state_offsets = tree.state_offsets
    front_offsets = tree.front_offsets
    k = _PROBE_COUNT
    term = np.zeros((k, k))
    front = allocate_front_buffer(tree, k)
    products = np.empty(INITIAL_CAPACITY)
    for node in range(len(tree.parents) - 1, -1, -1):
        if tree.task_indices[node] != task:
            continue
        pivot_count, front_size = get_panel_shape(state_offsets, front_offsets, node)
        probes = get_pointer(solutions, state_offsets[node] * k)
        for index in range(pivot_count * k):  # SplitMix64's mixing steps, applied to the entry's index
            bits = np.uint64(state_offsets[node] * k + index + 1) * np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
            probes[index] = np.int64(bits) * _UNIT_VARIANCE_SCALE
        dense.add_product(k, k, pivot_count, -1.0, probes, 1, k, probes, k, get_pointer(term, 0), k, False)
        panel = get_pointer(entries, tree.panel_offsets[node])
        states = get_pointer(tree.front_states, front_offsets[node])
        back_substitute_node(
            panel, pivot_count, front_size, states, get_pointer(solutions, 0), k, get_pointer(front, 0)
        )

        # Compute the rows of AX for the node's factors.
        total_rows = 0
        for index in range(tree.factor_offsets[node], tree.factor_offsets[node + 1]):
            total_rows += row_counts[tree.factor_indices[index]]
        if total_rows * k > len(products):
            products = resize_array(products, total_rows * k)
        ax = get_pointer(products, 0)
        dense.fill_zeros(ax, total_rows * k)
        target = ax
        for index in range(tree.factor_offsets[node], tree.factor_offsets[node + 1]):
            factor = tree.factor_indices[index]
            row_count = row_counts[factor]
            width = (entry_offsets[factor + 1] - entry_offsets[factor]) // max(row_count, 1)
            a_block = get_pointer(jacobian_entries, entry_offsets[factor])
            for block in range(block_offsets[factor], block_offsets[factor + 1]):
                dim = dims[variable_indices[block]]
                x_rows = get_pointer(solutions, tree.variable_positions[variable_indices[block]] * k)
                dense.add_product(row_count, k, dim, 1.0, a_block, width, 1, x_rows, k, target, k, False)
                a_block = get_pointer(a_block, dim)
            target = get_pointer(target, row_count * k)
        dense.add_product(k, k, total_rows, 1.0, ax, 1, k, ax, k, get_pointer(term, 0), k, False)
        keep_alive(front, products)
    return term
