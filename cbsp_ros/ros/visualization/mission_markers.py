"""Draw a plan's quantities in metres: the mission's status, boundary and tour, and the candidates' uncertainties."""

import numpy as np

from cbsp_ros.config.mission import parse_polygon
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.planning.decision import Plan
from cbsp_ros.ros.visualization import style
from cbsp_ros.ros.visualization.markers import Marker
from cbsp_ros.ros.visualization.style import Layer, MapLayout, convert_to_segments

_MAX_LABEL_COUNT = 8

# In display units.
_SUMMARY_OFFSET = -10.5  # from the legend
_LABEL_OFFSET = np.array([0, 6.0, 0])
_LABEL_HALF_SIZE = (24, 7)  # of the box in which the centre of another label would overlap
_LABEL_HEIGHT = 2.0


def draw_mission(plan: Plan, estimate: Estimate, boundary: str) -> list[Marker]:
    """Return markers in the frame of `estimate`. `boundary` is the value of that parameter."""
    layout = MapLayout(estimate)
    polylines = {"tour": (plan.tour, style.TOUR_COLOR)}
    if boundary:
        vertices = parse_polygon(boundary)
        polylines["boundary"] = np.array([*vertices, vertices[0]]), style.BOUNDARY_COLOR
    markers = []
    for namespace, (points, color) in polylines.items():
        if len(points) > 1:
            heights = np.full(len(points), layout.positions[estimate.current_index, 2])
            segments = convert_to_segments(np.column_stack([points, heights]))
            markers.append(layout.create_lines(namespace, segments, color, width=0.3, layer=Layer.GRAPH))
    if summary := format_summary(plan):
        position = layout.compute_legend_position(0, _SUMMARY_OFFSET)
        markers.append(layout.create_text("mission", summary, position, style.TEXT_COLOR))
    return markers + _draw_uncertainty_labels(plan, layout)


def format_summary(plan: Plan) -> str:
    """Return the mission's progress, and what the selected action changes; "" if the plan has no such quantities."""
    chosen = plan.decision.chosen[:1]
    if chosen and len(plan.arrival_sigmas):
        index = chosen[0]
        return (
            f"route {plan.distances[index]:.1f} m, sigma on arrival {plan.arrival_sigmas[index]:.3g} m, "
            f"at most {plan.max_sigmas[index]:.3g} m"
        )
    if not (status := plan.mission):
        return ""
    ending = f" ({status.ending.name.lower().replace('_', ' ')})" if status.ending else ""
    lines = [f"{status.phase.name.lower()}{ending}: {status.distance:.0f} m driven, {status.area:.0f} sq m mapped"]
    if chosen and len(plan.map_errors):
        lines.append(
            f"map error {plan.map_error:.3g} to {plan.map_errors[chosen[0]]:.3g} m, "
            f"robot sigma {plan.robot_sigma:.3g} to {plan.robot_sigmas[chosen[0]]:.3g} m"
        )
    return "\n".join(lines)


def _draw_uncertainty_labels(plan: Plan, layout: MapLayout) -> list[Marker]:
    """Label the best candidates' goals, skipping each that would overlap a label."""
    labels: list[Marker] = []
    centers: list[np.ndarray] = []
    for index in np.argsort(-plan.decision.utilities) if len(plan.map_errors) else ():
        position = plan.goals[index, :3] + layout.unit * _LABEL_OFFSET
        center = position[:2] / layout.unit
        has_room = all((abs(center - other) > _LABEL_HALF_SIZE).any() for other in centers)
        if has_room and plan.distances[index] and np.isfinite(plan.map_errors[index]):
            centers.append(center)
            text = f"map {plan.map_errors[index]:.3g}, robot {plan.robot_sigmas[index]:.3g} m"
            labels.append(layout.create_text("candidate_errors", text, position, style.COVARIANCE_COLOR, _LABEL_HEIGHT))
            if len(labels) == _MAX_LABEL_COUNT:
                break
    return labels
