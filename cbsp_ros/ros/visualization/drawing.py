"""Draw a decision as markers: the graph, its uncertainty, the candidates, and the selected action."""

from contextlib import suppress

import numpy as np

from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.candidates import find_closure_endpoints
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.linalg.arrays import FloatArray, IntArray
from cbsp_ros.planning.decision import Decision, Status
from cbsp_ros.ros.visualization import style
from cbsp_ros.ros.visualization.covariance_markers import draw_covariances
from cbsp_ros.ros.visualization.markers import Marker, MarkerType
from cbsp_ros.ros.visualization.style import Layer, MapLayout, convert_to_segments, interpolate_gain_colors
from cbsp_ros.ros.visualization.text import format_nats, format_status, shorten_id
from cbsp_ros.scoring.batch import ActionBatch

_MAX_EDGE_COUNT = 200_000
_MAX_CANDIDATE_COUNT = 200
_MAX_LABEL_COUNT = 12
_MAX_SELECTED_COUNT = 20
_IDLE_TEXT_HEIGHT = 0.4  # metres
_COLOR_BAR_SEGMENT_COUNT = 16

# In display units.
_STATUS_MARGIN = 15
_GAIN_LABEL_OFFSET = np.array([0, 2.5, 0])
_SELECTED_LABEL_OFFSET = np.array([0, -5.5, 0])
_GAIN_LABEL_HALF_SIZE = (10, 5)  # of the box in which the centre of another label would overlap
_SELECTED_LABEL_HALF_SIZE = (18, 8)
_SELECTED_LABEL_BOX_OFFSET = (0, -3)
_LEGEND_ENTRIES = (  # text, x, colour
    ("robot", -52, style.ROBOT_COLOR),
    ("choice", -40, style.SELECTED_COLOR),
    ("its measurements", -19, style.CLOSURE_COLOR),
    ("95% regions", 8, style.COVARIANCE_COLOR),
    ("graph", 26, style.GRAPH_COLOR),
    ("landmarks", 42, style.LANDMARK_COLOR),
)


def draw_decision(decision: Decision, estimate: Estimate | None) -> list[Marker]:
    """Return the markers of a decision, in the estimate's frame.

    Args:
        decision: The decision, with any status.
        estimate: The decision's estimate, or the last known one if it has none. With None, only the status is drawn.
    """
    status_text = format_status(decision)
    if estimate is None:
        return [Marker("status", MarkerType.TEXT_VIEW_FACING, style.WARNING_COLOR, _IDLE_TEXT_HEIGHT, text=status_text)]
    layout = MapLayout(estimate)
    markers = _draw_graph(estimate, layout)
    with suppress(CbspError):  # the graph has no covariance; the status gives the reason
        markers += draw_covariances(estimate, layout)
    if decision.candidates is not None and len(decision.scores):
        markers += _draw_candidates(decision, decision.candidates, estimate, layout)
        markers += _draw_selected_actions(decision, decision.candidates, estimate, layout)
    color = style.TEXT_COLOR if decision.status == Status.SELECTED else style.WARNING_COLOR
    position = (layout.center_x, layout.max_corner[1] + _STATUS_MARGIN * layout.unit, layout.max_corner[2])
    markers.append(layout.create_text("status", status_text, position, color, style.LARGE_TEXT_HEIGHT))
    return markers


def _draw_graph(estimate: Estimate, layout: MapLayout) -> list[Marker]:
    is_pose = layout.has_position & ~layout.is_point
    edges = estimate.compute_edges()
    edges = edges[is_pose[edges].all(axis=1)]
    endpoints = layout.positions[edges[:: 1 + len(edges) // _MAX_EDGE_COUNT].ravel()]
    robot_position = layout.positions[estimate.current_index]
    return [
        layout.create_lines("graph", endpoints, style.GRAPH_COLOR, width=0.2, layer=Layer.GRAPH),
        Marker(
            "landmarks",
            MarkerType.SPHERE_LIST,
            style.LANDMARK_COLOR,
            scale=1.3 * layout.unit,
            points=layout.positions[layout.is_point],
            position=layout.compute_layer_offset(Layer.GRAPH),
        ),
        layout.create_sphere("robot", robot_position, style.ROBOT_COLOR, diameter=2.2, layer=Layer.ROBOT),
    ]


def _compute_action_segments(candidates: ActionBatch, index: int, estimate: Estimate) -> FloatArray:
    """Return the line-list points of an action's path, or of its measurements if it has no path."""
    path = candidates.path(index)
    if len(path):
        return convert_to_segments(np.vstack([estimate.values[estimate.current_index, :3], path[:, :3]]))
    return find_closure_endpoints(estimate, candidates, index).reshape(-1, 3)


def _draw_candidates(
    decision: Decision, candidates: ActionBatch, estimate: Estimate, layout: MapLayout
) -> list[Marker]:
    is_scored = np.array([not rejection for rejection in decision.rejections])
    gains = decision.gains if len(decision.gains) else decision.scores
    max_gain = max(float(gains.max()), 1e-9)
    indices = np.argsort(np.where(is_scored, -decision.utilities, np.inf), kind="stable")[:_MAX_CANDIDATE_COUNT]
    fractions = (gains[indices] / max_gain).clip(0, 1)
    colors = np.where(is_scored[indices, None], interpolate_gain_colors(fractions), style.REJECTED_COLOR)

    segments = []
    for index, fraction in zip(indices, fractions):
        offset = layout.compute_layer_offset(Layer.CANDIDATES + fraction)
        points = _compute_action_segments(candidates, index, estimate) + offset
        segments.append(points if np.isfinite(points).all() else points[:0])
    point_counts = np.array([len(points) for points in segments])
    point_colors = np.repeat(colors, point_counts, axis=0)
    has_goal = is_scored[indices] & (point_counts > 0)
    goals = np.array([segments[rank][-1] for rank in np.flatnonzero(has_goal)])
    return [
        Marker("candidates", MarkerType.LINE_LIST, point_colors, 0.3 * layout.unit, np.concatenate(segments)),
        Marker("candidates", MarkerType.SPHERE_LIST, colors[has_goal], layout.unit, goals),
        *_draw_gain_labels(decision, gains, indices[has_goal], goals, colors[has_goal], layout),
        *_draw_legend(max_gain, "gain in nats" if len(decision.gains) else "score", layout),
    ]


def _draw_gain_labels(
    decision: Decision, gains: FloatArray, indices: IntArray, goals: FloatArray, colors: FloatArray, layout: MapLayout
) -> list[Marker]:
    """Label the `goals` of the candidates at `indices` in that order, skipping each that would overlap a label."""
    occupied_boxes = [
        (goal[:2] / layout.unit + _SELECTED_LABEL_BOX_OFFSET, _SELECTED_LABEL_HALF_SIZE)
        for index, goal in zip(indices, goals)
        if index in decision.chosen[:_MAX_SELECTED_COUNT]
    ]
    labels = []
    for index, goal, color in zip(indices, goals, colors):
        if len(occupied_boxes) >= _MAX_LABEL_COUNT:
            break
        position = goal + layout.unit * _GAIN_LABEL_OFFSET
        center = position[:2] / layout.unit
        if all((abs(center - box_center) > half_size).any() for box_center, half_size in occupied_boxes):
            occupied_boxes.append((center, _GAIN_LABEL_HALF_SIZE))
            labels.append(layout.create_text("candidate_gains", format_nats(gains[index]), position, color))
    return labels


def _draw_selected_actions(
    decision: Decision, candidates: ActionBatch, estimate: Estimate, layout: MapLayout
) -> list[Marker]:
    markers = []
    for index, gain in zip(decision.chosen[:_MAX_SELECTED_COUNT], decision.chosen_gains):
        segments = _compute_action_segments(candidates, index, estimate)
        closures = find_closure_endpoints(estimate, candidates, index).reshape(-1, 3)
        goal = segments[-1] if len(segments) else layout.positions[estimate.current_index]
        label = f"{shorten_id(candidates.ids[index])}\n{format_nats(gain)} nats"
        label_position = goal + layout.unit * _SELECTED_LABEL_OFFSET
        markers += [
            layout.create_lines("closures", closures, style.CLOSURE_COLOR, width=0.15, layer=Layer.CLOSURES),
            layout.create_lines("selected", segments, style.SELECTED_COLOR, width=0.7, layer=Layer.SELECTED),
            layout.create_sphere("selected", goal, style.SELECTED_COLOR, diameter=2.8, layer=Layer.SELECTED),
            layout.create_text("selected", label, label_position, style.SELECTED_COLOR, style.LARGE_TEXT_HEIGHT),
        ]
    return markers


def _draw_legend(max_gain: float, quantity: str, layout: MapLayout) -> list[Marker]:
    get_position = layout.compute_legend_position
    bar_points = np.linspace(get_position(10, 0), get_position(38, 0), _COLOR_BAR_SEGMENT_COUNT + 1)
    bar_colors = interpolate_gain_colors(np.linspace(0, 1, _COLOR_BAR_SEGMENT_COUNT).repeat(2))
    caption = f"other candidates, by {quantity}: 0"
    return [
        layout.create_lines("legend", convert_to_segments(bar_points), bar_colors, width=1.2, layer=Layer.TEXT),
        layout.create_text("legend", caption, get_position(-20, 0), style.GAIN_COLORMAP[0]),
        layout.create_text("legend", format_nats(max_gain), get_position(43, 0), style.GAIN_COLORMAP[-1]),
        *(layout.create_text("legend", text, get_position(x, -4.5), color) for text, x, color in _LEGEND_ENTRIES),
    ]
