"""Load the generators and sensor models of other packages, and validate what any user's function returns."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from cbsp_ros.config.plugins import find_entry_points
from cbsp_ros.config.settings import split_names
from cbsp_ros.errors import InvalidInput
from cbsp_ros.exchange.geometry import check_poses
from cbsp_ros.exchange.measurements import MeasurementKind, MeasurementTable
from cbsp_ros.planning.paths import Paths
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.planning.scene import Scene


def load_plugins(parameter: str, text: str, built_in_names: Collection[str]) -> list[Callable[..., Any]]:
    """Return a function for each other name in `text`, the value of `parameter`.

    Each raises `InvalidInput`, with the plug-in's name, if the import or the call fails or the result is invalid.
    """
    names = dict.fromkeys(name for name in split_names(text) if name not in built_in_names)
    return [partial(_call_plugin, parameter, name) for name in names]


def validate_proposals(proposals: object) -> list[Goal | Route]:
    """Return a generator's result as a list. The poses are validated later, for each candidate."""
    if not isinstance(proposals, Collection | Iterator):
        raise InvalidInput(f"a generator must return goals and routes, got {type(proposals).__name__}")
    items = list(proposals)
    for item in items:
        if not isinstance(item, Goal | Route):
            raise InvalidInput(f"a generator must return only Goal and Route objects, got {type(item).__name__}")
        if not (isinstance(item.id, str) and item.id and isinstance(item.kind, str)):
            raise InvalidInput(f"a candidate needs a non-empty str as id and a str as kind, got {item.id!r}")
    return items


def validate_table(scene: Scene, paths: Paths, table: object) -> MeasurementTable:
    """Return a sensor model's result, or raise `InvalidInput` for the first column that is invalid for `paths`."""
    if not isinstance(table, MeasurementTable):
        raise InvalidInput(f"a sensor model must return a MeasurementTable, got {type(table).__name__}")
    dim = 3 if scene.estimate.is_planar else 6
    _check_shapes(table, {"whiteners": (dim, dim), "mountings": (7,)})
    _check_range("action_indices", table.action_indices, len(paths.ids))
    _check_range("kinds", table.kinds, len(MeasurementKind))
    has_target = table.kinds >= MeasurementKind.RELATIVE_POSE
    for name, rows in (("sources", slice(None)), ("targets", has_target)):
        variables = getattr(table, name)[rows]
        _check_range(name, variables, paths.first_variable_index + len(paths.waypoints))
        is_new = variables >= paths.first_variable_index
        owners = paths.path_indices[variables[is_new] - paths.first_variable_index]
        if (owners != table.action_indices[rows][is_new]).any():
            raise InvalidInput(f"a sensor model's {name} must not be waypoints of another path")
    if not np.isfinite(table.whiteners).all():
        raise InvalidInput("a sensor model's whiteners must be finite")
    if table.mountings is not None:
        check_poses(table.mountings, "a sensor model's mounting {}".format)
    if table.events is None and table.probabilities is None:
        return table._replace(targets=np.where(has_target, table.targets, -1))
    if table.events is None or table.probabilities is None:
        raise InvalidInput("a sensor model must give both events and probabilities, or neither")
    if not ((table.probabilities > 0) & (table.probabilities <= 1)).all():
        raise InvalidInput("a sensor model's probabilities must be above 0 and at most 1")
    events = np.unique(table.events, return_inverse=True)[1]
    table = table._replace(targets=np.where(has_target, table.targets, -1))
    return table.assign_events(events, np.where(np.asarray(table.events) < 0, 1.0, np.asarray(table.probabilities)))


def _check_shapes(table: MeasurementTable, row_shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name, column in table._asdict().items():
        if column is None and name in table._field_defaults:
            continue
        shape = (np.size(table.kinds), *row_shapes.get(name, ()))
        is_real = name in row_shapes or name == "probabilities"
        if not (isinstance(column, np.ndarray) and column.shape == shape and column.dtype.kind in "if"[: 1 + is_real]):
            raise InvalidInput(
                f"a sensor model's {name} must be an array of {'numbers' if is_real else 'signed integers'} "
                f"of shape {shape}, got {getattr(column, 'dtype', type(column).__name__)} of shape {np.shape(column)}"
            )


def _check_range(name: str, values: np.ndarray, count: int) -> None:
    invalid_values = values[(values < 0) | (values >= count)]
    if invalid_values.size:
        raise InvalidInput(f"a sensor model's {name} must be from 0 to {count - 1}, got {invalid_values[0]}")


def _call_plugin(parameter: str, name: str, scene: Scene, *paths: Paths) -> Any:
    try:
        result = find_entry_points(parameter)[name].load()(scene, *paths)
        return validate_table(scene, paths[0], result) if paths else validate_proposals(result)
    except Exception as error:
        raise InvalidInput(f"the plug-in {name!r} in {parameter} failed: {type(error).__name__}: {error}") from error
