"""Supplied paths that ask the planner for their measurements, travel cost and collision check."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from cbsp_ros import limits
from cbsp_ros.errors import CbspError, InvalidInput
from cbsp_ros.exchange.geometry import compose_poses, invert_poses, normalize_poses
from cbsp_ros.exchange.measurements import MeasurementTable, linearize_measurements
from cbsp_ros.exchange.outcomes import concatenate_batches
from cbsp_ros.exchange.specs import ActionSpec, linearize_specs, tabulate_measurements
from cbsp_ros.linalg.arrays import FloatArray, compute_offsets
from cbsp_ros.planning.generation import check_current_pose
from cbsp_ros.planning.paths import Paths, discretize_paths
from cbsp_ros.planning.prediction import reject_candidates, run_sensor_models
from cbsp_ros.planning.routes import compute_arc_lengths
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.sensors import Sensor
from cbsp_ros.scoring.batch import ActionBatch


def predict_specs(scene: Scene, specs: Sequence[ActionSpec], sensors: Iterable[Sensor] | None = None) -> ActionBatch:
    """Linearise `specs` in order. Those with `predict` get the measurements of `sensors`, by default the configured."""
    is_predicted = np.array([spec.predict for spec in specs], bool)
    exact = linearize_specs(scene.estimate, [spec for spec in specs if not spec.predict], _get_graph_T_camera(scene))
    if not is_predicted.any():
        return exact
    predicted = _predict_paths(scene, [spec for spec in specs if spec.predict], sensors)
    return concatenate_batches([exact, predicted]).take_actions(np.argsort(is_predicted, kind="stable").argsort())


def _predict_paths(scene: Scene, specs: Sequence[ActionSpec], sensors: Iterable[Sensor] | None) -> ActionBatch:
    estimate = scene.estimate
    check_current_pose(estimate)
    limits.check_limit("paths to predict", len(specs), limits.MAX_PATHS)
    corners = [np.empty((0, 7))] * len(specs)
    rejections = [""] * len(specs)
    for index, spec in enumerate(specs):
        try:
            corners[index] = _validate_path(scene, spec)
        except CbspError as error:
            rejections[index] = str(error)
    geometry = discretize_paths(scene, corners, np.full((len(specs), 4), math.nan))
    paths = Paths.from_geometry(scene, geometry, [spec.id for spec in specs], "supplied", rejections)

    step_variables = paths.first_variable_index + paths.corner_waypoints
    step_indices = np.split(step_variables, compute_offsets([len(poses) for poses in corners])[1:-1])
    valid_specs = [replace(spec, measurements=()) if reason else spec for spec, reason in zip(specs, rejections)]
    stated, errors = tabulate_measurements(estimate, valid_specs, [indices.tolist() for indices in step_indices])
    is_base_pose = stated.sources >= paths.first_variable_index
    stated = stated.mount_cameras(np.where(is_base_pose[:, None], scene.base_T_camera, _get_graph_T_camera(scene)))
    table = MeasurementTable.concatenate([run_sensor_models(scene, paths, sensors), stated])
    costs = paths.travel_costs + [spec.cost for spec in specs]
    batch = linearize_measurements(estimate, paths.ids, paths.waypoints, paths.waypoint_offsets, table, costs)
    return reject_candidates(batch.reject_actions(errors), {i: reason for i, reason in enumerate(rejections) if reason})


def _get_graph_T_camera(scene: Scene) -> FloatArray:
    return scene.project_poses(compose_poses(invert_poses(scene.frames.base_T_graph[None])[0], scene.base_T_camera))


def _validate_path(scene: Scene, spec: ActionSpec) -> FloatArray:
    """Return the path's poses, or raise a `CbspError` with its rejection."""
    if np.size(spec.odometry_sigmas):
        raise InvalidInput("a predicted path has the planner's odometry noise, so odometry_sigmas must be empty")
    if not len(spec.poses):
        raise InvalidInput("it asks for predicted measurements, but has no path")
    poses = scene.project_poses(normalize_poses(spec.poses))
    polyline = np.vstack([scene.robot_pose[:3], poses[:, :3]])
    if compute_arc_lengths(polyline)[-1] > limits.MAX_PATH_LENGTH:
        raise InvalidInput(f"it is longer than the limit of {limits.MAX_PATH_LENGTH:,} m")
    if scene.router.has_collision(polyline):
        raise InvalidInput("it passes an obstacle by less than robot_radius")
    return poses
