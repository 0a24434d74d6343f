"""Linearise GTSAM factors and convert them to a `BlockJacobian`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import gtsam
import numpy as np

from cbsp_ros import limits
from cbsp_ros.belief import gtsam_memory
from cbsp_ros.belief.keys import KeyArray, KeyIndex
from cbsp_ros.errors import InvalidInput, UnknownKey, format_key
from cbsp_ros.linalg.arrays import FloatArray, IntArray, as_int_array, compute_offsets
from cbsp_ros.linalg.block_jacobian import BlockJacobian, find_factors_with_repeated_variables
from cbsp_ros.linalg.memory import allocate_work_array
from cbsp_ros.linalg.threads import Task

MAX_ENTRY = 1e60
"""The bound on the magnitude of a whitened Jacobian entry. Products of a few such entries do not overflow."""

_MIN_FACTORS_FOR_OVERLAP = 500
_MIN_FACTORS_FOR_POOL_THREAD = 2000
# Relative to the largest eigenvalue of a factor's information matrix, after scaling it to a unit diagonal.
_INDEFINITE_TOLERANCE = 1e-6
_RANK_TOLERANCE = 1e-14  # for each row
# A Schur complement that is exactly zero, such as that of a smart factor with one observation, is left with the
# rounding error of its terms. They are not available, so indefinite information below this bound (σ = 100) is ignored.
_MAX_CANCELLED_INFORMATION = 1e-4


class NonFiniteFactor(InvalidInput):
    """The factor on `keys` has an entry that is NaN, infinite or beyond `MAX_ENTRY`."""

    def __init__(self, keys: KeyArray | list[int]) -> None:
        super().__init__(f"{describe_factor(keys)} is not finite: check its measurement, its noise and those values")


class VariableLayout(NamedTuple):
    """The keys of some variables, and their tangent dimensions."""

    key_index: KeyIndex
    dims: IntArray

    @classmethod
    def from_values(cls, values: gtsam.Values) -> "VariableLayout":
        """Return the layout of all `values`, by ascending key."""
        limits.check_limit("variables", values.size(), limits.MAX_VARIABLES)
        dims = values.dims()
        return cls(KeyIndex(np.fromiter(dims, np.uint64, len(dims))), np.fromiter(dims.values(), np.int64, len(dims)))


class SparsityPattern(NamedTuple):
    """The variables of each factor of a graph. `keys` is by variable, and the rest is as in a `BlockJacobian`."""

    keys: KeyArray
    dims: IntArray
    block_offsets: IntArray
    variable_indices: IntArray

    @classmethod
    def from_graph(
        cls, graph: gtsam.NonlinearFactorGraph | gtsam.GaussianFactorGraph, layout: VariableLayout
    ) -> "SparsityPattern":
        """Return the pattern of `graph`, or raise `UnknownKey` for a key that is not in `layout`."""
        block_offsets, keys = gtsam_memory.read_factor_keys(graph)
        return cls(layout.key_index.keys, layout.dims, block_offsets, layout.key_index.get_indices(keys))

    def get_factor_keys(self, factor_index: int) -> KeyArray:
        """Return the keys of one factor."""
        return self.keys[self.variable_indices[self.block_offsets[factor_index] : self.block_offsets[factor_index + 1]]]

    def drop_unused_variables(self) -> "SparsityPattern":
        """Return the pattern without the variables that no factor involves."""
        is_used = np.zeros(len(self.keys), bool)
        is_used[self.variable_indices] = True
        limits.check_limit("scalar states", int(self.dims[is_used].sum()), limits.MAX_STATES)
        if is_used.all():
            return self
        variable_indices = np.cumsum(is_used)[self.variable_indices] - 1
        return SparsityPattern(self.keys[is_used], self.dims[is_used], self.block_offsets, variable_indices)


def linearize_graph(graph: gtsam.NonlinearFactorGraph, values: gtsam.Values) -> gtsam.GaussianFactorGraph:
    """Linearise `graph` at `values`, and convert GTSAM's exceptions to `UnknownKey` or `InvalidInput`."""
    try:
        return graph.linearize(values)
    except (RuntimeError, ValueError, IndexError) as error:
        missing_key = next((key for key in graph.keyVector() if not values.exists(key)), None)
        if missing_key is not None:
            raise UnknownKey(missing_key) from None
        raise InvalidInput(f"GTSAM cannot linearise a factor: {error}") from None


def start_linearization(graph: gtsam.NonlinearFactorGraph, values: gtsam.Values) -> Task[gtsam.GaussianFactorGraph]:
    """Return a task for `linearize_graph`. It starts on a pool thread unless the graph is small or may call Python."""
    task = Task(partial(linearize_graph, graph, values))
    if graph.size() > _MIN_FACTORS_FOR_OVERLAP and not gtsam_memory.may_call_python(graph):
        task.start()
    return task


def run_on_pool_thread[Result](graph: gtsam.NonlinearFactorGraph, function: Callable[[], Result]) -> Result:
    """Return `function()`, computed on a pool thread unless `graph` is small or may call Python.

    iSAM2 fragments the malloc arena of its own thread, and GTSAM allocates small objects twice as fast in another.
    """
    if graph.size() > _MIN_FACTORS_FOR_POOL_THREAD and not gtsam_memory.may_call_python(graph):
        return Task(function).start().get_result_from_pool()
    return function()


def extract_keyed_jacobian(
    linear_graph: gtsam.GaussianFactorGraph, layout: VariableLayout
) -> tuple[KeyArray, BlockJacobian]:
    """Return the keys of `layout` that `linear_graph` involves, and its whitened Jacobian over those variables."""
    pattern = SparsityPattern.from_graph(linear_graph, layout).drop_unused_variables()
    return pattern.keys, extract_jacobian(linear_graph, pattern)


def extract_jacobian(
    linear_graph: gtsam.GaussianFactorGraph, pattern: SparsityPattern, views: IntArray | None = None
) -> BlockJacobian:
    """Return the whitened Jacobian, with one factor for each slot of the graph and without its zero blocks.

    Args:
        linear_graph: The linearised factors.
        pattern: The variables of each factor.
        views: The result of `read_factor_views`, if the caller has added other factors of `pattern` in empty slots.

    Raises:
        NonFiniteFactor: A factor is not finite.
        InvalidInput: A block's width is not its variable's dimension, or a factor's information is indefinite.
    """
    _, dims, block_offsets, variable_indices = pattern
    if views is None:
        views = gtsam_memory.read_factor_views(linear_graph)
    needs_conversion = gtsam_memory.is_missing_view(views)
    needs_conversion[find_factors_with_repeated_variables(len(dims), block_offsets, variable_indices)] = True
    hard_rows_by_slot = {}
    converted_arrays = []  # keeps alive what the views point at
    for slot in np.flatnonzero(needs_conversion & (block_offsets[1:] > block_offsets[:-1])).tolist():
        matrix, column_offsets, hard_rows_by_slot[slot] = _convert_factor(linear_graph.at(slot))
        gtsam_memory.set_factor_views(views, np.array([slot]), matrix.T[None], column_offsets)
        converted_arrays.append((matrix, column_offsets))

    entry_count, mismatched_factor = gtsam_memory.count_view_entries(views, dims, block_offsets, variable_indices)
    if mismatched_factor >= 0:
        description = describe_factor(pattern.get_factor_keys(mismatched_factor))
        raise InvalidInput(f"{description} has a Jacobian whose columns do not match the dimension of its variable")
    jacobian = BlockJacobian(
        dims=dims,
        row_counts=np.zeros(len(views), np.int64),
        block_offsets=np.zeros_like(block_offsets),
        variable_indices=np.empty_like(variable_indices),
        entry_offsets=np.zeros_like(block_offsets),
        entries=allocate_work_array(entry_count),
        hard_rows=as_int_array(()),
    )
    non_finite_factor = gtsam_memory.copy_nonzero_blocks(views, block_offsets, variable_indices, MAX_ENTRY, jacobian)
    if non_finite_factor >= 0:
        raise NonFiniteFactor(pattern.get_factor_keys(non_finite_factor))

    hard_rows = [jacobian.hard_rows]
    if hard_rows_by_slot:
        row_offsets = compute_offsets(jacobian.row_counts)
        hard_rows += [row_offsets[slot] + rows for slot, rows in hard_rows_by_slot.items() if jacobian.row_counts[slot]]
    return jacobian._replace(
        variable_indices=jacobian.variable_indices[: jacobian.block_offsets[-1]],
        entries=jacobian.entries[: jacobian.entry_offsets[-1]],
        hard_rows=np.concatenate(hard_rows),
    )


def has_bounded_entries(entries: FloatArray) -> bool:
    """Return whether all entries are below `MAX_ENTRY` in magnitude, and so none is NaN."""
    return bool(entries.min(initial=0) > -MAX_ENTRY and entries.max(initial=0) < MAX_ENTRY)


def describe_factor(keys: KeyArray | list[int]) -> str:
    """Return the phrase by which an error message names the factor on `keys`."""
    return f"the factor on {', '.join(map(format_key, keys))}"


def _convert_factor(factor: gtsam.GaussianFactor) -> tuple[FloatArray, IntArray, IntArray]:
    """Return any factor's whitened [A b] in column-major order, the column offsets of its blocks, and its hard rows."""
    matrix = None
    hard_rows = as_int_array(())
    if not isinstance(factor, gtsam.HessianFactor):
        with suppress(RuntimeError, ValueError):  # raised for a Hessian-like factor that GTSAM cannot factorise
            jacobian_factor = gtsam.JacobianFactor(factor)
            matrix = jacobian_factor.augmentedJacobian()
            if jacobian_factor.isConstrained():
                hard_rows = np.flatnonzero(jacobian_factor.get_model().sigmas() == 0)
    if matrix is None:
        matrix = np.pad(_compute_information_root(factor), ((0, 0), (0, 1)))
    matrix = np.asfortranarray(matrix)

    # The gradient is the only way in which the Python API exposes the width of each block.
    keys = factor.keys()
    single_factor_graph = gtsam.GaussianFactorGraph()
    single_factor_graph.push_back(factor)
    offsets = as_int_array([0, *accumulate(map(single_factor_graph.gradientAtZero().dim, keys))])
    for block, key in enumerate(keys):
        first_block = keys.index(key)
        if first_block < block:  # a repeated variable gets the sum of its blocks
            matrix[:, offsets[first_block] : offsets[first_block + 1]] += matrix[:, offsets[block] : offsets[block + 1]]
            matrix[:, offsets[block] : offsets[block + 1]] = 0
    return matrix, offsets, hard_rows


def _compute_information_root(factor: gtsam.GaussianFactor) -> FloatArray:
    """Return A with AᵀA equal to the factor's information. GTSAM's own Cholesky would drop its small eigenvalues."""
    if not has_bounded_entries(np.sqrt(np.abs(factor.augmentedInformation()))):
        raise NonFiniteFactor(factor.keys())
    information = factor.information()
    diagonal = information.diagonal()
    max_entry = np.abs(information).max(initial=0)
    # Scaling to a unit diagonal preserves weak directions, but amplifies a column that is only rounding error.
    for squared_scales in (np.where(diagonal > 0, diagonal, max_entry or 1), np.full(len(diagonal), max_entry)):
        scales = np.sqrt(squared_scales)
        eigenvalues, eigenvectors = np.linalg.eigh(information / np.outer(scales, scales))
        if eigenvalues.min(initial=0) >= -_INDEFINITE_TOLERANCE * eigenvalues.max(initial=1):
            is_significant = eigenvalues > _RANK_TOLERANCE * len(eigenvalues) * eigenvalues.max(initial=0)
            return np.sqrt(eigenvalues[is_significant, None]) * eigenvectors.T[is_significant] * scales
    if max_entry > _MAX_CANCELLED_INFORMATION:
        raise InvalidInput(f"{describe_factor(factor.keys())} has indefinite information")
    return information[:0]
