"""Candidate actions from a YAML or JSON file, with the fields of the messages `CandidateActions` and `Measurement`."""

import numpy as np
from yaml import MappingNode, Node

from cbsp_ros import limits
from cbsp_ros.errors import FileError, InvalidInput, parse_key
from cbsp_ros.exchange.geometry import IDENTITY_POSE, from_planar
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.messages import PREDICTED_KIND
from cbsp_ros.exchange.specs import ActionSpec, Endpoint, Measurement, Step
from cbsp_ros.formats.document import Document
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.text import quote_value

_KINDS = {name: kind for kind in MeasurementKind for name in (kind.name.lower(), str(kind.value))}
_ACTION_FIELDS = ("id", "path", "odometry_sigmas", "measurements", "cost")
_MEASUREMENT_FIELDS = ("kind", "source_key", "source_step", "target_key", "target_step", "sigmas", "covariance")
_KEY_STEP_NAMES = ("-1", "key")
_CURRENT_STEP_NAMES = ("-2", "current")
_MAX_STEP_DIGITS = 9


def read_candidates(path: FilePath, frame_id: str | None = None) -> list[ActionSpec]:
    """Read a list of actions, at the top level or under `actions`.

    Args:
        path: A YAML or JSON file.
        frame_id: The graph's frame. If the file's header also names a frame, the two must be equal.

    Raises:
        FileError: The file has no actions, an invalid field or a duplicate id.
    """
    document = Document(path)
    actions_node = document.root
    if isinstance(document.root, MappingNode):
        fields = document.get_fields(document.root, "the file", ("header", "actions"))
        if "header" in fields:
            _check_header(document, fields["header"], frame_id)
        actions_node = fields.get("actions")
    action_nodes = document.get_items(actions_node, "actions")
    if not action_nodes:
        raise FileError(path, "there are no actions")
    limits.check_limit(f"actions in {path}", len(action_nodes), limits.MAX_CANDIDATES)
    specs_by_id: dict[str, ActionSpec] = {}
    for node in action_nodes:
        spec = _parse_action(document, node)
        if spec.id in specs_by_id:
            raise document.make_error(node, f"an earlier action has the id {quote_value(spec.id)} too")
        specs_by_id[spec.id] = spec
    return list(specs_by_id.values())


def _check_header(document: Document, node: Node, expected_frame_id: str | None) -> None:
    fields = document.get_fields(node, "header", ("stamp", "frame_id"))
    frame_id = document.get_text(fields["frame_id"], "frame_id") if "frame_id" in fields else ""
    if frame_id and expected_frame_id and frame_id != expected_frame_id:
        reason = f"the frame is {quote_value(frame_id)}, but the graph's is {expected_frame_id!r}"
        raise document.make_error(fields["frame_id"], reason)


def _parse_action(document: Document, node: Node) -> ActionSpec:
    fields = document.get_fields(node, "an action", _ACTION_FIELDS)
    action_id = document.get_text(fields["id"], "id") if "id" in fields else ""
    if not action_id:
        raise document.make_error(node, "this action needs an id")
    measurement_nodes = document.get_items(fields.get("measurements"), "measurements")
    entries = [_parse_measurement(document, item) for item in measurement_nodes]
    measurements = [entry for entry in entries if entry.kind != PREDICTED_KIND]
    poses = [_parse_pose(document, item) for item in document.get_items(fields.get("path"), "path")]
    return ActionSpec(
        action_id,
        measurements,
        np.array(poses).reshape(-1, 7),
        document.parse_numbers(fields.get("odometry_sigmas"), "odometry_sigmas"),
        document.parse_number(fields["cost"], "cost") if "cost" in fields else 0.0,
        predict=len(measurements) < len(entries),
    )


def _parse_pose(document: Document, node: Node) -> np.ndarray:
    """Return x, y, z, qx, qy, qz, qw."""
    if isinstance(node, MappingNode):
        pose = IDENTITY_POSE.copy()
        fields = document.get_fields(node, "a pose", ("position", "orientation"))
        for name, offset, axes in (("position", 0, "xyz"), ("orientation", 3, "xyzw")):
            if name in fields:
                for axis, value in document.get_fields(fields[name], name, tuple(axes)).items():
                    pose[offset + axes.index(axis)] = document.parse_number(value, axis)
        return pose
    numbers = document.parse_numbers(node, "a pose")
    if len(numbers) not in (3, 7):
        forms = "[x, y, yaw], [x, y, z, qx, qy, qz, qw], or a position and an orientation"
        raise document.make_error(node, f"a pose is {forms}; got {len(numbers)} numbers")
    return from_planar(numbers) if len(numbers) == 3 else np.array(numbers)


def _parse_measurement(document: Document, node: Node) -> Measurement:
    fields = document.get_fields(node, "a measurement", _MEASUREMENT_FIELDS)
    kind_name = document.get_text(fields["kind"], "kind") if "kind" in fields else ""
    if kind_name.lower() in ("predicted", str(PREDICTED_KIND)):
        return Measurement(PREDICTED_KIND)
    kind = _KINDS.get(kind_name.lower())
    if kind is None:
        choices = ", ".join(choice.name.lower() for choice in MeasurementKind)
        reason = f"a measurement's kind must be one of {choices}, predicted, got {quote_value(kind_name)}"
        raise document.make_error(fields.get("kind", node), reason)
    source = _parse_endpoint(document, node, fields, "source")
    target = _parse_endpoint(document, node, fields, "target") if kind >= MeasurementKind.RELATIVE_POSE else None
    sigmas = document.parse_numbers(fields.get("sigmas"), "sigmas")
    covariance = document.parse_numbers(fields.get("covariance"), "covariance")
    return Measurement(kind, source, target, sigmas, covariance)


def _parse_endpoint(document: Document, node: Node, fields: dict[str, Node], side: str) -> Endpoint:
    """Return the key, the path's `Step`, or None for the current pose. `side` is "source" or "target"."""
    step_field = f"{side}_step"
    key_field = f"{side}_key"
    step, key = (document.get_text(fields[name], name) if name in fields else None for name in (step_field, key_field))
    if step is None or step.lower() in _KEY_STEP_NAMES:
        if key is None:
            reason = f"this measurement needs a {key_field}, or a {step_field} (a number or current)"
            raise document.make_error(node, reason)
        try:
            return parse_key(key)
        except InvalidInput as error:
            raise document.make_error(fields[key_field], str(error)) from None
    if key not in (None, "0"):  # a printed message has 0 in an unused key
        raise document.make_error(node, f"give a {key_field} or a {step_field}, not both")
    if step.lower() in _CURRENT_STEP_NAMES:
        return None
    if not (step.isdecimal() and len(step) <= _MAX_STEP_DIGITS):
        reason = f"{step_field} must be current or an index into the path, got {quote_value(step)}"
        raise document.make_error(fields[step_field], reason)
    return Step(int(step))
