"""Exchange selected actions between planners that share one graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import null_space

from cbsp_ros import limits
from cbsp_ros.belief.keys import KeyArray
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import check_poses
from cbsp_ros.exchange.messages import MessageFields, decode_poses, encode_pose
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.planning.decision import Decision
from cbsp_ros.scoring.batch import ActionBatch
from cbsp_ros.scoring.ranking import reduce_batch


@dataclass(frozen=True, eq=False)
class SharedAction:
    """A selected action in a form that applies to any revision of the graph, and needs no sensor model.

    Attributes:
        id: The action's id.
        path: (k, 7) poses as x y z qx qy qz qw in the estimate's frame.
        keys: The existing variables that it measures, of shape (variable_count,).
        dims: Their tangent dimensions.
        jacobian: Its whitened rows on them, with its new variables eliminated, of shape (row_count, sum(dims)).
    """

    id: str
    path: FloatArray
    keys: KeyArray
    dims: IntArray
    jacobian: FloatArray

    @classmethod
    def from_decision(cls, decision: Decision) -> Self | None:
        """Return the first selected action, as if all its measurements succeed; None if it does nothing."""
        if not (decision.chosen and decision.candidates and decision.estimate):
            return None
        action = decision.candidates.take_actions(np.array(decision.chosen[:1]))
        rows = reduce_batch(decision.estimate.belief, action)[0].rows
        indices = rows.variable_indices
        if not (len(indices) or len(action.waypoints)):
            return None
        keys = decision.estimate.keys[indices]
        return cls(decision.action_id, action.waypoints, keys, rows.dims[indices], rows.get_factor_matrix(0))

    @classmethod
    def from_message(cls, message: Any) -> Self | None:
        """Convert a `TeamAction`; None if it has no action.

        Raises:
            CbspError: Its arrays are inconsistent, not finite or too large.
        """
        if not message.action_id:
            return None
        keys = np.array(message.keys, np.uint64)
        dims = np.array(message.dims, np.int64)
        entries = np.array(message.jacobian, float)
        column_count = int(dims.sum())
        row_count = len(entries) // max(column_count, 1)
        if len(np.unique(keys)) != len(keys) or len(keys) != len(dims) or row_count * column_count != len(entries):
            raise InvalidInput(
                f"keys must be distinct, with one of dims each, and jacobian must have sum(dims) columns; got "
                f"{len(keys)} keys, {len(dims)} dims with the sum {column_count}, and {len(entries)} entries"
            )
        limits.check_limit("rows", row_count, limits.MAX_ACTION_ROWS)
        limits.check_limit("columns", column_count, limits.MAX_ACTION_COLUMNS)
        if not np.isfinite(entries).all():
            raise InvalidInput("jacobian must be finite")
        path = decode_poses(message.path)
        check_poses(path, "path[{}]".format)
        return cls(message.action_id, path, keys, dims, entries.reshape(row_count, column_count))

    def encode_fields(self) -> MessageFields:
        """Return the fields of a `TeamAction` that describe the action."""
        path = [encode_pose(pose) for pose in self.path]
        return {"action_id": self.id, "path": path, "keys": self.keys, "dims": self.dims, "jacobian": self.jacobian}


def assume_shared_actions(estimate: Estimate, actions: Sequence[SharedAction]) -> Estimate:
    """Return `estimate` conditioned on `actions`. Variables that it lacks are marginalised out of each."""
    dims = estimate.jacobian.dims
    factors = []
    for action in actions:
        indices = estimate.key_index.find_indices(action.keys)
        is_known = (indices >= 0) & (dims[indices] == action.dims)
        is_known_column = np.repeat(is_known, action.dims)
        rows = action.jacobian[:, is_known_column]
        if rows.size and not is_known.all():
            rows = null_space(action.jacobian[:, ~is_known_column].T).T @ rows
        if rows.size:
            factors.append(
                BlockJacobian.from_arrays(dims, [len(rows)], [is_known.sum()], indices[is_known], rows.ravel())
            )
    if not factors:
        return estimate
    batch = ActionBatch.create_empty(dims, [str(index) for index in range(len(factors))])
    jacobian = BlockJacobian.concatenate(dims, factors)
    return estimate.assume_actions(replace(batch, jacobian=jacobian, factor_offsets=np.arange(len(factors) + 1)))
