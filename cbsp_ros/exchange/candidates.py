"""Candidate actions in relation to an estimate: their linearisation and their geometry."""

from collections.abc import Sequence
from dataclasses import replace

import gtsam
import numpy as np

from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import extract_paths
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.linalg.arrays import FloatArray, as_int_array, compute_offsets
from cbsp_ros.scoring.action import Action
from cbsp_ros.scoring.batch import ActionBatch
from cbsp_ros.scoring.linearization import linearize_actions


def linearize_candidates(
    estimate: Estimate, values: gtsam.Values, actions: Sequence[Action], costs: FloatArray | None = None
) -> ActionBatch:
    """Linearise GTSAM `actions` for `estimate`. An action's new poses, by ascending key, are its path.

    Args:
        estimate: The prior.
        values: The values at which `estimate` was linearised.
        actions: The candidates. One that cannot be linearised gets an error in the batch.
        costs: Nats, of shape (action_count,); zero by default.
    """
    batch = linearize_actions(actions, estimate.keys, estimate.jacobian.dims, values, mark_final=True)
    augmenting_indices = np.flatnonzero(np.diff(batch.new_variable_offsets)).tolist()
    action_indices = [index for index in augmenting_indices if actions[index].new_values is not None]
    waypoints, path_indices = extract_paths([actions[index].new_values for index in action_indices])
    waypoint_counts = np.bincount(as_int_array(action_indices)[path_indices], minlength=len(actions))
    return replace(
        batch,
        costs=batch.costs if costs is None else costs,
        waypoints=waypoints,
        waypoint_offsets=compute_offsets(waypoint_counts),
    )


def find_closure_endpoints(estimate: Estimate, batch: ActionBatch, action_index: int) -> FloatArray:
    """Return the positions of both variables of each of an action's binary factors, except its odometry.

    Returns:
        Metres in the estimate's frame, of shape (closure_count, 2, 3), the older variable first. A factor on a
        variable without a known position is left out.
    """
    jacobian = batch.jacobian
    existing_count = batch.existing_variable_count
    first_new, end_new = batch.new_variable_offsets[action_index : action_index + 2]
    factors = np.arange(batch.factor_offsets[action_index], batch.factor_offsets[action_index + 1])
    binary_factors = factors[jacobian.arities[factors] == 2]
    pairs = np.sort(jacobian.variable_indices[jacobian.block_offsets[binary_factors, None] + np.arange(2)])
    pairs = np.where(pairs < existing_count, pairs, pairs - first_new)  # now existing_count is the first waypoint

    predecessors = np.where(pairs[:, 1] == existing_count, estimate.current_index, pairs[:, 1] - 1)
    is_odometry = (pairs[:, 1] >= existing_count) & (pairs[:, 0] == predecessors)
    path = batch.path(action_index)
    adds_only_poses = len(path) == end_new - first_new
    kinds = estimate.kinds[np.minimum(pairs, existing_count - 1)]
    has_position = np.where(pairs < existing_count, kinds != VariableKind.OTHER, adds_only_poses)
    pairs = pairs[has_position.all(axis=1) & ~is_odometry]

    endpoints = estimate.values[np.minimum(pairs, existing_count - 1), :3]
    is_new = pairs >= existing_count
    endpoints[is_new] = path[pairs[is_new] - existing_count, :3]
    return endpoints
