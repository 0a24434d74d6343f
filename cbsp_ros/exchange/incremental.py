"""Repeated linearisation of one growing graph.

Most factors of a SLAM graph are relative poses with Gaussian noise. Their measurements and whiteners are cached as
arrays and linearised in one kernel. GTSAM linearises the others.
"""

from functools import cache
from typing import Any, NamedTuple

import gtsam
import numpy as np

from cbsp_ros.belief.factor_jacobians import compute_whitened_relative_pose_columns
from cbsp_ros.belief.gtsam_memory import read_factor_addresses, read_factor_views, set_factor_views
from cbsp_ros.belief.keys import KeyArray
from cbsp_ros.belief.linearization import (
    SparsityPattern,
    VariableLayout,
    extract_jacobian,
    extract_keyed_jacobian,
    linearize_graph,
)
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import PLANAR_TANGENT, SPATIAL_TANGENT, extract_poses
from cbsp_ros.exchange.variables import VariableKind, VariableTable
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, as_int_array, compute_offsets
from cbsp_ros.linalg.block_jacobian import BlockJacobian


class _FactorType(NamedTuple):
    factor_class: Any
    pose_class: Any
    axes: IntArray


_FACTOR_TYPES = {
    VariableKind.POSE2: _FactorType(gtsam.BetweenFactorPose2, gtsam.Pose2, PLANAR_TANGENT),
    VariableKind.POSE3: _FactorType(gtsam.BetweenFactorPose3, gtsam.Pose3, SPATIAL_TANGENT),
}
_GAUSSIAN_MODELS = {getattr(gtsam.noiseModel, name) for name in ("Gaussian", "Diagonal", "Isotropic", "Unit")}


class _FactorArrays(NamedTuple):
    """Cached relative-pose factors of one type."""

    slots: IntArray  # (factor_count,) indices in the graph
    measured_poses: FloatArray  # (factor_count, 7)
    whiteners: FloatArray  # (factor_count, dim, dim)

    @classmethod
    def from_factors(cls, factors_by_slot: dict[int, gtsam.NonlinearFactor]) -> "_FactorArrays":
        """Copy the factors, whose slots must ascend."""
        measurements = gtsam.Values()
        for slot, factor in factors_by_slot.items():
            measurements.insert(slot, factor.measured())
        whiteners = np.array([factor.noiseModel().R() for factor in factors_by_slot.values()])
        return cls(as_int_array(list(factors_by_slot)), extract_poses(measurements)[2], whiteners)

    def take_rows(self, mask: BoolArray) -> "_FactorArrays":
        return self if mask.all() else _FactorArrays._make(array[mask] for array in self)

    def compute_columns(self, poses: FloatArray, endpoints: IntArray, axes: IntArray) -> FloatArray:
        return compute_whitened_relative_pose_columns(poses, endpoints, self.measured_poses, self.whiteners, axes)


class IncrementalLinearizer:
    """Builds estimates of a graph that changes little between calls. Not thread-safe.

    A factor is identified by its address, which cannot be reused while this object holds a reference to the factor.
    """

    def __init__(self) -> None:
        # One entry for each slot of the last graph. Without addresses, the next call discards the cache.
        self._addresses = as_int_array(())
        self._is_examined = np.zeros(0, bool)
        self._is_stable = np.zeros(0, bool)
        # Each factor is in one of these two graphs, at its original slot.
        self._cached_graph = gtsam.NonlinearFactorGraph()
        self._uncached_graph = gtsam.NonlinearFactorGraph()
        self._cache: dict[VariableKind, _FactorArrays] = {}

    def build_estimate(
        self, graph: gtsam.NonlinearFactorGraph, values: gtsam.Values, current_key: int | None = None, **metadata: Any
    ) -> Estimate:
        """Return the result of `Estimate.from_graph` for the same arguments."""
        layout = VariableLayout.from_values(values)
        pattern = SparsityPattern.from_graph(graph, layout)
        self._synchronize_cache(graph)
        variables = VariableTable.from_values(values, layout)
        keys, jacobian = self._linearize_factors(graph, values, layout, pattern, variables)
        return Estimate.from_jacobian(keys, jacobian, variables, current_key, **metadata)

    def cache_stable_factors(self) -> None:
        """Cache the factors of the first graph, and those that two consecutive graphs had in common.

        Caching a factor costs as much as a dozen linearisations, so call this after the estimate is published.
        """
        slots = np.flatnonzero(self._is_stable & ~self._is_examined).tolist()
        new_factors = {slot: self._uncached_graph.at(slot) for slot in slots}
        addresses = self._addresses
        self._addresses = as_int_array(())  # invalidates the cache if this method is interrupted
        self._cached_graph.resize(len(addresses))
        for kind in _FACTOR_TYPES:
            factors = {slot: factor for slot, factor in new_factors.items() if _is_cacheable(factor, kind)}
            if not factors or not _matches_gtsam_jacobian(kind):
                continue
            arrays = _FactorArrays.from_factors(factors)
            if kind in self._cache:
                arrays = _FactorArrays._make(map(np.concatenate, zip(self._cache[kind], arrays)))
            self._cache[kind] = arrays
            for slot, factor in factors.items():
                self._cached_graph.replace(slot, factor)
                self._uncached_graph.remove(slot)
        self._is_examined = self._is_examined | self._is_stable
        self._addresses = addresses

    def _linearize_factors(
        self,
        graph: gtsam.NonlinearFactorGraph,
        values: gtsam.Values,
        layout: VariableLayout,
        pattern: SparsityPattern,
        variables: VariableTable,
    ) -> tuple[KeyArray, BlockJacobian]:
        endpoints_by_kind = {
            kind: pattern.variable_indices[pattern.block_offsets[arrays.slots, None] + np.arange(2)]
            for kind, arrays in self._cache.items()
        }
        has_wrong_type = any((variables.kinds[indices] != kind).any() for kind, indices in endpoints_by_kind.items())
        if not self._cache or has_wrong_type:
            return extract_keyed_jacobian(linearize_graph(graph, values), layout)

        linear_graph = linearize_graph(self._uncached_graph, values)
        views = read_factor_views(linear_graph)
        is_cached = np.zeros(graph.size(), bool)
        viewed_arrays = []  # keeps the memory behind `views` alive
        for kind, arrays in self._cache.items():
            axes = _FACTOR_TYPES[kind].axes
            columns = arrays.compute_columns(variables.values, endpoints_by_kind[kind], axes)
            column_offsets = len(axes) * np.arange(3)
            set_factor_views(views, arrays.slots, columns, column_offsets)
            viewed_arrays.append((columns, column_offsets))
            is_cached[arrays.slots] = True
        merged_pattern = _merge_patterns(is_cached, pattern, SparsityPattern.from_graph(linear_graph, layout))
        merged_pattern = merged_pattern.drop_unused_variables()
        return merged_pattern.keys, extract_jacobian(linear_graph, merged_pattern, views)

    def _synchronize_cache(self, graph: gtsam.NonlinearFactorGraph) -> None:
        """Evict the factors that `graph` no longer has at the same slot, and record its new ones."""
        addresses = read_factor_addresses(graph)
        previous_addresses = self._addresses
        slot_count = len(addresses)
        common = slice(min(slot_count, len(previous_addresses)))
        is_unchanged = np.zeros(max(slot_count, len(previous_addresses)), bool)
        is_unchanged[common] = (addresses[common] == previous_addresses[common]) & (addresses[common] >= 0)

        was_examined = self._is_examined
        previous_cache = self._cache
        self._addresses = as_int_array(())  # invalidates the cache if this method is interrupted
        self._is_examined = np.zeros(slot_count, bool)
        self._cache = {}
        if is_unchanged.sum() <= slot_count // 2:
            self._cached_graph = gtsam.NonlinearFactorGraph()
            self._uncached_graph = gtsam.NonlinearFactorGraph(graph)
        else:
            self._uncached_graph.resize(slot_count)
            self._cached_graph.resize(slot_count)
            for slot in np.flatnonzero(~is_unchanged[:slot_count]).tolist():
                self._uncached_graph.replace(slot, graph.at(slot))
                self._cached_graph.remove(slot)
            for kind, arrays in previous_cache.items():
                self._cache[kind] = arrays.take_rows(is_unchanged[arrays.slots])
            self._is_examined[common] = was_examined[common] & is_unchanged[common]
        self._is_stable = is_unchanged[:slot_count] if len(previous_addresses) else addresses > 0
        self._addresses = addresses


def _is_cacheable(factor: gtsam.NonlinearFactor | None, kind: VariableKind) -> bool:
    """Return whether `factor` is a relative pose with Gaussian noise between two distinct poses of `kind`."""
    factor_type = _FACTOR_TYPES[kind]
    if factor is None or type(factor) is not factor_type.factor_class:
        return False
    noise = factor.noiseModel()
    source, target = factor.keys()
    return type(noise) in _GAUSSIAN_MODELS and noise.dim() == len(factor_type.axes) and source != target


def _merge_patterns(use_first: BoolArray, first: SparsityPattern, second: SparsityPattern) -> SparsityPattern:
    """Take the factors in `use_first` from `first`, and all others from `second`, where those slots are empty."""
    first_arities = np.diff(first.block_offsets)
    arities = np.where(use_first, first_arities, np.diff(second.block_offsets))
    is_from_first = np.repeat(use_first, arities)
    variable_indices = np.empty(len(is_from_first), np.int64)
    variable_indices[is_from_first] = first.variable_indices[np.repeat(use_first, first_arities)]
    variable_indices[~is_from_first] = second.variable_indices
    return first._replace(block_offsets=compute_offsets(arities), variable_indices=variable_indices)


@cache
def _matches_gtsam_jacobian(kind: VariableKind) -> bool:
    """Return whether this build of GTSAM has the kernel's Jacobian; its compile options allow others."""
    factor_class, pose_class, axes = _FACTOR_TYPES[kind]
    arbitrary_twists = np.sin(np.arange(3.0 * len(axes)) ** 2).reshape(3, -1)
    source, target, measured = map(pose_class.Expmap, arbitrary_twists)
    values = gtsam.Values()
    values.insert(0, source)
    values.insert(1, target)
    factor = factor_class(0, 1, measured, gtsam.noiseModel.Unit.Create(len(axes)))
    arrays = _FactorArrays.from_factors({0: factor})
    columns = arrays.compute_columns(extract_poses(values)[2], as_int_array([[0, 1]]), axes)
    return np.allclose(columns[0, :-1].T, factor.linearize(values).jacobian()[0], rtol=0, atol=1e-9)
