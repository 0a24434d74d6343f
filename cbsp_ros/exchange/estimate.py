"""A snapshot of a SLAM estimate as plain data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gtsam
import numpy as np
from numpy.typing import NDArray

from cbsp_ros import limits
from cbsp_ros.belief.belief import Belief, find_newest_pose
from cbsp_ros.belief.keys import LANDMARK_SYMBOL, KeyArray, KeyIndex, has_symbol
from cbsp_ros.belief.linearization import (
    NonFiniteFactor,
    VariableLayout,
    extract_keyed_jacobian,
    linearize_graph,
    run_on_pool_thread,
)
from cbsp_ros.errors import InvalidInput, UnconstrainedVariable, UnknownKey, format_key
from cbsp_ros.exchange.geometry import IDENTITY_POSE, check_poses
from cbsp_ros.exchange.validation import check_length, find_non_finite_factors
from cbsp_ros.exchange.variables import VariableKind, VariableTable
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.linalg.factorization import fix_variables
from cbsp_ros.scoring.batch import ActionBatch
from cbsp_ros.scoring.ranking import reduce_batch

_DIMS_BY_KIND = np.array([0, 3, 6, 2, 3])  # OTHER may have any dimension


@dataclass(frozen=True, eq=False)
class Estimate:
    """Every variable of a factor graph, and every factor linearised at those values.

    Attributes:
        keys: Distinct GTSAM keys in any order, of shape (variable_count,).
        kinds: `VariableKind` values, of shape (variable_count,).
        values: x y z qx qy qz qw in the frame `frame_id`, of shape (variable_count, 7).
        jacobian: The whitened factors, in GTSAM's tangent coordinates. A unary factor without rows marks a gauge
            anchor: the priors of its connected component only fix an arbitrary origin.
        current_key: The key of the robot's pose.
        frame_id: The fixed frame of `values`.
        stream_id: Identifies one run of the publisher.
        revision: Increases with each estimate of a stream.
        assumed_rows: Measurements that `belief` includes although they are not in the graph; see `assume_actions`.

    Raises:
        CbspError: The arrays are inconsistent or not finite, or `current_key` is not in `keys`.
    """

    keys: KeyArray
    kinds: NDArray[np.uint8]
    values: FloatArray
    jacobian: BlockJacobian
    current_key: int
    frame_id: str = "map"
    stream_id: int = 0
    revision: int = 0
    assumed_rows: BlockJacobian | None = None

    def __post_init__(self) -> None:
        self._check_variables()
        values = self.values.reshape(len(self.keys), 7).copy()
        values[self.kinds == VariableKind.OTHER] = IDENTITY_POSE
        values[self.kinds >= VariableKind.POINT2, 3:] = IDENTITY_POSE[3:]
        check_poses(values, lambda row: f"the value of {format_key(self.keys[row])}")
        object.__setattr__(self, "values", values)
        invalid_factors = find_non_finite_factors(self.jacobian)
        if invalid_factors.size:
            raise NonFiniteFactor(self.keys[self.jacobian.take_factors(invalid_factors[:1]).variable_indices])
        if self.current_index < 0:
            raise UnknownKey(self.current_key, "the estimate, though it is the current_key")

    @classmethod
    def from_isam2(cls, isam: gtsam.ISAM2, current_key: int | None = None, **metadata: Any) -> "Estimate":
        """Linearise iSAM2's factors at its current estimate. The other arguments are those of `from_graph`."""
        return cls.from_graph(isam.getFactorsUnsafe(), isam.calculateEstimate(), current_key, **metadata)

    @classmethod
    def from_graph(
        cls, graph: gtsam.NonlinearFactorGraph, values: gtsam.Values, current_key: int | None = None, **metadata: Any
    ) -> "Estimate":
        """Linearise `graph` at `values`.

        Args:
            graph: Any GTSAM factors.
            values: The linearisation point. Values that no factor uses are left out.
            current_key: The robot's pose; by default, the pose with the highest key whose symbol is not `l`.
            **metadata: `frame_id`, `stream_id` and `revision`.
        """

        def extract_arrays() -> tuple[KeyArray, BlockJacobian, VariableTable]:
            layout = VariableLayout.from_values(values)
            keys, jacobian = extract_keyed_jacobian(linearize_graph(graph, values), layout)
            return keys, jacobian, VariableTable.from_values(values, layout)

        return cls.from_jacobian(*run_on_pool_thread(graph, extract_arrays), current_key, **metadata)

    @classmethod
    def from_jacobian(
        cls,
        keys: KeyArray,
        jacobian: BlockJacobian,
        variables: VariableTable,
        current_key: int | None = None,
        **metadata: Any,
    ) -> "Estimate":
        """Combine a `jacobian` over the ascending `keys` with a table of those `variables` or of a superset."""
        rows = slice(None) if len(keys) == len(variables.kinds) else variables.key_index.get_indices(keys)
        kinds = variables.kinds[rows]
        if current_key is None and len(keys):
            is_pose = (kinds == VariableKind.POSE2) | (kinds == VariableKind.POSE3)
            current_key = int(keys[find_newest_pose(keys, np.flatnonzero(is_pose))])
        return cls(keys, kinds, variables.values[rows], jacobian, current_key or 0, **metadata)

    @cached_property
    def key_index(self) -> KeyIndex:
        """Maps a key to its variable index."""
        return KeyIndex(self.keys)

    @cached_property
    def current_index(self) -> int:
        """The variable index of the robot's pose."""
        return int(self.key_index.find_indices(np.array([self.current_key], np.uint64))[0])

    @property
    def is_planar(self) -> bool:
        """Whether the robot moves in a plane."""
        return self.kinds[self.current_index] not in (VariableKind.POSE3, VariableKind.POINT3)

    @property
    def pose_kind(self) -> VariableKind:
        """The kind of pose in the robot's space."""
        return VariableKind.POSE2 if self.is_planar else VariableKind.POSE3

    @property
    def point_kind(self) -> VariableKind:
        """The kind of point in the robot's space."""
        return VariableKind.POINT2 if self.is_planar else VariableKind.POINT3

    @cached_property
    def component_labels(self) -> IntArray:
        """For each variable, the lowest variable index in its connected component."""
        return self.jacobian.label_components()

    @cached_property
    def robot_component_mask(self) -> BoolArray:
        """Whether each variable is in the connected component of the robot's pose."""
        return self.component_labels == self.component_labels[self.current_index]

    @cached_property
    def anchored_mask(self) -> BoolArray:
        """Whether each variable is in the robot's connected component or in another one that its priors determine."""
        if self.robot_component_mask.all():
            return self.robot_component_mask
        jacobian = self.jacobian
        labels = self.component_labels
        unary_factors = np.flatnonzero(jacobian.arities == 1)
        unary_labels = labels[jacobian.variable_indices[jacobian.block_offsets[unary_factors]]]
        gauge_labels = unary_labels[jacobian.row_counts[unary_factors] == 0]
        mask = np.isin(labels, np.setdiff1d(unary_labels, gauge_labels)) & ~self.robot_component_mask
        is_isolated = np.bincount(labels)[labels] == 1  # what its priors leave undetermined is a free direction
        while (mask & ~is_isolated).any():
            try:
                Belief.from_jacobian(self.keys, fix_variables(jacobian, ~mask)[0])
                break
            except UnconstrainedVariable as error:
                mask &= labels != labels[self.key_index.get_indices([error.key])[0]]
        is_unobserved_landmark = is_isolated & ~np.isin(labels, gauge_labels) & self._is_landmark
        return mask | is_unobserved_landmark | self.robot_component_mask

    @property
    def has_covariance(self) -> BoolArray:
        """Whether each variable is anchored and has no free direction. This computes `belief`."""
        return self.anchored_mask & ~self.belief.free_mask

    @cached_property
    def pose_indices(self) -> IntArray:
        """The variables of `pose_kind` in the robot's connected component that are not landmarks, by ascending key."""
        return self._find_variables((self.kinds == self.pose_kind) & ~self._is_landmark & self.robot_component_mask)

    @cached_property
    def landmark_indices(self) -> IntArray:
        """The anchored variables of `point_kind`, and of `pose_kind` with the symbol `l`, by ascending key."""
        return self._find_variables(self._is_landmark & self.anchored_mask)

    @cached_property
    def _is_landmark(self) -> BoolArray:
        is_tag = (self.kinds == self.pose_kind) & has_symbol(self.keys, LANDMARK_SYMBOL)
        if is_tag[self.current_index]:  # the robot's own poses use that symbol
            is_tag[:] = False
        return is_tag | (self.kinds == self.point_kind)

    @cached_property
    def belief(self) -> Belief:
        """The belief about the variables in `anchored_mask`. The others are fixed, so they need no anchor.

        Raises:
            UnconstrainedVariable: The robot's connected component has no anchor, or its pose has a free direction.
        """
        jacobian = self.jacobian
        if not self.anchored_mask.all():
            jacobian, _ = fix_variables(jacobian, ~self.anchored_mask)
        belief = Belief.from_jacobian(self.keys, jacobian, current_key=self.current_key)
        if belief.free_mask[self.current_index]:
            raise UnconstrainedVariable(self.current_key, "it is the robot's pose; add a prior or odometry to it")
        return belief.add_rows(self.assumed_rows) if self.assumed_rows else belief

    def assume_actions(self, actions: ActionBatch) -> "Estimate":
        """Return a copy whose `belief` is conditioned on `actions`, such as the paths that teammates have selected.

        A gain on the copy is the exact gain given those actions. The graph and the values stay as they are.

        Args:
            actions: Linearised for this estimate. Those that cannot be scored are ignored.

        Raises:
            CbspError: `belief` cannot be computed.
        """
        if not len(actions):
            return self
        rows = reduce_batch(self.belief, actions)[0].rows
        joins_unanchored = np.repeat(np.arange(len(actions)), rows.arities)[~self.anchored_mask[rows.variable_indices]]
        rows = rows.take_factors(np.setdiff1d(np.arange(len(actions)), joins_unanchored))
        earlier_rows = [self.assumed_rows] if self.assumed_rows else []
        estimate = replace(self, assumed_rows=BlockJacobian.concatenate(rows.dims, [*earlier_rows, rows]))
        vars(estimate)["belief"] = self.belief.add_rows(rows)
        return estimate

    def release_belief(self) -> None:
        """Free the cached `belief`, which takes most of the memory. The next access computes it again."""
        vars(self).pop("belief", None)

    def compute_edges(self) -> IntArray:
        """Return each factor's first variable index paired with each of its others, of shape (edge_count, 2)."""
        jacobian = self.jacobian
        first_indices = jacobian.variable_indices[np.repeat(jacobian.block_offsets[:-1], jacobian.arities)]
        pairs = np.column_stack([first_indices, jacobian.variable_indices])
        return pairs[pairs[:, 0] != pairs[:, 1]]

    def _find_variables(self, mask: BoolArray) -> IntArray:
        indices = np.flatnonzero(mask)
        return indices[np.argsort(self.keys[indices], kind="stable")]

    def _check_variables(self) -> None:
        variable_count = len(self.keys)
        dims = self.jacobian.dims
        limits.check_limit("variables", variable_count, limits.MAX_VARIABLES)
        if not variable_count:
            raise InvalidInput("the graph is empty")
        check_length("kinds", len(self.kinds), variable_count)
        check_length("dims", len(dims), variable_count)
        check_length("values", self.values.size, 7 * variable_count)
        if self.kinds.max() > max(VariableKind):
            raise InvalidInput(f"kinds holds {self.kinds.max()}, which is not a kind of variable")
        has_wrong_dim = (self.kinds != VariableKind.OTHER) & (_DIMS_BY_KIND[self.kinds] != dims)
        if has_wrong_dim.any():
            index = has_wrong_dim.argmax()
            raise InvalidInput(
                f"variable {format_key(self.keys[index])} is a {VariableKind(self.kinds[index]).name}, "
                f"which cannot have the dimension {dims[index]}"
            )


def mark_gauge_anchors(jacobian: BlockJacobian, variable_indices: IntArray) -> BlockJacobian:
    """Append the factors that mark the priors on `variable_indices` as arbitrary, as `Estimate` defines them."""
    counts = np.ones_like(variable_indices)
    markers = BlockJacobian.from_arrays(jacobian.dims, 0 * counts, counts, variable_indices)
    return BlockJacobian.concatenate(jacobian.dims, [jacobian, markers])
