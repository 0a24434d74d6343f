"""Actions as paths and expected measurements, as in the messages `CandidateAction` and `Measurement`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros import limits
from cbsp_ros.errors import CbspError, InvalidAction, InvalidInput, UnknownKey
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import (
    IDENTITY_POSE,
    check_poses,
    compute_rotation_angles,
    from_planar,
    normalize_poses,
    to_planar,
)
from cbsp_ros.exchange.measurements import (
    MeasurementKind,
    MeasurementTable,
    build_diagonal_whiteners,
    get_axis_counts,
    linearize_measurements,
)
from cbsp_ros.exchange.odometry import MIN_PREDICTED_DISTANCE, compute_odometry_sigmas
from cbsp_ros.linalg.arrays import FloatArray, IntArray, as_int_array, compute_offsets
from cbsp_ros.scoring.batch import ActionBatch

DEFAULT_ODOMETRY_SIGMAS = (0.05, 0.02)
"""Metres and radians of noise after one metre, for an action without `odometry_sigmas`."""

_MAX_SIGMA = 1e30  # and its reciprocal is the minimum
_RELATIVE_SYMMETRY_TOLERANCE = 1e-6


class Step(NamedTuple):
    """A pose of the action's own path; `number` counts from 0."""

    number: int


type Endpoint = int | Step | None
"""A key, a step of the path, or None for the robot's current pose."""


@dataclass(frozen=True)
class Measurement:
    """A measurement that an action is expected to make. The message `Measurement` gives each kind's axes.

    Attributes:
        kind: What is measured.
        source: The measuring variable, or for `POSE` and `POSITION` the measured one.
        target: The observed variable; ignored for `POSE` and `POSITION`.
        sigmas: The standard deviation of each axis, in metres and radians. Give either this or `covariance`.
        covariance: The covariance of the axes, as a matrix or row-major.
    """

    kind: MeasurementKind | int
    source: Endpoint = None
    target: Endpoint = None
    sigmas: ArrayLike = ()
    covariance: ArrayLike = ()


@dataclass(frozen=True, eq=False)
class ActionSpec:
    """A path from the robot's current pose, and the measurements expected on it.

    Attributes:
        id: The action's name.
        measurements: The measurements other than odometry.
        path: Poses x y z qx qy qz qw in the estimate's frame, of shape (pose_count, 7); each is a new variable.
        odometry_sigmas: Metres and radians of noise after one metre. The second is also the heading noise after one
            radian turned; see `compute_odometry_sigmas`.
        cost: Nats, subtracted from the score.
        predict: Whether the planner adds its sensor models' measurements and its travel cost, and checks the path for
            collisions. The path's poses are then the base's, and it starts at the live pose.
    """

    id: str
    measurements: Sequence[Measurement] = ()
    path: ArrayLike = ()
    odometry_sigmas: ArrayLike = ()
    cost: float = 0.0
    predict: bool = False

    @cached_property
    def poses(self) -> FloatArray:
        """`path` as a validated array."""
        poses = np.asarray(self.path, float).reshape(-1, 7)
        if len(poses):
            limits.check_limit("poses in its path", len(poses), limits.MAX_ACTION_ROWS // 3)
            check_poses(poses, "step {} of its path".format)
        return poses


def linearize_specs(
    estimate: Estimate, specs: Sequence[ActionSpec], graph_T_camera: FloatArray = IDENTITY_POSE
) -> ActionBatch:
    """Linearise `specs` for `estimate`. An invalid one, or one with `predict`, gets an error and no factors.

    `graph_T_camera` is the mounting for `PROJECTION` measurements; the camera looks along its x axis.
    """
    limits.check_limit("actions", len(specs), limits.MAX_CANDIDATES)
    paths = [np.zeros((0, 7))]
    odometry_sigmas = [np.zeros((0, 2))]
    step_indices: list[Sequence[int]] = [()] * len(specs)
    errors: dict[int, CbspError] = {}
    next_variable_index = len(estimate.keys)
    for action_index, spec in enumerate(specs):
        try:
            if spec.predict:
                raise InvalidInput(
                    "it asks for predicted measurements, which only the planner can supply: use candidate_actions"
                )
            step_count = len(spec.poses)
            spec_sigmas = _parse_odometry_sigmas(spec.odometry_sigmas)
        except CbspError as error:
            errors[action_index] = InvalidAction(spec.id, str(error))
            continue
        if step_count:
            paths.append(spec.poses)
            odometry_sigmas.append(np.tile(spec_sigmas, (step_count, 1)))
            step_indices[action_index] = range(next_variable_index, next_variable_index + step_count)
            next_variable_index += step_count

    waypoints = np.concatenate(paths)
    if estimate.is_planar:
        waypoints = from_planar(to_planar(waypoints))
    waypoint_counts = as_int_array([len(indices) for indices in step_indices])
    measurements, measurement_errors = tabulate_measurements(estimate, specs, step_indices)
    odometry = _predict_odometry(estimate, waypoints, waypoint_counts, np.concatenate(odometry_sigmas))
    batch = linearize_measurements(
        estimate,
        [spec.id for spec in specs],
        waypoints,
        compute_offsets(waypoint_counts),
        MeasurementTable.concatenate([odometry, measurements.mount_cameras(graph_T_camera)]),
        np.array([spec.cost for spec in specs], float),
    )
    errors = measurement_errors | errors
    return replace(batch.reject_actions(errors), errors=batch.errors | errors)


def tabulate_measurements(
    estimate: Estimate, specs: Sequence[ActionSpec], step_indices: Sequence[Sequence[int]]
) -> tuple[MeasurementTable, dict[int, CbspError]]:
    """Return the measurements that `specs` state, and by action index the error of each that has an invalid one.

    `step_indices` gives, for each action, the variable index of each pose of its path.
    """
    is_planar = estimate.is_planar
    indices_by_key = dict(zip(estimate.keys.tolist(), range(len(estimate.keys))))
    rows: list[tuple[int, ...]] = []  # action index, kind, source, target
    whiteners: list[FloatArray] = []
    errors: dict[int, CbspError] = {}
    for action_index, (spec, steps) in enumerate(zip(specs, step_indices)):
        try:
            endpoints = [
                _resolve_endpoints(measurement, estimate.current_index, indices_by_key, steps)
                for measurement in spec.measurements
            ]
            whiteners += [
                _build_whitener(
                    measurement.kind, _to_tuple(measurement.sigmas), _to_tuple(measurement.covariance), is_planar
                )
                for measurement in spec.measurements
            ]
        except CbspError as error:
            errors[action_index] = InvalidAction(spec.id, str(error))
            continue
        rows += [(action_index, measurement.kind, *pair) for measurement, pair in zip(spec.measurements, endpoints)]
    dim = 3 if is_planar else 6
    action_indices, kinds, sources, targets = as_int_array(rows).reshape(-1, 4).T
    return MeasurementTable(action_indices, kinds, sources, targets, np.array(whiteners).reshape(-1, dim, dim)), errors


def _to_tuple(numbers: ArrayLike) -> tuple[float, ...]:
    """Return `numbers` flattened and hashable."""
    return numbers if type(numbers) is tuple and numbers == () else tuple(np.ravel(numbers).tolist())


def _parse_odometry_sigmas(odometry_sigmas: ArrayLike) -> tuple[float, ...]:
    sigmas = _to_tuple(odometry_sigmas) or DEFAULT_ODOMETRY_SIGMAS
    if len(sigmas) != 2 or not all(0 < sigma < np.inf for sigma in sigmas):
        raise InvalidInput(f"odometry_sigmas must be two positive numbers, metres then radians, got {list(sigmas)}")
    return sigmas


def _resolve_endpoints(
    measurement: Measurement, current_index: int, indices_by_key: dict[int, int], step_indices: Sequence[int]
) -> list[int]:
    """Return the variable indices of the source and the target; the target's is -1 if there is none."""
    indices = [-1, -1]
    has_target = measurement.kind >= MeasurementKind.RELATIVE_POSE
    for side, endpoint in enumerate((measurement.source, measurement.target) if has_target else (measurement.source,)):
        if endpoint is None:
            indices[side] = current_index
        elif isinstance(endpoint, Step):
            if not 0 <= endpoint.number < len(step_indices):
                raise InvalidInput(
                    f"a measurement names step {endpoint.number}, but its path has {len(step_indices)} poses"
                )
            indices[side] = step_indices[endpoint.number]
        elif endpoint in indices_by_key:
            indices[side] = indices_by_key[endpoint]
        else:
            raise UnknownKey(endpoint)
    return indices


@lru_cache(maxsize=4096)
def _build_whitener(kind: int, sigmas: tuple[float, ...], covariance: tuple[float, ...], is_planar: bool) -> FloatArray:
    """Validate a measurement's noise, and return its entry of `MeasurementTable.whiteners`."""
    if not 0 <= kind < len(MeasurementKind):
        raise InvalidInput(f"{kind} is not a kind of measurement")
    kind_name = MeasurementKind(kind).name.lower()
    axis_count = get_axis_counts(is_planar)[kind]
    if (len(sigmas), len(covariance)) not in ((axis_count, 0), (0, axis_count**2)):
        raise InvalidInput(
            f"a {'planar' if is_planar else 'spatial'} {kind_name} measurement needs {axis_count} sigmas or "
            f"{axis_count**2} covariance entries, not both, got {len(sigmas)} and {len(covariance)}"
        )
    has_valid_sigmas = all(1 / _MAX_SIGMA < sigma < _MAX_SIGMA for sigma in sigmas)
    if not has_valid_sigmas or not all(abs(entry) < _MAX_SIGMA**2 for entry in covariance):
        raise InvalidInput(
            f"the noise of a {kind_name} measurement must be positive and finite, got {list(sigmas or covariance)}"
        )
    if sigmas:
        return build_diagonal_whiteners(np.array([sigmas], float), is_planar)[0]

    matrix = np.reshape(covariance, (axis_count, axis_count))
    whitener = np.zeros((3, 3) if is_planar else (6, 6))
    try:
        whitener[:axis_count, :axis_count] = np.linalg.inv(np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        raise InvalidInput(
            f"the covariance of a {kind_name} measurement is not positive definite: {matrix.tolist()}"
        ) from None
    if np.abs(matrix - matrix.T).max() > _RELATIVE_SYMMETRY_TOLERANCE * matrix.max():
        raise InvalidInput(f"the covariance of a {kind_name} measurement is not symmetric: {matrix.tolist()}")
    return whitener


def _predict_odometry(
    estimate: Estimate, waypoints: FloatArray, waypoint_counts: IntArray, odometry_sigmas: FloatArray
) -> MeasurementTable:
    """Return a relative pose to each waypoint from the previous one, or from the robot's pose for a path's first."""
    path_starts = compute_offsets(waypoint_counts)[:-1][waypoint_counts > 0]
    targets = len(estimate.keys) + np.arange(len(waypoints))
    sources = targets - 1
    sources[path_starts] = estimate.current_index
    target_poses = normalize_poses(waypoints)
    source_poses = np.roll(target_poses, 1, axis=0)
    source_poses[path_starts] = normalize_poses(estimate.values[estimate.current_index])

    distances = np.maximum(np.linalg.norm(target_poses[:, :3] - source_poses[:, :3], axis=1), MIN_PREDICTED_DISTANCE)
    angles = compute_rotation_angles(source_poses[:, 3:], target_poses[:, 3:])
    position_sigmas, heading_sigmas = odometry_sigmas.T
    with np.errstate(all="ignore"):  # extreme sigmas give non-finite factors, which reject their action
        sigmas = compute_odometry_sigmas(
            distances, angles, position_sigmas, heading_sigmas, heading_sigmas, estimate.is_planar
        )
        whiteners = build_diagonal_whiteners(sigmas, estimate.is_planar)
    action_indices = np.repeat(np.arange(len(waypoint_counts)), waypoint_counts)
    kinds = np.full(len(targets), MeasurementKind.RELATIVE_POSE)
    return MeasurementTable(action_indices, kinds, sources, targets, whiteners)
