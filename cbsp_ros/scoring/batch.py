"""The internal form of candidate actions: linearised, in flat arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros.belief.keys import KeyArray
from cbsp_ros.errors import CbspError, InvalidAction, InvalidInput
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, compute_offsets, concatenate_ranges
from cbsp_ros.linalg.block_jacobian import BlockJacobian


@dataclass(frozen=True, eq=False)
class ActionBatch:
    """Candidate actions, linearised for one belief, with their costs and paths.

    Attributes:
        ids: The name of each action.
        jacobian: All whitened factors. Its variables are the belief's, then each action's new ones.
        factor_offsets: Each action's range of the factors, of shape (action_count + 1,).
        new_variable_offsets: Each action's range of the new variables, of shape (action_count + 1,).
        is_final: Whether the objective `final_pose` scores each new variable, of shape (new_variable_count,).
        costs: Nats, of shape (action_count,).
        waypoints: Poses x y z qx qy qz qw in the estimate's frame, of shape (waypoint_count, 7).
        waypoint_offsets: Each action's range of `waypoints`, of shape (action_count + 1,).
        errors: Why an action cannot be scored, by its index.
        new_keys: The new variables' keys, for error messages; None if they have no keys.
    """

    ids: Sequence[str]
    jacobian: BlockJacobian
    factor_offsets: IntArray
    new_variable_offsets: IntArray
    is_final: BoolArray
    costs: FloatArray
    waypoints: FloatArray
    waypoint_offsets: IntArray
    errors: dict[int, CbspError] = field(default_factory=dict)
    new_keys: KeyArray | None = None

    @classmethod
    def create_empty(
        cls, dims: IntArray, ids: Sequence[str] = (), errors: dict[int, CbspError] | None = None
    ) -> "ActionBatch":
        """Return actions with no factors, cost or path, for a belief whose variables have the dimensions `dims`."""
        zero_offsets = np.zeros(len(ids) + 1, np.int64)
        return cls(
            ids,
            BlockJacobian.from_arrays(dims),
            factor_offsets=zero_offsets,
            new_variable_offsets=zero_offsets,
            is_final=np.zeros(0, bool),
            costs=np.zeros(len(ids)),
            waypoints=np.zeros((0, 7)),
            waypoint_offsets=zero_offsets,
            errors=errors or {},
            new_keys=np.zeros(0, np.uint64),
        )

    @classmethod
    def concatenate(cls, batches: Sequence["ActionBatch"]) -> "ActionBatch":
        """Return the actions of one or more `batches`, which must be linearised for the same belief."""
        if len(batches) == 1:
            return batches[0]
        existing_count = batches[0].existing_variable_count
        dims = [batches[0].jacobian.dims[:existing_count]]
        jacobians = []
        ids: list[str] = []
        errors: dict[int, CbspError] = {}
        new_variable_count = 0
        for batch in batches:
            indices = batch.jacobian.variable_indices
            shifted_indices = indices + new_variable_count * (indices >= existing_count)
            jacobians.append(batch.jacobian._replace(variable_indices=shifted_indices))
            dims.append(batch.jacobian.dims[existing_count:])
            errors |= {len(ids) + action_index: error for action_index, error in batch.errors.items()}
            ids += batch.ids
            new_variable_count += len(batch.is_final)
        new_keys = [batch.new_keys for batch in batches if batch.new_keys is not None]
        return cls(
            ids,
            BlockJacobian.concatenate(np.concatenate(dims), jacobians),
            factor_offsets=_concatenate_offsets(batch.factor_offsets for batch in batches),
            new_variable_offsets=_concatenate_offsets(batch.new_variable_offsets for batch in batches),
            is_final=np.concatenate([batch.is_final for batch in batches]),
            costs=np.concatenate([batch.costs for batch in batches]),
            waypoints=np.concatenate([batch.waypoints for batch in batches]),
            waypoint_offsets=_concatenate_offsets(batch.waypoint_offsets for batch in batches),
            errors=errors,
            new_keys=np.concatenate(new_keys) if len(new_keys) == len(batches) else None,
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def existing_variable_count(self) -> int:
        """Number of the belief's variables."""
        return len(self.jacobian.dims) - len(self.is_final)

    @property
    def factor_action_indices(self) -> IntArray:
        """The action of each factor."""
        return np.repeat(np.arange(len(self)), np.diff(self.factor_offsets))

    @property
    def block_action_indices(self) -> IntArray:
        """The action of each entry of `jacobian.variable_indices`."""
        return np.repeat(self.factor_action_indices, self.jacobian.arities)

    def path(self, action_index: int) -> FloatArray:
        """Return one action's waypoints in driving order, of shape (waypoint_count, 7)."""
        return self.waypoints[self.waypoint_offsets[action_index] : self.waypoint_offsets[action_index + 1]]

    def reject_actions(self, errors: dict[int, CbspError]) -> "ActionBatch":
        """Return a copy in which the actions in `errors` have no factors. An action keeps its earlier error."""
        if not errors:
            return self
        kept_factors = np.flatnonzero(~np.isin(self.factor_action_indices, list(errors)))
        return replace(
            self,
            jacobian=self.jacobian.take_factors(kept_factors),
            factor_offsets=np.searchsorted(kept_factors, self.factor_offsets),
            errors=errors | self.errors,
        )

    def take_actions(self, action_indices: IntArray) -> "ActionBatch":
        """Return the actions at the distinct `action_indices`, in that order."""
        factors, factor_offsets = _take_segments(self.factor_offsets, action_indices)
        new_variables, new_variable_offsets = _take_segments(self.new_variable_offsets, action_indices)
        waypoints, waypoint_offsets = _take_segments(self.waypoint_offsets, action_indices)

        existing_count = self.existing_variable_count
        kept_variables = np.concatenate([np.arange(existing_count), existing_count + new_variables])
        new_indices = np.zeros(len(self.jacobian.dims), np.int64)
        new_indices[kept_variables] = np.arange(len(kept_variables))
        jacobian = self.jacobian.take_factors(factors)
        index_list = action_indices.tolist()
        return ActionBatch(
            [self.ids[index] for index in index_list],
            jacobian._replace(
                dims=jacobian.dims[kept_variables], variable_indices=new_indices[jacobian.variable_indices]
            ),
            factor_offsets=factor_offsets,
            new_variable_offsets=new_variable_offsets,
            is_final=self.is_final[new_variables],
            costs=self.costs[action_indices],
            waypoints=self.waypoints[waypoints],
            waypoint_offsets=waypoint_offsets,
            errors={new: self.errors[old] for new, old in enumerate(index_list) if old in self.errors},
            new_keys=None if self.new_keys is None else self.new_keys[new_variables],
        )


def convert_costs(costs: ArrayLike | None, action_count: int) -> FloatArray:
    """Return a user's `costs` as an array of shape (action_count,), zero for None, or raise `InvalidInput`."""
    try:
        cost_array = np.zeros(action_count) if costs is None else np.asarray(costs, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(f"costs must be {action_count} numbers, one for each action: {error}") from None
    if cost_array.shape != (action_count,):
        raise InvalidInput(f"costs must have shape ({action_count},), one for each action, got {cost_array.shape}")
    return cost_array


def format_rejection(error: CbspError) -> str:
    """Return why an action was rejected, without the prefix that names the action."""
    return error.reason if isinstance(error, InvalidAction) else str(error)


def _concatenate_offsets(offset_arrays: Iterable[IntArray]) -> IntArray:
    return compute_offsets(np.concatenate([np.diff(offsets) for offsets in offset_arrays]))


def _take_segments(offsets: IntArray, segment_indices: IntArray) -> tuple[IntArray, IntArray]:
    """Return the element indices of some segments, and those segments' offsets once they are concatenated."""
    counts = np.diff(offsets)[segment_indices]
    return concatenate_ranges(offsets[segment_indices], counts), compute_offsets(counts)
