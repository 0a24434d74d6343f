"""A sparse Jacobian, stored as one small dense matrix for each factor."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.linalg.arrays import (
    BoolArray,
    FloatArray,
    FloatMatrix,
    IntArray,
    as_float_array,
    as_int_array,
    compute_diagonal_indices,
    compute_offsets,
    concatenate_ranges,
    sum_segments,
)
from cbsp_ros.linalg.components import label_hypergraph_components
from cbsp_ros.linalg.dense import add_product
from cbsp_ros.linalg.jit import get_pointer, kernel

HARD_ROW_WEIGHT = 1e7
"""The norm of a softened hard row over a typical row's. The error, its inverse square, is near the rounding error."""
_TYPICAL_ROW_QUANTILE = 0.75


class BlockJacobian(NamedTuple):
    """A whitened Jacobian A. Each factor is a row-major matrix with one block of columns for each of its variables.

    Attributes:
        dims: The number of scalar columns of each variable, of shape (variable_count,).
        row_counts: The number of rows of each factor, of shape (factor_count,).
        block_offsets: Each factor's range in `variable_indices`, of shape (factor_count + 1,).
        variable_indices: The variable of each block, of shape (block_count,).
        entry_offsets: Each factor's range in `entries`, of shape (factor_count + 1,).
        entries: The matrices of all factors, concatenated.
        hard_rows: The indices of the rows with σ = 0, counted over all factors.
    """

    dims: IntArray
    row_counts: IntArray
    block_offsets: IntArray
    variable_indices: IntArray
    entry_offsets: IntArray
    entries: FloatArray
    hard_rows: IntArray

    @classmethod
    def from_arrays(
        cls,
        dims: ArrayLike,
        row_counts: ArrayLike = (),
        arities: ArrayLike = (),
        variable_indices: ArrayLike = (),
        entries: ArrayLike = (),
        hard_rows: ArrayLike = (),
    ) -> "BlockJacobian":
        """Compute the offsets from each factor's number of variables, its arity. The arrays are not validated."""
        dims = as_int_array(dims)
        row_counts = as_int_array(row_counts)
        block_offsets = compute_offsets(arities)
        variable_indices = as_int_array(variable_indices)
        widths = np.diff(compute_offsets(dims[variable_indices])[block_offsets])
        entry_offsets = compute_offsets(row_counts * widths)
        entries = as_float_array(entries)
        return cls(dims, row_counts, block_offsets, variable_indices, entry_offsets, entries, as_int_array(hard_rows))

    @classmethod
    def create_identity(cls, dims: IntArray, variable_indices: IntArray) -> "BlockJacobian":
        """Return a unit prior on each of `variable_indices`."""
        sizes = dims[variable_indices]
        entries = np.zeros(int(sizes @ sizes))
        entries[compute_diagonal_indices(sizes)] = 1
        return cls.from_arrays(dims, sizes, np.ones_like(sizes), variable_indices, entries)

    @classmethod
    def concatenate(cls, dims: IntArray, parts: Sequence["BlockJacobian"]) -> "BlockJacobian":
        """Return the factors of all `parts`, whose variable indices all refer to `dims`."""
        row_offsets = compute_offsets([part.row_counts.sum() for part in parts])
        return cls.from_arrays(
            dims,
            np.concatenate([part.row_counts for part in parts]),
            np.concatenate([part.arities for part in parts]),
            np.concatenate([part.variable_indices for part in parts]),
            np.concatenate([part.entries for part in parts]),
            np.concatenate([part.hard_rows + offset for part, offset in zip(parts, row_offsets)]),
        )

    @property
    def arities(self) -> IntArray:
        """The number of variables of each factor."""
        return self.block_offsets[1:] - self.block_offsets[:-1]

    @property
    def row_widths(self) -> IntArray:
        """The number of stored entries of each row."""
        return np.repeat(np.diff(self.entry_offsets) // np.maximum(self.row_counts, 1), self.row_counts)

    def get_factor_variables(self, factor_index: int) -> IntArray:
        """Return the variable indices of one factor."""
        return self.variable_indices[self.block_offsets[factor_index] : self.block_offsets[factor_index + 1]]

    def get_factor_matrix(self, factor_index: int) -> FloatArray:
        """Return a writable view of one factor's matrix."""
        entries = self.entries[self.entry_offsets[factor_index] : self.entry_offsets[factor_index + 1]]
        return entries.reshape(self.row_counts[factor_index], self.dims[self.get_factor_variables(factor_index)].sum())

    def take_factors(self, factor_indices: IntArray) -> "BlockJacobian":
        """Return a copy of the factors `factor_indices`, in that order."""
        row_counts = self.row_counts[factor_indices]
        arities = self.arities[factor_indices]
        blocks = concatenate_ranges(self.block_offsets[factor_indices], arities)
        entry_counts = np.diff(self.entry_offsets)[factor_indices]
        entries = self.entries[concatenate_ranges(self.entry_offsets[factor_indices], entry_counts)]
        rows = concatenate_ranges(compute_offsets(self.row_counts)[factor_indices], row_counts)
        hard_rows = np.flatnonzero(np.isin(rows, self.hard_rows))
        return self.from_arrays(self.dims, row_counts, arities, self.variable_indices[blocks], entries, hard_rows)

    def replace_factors(self, matrices: Mapping[int, FloatArray]) -> "BlockJacobian":
        """Return a copy in which the factors at the keys of `matrices` have those rows, on the same variables."""
        if not matrices:
            return self
        indices = as_int_array(list(matrices))
        replacements = self.from_arrays(
            self.dims,
            [len(matrix) for matrix in matrices.values()],
            self.arities[indices],
            self.variable_indices[concatenate_ranges(self.block_offsets[indices], self.arities[indices])],
            np.concatenate([matrix.ravel() for matrix in matrices.values()]),
        )
        order = np.arange(len(self.row_counts))
        order[indices] = len(order) + np.arange(len(indices))
        return self.concatenate(self.dims, [self, replacements]).take_factors(order)

    def clear_columns(self, variable_mask: BoolArray) -> "BlockJacobian":
        """Return a copy in which the columns of the variables in `variable_mask` are zero."""
        entries = self.entries.copy()
        _clear_columns(self, variable_mask, entries)
        return self._replace(entries=entries)

    def compute_row_norms(self) -> FloatArray:
        """Return the Euclidean norm of each row."""
        return np.sqrt(sum_segments(self.entries**2, self.row_widths))

    def compute_squared_column_norms(self, variable_positions: IntArray) -> FloatArray:
        """Return the diagonal of AᵀA, in which variable `v` starts at index `variable_positions[v]`."""
        squared_norms = np.zeros(self.dims.sum())
        _add_squared_column_norms(self, variable_positions, squared_norms)
        return squared_norms

    def scale_rows(self, weights: FloatArray) -> "BlockJacobian":
        """Return a copy with each row multiplied by its weight, and with no hard rows."""
        return self._replace(entries=self.entries * np.repeat(weights, self.row_widths), hard_rows=as_int_array(()))

    def soften_hard_rows(self, weight: float = HARD_ROW_WEIGHT) -> "BlockJacobian":
        """Return a Jacobian whose hard rows are ordinary rows with `weight` times the norm of a typical row."""
        if not self.hard_rows.size:
            return self
        norms = self.compute_row_norms()
        soft_norms = np.delete(norms, self.hard_rows)
        typical_norm = 1.0
        if soft_norms.size:
            typical_norm = max(1.0, np.quantile(soft_norms, _TYPICAL_ROW_QUANTILE, method="lower"))
        weights = np.ones_like(norms)
        weights[self.hard_rows] = weight * typical_norm / np.where(norms > 0, norms, 1)[self.hard_rows]
        return self.scale_rows(weights)

    def multiply_vectors(self, vectors: FloatArray, variable_positions: IntArray) -> FloatArray:
        """Return A X, of shape (row_count, vector_count).

        Args:
            vectors: X, C-contiguous and of shape (state_count, vector_count).
            variable_positions: The first row of each variable in X.
        """
        products = np.zeros((self.row_counts.sum(), vectors.shape[1]))
        _add_jacobian_product(self, variable_positions, vectors, products, False)
        return products

    def multiply_transposed(self, vectors: FloatArray, variable_positions: IntArray) -> FloatArray:
        """Return AᵀY, of shape (state_count, vector_count).

        Args:
            vectors: Y, C-contiguous and of shape (row_count, vector_count).
            variable_positions: The first row of each variable in the result.
        """
        products = np.zeros((self.dims.sum(), vectors.shape[1]))
        _add_jacobian_product(self, variable_positions, products, vectors, True)
        return products

    def label_components(self) -> IntArray:
        """Return for each variable the lowest variable index in its connected component of the factor graph."""
        return label_hypergraph_components(len(self.dims), self.block_offsets, self.variable_indices)


@kernel
def _add_jacobian_product(
    jacobian: BlockJacobian, variable_positions: IntArray, x: FloatMatrix, y: FloatMatrix, is_transposed: bool
) -> None:
    """Compute Y += A X, or X += AᵀY if `is_transposed`."""
    dims, row_counts, block_offsets, variable_indices, entry_offsets, entries, _ = jacobian
    count = x.shape[1]
    y_rows = get_pointer(y, 0)
    for factor in range(len(row_counts)):
        row_count = row_counts[factor]
        width = (entry_offsets[factor + 1] - entry_offsets[factor]) // max(row_count, 1)
        a_block = get_pointer(entries, entry_offsets[factor])
        for block in range(block_offsets[factor], block_offsets[factor + 1]):
            dim = dims[variable_indices[block]]
            x_rows = get_pointer(x, variable_positions[variable_indices[block]] * count)
            if is_transposed:
                add_product(dim, count, row_count, 1.0, a_block, 1, width, y_rows, count, x_rows, count, False)
            else:
                add_product(row_count, count, dim, 1.0, a_block, width, 1, x_rows, count, y_rows, count, False)
            a_block = get_pointer(a_block, dim)
        y_rows = get_pointer(y_rows, row_count * count)


@kernel
def _add_squared_column_norms(jacobian: BlockJacobian, variable_positions: IntArray, totals: FloatArray) -> None:
    dims, row_counts, block_offsets, variable_indices = jacobian[:4]
    source = get_pointer(jacobian.entries, 0)
    for factor in range(len(row_counts)):
        for _ in range(row_counts[factor]):
            for block in range(block_offsets[factor], block_offsets[factor + 1]):
                variable = variable_indices[block]
                target = get_pointer(totals, variable_positions[variable])
                for j in range(dims[variable]):
                    target[j] += source[j] ** 2
                source = get_pointer(source, dims[variable])


@kernel
def _clear_columns(jacobian: BlockJacobian, variable_mask: BoolArray, entries: FloatArray) -> None:
    dims, row_counts, block_offsets, variable_indices, entry_offsets, _, _ = jacobian
    for factor in range(len(row_counts)):
        block_start = entry_offsets[factor]
        for block in range(block_offsets[factor], block_offsets[factor + 1]):
            dim = dims[variable_indices[block]]
            if variable_mask[variable_indices[block]]:
                width = (entry_offsets[factor + 1] - entry_offsets[factor]) // max(row_counts[factor], 1)
                for i in range(row_counts[factor]):
                    for j in range(dim):
                        entries[block_start + i * width + j] = 0.0
            block_start += dim


@kernel
def find_factors_with_repeated_variables(
    variable_count: int, block_offsets: IntArray, variable_indices: IntArray
) -> IntArray:
    """Return the indices of the factors that list a variable twice. Other kernels require that there are none."""
    last_factors = np.full(variable_count, -1)
    factor_indices = np.empty(len(block_offsets), np.int64)
    found_count = 0
    for factor in range(len(block_offsets) - 1):
        has_repeat = False
        for block in range(block_offsets[factor], block_offsets[factor + 1]):
            has_repeat |= last_factors[variable_indices[block]] == factor
            last_factors[variable_indices[block]] = factor
        factor_indices[found_count] = factor
        found_count += has_repeat
    return factor_indices[:found_count]
