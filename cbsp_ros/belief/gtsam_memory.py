"""Direct reads of GTSAM's C++ objects. This is the only module that depends on their memory layout.

GTSAM's only bulk export, `sparseJacobian_`, takes longer than the whole factorisation, drops NaN, and reports hard
constraints as σ = 1. This module therefore reads graphs and `JacobianFactor` objects in place, and never writes to
them. It first verifies the layout on objects of its own; if that fails, it uses GTSAM's Python API for each factor.

A factor view is a row of three integers that describes a whitened [A b]: the address of its entries, in column-major
order; its row count; and the address of the int64 column offsets of its blocks, b included.
"""

import ctypes
import logging
import os
import sys
from functools import cache
from itertools import chain

import gtsam
import numpy as np

from cbsp_ros.belief.keys import KeyArray, as_key_array
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, IntMatrix, compute_offsets
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.jit import as_float_pointer, as_int_pointer, get_pointer, gil_kernel, kernel, subroutine

_WORD_BYTES = 8
_SHARED_PTR_WORDS = 2

# Member offsets, in words. A std::vector starts with its begin and end addresses.
_VTABLE = 0
_ITEMS = 1  # a graph's vector of shared pointers to factors, or a factor's vector of keys
# The members of a JacobianFactor: its VerticalBlockMatrix, and its noise model.
_ENTRIES = 4
_ROW_COUNT = 5
_COLUMN_COUNT = 6
_COLUMN_OFFSETS = 7
_ROW_START = 10
_ROW_END = 11
_BLOCK_START = 12
_NOISE_MODEL = 13
# The members of a std::type_info in the Itanium C++ ABI, after its vtable. Its address precedes the class's vtable.
_TYPE_NAME = 1
_SINGLE_BASE = 2

# The columns of a factor view.
_VIEW_ENTRIES = 0
_VIEW_ROW_COUNT = 1
_VIEW_COLUMN_OFFSETS = 2


def read_factor_keys(graph: gtsam.NonlinearFactorGraph | gtsam.GaussianFactorGraph) -> tuple[IntArray, KeyArray]:
    """Return the offsets of each factor's keys, and all keys concatenated. An empty slot has no keys."""
    if find_jacobian_type_info():
        return _copy_keys(_get_address(graph))
    factors = map(graph.at, range(graph.size()))
    key_lists: list[list[int]] = [[] if factor is None else factor.keys() for factor in factors]
    return compute_offsets([len(keys) for keys in key_lists]), as_key_array(chain.from_iterable(key_lists))


def read_factor_addresses(graph: gtsam.NonlinearFactorGraph) -> IntArray:
    """Return the address of each factor: 0 for an empty slot, and -1 everywhere if the layout is unknown."""
    return _copy_addresses(_get_address(graph)) if find_jacobian_type_info() else np.full(graph.size(), -1)


def may_call_python(graph: gtsam.NonlinearFactorGraph) -> bool:
    """Return whether the graph may contain a `CustomFactor`."""
    return not find_jacobian_type_info() or _contains_class(_get_address(graph), _find_custom_factor_vtable())


def read_factor_views(linear_graph: gtsam.GaussianFactorGraph) -> IntArray:
    """Return a view of each factor, of shape (factor_count, 3), valid while `linear_graph` is alive and unchanged.

    The view is zero unless the factor is a `JacobianFactor` without a noise model, and so is already whitened.
    """
    views = np.zeros((linear_graph.size(), 3), np.int64)
    if find_jacobian_type_info():
        _fill_views(_get_address(linear_graph), find_jacobian_type_info(), views)
    return views


def is_missing_view(views: IntArray) -> BoolArray:
    """Return for each factor whether its view is zero."""
    return views[:, _VIEW_ENTRIES] == 0


def set_factor_views(views: IntArray, slots: IntArray, columns: FloatArray, column_offsets: IntArray) -> None:
    """Point the views of some factors at NumPy arrays, which the caller must keep alive.

    Args:
        views: The views to modify.
        slots: The indices of the factors.
        columns: The transpose of each [A b], C-contiguous and of shape (len(slots), column_count, row_count).
        column_offsets: The first column of each block, and of b. They are the same for all these factors.
    """
    views[slots, _VIEW_ENTRIES] = columns.ctypes.data + columns.strides[0] * np.arange(len(columns))
    views[slots, _VIEW_ROW_COUNT] = columns.shape[2]
    views[slots, _VIEW_COLUMN_OFFSETS] = column_offsets.ctypes.data


@cache
def find_jacobian_type_info() -> int:
    """Return the address of `JacobianFactor`'s type_info. If the layout is unknown, log that once and return 0."""
    type_info = _verify_layout()
    if not type_info:
        logging.getLogger(__name__).warning(
            "The memory layout of this GTSAM build is not the expected one, so the slow path is in use: "
            "factors are read one at a time. Results are the same."
        )
    return type_info


def _verify_layout() -> int:
    """Return the type_info's address, or 0. A pointer is dereferenced only after its neighbours are verified."""
    if os.name != "posix" or sys.implementation.name != "cpython" or sys.maxsize < 2**32:
        return 0
    if any(type(cls).__name__ != "pybind11_type" for cls in (gtsam.JacobianFactor, gtsam.NonlinearFactorGraph)):
        return 0
    keys = [11, 13]
    matrix = np.arange(42.0).reshape(7, 6)
    noise = gtsam.noiseModel.Diagonal.Sigmas(np.arange(1.0, 8))
    linear_factor = gtsam.JacobianFactor(keys[0], matrix[:, :2], keys[1], matrix[:, 2:5], matrix[:, 5], noise)
    between_factor = gtsam.BetweenFactorPose2(*keys, gtsam.Pose2(), gtsam.noiseModel.Unit.Create(3))
    copy_count = 3
    for graph, factor in ((gtsam.GaussianFactorGraph(), linear_factor), (gtsam.NonlinearFactorGraph(), between_factor)):
        for _ in range(copy_count):
            graph.push_back(factor)
        addresses = _read_vector(graph, _ITEMS, copy_count * _SHARED_PTR_WORDS)[::_SHARED_PTR_WORDS]
        if addresses != [_get_address(factor)] * copy_count or _read_vector(factor, _ITEMS, len(keys)) != keys:
            return 0

    words = _read_words(_get_address(linear_factor), _NOISE_MODEL + 1)
    row_count, column_count = matrix.shape
    expected_members = (
        (_ROW_COUNT, row_count),
        (_COLUMN_COUNT, column_count),
        (_ROW_START, 0),
        (_ROW_END, row_count),
        (_BLOCK_START, 0),
        (_NOISE_MODEL, _get_address(noise)),
    )
    if any(words[offset] != expected for offset, expected in expected_members):
        return 0
    if _read_vector(linear_factor, _COLUMN_OFFSETS, 4) != [0, 2, 5, 6]:
        return 0
    type_info = _read_words(words[_VTABLE] - _WORD_BYTES, 1)[0]
    if ctypes.string_at(_read_words(type_info, _TYPE_NAME + 1)[_TYPE_NAME]) != b"N5gtsam14JacobianFactorE":
        return 0
    return type_info if ctypes.string_at(words[_ENTRIES], matrix.nbytes) == matrix.tobytes("F") else 0


@cache
def _find_custom_factor_vtable() -> int:
    factor = gtsam.CustomFactor()
    return _read_words(_get_address(factor), 1)[_VTABLE]


def _read_words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def _get_address(wrapper: object) -> int:
    """Return the address of the wrapped C++ object, which pybind11 stores right after the Python object header."""
    return _read_words(id(wrapper) + object.__basicsize__, 1)[0]


def _read_vector(wrapper: object, offset: int, word_count: int) -> list[int]:
    """Return the contents of the std::vector member at `offset`, or nothing unless it has `word_count` words."""
    begin, end = _read_words(_get_address(wrapper) + _WORD_BYTES * offset, 2)
    return _read_words(begin, word_count) if end - begin == _WORD_BYTES * word_count else []


@subroutine
def _count_item_words(address: int) -> int:
    """Return the number of words in an object's `_ITEMS`, or 0 for a null address."""
    return (as_int_pointer(address)[_ITEMS + 1] - as_int_pointer(address)[_ITEMS]) // _WORD_BYTES if address else 0


# The next three kernels read a user's graph. They hold the GIL, so that no other thread modifies it meanwhile.


@gil_kernel
def _copy_keys(graph: int) -> tuple[IntArray, KeyArray]:
    factors = as_int_pointer(as_int_pointer(graph)[_ITEMS])
    factor_count = _count_item_words(graph) // _SHARED_PTR_WORDS
    offsets = np.zeros(factor_count + 1, np.int64)
    for slot in range(factor_count):
        offsets[slot + 1] = offsets[slot] + _count_item_words(factors[_SHARED_PTR_WORDS * slot])
    keys = np.empty(offsets[factor_count], np.uint64)
    for slot in range(factor_count):
        for index in range(offsets[slot + 1] - offsets[slot]):
            factor = as_int_pointer(factors[_SHARED_PTR_WORDS * slot])
            keys[offsets[slot] + index] = as_int_pointer(factor[_ITEMS])[index]
    return offsets, keys


@gil_kernel
def _copy_addresses(graph: int) -> IntArray:
    factors = as_int_pointer(as_int_pointer(graph)[_ITEMS])
    addresses = np.empty(_count_item_words(graph) // _SHARED_PTR_WORDS, np.int64)
    for slot in range(len(addresses)):
        addresses[slot] = factors[_SHARED_PTR_WORDS * slot]
    return addresses


@gil_kernel
def _contains_class(graph: int, vtable: int) -> bool:
    factors = as_int_pointer(as_int_pointer(graph)[_ITEMS])
    is_found = False
    for slot in range(_count_item_words(graph) // _SHARED_PTR_WORDS):
        address = factors[_SHARED_PTR_WORDS * slot]
        is_found |= address != 0 and as_int_pointer(address)[_VTABLE] == vtable
    return is_found


@kernel
def _fill_views(graph: int, jacobian_type_info: int, views: IntMatrix) -> None:
    factors = as_int_pointer(as_int_pointer(graph)[_ITEMS])
    single_base_vtable = as_int_pointer(jacobian_type_info)[_VTABLE]  # of the type_info of any class with one base
    for slot in range(len(views)):
        if not factors[_SHARED_PTR_WORDS * slot]:
            continue
        factor = as_int_pointer(factors[_SHARED_PTR_WORDS * slot])
        type_info = as_int_pointer(factor[_VTABLE] - _WORD_BYTES)[0]
        while type_info != jacobian_type_info and as_int_pointer(type_info)[_VTABLE] == single_base_vtable:
            type_info = as_int_pointer(type_info)[_SINGLE_BASE]
        if type_info != jacobian_type_info or factor[_NOISE_MODEL]:
            continue
        if factor[_ROW_START] == 0 and factor[_BLOCK_START] == 0 and factor[_ROW_END] == factor[_ROW_COUNT]:
            views[slot, _VIEW_ENTRIES] = factor[_ENTRIES]
            views[slot, _VIEW_ROW_COUNT] = factor[_ROW_COUNT]
            views[slot, _VIEW_COLUMN_OFFSETS] = factor[_COLUMN_OFFSETS]


@kernel
def count_view_entries(
    views: IntMatrix, dims: IntArray, block_offsets: IntArray, variable_indices: IntArray
) -> tuple[int, int]:
    """Return the number of entries of all A, and a factor with a block whose width is not in `dims`, or -1."""
    entry_count = 0
    for factor in range(len(views)):
        column_offsets = as_int_pointer(views[factor, _VIEW_COLUMN_OFFSETS])
        for block in range(block_offsets[factor + 1] - block_offsets[factor]):
            dim = dims[variable_indices[block_offsets[factor] + block]]
            if column_offsets[block + 1] - column_offsets[block] != dim:
                return entry_count, factor
            entry_count += views[factor, _VIEW_ROW_COUNT] * dim
    return entry_count, -1


@kernel
def copy_nonzero_blocks(
    views: IntMatrix, block_offsets: IntArray, variable_indices: IntArray, max_norm: float, output: BlockJacobian
) -> int:
    """Copy the nonzero blocks of all views to `output`, whose arrays are large enough for all blocks.

    Returns:
        A factor for which the sum of the absolute entries of [A b] is NaN or at least `max_norm`, or -1.
    """
    dims, row_counts, output_offsets, output_variables, entry_offsets, entries, _ = output
    source_columns = np.empty(len(variable_indices), np.int64)
    block_count = 0
    for factor in range(len(views)):
        matrix = as_float_pointer(views[factor, _VIEW_ENTRIES])
        row_count = views[factor, _VIEW_ROW_COUNT]
        column = 0
        width = 0
        factor_norm = 0.0
        for block in range(block_offsets[factor], block_offsets[factor + 1]):
            dim = dims[variable_indices[block]]
            source = get_pointer(matrix, column * row_count)
            block_norm = 0.0
            for index in range(dim * row_count):
                block_norm += abs(source[index])
            if block_norm != 0:
                output_variables[block_count] = variable_indices[block]
                source_columns[block_count] = column
                block_count += 1
                width += dim
            column += dim
            factor_norm += block_norm
        for i in range(row_count):
            factor_norm += abs(matrix[column * row_count + i])
        if not factor_norm < max_norm:
            return factor
        row_counts[factor] = row_count if width else 0
        output_offsets[factor + 1] = block_count
        entry_offsets[factor + 1] = entry_offsets[factor] + row_count * width
        target = get_pointer(entries, entry_offsets[factor])
        for block in range(output_offsets[factor], block_count):
            dim = dims[output_variables[block]]
            source = get_pointer(matrix, source_columns[block] * row_count)
            for i in range(row_count):
                for j in range(dim):
                    target[i * width + j] = source[j * row_count + i]
            target = get_pointer(target, dim)
    return -1
