"""Linearisation of many `Action`s into one `ActionBatch`."""

from collections.abc import Sequence
from itertools import chain

import gtsam
import numpy as np

from cbsp_ros import limits
from cbsp_ros.belief.belief import find_newest_pose, get_pose_keys
from cbsp_ros.belief.keys import KeyArray, KeyIndex, as_key_array
from cbsp_ros.belief.linearization import (
    NonFiniteFactor,
    SparsityPattern,
    VariableLayout,
    extract_jacobian,
    has_bounded_entries,
    linearize_graph,
)
from cbsp_ros.errors import CbspError, InvalidAction, InvalidInput, UnknownKey, format_key
from cbsp_ros.linalg.arrays import IntArray, as_int_array, compute_offsets
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.scoring.action import Action, build_factor_graph
from cbsp_ros.scoring.batch import ActionBatch
from cbsp_ros.scoring.replacement import subtract_replaced_factors

# The groups of actions that are linearised together. The first two equal `_has_new_values(action)`.
_WITHOUT_NEW_VALUES = 0
_WITH_NEW_VALUES = 1
_LINEAR = 2

_SAMPLE_SIZE = 16


def linearize_actions(
    actions: Sequence[Action], keys: KeyArray, dims: IntArray, values: gtsam.Values | None, mark_final: bool
) -> ActionBatch:
    """Linearise `actions` for a belief.

    Args:
        actions: The candidates.
        keys: The belief's keys, of shape (variable_count,).
        dims: Their tangent dimensions.
        values: The linearisation point; None for a belief made from a matrix.
        mark_final: Whether to fill in `is_final`, which only the objective `final_pose` needs.

    Returns:
        A batch with zero costs and no paths. An action that cannot be linearised has an error and no factors.
    """
    limits.check_limit("actions", len(actions), limits.MAX_CANDIDATES)
    try:
        group_ids = as_int_array([_has_new_values(action) if action.blocks is None else _LINEAR for action in actions])
    except AttributeError:
        wrong_type = next((type(action) for action in actions if not isinstance(action, Action)), Action)
        raise InvalidInput(f"every action must be a cbsp_ros.Action, got {wrong_type.__name__}") from None
    groups = [np.flatnonzero(group_ids == group_id) for group_id in (_WITHOUT_NEW_VALUES, _WITH_NEW_VALUES, _LINEAR)]
    groups = [group for group in groups if group.size]
    linearizer = _ActionLinearizer(keys, dims, values, mark_final)
    batches = [linearizer.linearize_or_bisect([actions[index] for index in group.tolist()]) for group in groups]
    batch = ActionBatch.concatenate(batches or [ActionBatch.create_empty(dims)])
    return batch.take_actions(np.argsort(np.concatenate(groups))) if len(groups) > 1 else batch


def estimate_reduced_factor_count(actions: Sequence[Action]) -> float:
    """Estimate from a sample how many factors remain after the new variables of all `actions` are eliminated."""
    sample = [action for action in actions[:: len(actions) // _SAMPLE_SIZE + 1] if isinstance(action, Action)]
    factor_counts = [max(action.factors.size() - len(_get_new_dims(action)), 1) for action in sample]
    return sum(factor_counts) * len(actions) / max(len(sample), 1)


class _ActionLinearizer:
    """Linearises lists of actions that all belong to one group."""

    def __init__(self, keys: KeyArray, dims: IntArray, values: gtsam.Values | None, mark_final: bool) -> None:
        self._keys = keys
        self._dims = dims
        self._values = values
        self._mark_final = mark_final
        self._key_index = KeyIndex(keys)
        self._extended_values: gtsam.Values | None = None

    def linearize_or_bisect(self, actions: list[Action]) -> ActionBatch:
        """Linearise all `actions` at once; after an error, bisect until the invalid actions are isolated."""
        try:
            return self._linearize_group(actions)
        except CbspError as error:
            if len(actions) > 1:
                middle = len(actions) // 2
                halves = [self.linearize_or_bisect(actions[:middle]), self.linearize_or_bisect(actions[middle:])]
                return ActionBatch.concatenate(halves)
            action_id = actions[0].id
            action_error: CbspError = InvalidAction(action_id, str(error))
            if isinstance(error, UnknownKey):
                action_error = UnknownKey(error.key, f"the estimate or new in action {action_id!r}")
            return ActionBatch.create_empty(self._dims, [action_id], {0: action_error})

    def _linearize_group(self, actions: list[Action]) -> ActionBatch:
        action_count = len(actions)
        is_linear = actions[0].blocks is not None
        may_add_variables = is_linear or _has_new_values(actions[0])
        dims_by_action = [_get_new_dims(action) for action in actions] if may_add_variables else []
        new_variable_offsets = compute_offsets([len(dims) for dims in dims_by_action] or [0] * action_count)
        new_keys = as_key_array(chain.from_iterable(dims_by_action))
        new_dims = np.fromiter(chain.from_iterable(dims.values() for dims in dims_by_action), np.int64, len(new_keys))
        existing_keys = new_keys[self._key_index.find_indices(new_keys) >= 0]
        if existing_keys.size:
            raise InvalidInput(f"its new variable {format_key(existing_keys[0])} is already in the estimate")
        unique_keys, first_indices, unique_indices = np.unique(new_keys, return_index=True, return_inverse=True)
        if (new_dims != new_dims[first_indices][unique_indices]).any():
            raise InvalidInput("one new key is used for variables of different dimensions")

        all_keys = np.concatenate([self._keys, unique_keys])
        all_dims = np.concatenate([self._dims, new_dims[first_indices]])
        if is_linear:
            jacobian = _stack_linear_actions(actions, all_keys, all_dims)
            factor_counts = np.ones(action_count, np.int64)
        else:
            jacobian = self._linearize_factors(actions, all_keys, all_dims, may_add_variables)
            factor_counts = as_int_array([action.factors.size() for action in actions])
        factor_offsets = compute_offsets(factor_counts)
        variable_indices = self._separate_new_variables(
            jacobian, factor_offsets, new_variable_offsets, unique_keys, unique_indices
        )

        is_final = np.zeros(len(new_keys), bool)
        if self._mark_final:
            for action, dims, offset in zip(actions, dims_by_action or [{}] * action_count, new_variable_offsets):
                is_final[[offset + list(dims).index(key) for key in _get_final_keys(action, dims)]] = True
        return ActionBatch(
            [action.id for action in actions],
            jacobian._replace(dims=np.concatenate([self._dims, new_dims]), variable_indices=variable_indices),
            factor_offsets=factor_offsets,
            new_variable_offsets=new_variable_offsets,
            is_final=is_final,
            costs=np.zeros(action_count),
            waypoints=np.zeros((0, 7)),
            waypoint_offsets=np.zeros(action_count + 1, np.int64),
            new_keys=new_keys,
        )

    def _separate_new_variables(
        self,
        jacobian: BlockJacobian,
        factor_offsets: IntArray,
        new_variable_offsets: IntArray,
        unique_keys: KeyArray,
        unique_indices: IntArray,
    ) -> IntArray:
        """Return the variable indices of `jacobian`, renumbered so that actions do not share new variables.

        In `jacobian`, the new variables are the `unique_keys`. `unique_indices` maps each action's own to those.
        """
        existing_count = len(self._keys)
        action_indices = np.arange(len(factor_offsets) - 1)
        variable_indices = jacobian.variable_indices.copy()
        new_blocks = np.flatnonzero(variable_indices >= existing_count)
        block_actions = np.repeat(action_indices, np.diff(jacobian.block_offsets[factor_offsets]))[new_blocks]
        block_unique_indices = variable_indices[new_blocks] - existing_count

        # Encode each pair of an action and a unique key as one integer, to look it up in a hash table.
        declared_pairs = np.repeat(action_indices, np.diff(new_variable_offsets)) * len(unique_keys) + unique_indices
        used_pairs = block_actions * len(unique_keys) + block_unique_indices
        new_indices = KeyIndex(declared_pairs.astype(np.uint64)).find_indices(used_pairs.astype(np.uint64))
        if new_indices.size and new_indices.min() < 0:
            raise UnknownKey(int(unique_keys[block_unique_indices[new_indices.argmin()]]))
        variable_indices[new_blocks] = existing_count + new_indices
        return variable_indices

    def _linearize_factors(
        self, actions: list[Action], keys: KeyArray, dims: IntArray, has_new_values: bool
    ) -> BlockJacobian:
        """Return the whitened Jacobian over `keys` of all factors of `actions`, in order."""
        if self._values is None:
            raise InvalidInput("a belief made from a matrix has no values to linearise at: use Action.from_jacobians")
        if has_new_values:
            linear_graph = gtsam.GaussianFactorGraph()
            for action in actions:
                linear_graph.push_back(graph=linearize_graph(action.factors, self._extend_values(action.new_values)))
        else:
            graph = gtsam.NonlinearFactorGraph()
            for action in actions:
                graph.push_back(action.factors)
            linear_graph = linearize_graph(graph, self._values)
        layout = VariableLayout(KeyIndex(keys) if has_new_values else self._key_index, dims)
        jacobian = extract_jacobian(linear_graph, SparsityPattern.from_graph(linear_graph, layout))
        replaced_factors = [factor for action in actions for factor in action.replaces]
        if not replaced_factors:
            return jacobian
        replaced_graph = linearize_graph(build_factor_graph("", replaced_factors), self._values)
        replaced_jacobian = extract_jacobian(replaced_graph, SparsityPattern.from_graph(replaced_graph, layout))
        return subtract_replaced_factors(actions, jacobian, replaced_jacobian)

    def _extend_values(self, new_values: gtsam.Values) -> gtsam.Values:
        """Return a reused copy of the values that contains `new_values`, and possibly earlier actions' too."""
        if self._extended_values is None:
            self._extended_values = gtsam.Values(self._values)
        try:
            self._extended_values.insert_or_assign(new_values)
        except RuntimeError:  # an earlier action used one of the keys for another type
            for key in filter(self._extended_values.exists, new_values.keys()):
                self._extended_values.erase(key)
            self._extended_values.insert(new_values)
        return self._extended_values


def _has_new_values(action: Action) -> bool:
    return action.new_values is not None and not action.new_values.empty()


def _get_new_dims(action: Action) -> dict[int, int]:
    """Return the tangent dimension of each new variable, by key."""
    if action.blocks is None:
        return {} if action.new_values is None else action.new_values.dims()
    return {key: action.blocks[key].shape[1] if key in action.blocks else 1 for key in action.new_keys}


def _get_final_keys(action: Action, new_dims: dict[int, int]) -> list[int]:
    if action.final is None:
        if not _has_new_values(action):
            return list(new_dims)[-1:]
        pose_keys = get_pose_keys(action.new_values)
        return pose_keys and [pose_keys[find_newest_pose(as_key_array(pose_keys), np.arange(len(pose_keys)))]]
    for key in action.final:
        if key not in new_dims:
            raise InvalidInput(f"its final variable {format_key(key)} is not one of its new variables")
    return action.final


def _stack_linear_actions(actions: list[Action], keys: KeyArray, dims: IntArray) -> BlockJacobian:
    """Return a Jacobian over `keys` with one factor for each linear action."""
    blocks_by_action = [action.blocks or {} for action in actions]
    variable_indices = KeyIndex(keys).get_indices(chain.from_iterable(blocks_by_action))
    shapes = as_int_array([block.shape for blocks in blocks_by_action for block in blocks.values()])
    mismatches = np.flatnonzero(shapes[:, 1] != dims[variable_indices])
    if mismatches.size:
        index = variable_indices[mismatches[0]]
        raise InvalidInput(
            f"its block for {format_key(keys[index])} has {shapes[mismatches[0], 1]} columns, "
            f"but that variable has the dimension {dims[index]}"
        )
    entries = np.concatenate([np.concatenate(list(blocks.values()), axis=1).ravel() for blocks in blocks_by_action])
    if not has_bounded_entries(entries):
        raise NonFiniteFactor(list(blocks_by_action[0]))  # reported only once bisection has isolated the action
    arities = as_int_array([len(blocks) for blocks in blocks_by_action])
    row_counts = shapes[compute_offsets(arities)[:-1], 0]
    return BlockJacobian.from_arrays(dims, row_counts, arities, variable_indices, entries)
