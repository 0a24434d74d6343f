"""Conversion between the input messages and the data model.

A decoder takes any object with the message's fields, from rclpy or from a bag, and validates them. An encoder returns
the fields as nested dictionaries and lists; its header has only `frame_id`, and the publisher adds the stamp.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbsp_ros import limits
from cbsp_ros.errors import CbspError, InvalidAction, InvalidInput
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import IDENTITY_POSE, is_valid_pose
from cbsp_ros.exchange.outcomes import concatenate_batches
from cbsp_ros.exchange.specs import ActionSpec, Endpoint, Measurement, Step, linearize_specs
from cbsp_ros.exchange.validation import build_validated_jacobian, check_length, find_non_finite_factors
from cbsp_ros.linalg.arrays import FloatArray, IntArray, as_int_array, compute_offsets
from cbsp_ros.linalg.block_jacobian import BlockJacobian
from cbsp_ros.scoring.batch import ActionBatch, format_rejection

type MessageFields = dict[str, Any]

# The constants KEY, CURRENT and PREDICTED of the message Measurement.
_KEY_STEP = -1
_CURRENT_STEP = -2
PREDICTED_KIND = 255


@dataclass(frozen=True)
class CandidateMessage:
    """A decoded `CandidateActions` message, which can be fully validated only against an estimate.

    Attributes:
        specs: The actions given as paths and measurements, which apply to any estimate.
        linear: The `LinearActions` message, which applies to one revision; None if it has no actions.
        frame_id: The frame of the paths; empty for the estimate's.
    """

    specs: Sequence[ActionSpec] = ()
    linear: Any = None
    frame_id: str = ""

    def __len__(self) -> int:
        return len(self.specs) + (len(self.linear.ids) if self.linear else 0)

    @property
    def required_revision(self) -> tuple[int, int] | None:
        """The `stream_id` and `revision` of the only estimate that the actions apply to; None for any estimate."""
        return (int(self.linear.stream_id), int(self.linear.estimate_revision)) if self.linear else None

    def matches_estimate(self, estimate: Estimate) -> bool:
        """Return whether `estimate` has the `required_revision`."""
        return self.required_revision in (None, (estimate.stream_id, estimate.revision))

    def linearize_actions(
        self, estimate: Estimate, linearize: Callable[[Sequence[ActionSpec]], ActionBatch] | None = None
    ) -> ActionBatch:
        """Return the `specs` linearised for `estimate`, by default by `linearize_specs`, and then the `linear` actions.

        Raises:
            InvalidInput: The frame or the revision is not the estimate's, or the arrays of `linear` are inconsistent.
        """
        if self.frame_id not in ("", estimate.frame_id):
            raise InvalidInput(
                f"the candidates are in the frame {self.frame_id!r}, but the estimate is in {estimate.frame_id!r}"
            )
        if not self.matches_estimate(estimate):
            raise InvalidInput(
                f"the candidates' Jacobians are for the stream and revision {self.required_revision}, "
                f"not {(estimate.stream_id, estimate.revision)}"
            )
        batches = []
        if self.specs:
            batches.append(linearize(self.specs) if linearize else linearize_specs(estimate, self.specs))
        if self.linear:
            batches.append(_decode_linear_actions(self.linear, estimate))
        return concatenate_batches(batches or [ActionBatch.create_empty(estimate.jacobian.dims)])


def decode_estimate(message: Any) -> Estimate:
    """Decode a `FactorGraphEstimate`, or raise a `CbspError` that names the invalid field."""
    limits.check_limit("variables", max(len(message.keys), len(message.dims)), limits.MAX_VARIABLES)
    check_length("dims", len(message.dims), len(message.keys))
    return Estimate(
        keys=np.array(message.keys, np.uint64),
        kinds=np.array(message.kinds, np.uint8),
        values=np.asarray(message.values, float),
        jacobian=_decode_jacobian(message.jacobian, as_int_array(message.dims)),
        current_key=int(message.current_key),
        frame_id=message.header.frame_id,
        stream_id=int(message.stream_id),
        revision=int(message.revision),
    )


def encode_estimate(estimate: Estimate) -> MessageFields:
    """Return the fields of a `FactorGraphEstimate`."""
    return {
        "header": {"frame_id": estimate.frame_id},
        "stream_id": estimate.stream_id,
        "revision": estimate.revision,
        "current_key": estimate.current_key,
        "keys": estimate.keys,
        "kinds": estimate.kinds,
        "values": estimate.values,
        "dims": estimate.jacobian.dims,
        "jacobian": _encode_jacobian(estimate.jacobian),
    }


def decode_candidates(message: Any) -> CandidateMessage:
    """Decode a `CandidateActions`, or raise `LimitExceeded` if it has too many actions."""
    limits.check_limit("actions", len(message.actions) + len(message.linear.ids), limits.MAX_CANDIDATES)
    specs = [
        ActionSpec(
            action.id,
            [_decode_measurement(item) for item in action.measurements if item.kind != PREDICTED_KIND],
            decode_poses(action.path),
            tuple(action.odometry_sigmas),
            action.cost,
            any(item.kind == PREDICTED_KIND for item in action.measurements),
        )
        for action in message.actions
    ]
    return CandidateMessage(specs, message.linear if len(message.linear.ids) else None, message.header.frame_id)


def encode_candidates(
    batch: ActionBatch | None = None,
    estimate: Estimate | None = None,
    specs: Sequence[ActionSpec] = (),
    frame_id: str = "",
) -> MessageFields:
    """Return the fields of a `CandidateActions`.

    Args:
        batch: Linearised actions, for the field `linear`.
        estimate: The estimate for which `batch` was linearised; required unless that is empty.
        specs: Actions for the field `actions`.
        frame_id: The frame of the paths; empty for the estimate's.
    """
    fields: MessageFields = {"header": {"frame_id": frame_id}, "actions": [_encode_spec(spec) for spec in specs]}
    if batch:
        assert estimate is not None, "a batch needs the estimate for which it was linearised"
        fields["linear"] = _encode_linear_actions(batch, estimate)
    return fields


def decode_poses(messages: Sequence[Any]) -> FloatArray:
    """Decode `geometry_msgs/Pose` messages to an array of shape (pose_count, 7), without validation."""
    parts = ((message.position, message.orientation) for message in messages)
    return np.array([(p.x, p.y, p.z, q.x, q.y, q.z, q.w) for p, q in parts], float).reshape(-1, 7)


def encode_pose(pose: FloatArray) -> MessageFields:
    """Return the fields of a `geometry_msgs/Pose` for x y z qx qy qz qw."""
    return {"position": dict(zip("xyz", pose[:3])), "orientation": dict(zip("xyzw", pose[3:]))}


def _decode_jacobian(message: Any, dims: IntArray) -> BlockJacobian:
    return build_validated_jacobian(
        dims, message.heights, message.arities, message.variables, message.entries, message.hard_rows
    )


def _encode_jacobian(jacobian: BlockJacobian) -> MessageFields:
    return {
        "heights": jacobian.row_counts,
        "arities": jacobian.arities,
        "variables": jacobian.variable_indices,
        "entries": jacobian.entries,
        "hard_rows": jacobian.hard_rows,
    }


def _decode_endpoint(step: int, key: int) -> Endpoint:
    if step == _KEY_STEP:
        return int(key)
    return None if step == _CURRENT_STEP else Step(int(step))


def _encode_endpoint(prefix: str, endpoint: Endpoint) -> MessageFields:
    if endpoint is None:
        return {f"{prefix}_step": _CURRENT_STEP}
    if isinstance(endpoint, Step):
        return {f"{prefix}_step": endpoint.number}
    return {f"{prefix}_step": _KEY_STEP, f"{prefix}_key": endpoint}


def _decode_measurement(message: Any) -> Measurement:
    source = _decode_endpoint(message.source_step, message.source_key)
    target = _decode_endpoint(message.target_step, message.target_key)
    return Measurement(int(message.kind), source, target, tuple(message.sigmas), tuple(message.covariance))


def _encode_measurement(measurement: Measurement) -> MessageFields:
    return {
        "kind": measurement.kind,
        "sigmas": measurement.sigmas,
        "covariance": measurement.covariance,
        **_encode_endpoint("source", measurement.source),
        **_encode_endpoint("target", measurement.target),
    }


def _encode_spec(spec: ActionSpec) -> MessageFields:
    measurements = [*spec.measurements, Measurement(PREDICTED_KIND)] if spec.predict else spec.measurements
    return {
        "id": spec.id,
        "path": [encode_pose(pose) for pose in np.reshape(spec.path, (-1, 7))],
        "odometry_sigmas": spec.odometry_sigmas,
        "measurements": [_encode_measurement(measurement) for measurement in measurements],
        "cost": spec.cost,
    }


def _encode_linear_actions(batch: ActionBatch, estimate: Estimate) -> MessageFields:
    rejections = [""] * len(batch) if batch.errors else []
    for action_index, error in batch.errors.items():
        rejections[action_index] = format_rejection(error)
    return {
        "stream_id": estimate.stream_id,
        "estimate_revision": estimate.revision,
        "ids": batch.ids,
        "costs": batch.costs,
        "rejections": rejections,
        "factor_counts": np.diff(batch.factor_offsets),
        "new_counts": np.diff(batch.new_variable_offsets),
        "new_dims": batch.jacobian.dims[batch.existing_variable_count :],
        "new_final": batch.is_final,
        "waypoint_counts": np.diff(batch.waypoint_offsets),
        "waypoints": batch.waypoints,
        "jacobian": _encode_jacobian(batch.jacobian),
    }


def _decode_linear_actions(message: Any, estimate: Estimate) -> ActionBatch:
    ids = list(message.ids)

    def read_action_field(field_name: str, dtype: type) -> np.ndarray:
        """Return a field that has an entry for each action, or is empty for all zeros."""
        entries: np.ndarray = np.array(getattr(message, field_name), dtype)
        check_length(f"linear.{field_name}", len(entries) or len(ids), len(ids))
        return entries if len(entries) else np.zeros(len(ids), dtype)

    factor_offsets = compute_offsets(read_action_field("factor_counts", int))
    new_variable_offsets = compute_offsets(read_action_field("new_counts", int))
    waypoint_offsets = compute_offsets(read_action_field("waypoint_counts", int))
    check_length("linear.rejections", len(message.rejections) or len(ids), len(ids))
    check_length("linear.new_dims", len(message.new_dims), new_variable_offsets[-1])
    check_length("linear.new_final", len(message.new_final), new_variable_offsets[-1])
    check_length("linear.waypoints", len(message.waypoints), 7 * waypoint_offsets[-1])
    check_length("linear.jacobian.heights", len(message.jacobian.heights), factor_offsets[-1])
    dims = np.concatenate([estimate.jacobian.dims, as_int_array(message.new_dims)])
    jacobian = _decode_jacobian(message.jacobian, dims)
    waypoints = np.array(message.waypoints, float).reshape(-1, 7)
    invalid_waypoints = np.flatnonzero(~is_valid_pose(waypoints))
    waypoints[invalid_waypoints] = IDENTITY_POSE
    batch = ActionBatch(
        ids,
        jacobian,
        factor_offsets=factor_offsets,
        new_variable_offsets=new_variable_offsets,
        is_final=np.array(message.new_final, bool),
        costs=read_action_field("costs", float),
        waypoints=waypoints,
        waypoint_offsets=waypoint_offsets,
    )
    reasons = _find_invalid_actions(batch, invalid_waypoints)
    reasons |= {action_index: reason for action_index, reason in enumerate(message.rejections) if reason}
    errors: dict[int, CbspError] = {index: InvalidAction(ids[index], reason) for index, reason in reasons.items()}
    return batch.reject_actions(errors)


def _find_invalid_actions(batch: ActionBatch, invalid_waypoints: IntArray) -> dict[int, str]:
    """Return the reason, by action index, for each action of a decoded `batch` that cannot be scored."""
    action_indices = batch.block_action_indices
    new_indices = batch.jacobian.variable_indices - batch.existing_variable_count
    offsets = batch.new_variable_offsets
    is_own_variable = (offsets[action_indices] <= new_indices) & (new_indices < offsets[action_indices + 1])
    reasons: dict[int, str] = {}
    for indices, reason in (
        (action_indices[(new_indices >= 0) & ~is_own_variable], "it uses a new variable of another action"),
        (batch.factor_action_indices[find_non_finite_factors(batch.jacobian)], "its Jacobian is not finite"),
        (
            np.searchsorted(batch.waypoint_offsets, invalid_waypoints, "right") - 1,
            "its path has a position that is not finite or a quaternion that is not of unit length",
        ),
    ):
        reasons |= dict.fromkeys(indices.tolist(), reason)
    return reasons
