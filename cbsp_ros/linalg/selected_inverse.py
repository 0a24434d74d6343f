"""The selected inverse: Takahashi's recursion computes the covariance of every front, from the root down."""

import numpy as np

from cbsp_ros.linalg import dense
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.linalg.jit import INITIAL_CAPACITY, copy_scaled, get_pointer, keep_alive, kernel, resize_array
from cbsp_ros.linalg.memory import allocate_work_array
from cbsp_ros.linalg.multifrontal import find_contiguous_runs
from cbsp_ros.linalg.tree import EliminationTree, get_panel_shape, run_subtree_tasks


def compute_selected_inverse(
    tree: EliminationTree, entries: FloatArray, separator_offsets: IntArray, bandwidth: int
) -> tuple[FloatArray, FloatArray]:
    """Compute entries of Σ = R⁻¹R⁻ᵀ within the sparsity pattern of R.

    Args:
        tree: The structure of R.
        entries: The panels of R.
        separator_offsets: Where each node's separator covariance is stored, followed by the total size. With the
            tree's `update_offsets`, the storage is reused and only the band is valid afterwards.
        bandwidth: The number of diagonals to return.

    Returns:
        The band, of shape (state_count, bandwidth), with Σ[i, i + k] at [i, k] if one node eliminates both states;
        and the separator covariances.
    """
    covariances = allocate_work_array(separator_offsets[-1])
    band = np.zeros(tree.state_offsets[-1] * bandwidth)

    def invert_task(task: int) -> None:
        _invert_fronts(tree, entries, task, separator_offsets, covariances, bandwidth, band)

    run_subtree_tasks(tree, invert_task, bottom_up=False)
    return band.reshape(-1, bandwidth), covariances


@kernel
def _invert_fronts(
    tree: EliminationTree,
    entries: FloatArray,
    task: int,
    separator_offsets: IntArray,
    covariances: FloatArray,
    bandwidth: int,
    band: FloatArray,
) -> None:
    state_offsets = tree.state_offsets
    front_offsets = tree.front_offsets
    buffer = np.empty(INITIAL_CAPACITY)
    run_buffer = np.empty(state_offsets[-1] + 1, np.int64)
    for node in range(len(tree.parents) - 1, -1, -1):
        if tree.task_indices[node] != task:
            continue
        pivot_count, front_size = get_panel_shape(state_offsets, front_offsets, node)
        separator_size = front_size - pivot_count
        separator = get_pointer(covariances, separator_offsets[node])
        if front_size * front_size > len(buffer):
            buffer = resize_array(buffer, front_size * front_size)
        front = get_pointer(buffer, 0)
        for i in range(separator_size):
            target = get_pointer(front, (pivot_count + i) * front_size + pivot_count)
            copy_scaled(1.0, get_pointer(separator, i * separator_size), target, separator_size)
        dense.complete_covariance(get_pointer(entries, tree.panel_offsets[node]), pivot_count, front_size, front)
        for i in range(pivot_count):
            target = get_pointer(band, (state_offsets[node] + i) * bandwidth)
            copy_scaled(1.0, get_pointer(front, i * front_size + i), target, min(bandwidth, pivot_count - i))

        # Extract the covariance of each child's separator.
        child = tree.last_children[node]
        while child >= 0:
            child_pivot_count, child_front_size = get_panel_shape(state_offsets, front_offsets, child)
            separator_size = child_front_size - child_pivot_count
            columns = get_pointer(tree.relative_indices, front_offsets[child] + child_pivot_count)
            run_offsets = get_pointer(run_buffer, 0)
            run_count = find_contiguous_runs(columns, separator_size, run_offsets)
            for i in range(separator_size):
                source = get_pointer(front, columns[i] * front_size)
                target = get_pointer(covariances, separator_offsets[child] + i * separator_size)
                for run in range(run_count):
                    j = run_offsets[run]
                    copy_scaled(1.0, get_pointer(source, columns[j]), get_pointer(target, j), run_offsets[run + 1] - j)
            child = tree.previous_siblings[child]
        keep_alive(buffer, run_buffer)
