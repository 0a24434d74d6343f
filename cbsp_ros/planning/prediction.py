"""The second stage of planning: predict each path's measurements and linearise them."""

from collections.abc import Iterable

import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.config.settings import split_names
from cbsp_ros.errors import InvalidAction
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.measurements import MeasurementTable, linearize_measurements
from cbsp_ros.exchange.outcomes import concatenate_batches
from cbsp_ros.planning.paths import Paths
from cbsp_ros.planning.plugins import load_plugins, validate_table
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.sensors import BUILT_IN_SENSORS, Sensor, predict_odometry
from cbsp_ros.scoring.batch import ActionBatch

MAX_COST = 1e100
"""Nats from which a cost counts as infinite."""


def predict_measurements(
    scene: Scene, paths: Paths, sensors: Iterable[Sensor] | None = None, supplied: ActionBatch | None = None
) -> ActionBatch:
    """Return the linearised actions of `paths`, followed by `supplied`, with the invalid ones rejected.

    If some measurements can fail, the result is an `UncertainBatch`.

    Args:
        scene: The planning inputs.
        paths: The result of `generate_candidates`.
        sensors: Sensor models; by default those that `config.sensors` names. Odometry is always predicted.
        supplied: Actions that are already linearised for the scene's estimate.
    """
    table = run_sensor_models(scene, paths, sensors)
    costs = paths.travel_costs - paths.area_values
    candidates = linearize_measurements(
        scene.estimate, paths.ids, paths.waypoints, paths.waypoint_offsets, table, costs
    )
    candidates = reject_candidates(candidates, {i: reason for i, reason in enumerate(paths.rejections) if reason})
    if supplied:
        candidates = concatenate_batches([candidates, supplied])
    return reject_invalid_candidates(scene.estimate, candidates)


def run_sensor_models(scene: Scene, paths: Paths, sensors: Iterable[Sensor] | None = None) -> MeasurementTable:
    """Return every predicted measurement. The first rows are the odometry, one for each waypoint."""
    tables = [predict_odometry(scene, paths)]
    for sensor in get_configured_sensors(scene.config) if sensors is None else sensors:
        table = sensor(scene, paths)
        tables.append(table if sensor in BUILT_IN_SENSORS.values() else validate_table(scene, paths, table))
    return MeasurementTable.concatenate(tables)


def get_configured_sensors(config: Config) -> list[Sensor]:
    """Return the built-in sensor models that `config.sensors` names, and then the plug-ins."""
    names = split_names(config.sensors)
    sensors = [sensor for name, sensor in BUILT_IN_SENSORS.items() if name in names]
    return sensors + load_plugins("sensors", config.sensors, BUILT_IN_SENSORS)


def reject_candidates(candidates: ActionBatch, reasons: dict[int, str]) -> ActionBatch:
    """Return `candidates` with a rejection for each index in `reasons`."""
    return candidates.reject_actions(
        {index: InvalidAction(candidates.ids[index], reason) for index, reason in reasons.items()}
    )


def reject_invalid_candidates(estimate: Estimate, candidates: ActionBatch) -> ActionBatch:
    """Reject the candidates that measure an unanchored connected component, have no finite cost, or repeat an id."""
    reasons: dict[int, str] = {}
    if len(candidates) and not estimate.anchored_mask.all():
        variable_indices = candidates.jacobian.variable_indices
        is_existing = variable_indices < candidates.existing_variable_count
        action_indices = candidates.block_action_indices[is_existing]
        is_connected = estimate.anchored_mask[variable_indices[is_existing]]
        connected_actions = set(action_indices[is_connected].tolist())
        for index in set(action_indices[~is_connected].tolist()):
            if index in connected_actions:
                reasons[index] = "it joins two connected components, one without an anchor, which has no gain in nats"
            else:
                reasons[index] = (
                    "it measures only a connected component that has no anchor and does not contain the robot's pose"
                )
    for index in np.flatnonzero(~(np.abs(candidates.costs) < MAX_COST)).tolist():
        reasons[index] = "its cost is not finite"
    if len(set(candidates.ids)) < len(candidates):
        seen_ids: set[str] = set()
        for index, action_id in enumerate(candidates.ids):
            if action_id in seen_ids:
                reasons[index] = "an earlier action has the same id"
            seen_ids.add(action_id)
    return reject_candidates(candidates, reasons)
