"""Array types, and index arithmetic on segments: variable-length sequences stored consecutively in one flat array."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
# A kernel's signature is derived from its annotations, in which an array has one axis unless it is annotated otherwise.
type FloatMatrix = Annotated[FloatArray, 2]
type IntMatrix = Annotated[IntArray, 2]
type BoolMatrix = Annotated[BoolArray, 2]


def as_kernel_array(values: ArrayLike, dtype: type) -> NDArray[Any]:
    """Return `values` in the layout that kernels are compiled for: C-contiguous, writable, aligned and no subclass."""
    array: NDArray[Any] = np.asarray(values, dtype, "C")  # several times faster than np.require
    return array if array.flags.behaved else array.copy()


def as_int_array(values: ArrayLike) -> IntArray:
    """Return `values` as an int64 array for kernels, copying only if necessary."""
    return as_kernel_array(values, np.int64)


def as_float_array(values: ArrayLike) -> FloatArray:
    """Return `values` as a float64 array for kernels, copying only if necessary."""
    return as_kernel_array(values, np.float64)


def compute_offsets(counts: ArrayLike) -> IntArray:
    """Return the start of each segment, followed by the total length, like the `indptr` of a CSR matrix."""
    counts = as_int_array(counts)
    offsets = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=offsets[1:])
    return offsets


def concatenate_ranges(starts: IntArray, counts: IntArray) -> IntArray:
    """Return the concatenation of `range(start, start + count)` over all `starts` and `counts`."""
    offsets = compute_offsets(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


def compute_diagonal_indices(sizes: IntArray) -> IntArray:
    """Return the flat indices of the diagonal entries of consecutively stored square matrices of these `sizes`."""
    matrix_starts = np.repeat(compute_offsets(sizes**2)[:-1], sizes)
    row_indices = concatenate_ranges(np.zeros_like(sizes), sizes)
    return matrix_starts + row_indices * np.repeat(sizes + 1, sizes)


def sum_segments(values: np.ndarray, counts: IntArray) -> FloatArray:
    """Return the sum of each segment of `values`, where segment `i` has `counts[i]` entries."""
    segment_indices = np.repeat(np.arange(len(counts)), counts)
    return np.bincount(segment_indices, values, len(counts)).astype(float)
