"""Linearisation of predicted measurements, all at once.

A predicted measurement has a zero residual, so its Jacobian depends only on the poses. Jacobians are computed in
three dimensions, translation first; a planar estimate keeps the rows and columns of x, y and yaw.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from cbsp_ros.belief.factor_jacobians import (
    compute_bearing_range_jacobians,
    compute_projection_jacobians,
    compute_relative_pose_jacobians,
)
from cbsp_ros.errors import CbspError, InvalidAction
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import (
    IDENTITY_POSE,
    PLANAR_TANGENT,
    SPATIAL_TANGENT,
    compose_poses,
    compute_adjoints,
    compute_rotation_matrices,
    invert_poses,
    normalize_poses,
)
from cbsp_ros.exchange.outcomes import attach_events
from cbsp_ros.exchange.validation import find_non_finite_factors
from cbsp_ros.linalg.arrays import BoolArray, FloatArray, IntArray, as_int_array
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.scoring.batch import ActionBatch


class MeasurementKind(IntEnum):
    """As in the message `Measurement`, which gives the axes of each. Kinds from `RELATIVE_POSE` on have a target."""

    POSE = 0
    POSITION = 1
    RELATIVE_POSE = 2
    RANGE = 3
    BEARING_RANGE = 4
    PROJECTION = 5


MAX_UNCERTAIN_PROBABILITY = 0.95
"""A likelier event counts as certain, with its information times its probability: at most 5% too much gain."""
# By MeasurementKind: whether its source and its target must be poses.
_REQUIRES_POSE = np.array([[True, True], [False, False], [True, True], [False, False], [True, False], [True, False]])
_COLUMN_DEFAULTS = {"mountings": IDENTITY_POSE, "events": np.array(-1), "probabilities": np.array(1.0)}


class MeasurementTable(NamedTuple):
    """Predicted measurements, one a row.

    Attributes:
        action_indices: The action that makes each measurement, of shape (measurement_count,).
        kinds: `MeasurementKind` values.
        sources: Variable indices in the estimate; waypoint i has the index variable_count + i.
        targets: As `sources`; -1 for a pose or a position.
        whiteners: Of shape (measurement_count, 3, 3) if planar, else (measurement_count, 6, 6), with Σ^(-1/2) in the
            top left corner.
        mountings: source_T_sensor, of shape (measurement_count, 7); None if every sensor is at its source.
        events: Rows of one action with the same event succeed or fail together; -1 or None if they are certain.
        probabilities: The probability of each row's event; None if all are certain.
    """

    action_indices: IntArray
    kinds: IntArray
    sources: IntArray
    targets: IntArray
    whiteners: FloatArray
    mountings: FloatArray | None = None
    events: IntArray | None = None
    probabilities: FloatArray | None = None

    @classmethod
    def from_sigmas(
        cls,
        action_indices: IntArray,
        kind: MeasurementKind,
        sources: IntArray,
        targets: IntArray,
        sigmas: FloatArray,
        is_planar: bool,
    ) -> "MeasurementTable":
        """Return measurements of one `kind` with independent axes; `sigmas` has the shape (row_count, axis_count)."""
        kinds = np.full(len(sources), kind)
        return cls(action_indices, kinds, sources, targets, build_diagonal_whiteners(sigmas, is_planar))

    @classmethod
    def concatenate(cls, tables: Sequence["MeasurementTable"]) -> "MeasurementTable":
        """Return the rows of one or more `tables`, in order. Their events stay distinct."""
        tables = [
            table._replace(events=np.where(table.events < 0, -1, table.events * len(tables) + index))
            if table.events is not None
            else table
            for index, table in enumerate(tables)
        ]
        columns = dict(zip(cls._fields, zip(*tables)))
        for name, default in _COLUMN_DEFAULTS.items():
            if all(part is None for part in columns[name]):
                del columns[name]
                continue
            columns[name] = tuple(
                np.repeat([default], len(table.kinds), axis=0) if part is None else part
                for table, part in zip(tables, columns[name])
            )
        return cls(**{name: np.concatenate(parts) for name, parts in columns.items()})

    def assign_events(self, events: IntArray, probabilities: FloatArray) -> "MeasurementTable":
        """Return a table whose rows happen only if their `events`, from 0 on, do. Both arrays have an entry a row."""
        is_certain = probabilities > MAX_UNCERTAIN_PROBABILITY
        return self._replace(
            whiteners=self.whiteners * np.sqrt(np.where(is_certain, probabilities, 1))[:, None, None],
            events=np.where(is_certain, -1, events),
            probabilities=np.where(is_certain, 1, probabilities),
        )

    def mount_cameras(self, source_T_camera: FloatArray) -> "MeasurementTable":
        """Return a table whose projections have this mounting, of shape (7,) or (measurement_count, 7)."""
        is_projection = self.kinds == MeasurementKind.PROJECTION
        if not is_projection.any():
            return self
        return self._replace(mountings=np.where(is_projection[:, None], source_T_camera, IDENTITY_POSE))

    def take_rows(self, rows: IntArray | BoolArray) -> "MeasurementTable":
        """Return the measurements that the indices or the mask `rows` select."""
        return self._replace(**{name: column[rows] for name, column in self._asdict().items() if column is not None})


def get_axis_counts(is_planar: bool) -> IntArray:
    """Return the number of axes of each `MeasurementKind`."""
    return as_int_array([3, 2, 3, 1, 2, 1] if is_planar else [6, 3, 6, 1, 3, 2])


def build_diagonal_whiteners(sigmas: FloatArray, is_planar: bool) -> FloatArray:
    """Return the `whiteners` of a `MeasurementTable` for `sigmas` of shape (measurement_count, axis_count)."""
    dim = 3 if is_planar else 6
    diagonal = np.arange(sigmas.shape[1])
    whiteners = np.zeros((len(sigmas), dim, dim))
    whiteners[:, diagonal, diagonal] = 1 / sigmas
    return whiteners


def linearize_measurements(
    estimate: Estimate,
    ids: Sequence[str],
    waypoints: FloatArray,
    waypoint_offsets: IntArray,
    table: MeasurementTable,
    costs: FloatArray | None = None,
) -> ActionBatch:
    """Return the actions that add a pose at each of their waypoints and make the measurements in `table`.

    Args:
        estimate: The prior.
        ids: The name of each action.
        waypoints: Poses in the estimate's frame, of shape (waypoint_count, 7).
        waypoint_offsets: Each action's range of `waypoints`, of shape (action_count + 1,).
        table: All measurements, odometry included, in any order.
        costs: Nats, of shape (action_count,); zero by default.

    Returns:
        A batch in which an action with an invalid measurement has an error and no factors.
    """
    table = table.take_rows(np.argsort(table.action_indices, kind="stable"))
    jacobian, has_valid_kinds, has_distinct_ends = _build_jacobian(estimate, waypoints, table)

    errors: dict[int, CbspError] = {}
    allowed_kinds = f"{estimate.pose_kind.name} or {estimate.point_kind.name}"
    for rows, reason in (
        (
            find_non_finite_factors(jacobian),
            "has both ends at the same position, a target behind its camera, or too little noise",
        ),
        (np.flatnonzero(~has_distinct_ends), "has the same variable at both ends"),
        (np.flatnonzero(~has_valid_kinds), f"does not apply to its variables, which must be {allowed_kinds}"),
    ):
        for row in rows:
            action_index = int(table.action_indices[row])
            kind_name = MeasurementKind(table.kinds[row]).name.lower()
            errors[action_index] = InvalidAction(ids[action_index], f"a {kind_name} measurement {reason}")

    waypoint_offsets = as_int_array(waypoint_offsets)
    is_final = np.zeros(len(waypoints), bool)
    is_final[waypoint_offsets[1:][np.diff(waypoint_offsets) > 0] - 1] = True
    batch = ActionBatch(
        ids,
        jacobian,
        factor_offsets=np.searchsorted(table.action_indices, np.arange(len(ids) + 1)),
        new_variable_offsets=waypoint_offsets,
        is_final=is_final,
        costs=np.zeros(len(ids)) if costs is None else np.asarray(costs, float),
        waypoints=waypoints,
        waypoint_offsets=waypoint_offsets,
    )
    if table.events is not None and table.probabilities is not None:
        event_probabilities = np.ones(table.events.max(initial=0) + 2)  # the last entry is for the event -1
        event_probabilities[table.events] = table.probabilities
        batch = attach_events(batch, table.events, event_probabilities[:-1])
    return batch.reject_actions(errors)


def _build_jacobian(
    estimate: Estimate, waypoints: FloatArray, table: MeasurementTable
) -> tuple[BlockJacobian, BoolArray, BoolArray]:
    """Return a whitened factor for each row, whether its variables have valid kinds, and whether they are distinct.

    A factor that fails either check is empty.
    """
    is_planar = estimate.is_planar
    dim = 3 if is_planar else 6
    is_binary = table.kinds >= MeasurementKind.RELATIVE_POSE
    endpoints = np.column_stack([table.sources, np.where(is_binary, table.targets, table.sources)])
    variable_kinds = np.concatenate([estimate.kinds, np.full(len(waypoints), estimate.pose_kind, np.uint8)])[endpoints]
    is_pose = variable_kinds == estimate.pose_kind
    has_valid_kinds = (is_pose | ((variable_kinds == estimate.point_kind) & ~_REQUIRES_POSE[table.kinds])).all(axis=1)
    has_distinct_ends = ~is_binary | (table.sources != table.targets)
    is_valid = has_valid_kinds & has_distinct_ends

    poses = np.concatenate([estimate.values, waypoints])[endpoints]
    with np.errstate(all="ignore"):
        blocks = table.whiteners @ _compute_jacobians(table.kinds, poses, table.mountings, is_planar)
    # A point has the columns of a pose's translation, which GTSAM puts first in Pose2 and last in Pose3.
    is_translation = np.arange(dim) < 2 if is_planar else np.arange(dim) >= 3
    has_block = np.column_stack([is_valid, is_valid & is_binary])
    column_masks = has_block[:, :, None] & (is_pose[:, :, None] | is_translation)
    row_counts = get_axis_counts(is_planar)[table.kinds] * is_valid
    row_masks = np.arange(dim) < row_counts[:, None]
    entries = blocks[row_masks[:, :, None] & column_masks.reshape(-1, 1, 2 * dim)]
    dims = np.concatenate([estimate.jacobian.dims, np.full(len(waypoints), dim)])
    jacobian = BlockJacobian.from_arrays(dims, row_counts, has_block.sum(axis=1), endpoints[has_block], entries)
    return jacobian, has_valid_kinds, has_distinct_ends


def _compute_jacobians(kinds: IntArray, poses: FloatArray, mountings: FloatArray | None, is_planar: bool) -> FloatArray:
    """Return unwhitened Jacobians of shape (measurement_count, dim, 2 dim), with columns in GTSAM's tangent order.

    `poses`, of shape (measurement_count, 2, 7), holds each source and target.
    """
    poses = normalize_poses(poses)
    if is_planar:
        poses[:, :, 2] = 0
    if mountings is not None:
        poses[:, 0] = compose_poses(poses[:, 0], mountings)
    jacobians = np.zeros((len(kinds), 6, 12))
    jacobians[kinds == MeasurementKind.POSE] = np.eye(6, 12)

    rows = np.flatnonzero(kinds == MeasurementKind.POSITION)
    jacobians[rows, :3, :3] = compute_rotation_matrices(poses[rows, 0])

    rows = np.flatnonzero(kinds == MeasurementKind.RELATIVE_POSE)
    jacobians[rows] = compute_relative_pose_jacobians(poses[rows, 0], poses[rows, 1])

    rows = np.flatnonzero(kinds >= MeasurementKind.RANGE)
    if rows.size:
        rotations = compute_rotation_matrices(poses[rows])
        offsets = poses[rows, 1, :3] - poses[rows, 0, :3]
        blocks = compute_bearing_range_jacobians(
            rotations[:, 0], offsets, "planar" if is_planar else "azimuth_elevation"
        )
        is_projection = kinds[rows] == MeasurementKind.PROJECTION
        if is_projection.any():
            blocks[is_projection, :2] = compute_projection_jacobians(
                rotations[is_projection, 0], offsets[is_projection]
            )
        blocks[:, :, 6:] = blocks[:, :, 6:] @ rotations[:, 1]  # the target may be a pose, perturbed in its own frame
        is_range_only = kinds[rows] == MeasurementKind.RANGE
        blocks[is_range_only, 0] = blocks[is_range_only, 1 if is_planar else 2]
        jacobians[rows, :3, :9] = blocks

    if mountings is not None:
        jacobians[:, :, :6] = jacobians[:, :, :6] @ compute_adjoints(invert_poses(mountings))
    if is_planar:
        return jacobians[:, PLANAR_TANGENT[:, None], np.r_[PLANAR_TANGENT, 6 + PLANAR_TANGENT]]
    return jacobians[:, :, np.r_[SPATIAL_TANGENT, 6 + SPATIAL_TANGENT]]
