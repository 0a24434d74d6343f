"""The square-root information factor R, and solves with it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cbsp_ros.linalg import dense
from cbsp_ros.linalg.arrays import FloatArray, FloatMatrix, IntArray, compute_offsets, concatenate_ranges
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.jit import Pointer, add_scaled, copy_scaled, get_pointer, keep_alive, kernel, subroutine
from cbsp_ros.linalg.selected_inverse import compute_selected_inverse
from cbsp_ros.linalg.threads import Task
from cbsp_ros.linalg.tree import EliminationTree, get_panel_shape

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_MAX_SEPARATOR_ENTRIES = 100_000_000


class SeparatorCovariances(NamedTuple):
    """The result of a selected inverse that keeps the covariance of every separator.

    Attributes:
        variances: The diagonal of Σ in elimination order, of shape (state_count, 1).
        covariances: The square covariance of each node's separator, concatenated.
        offsets: Each node's range in `covariances`, of shape (node_count + 1,).
    """

    variances: FloatMatrix
    covariances: FloatArray
    offsets: IntArray


class RowLayout(NamedTuple):
    """Where each row of R is stored, from its diagonal entry on. Each array has the shape (state_count,).

    Attributes:
        entry_starts: The index of the diagonal entry in the factor's `entries`.
        column_starts: The index of the diagonal entry's column in the tree's `front_states`.
        lengths: The number of stored entries.
    """

    entry_starts: IntArray
    column_starts: IntArray
    lengths: IntArray


@dataclass(frozen=True)
class SquareRootFactor:
    """The upper triangular R with Λ = RᵀR. Vectors are the columns of an array, with states in elimination order.

    Attributes:
        dims: The number of states of each variable.
        tree: The sparsity structure.
        entries: The panels of all nodes, concatenated.
        is_well_conditioned: Whether entries of Σ are accurate enough to be subtracted from one another.
    """

    dims: IntArray
    tree: EliminationTree
    entries: FloatArray
    is_well_conditioned: bool = False

    @property
    def size(self) -> int:
        """The number of scalar states."""
        return int(self.tree.state_offsets[-1])

    @cached_property
    def state_positions(self) -> IntArray:
        """The position in elimination order of each state, with states numbered variable by variable."""
        return concatenate_ranges(self.tree.variable_positions, self.dims)

    @cached_property
    def row_layout(self) -> RowLayout:
        """Where each row is stored."""
        pivot_counts = np.diff(self.tree.state_offsets)
        nodes = np.repeat(np.arange(len(pivot_counts)), pivot_counts)
        front_sizes = np.diff(self.tree.front_offsets)[nodes]
        panel_rows = concatenate_ranges(np.zeros_like(pivot_counts), pivot_counts)
        entry_starts = self.tree.panel_offsets[nodes] + panel_rows * (front_sizes + 1)
        return RowLayout(entry_starts, self.tree.front_offsets[nodes] + panel_rows, front_sizes - panel_rows)

    @cached_property
    def covariance_band(self) -> FloatArray:
        """Σ[i, i + k] at [i, k], where i and i + k are states of one variable. The shape is (size, max(dims))."""
        return compute_selected_inverse(self.tree, self.entries, self.tree.update_offsets, int(self.dims.max()))[0]

    @cached_property
    def separator_task(self) -> Task[SeparatorCovariances] | None:
        """A task for the separator covariances, not yet started; None if they are too large or too inaccurate."""
        # The task must not refer to `self`: a reference cycle would delay freeing R.
        tree = self.tree
        entries = self.entries
        offsets = compute_offsets((np.diff(tree.front_offsets) - np.diff(tree.state_offsets)) ** 2)
        if not self.is_well_conditioned or offsets[-1] > _MAX_SEPARATOR_ENTRIES:
            return None
        return Task(lambda: SeparatorCovariances(*compute_selected_inverse(tree, entries, offsets, 1), offsets))

    def get_pivots(self) -> FloatArray:
        """Return the absolute value of each diagonal entry."""
        return np.abs(self.entries[self.row_layout.entry_starts])

    def to_sparse_matrix(self) -> "csr_matrix":
        """Return R as a SciPy matrix."""
        from scipy.sparse import csr_matrix

        entry_starts, column_starts, lengths = self.row_layout
        entries = self.entries[concatenate_ranges(entry_starts, lengths)]
        columns = self.tree.front_states[concatenate_ranges(column_starts, lengths)]
        return csr_matrix((entries, columns, compute_offsets(lengths)), shape=(self.size, self.size))

    def to_jacobian(self) -> BlockJacobian:
        """Return R as a Jacobian with one factor for each panel. It shares `entries`."""
        variable_by_position = np.full(self.size, -1)
        variable_by_position[self.tree.variable_positions] = np.arange(len(self.dims))
        variables = variable_by_position[self.tree.front_states]
        is_block_start = variables >= 0
        arities = np.diff(compute_offsets(is_block_start)[self.tree.front_offsets])
        row_counts = np.diff(self.tree.state_offsets)
        return BlockJacobian.from_arrays(self.dims, row_counts, arities, variables[is_block_start], self.entries)

    def solve_in_place(self, vectors: FloatArray) -> FloatArray:
        """Replace X, C-contiguous and of shape (size, vector_count), by Σ X, and return it."""
        _solve_in_place(self.tree, self.entries, vectors)
        return vectors

    def compute_covariance_columns(self, positions: IntArray) -> FloatArray:
        """Return Σ[:, positions], with rows and `positions` in elimination order."""
        unit_vectors = np.zeros((self.size, len(positions)))
        unit_vectors[positions, np.arange(len(positions))] = 1
        return self.solve_in_place(unit_vectors)

    def compute_cross_covariance(self, left: BlockJacobian, right: BlockJacobian) -> FloatArray:
        """Return L Σ Bᵀ for a few rows L of `left` and any number of rows B of `right`."""
        positions = self.tree.variable_positions
        columns = self.solve_in_place(left.multiply_transposed(np.eye(left.row_counts.sum()), positions))
        return right.multiply_vectors(columns, positions).T


@subroutine
def allocate_front_buffer(tree: EliminationTree, rhs_count: int) -> FloatArray:
    """Return a work array for `rhs_count` vectors on the largest front."""
    max_front_size = 0
    for node in range(len(tree.parents)):
        max_front_size = max(max_front_size, tree.front_offsets[node + 1] - tree.front_offsets[node])
    return np.empty(rhs_count * max_front_size)


@subroutine
def back_substitute_node(
    panel: Pointer, pivot_count: int, front_size: int, states: Pointer, x: Pointer, rhs_count: int, front: Pointer
) -> None:
    """Compute one node's rows of R⁻¹X in place, after its ancestors'. `front` is a buffer for the front's `states`."""
    pivot_rows = get_pointer(x, states[0] * rhs_count)
    copy_scaled(1.0, pivot_rows, front, pivot_count * rhs_count)
    for j in range(pivot_count, front_size):
        copy_scaled(1.0, get_pointer(x, states[j] * rhs_count), get_pointer(front, j * rhs_count), rhs_count)
    dense.solve_backward(panel, pivot_count, front_size, front_size, front, rhs_count, rhs_count)
    copy_scaled(1.0, front, pivot_rows, pivot_count * rhs_count)


@kernel
def _solve_in_place(tree: EliminationTree, entries: FloatArray, vectors: FloatMatrix) -> None:
    """Apply R⁻ᵀ and then R⁻¹."""
    state_offsets = tree.state_offsets
    front_offsets = tree.front_offsets
    rhs_count = vectors.shape[1]
    buffer = allocate_front_buffer(tree, rhs_count)
    front = get_pointer(buffer, 0)
    x = get_pointer(vectors, 0)
    for node in range(len(tree.parents)):
        pivot_count, front_size = get_panel_shape(state_offsets, front_offsets, node)
        states = get_pointer(tree.front_states, front_offsets[node])
        pivot_rows = get_pointer(x, state_offsets[node] * rhs_count)
        has_nonzero = False
        for j in range(pivot_count * rhs_count):
            has_nonzero |= pivot_rows[j] != 0
        if has_nonzero:
            copy_scaled(1.0, pivot_rows, front, pivot_count * rhs_count)
            dense.fill_zeros(get_pointer(front, pivot_count * rhs_count), (front_size - pivot_count) * rhs_count)
            panel = get_pointer(entries, tree.panel_offsets[node])
            dense.solve_forward(panel, pivot_count, front_size, front, rhs_count)
            copy_scaled(1.0, front, pivot_rows, pivot_count * rhs_count)
            for j in range(pivot_count, front_size):
                add_scaled(1.0, get_pointer(front, j * rhs_count), get_pointer(x, states[j] * rhs_count), rhs_count)
    for node in range(len(tree.parents) - 1, -1, -1):
        pivot_count, front_size = get_panel_shape(state_offsets, front_offsets, node)
        panel = get_pointer(entries, tree.panel_offsets[node])
        states = get_pointer(tree.front_states, front_offsets[node])
        back_substitute_node(panel, pivot_count, front_size, states, x, rhs_count, front)
    keep_alive(buffer)
