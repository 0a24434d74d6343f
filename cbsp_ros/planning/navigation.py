"""The task `navigate`: the shortest route to a goal whose position σ on arrival is within `max_position_sigma`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from cbsp_ros.errors import CbspError, InvalidInput
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.linalg.threads import limit_blas_threads
from cbsp_ros.planning.decision import Decision, Plan, Status, join_reasons
from cbsp_ros.planning.focus import resolve_focus
from cbsp_ros.planning.generation import check_current_pose, find_proposal_corners
from cbsp_ros.planning.missed_detections import restrict_sensors
from cbsp_ros.planning.path_uncertainty import compute_path_sigmas
from cbsp_ros.planning.paths import Paths, discretize_paths
from cbsp_ros.planning.prediction import get_configured_sensors, predict_measurements, reject_candidates
from cbsp_ros.planning.route_search import RouteSearch, straighten_path
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.planning.scene import Scene
from cbsp_ros.planning.scoring import score_candidates
from cbsp_ros.planning.selection import SelectionContext
from cbsp_ros.planning.sensors import Sensor
from cbsp_ros.scoring.batch import ActionBatch, format_rejection

MAX_NAVIGATION_VIEWS = 128
"""A route is predicted at every pose that the SLAM system would add, or at about this many if it is longer."""
MAX_REPORTED_DETOURS = 6
"""Routes to one goal that are reported besides the shortest."""
_RANGE_PARAMETERS = ("landmark_range", "camera_range", "beacon_range", "closure_range")


@dataclass(frozen=True, eq=False)
class _Route:
    """One candidate. `label` distinguishes it from the other routes to `proposal`."""

    proposal: Goal | Route
    label: str
    corners: FloatArray
    final_orientation: FloatArray
    rejection: str = ""


def plan_navigation(
    scene: Scene, proposals: Sequence[Goal | Route], sensors: Iterable[Sensor] | None, context: SelectionContext
) -> Plan:
    """Select the shortest route to any of `proposals` that meets `max_position_sigma`, or nothing.

    A `Goal` is reached by whichever route is needed; a `Route` is taken as given. The winner has its proposal's id.
    An error in scoring is reported in the decision.
    """
    check_current_pose(scene.estimate)
    if not proposals:
        return _build_empty_plan(scene, Status.WAITING, "the task 'navigate' needs a goal", context)
    config = scene.config
    scene = replace(
        scene, config=replace(config, prediction_spacing=min(config.prediction_spacing, config.pose_spacing))
    )
    try:
        with limit_blas_threads():
            sensors = restrict_sensors(scene, get_configured_sensors(config) if sensors is None else sensors)
            routes = [route for proposal in proposals for route in _find_routes(scene, proposal, sensors, context)]
            return _select_route(scene, routes, sensors, context)
    except CbspError as error:
        return _build_empty_plan(scene, Status.FAILED, str(error), context)


def _find_routes(
    scene: Scene, proposal: Goal | Route, sensors: Sequence[Sensor], context: SelectionContext
) -> list[_Route]:
    """Return the shortest route; if it exceeds the bound, the active route too; and if that does, the best detours."""
    try:
        corners, orientation = find_proposal_corners(proposal, scene)
    except InvalidInput as error:
        return [_Route(proposal, "", np.empty((0, 3)), np.full(4, math.nan), str(error))]
    if isinstance(proposal, Goal):
        corners = straighten_path(scene, np.vstack([scene.robot_pose[:3], corners]), np.asarray(proposal.pose))[1:]
    shortest = _Route(proposal, "by the shortest path", corners, orientation)
    compute_sigmas = partial(_compute_arrival_sigmas, scene, sensors, shortest)
    bound = scene.config.max_position_sigma
    if isinstance(proposal, Route) or not bound or compute_sigmas([corners])[0] <= bound:
        return [shortest]

    routes = [shortest]
    active_route = context.active_route
    if active_route is not None and math.dist(active_route[-1, :3], corners[-1]) <= scene.config.goal_tolerance:
        active = replace(shortest, label="by the active route")
        try:
            active_corners, _ = find_proposal_corners(Route(proposal.id, active_route), scene)
        except InvalidInput as error:
            routes.append(replace(active, corners=corners[:0], rejection=str(error)))
        else:
            routes.append(replace(active, corners=active_corners))
            if compute_sigmas([active_corners])[0] <= bound:
                return routes
    compute_sigmas = partial(_compute_arrival_sigmas, _reduce_ranges(scene), sensors, shortest)
    for detour in RouteSearch(scene, corners[-1], compute_sigmas).find_routes(MAX_REPORTED_DETOURS):
        label = "via " + " and ".join(f"({x:.2f}, {y:.2f})" for x, y, _ in detour.via_points)
        routes.append(replace(shortest, label=label, corners=detour.corners))
    return routes


def _reduce_ranges(scene: Scene) -> Scene:
    """Shorten the sensors' ranges by half a pose spacing, since the SLAM system adds no pose exactly at a corner."""
    config = scene.config
    ranges = {name: getattr(config, name) for name in _RANGE_PARAMETERS}
    reduced_ranges: dict[str, Any] = {
        name: max(value - config.pose_spacing / 2, value / 2, 0.01) for name, value in ranges.items()
    }
    return replace(scene, config=replace(config, **reduced_ranges))


def _compute_arrival_sigmas(
    scene: Scene, sensors: Sequence[Sensor], route: _Route, corner_lists: Sequence[FloatArray]
) -> FloatArray:
    """Return the σ on arrival of `route` with each of `corner_lists` as its corners; infinite after an error."""
    routes = [replace(route, label=str(index), corners=corners) for index, corners in enumerate(corner_lists)]
    _, _, sigmas = _predict_routes(scene, routes, sensors)
    return np.array([row[-1] if len(row) else math.inf for row in sigmas])


def _predict_routes(
    scene: Scene, routes: Sequence[_Route], sensors: Sequence[Sensor]
) -> tuple[Paths, ActionBatch, list[FloatArray]]:
    """Return the routes' paths, their actions, and the σ at each of their waypoints."""
    orientations = np.array([route.final_orientation for route in routes])
    geometry = discretize_paths(scene, [route.corners for route in routes], orientations, MAX_NAVIGATION_VIEWS)
    ids = [f"{route.proposal.id} {route.label}".rstrip() for route in routes]
    paths = Paths.from_geometry(scene, geometry, ids, "navigate", [route.rejection for route in routes])
    candidates = predict_measurements(scene, paths, sensors)
    return paths, candidates, compute_path_sigmas(scene.estimate.belief, candidates)


def _select_route(scene: Scene, routes: list[_Route], sensors: Sequence[Sensor], context: SelectionContext) -> Plan:
    config = scene.config
    paths, candidates, sigmas = _predict_routes(scene, routes, sensors)
    arrival_sigmas = np.array([row[-1] if len(row) else math.nan for row in sigmas])
    max_sigmas = np.array([row.max() if len(row) else math.nan for row in sigmas])
    bound = config.max_position_sigma or math.inf
    reasons = {
        index: f"its σ on arrival, {sigma:.3g} m, exceeds max_position_sigma ({bound:g} m)"
        for index, sigma in enumerate(arrival_sigmas.tolist())
        if sigma > bound
    }
    candidates = reject_candidates(candidates, reasons)
    ranking = score_candidates(scene.estimate, candidates, replace(config, method="auto", objective="gain"))
    if isinstance(ranking, CbspError):
        raise ranking
    assert ranking.gains is not None

    rejections = [format_rejection(ranking.errors[i]) if i in ranking.errors else "" for i in range(len(routes))]
    is_valid = np.array([not rejection for rejection in rejections])
    order = np.argsort(paths.distances, kind="stable")
    order = order[is_valid[order]].tolist()
    ids = list(paths.ids)
    if order:
        ids[order[0]] = routes[order[0]].proposal.id
        reason = context.default_reason
    elif np.isfinite(arrival_sigmas).any():
        best = int(np.nanargmin(arrival_sigmas))
        reason = (
            f"no route meets max_position_sigma ({bound:g} m): the lowest σ on arrival that was found is "
            f"{arrival_sigmas[best]:.3g} m, on {paths.distances[best]:.1f} m to {ids[best]!r}"
        )
    else:
        reason = f"every candidate was rejected; for example {ids[0]!r}: {rejections[0]}"
    costs = paths.travel_costs * is_valid
    decision = Decision(
        status=Status.SELECTED if order else Status.ALL_REJECTED,
        reason=join_reasons(reason, *context.input_errors),
        estimate=scene.estimate,
        candidates=replace(candidates, ids=ids, costs=costs),
        gains=ranking.gains,
        scores=np.zeros(len(routes)),
        utilities=-costs,
        area_values=paths.area_values,
        travel_costs=costs,
        rejections=rejections,
        chosen=order[:1],
        chosen_gains=ranking.gains[order[:1]].tolist(),
        runner_up=order[1] if len(order) > 1 else None,
        runner_up_gain=float(ranking.gains[order[1:2]].sum()),
        method=ranking.method,
        objective="gain",
        seconds=perf_counter() - context.start_time,
    )
    preemption_reason = ""
    if context.active_goal and context.active_goal.id != decision.action_id:
        preemption_reason = f"{decision.action_id!r} is nearer" if order else reason
    return Plan(
        decision,
        kinds=paths.kinds,
        goals=paths.goals,
        distances=paths.distances,
        areas=paths.areas,
        focus=resolve_focus(scene.estimate, config),
        preemption_reason=preemption_reason,
        arrival_sigmas=arrival_sigmas,
        max_sigmas=max_sigmas,
    )


def _build_empty_plan(scene: Scene, status: Status, reason: str, context: SelectionContext) -> Plan:
    reason = join_reasons(reason, *context.input_errors)
    return Plan(Decision(status, reason, scene.estimate, seconds=perf_counter() - context.start_time))
