"""Nested dissection by GTSAM's METIS, for graphs such as 3-D grids on which minimum fill does badly."""

from itertools import pairwise

import gtsam
import numpy as np

from cbsp_ros.linalg.arrays import IntArray, as_int_array
from cbsp_ros.linalg.tree import BlockPattern, EliminationTree, analyze_pattern

_MIN_COST_PER_PAIR = 100_000  # multiply-adds for each pair of blocks of a factor; METIS takes about a sixth of that


def analyze_with_dissection(pattern: BlockPattern, tree: EliminationTree | None = None) -> EliminationTree:
    """Return the minimum-fill `tree` of `pattern`, unless it is expensive and nested dissection gives a cheaper one."""
    tree = tree or analyze_pattern(pattern)
    cost = tree.total_cost
    if cost < _MIN_COST_PER_PAIR * len(pattern.variable_indices):
        return tree
    arities = np.diff(pattern.block_offsets)
    if arities.max(initial=0) < 2 or cost < _MIN_COST_PER_PAIR * (arities @ arities):
        return tree
    return min(tree, analyze_pattern(pattern, _compute_metis_order(pattern)), key=lambda option: option.total_cost)


def _compute_metis_order(pattern: BlockPattern) -> IntArray:
    """Return a permutation of the variables. Those without a neighbour, which METIS cannot take, come first."""
    graph = gtsam.SymbolicFactorGraph()
    variables = pattern.variable_indices.tolist()
    for start, end in pairwise(pattern.block_offsets.tolist()):
        if end - start > 1:
            graph.push_back(gtsam.SymbolicFactor.FromKeys(variables[start:end]))
    ordering = gtsam.Ordering.MetisSymbolicFactorGraph(graph)
    order = as_int_array([ordering.at(index) for index in range(ordering.size())])
    return np.concatenate([np.setdiff1d(np.arange(len(pattern.dims)), order), order])
