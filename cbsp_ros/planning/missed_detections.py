"""Stop predicting a landmark from distances at which the robot has failed to detect it.

A robot that has drifted is not where it believes, so a route that just reaches a landmark's range can miss it. Without
this, each new plan would expect the detection again from the same distance.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from cbsp_ros.exchange.measurements import MeasurementTable
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.loop_closures import predict_closures
from cbsp_ros.planning.paths import Paths, discretize_paths
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.sensors import Sensor

RECENT_POSE_COUNT = 200
"""The number of newest poses whose missed detections count."""
MIN_POSES_SINCE_DETECTION = 20
"""A miss counts only this many poses after the landmark's last detection, so that it belongs to another pass."""


def restrict_sensors(scene: Scene, sensors: Iterable[Sensor]) -> list[Sensor]:
    """Return `sensors`, each without the landmarks that it has just missed from as near, or that have no covariance."""
    if not len(scene.estimate.landmark_indices):
        return list(sensors)
    return [
        sensor if sensor is predict_closures else partial(_predict_in_range, sensor, _find_max_ranges(scene, sensor))
        for sensor in sensors
    ]


def _find_max_ranges(scene: Scene, sensor: Sensor) -> FloatArray:
    """Return for each variable the metres below which `sensor` is still expected to measure it."""
    estimate = scene.estimate
    rows = np.flatnonzero(scene.pose_ages[: scene.current_row + 1] < RECENT_POSE_COUNT)
    geometry = discretize_paths(scene, [scene.base_poses[rows]], np.full((1, 4), math.nan))
    geometry = replace(geometry, views=geometry.corner_waypoints, poses_per_view=np.ones(len(rows)))
    paths = Paths.from_geometry(scene, geometry, ["driven"], "driven", [""])
    table = sensor(scene, paths)
    is_missed = np.isin(table.targets, estimate.landmark_indices) & (table.sources >= paths.first_variable_index)
    if table.events is not None:
        is_missed &= table.events < 0  # an unlikely detection's absence says little
    table = table.take_rows(is_missed)

    last_detections = np.full(len(estimate.keys), -math.inf)
    edges = estimate.compute_edges()
    edge_rows = scene.pose_rows[edges].max(axis=1)
    is_own = (edge_rows >= 0) & np.isfinite(scene.pose_ages[edge_rows])
    np.maximum.at(last_detections, edges[is_own], edge_rows[is_own, None])
    source_rows = rows[np.searchsorted(paths.views, table.sources - paths.first_variable_index)]
    table = table.take_rows(source_rows >= last_detections[table.targets] + MIN_POSES_SINCE_DETECTION)
    max_ranges = np.where(estimate.has_covariance, math.inf, 0)
    np.minimum.at(max_ranges, table.targets, _compute_ranges(scene, paths, table) - scene.config.pose_spacing)
    return max_ranges


def _predict_in_range(sensor: Sensor, max_ranges: FloatArray, scene: Scene, paths: Paths) -> MeasurementTable:
    table = sensor(scene, paths)
    is_kept = (table.targets < 0) | (table.targets >= len(max_ranges))
    existing = table.take_rows(~is_kept)
    is_kept[~is_kept] = _compute_ranges(scene, paths, existing) < max_ranges[existing.targets]
    return table.take_rows(is_kept)


def _compute_ranges(scene: Scene, paths: Paths, table: MeasurementTable) -> FloatArray:
    positions = np.concatenate([scene.estimate.values[:, :3], paths.waypoints[:, :3]])
    return np.asarray(np.linalg.norm(positions[table.sources] - positions[table.targets], axis=1))
