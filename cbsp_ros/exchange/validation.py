"""Validation of Jacobians from outside the process. Kernels do not check bounds, so every such array passes here."""

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros import limits
from cbsp_ros.belief.linearization import MAX_ENTRY, has_bounded_entries
from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import IntArray, as_int_array, compute_offsets
from cbsp_ros.linalg.block_jacobian import BlockJacobian, find_factors_with_repeated_variables


def check_length(field_name: str, length: float, expected_length: float) -> None:
    """Raise `InvalidInput` unless a message's array has the length that its other fields imply."""
    if length != expected_length:
        raise InvalidInput(f"{field_name} has {length:.0f} entries, but the other fields imply {expected_length:.0f}")


def build_validated_jacobian(
    dims: ArrayLike,
    row_counts: ArrayLike,
    arities: ArrayLike,
    variable_indices: ArrayLike,
    entries: ArrayLike,
    hard_rows: ArrayLike,
) -> BlockJacobian:
    """Do what `BlockJacobian.from_arrays` does, for untrusted arrays whose integers are unsigned.

    Raises:
        InvalidInput: The arrays are inconsistent or exceed a limit. The text names the message's fields.
    """
    dims = as_int_array(dims)
    row_counts = as_int_array(row_counts)
    arities = as_int_array(arities)
    variable_indices = as_int_array(variable_indices)
    hard_rows = as_int_array(hard_rows)
    limits.check_limit("states in one variable", int(dims.max(initial=0)), limits.MAX_VARIABLE_STATES)
    limits.check_limit("scalar states", int(dims.sum()), limits.MAX_STATES)
    if dims.min(initial=1) < 1:
        raise InvalidInput(f"variable number {dims.argmin()} has the dimension 0")
    check_length("jacobian.arities", len(arities), len(row_counts))
    check_length("jacobian.variables", len(variable_indices), int(arities.sum()))
    if variable_indices.max(initial=-1) >= len(dims):
        raise InvalidInput(
            f"jacobian.variables holds {variable_indices.max()}, but there are only {len(dims)} variables"
        )
    block_offsets = compute_offsets(arities)
    column_counts = np.diff(compute_offsets(dims[variable_indices])[block_offsets])
    check_length("jacobian.entries", np.size(entries), (row_counts.astype(float) * column_counts).sum())
    if row_counts[arities == 0].any():
        raise InvalidInput(f"factor number {np.argmax((arities == 0) & (row_counts > 0))} has rows but no variable")
    if hard_rows.max(initial=-1) >= row_counts.sum():
        raise InvalidInput(f"jacobian.hard_rows holds {hard_rows.max()}, but there are only {row_counts.sum()} rows")
    invalid_factors = find_factors_with_repeated_variables(len(dims), block_offsets, variable_indices)
    if invalid_factors.size:
        raise InvalidInput(f"factor number {invalid_factors[0]} names one variable twice")
    return BlockJacobian.from_arrays(dims, row_counts, arities, variable_indices, entries, np.unique(hard_rows))


def find_non_finite_factors(jacobian: BlockJacobian) -> IntArray:
    """Return the indices of the factors with an entry that is NaN or at least `MAX_ENTRY` in magnitude."""
    if has_bounded_entries(jacobian.entries):
        return as_int_array(())
    entry_indices = np.flatnonzero(~(np.abs(jacobian.entries) < MAX_ENTRY))
    return np.unique(np.searchsorted(jacobian.entry_offsets, entry_indices, "right") - 1)
