"""A top-down view of a graph: its edges, its covariance ellipses and a decision's candidates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from cbsp_ros.exchange.candidates import find_closure_endpoints
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.uncertainty import Uncertainty, compute_uncertainty
from cbsp_ros.exchange.variables import VariableKind
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.planning.decision import Decision
from cbsp_ros.plots.canvas import (
    ACCENT_COLOR,
    ORANGE,
    annotate_point,
    format_label,
    scatter_points,
    subsample_keeping_last,
    write_figure,
)

MAX_CANDIDATE_COUNT = 3000
MAX_LABEL_COUNT = 20
ELLIPSE_GRID_SIZE = 9
"""The map is divided into this many cells along each axis, and each shows its most uncertain variable's ellipse."""
_ELLIPSE_EXTENT_FRACTION = 0.06
"""The largest semi-axis should be about this fraction of the map's extent."""
_MAX_VECTOR_EDGE_COUNT = 10_000
_MAX_THICK_LINE_COUNT = 50
_CLOSURE_LINE_STYLE = "dotted"
_CLOSURE_WIDTH_RATIO = 0.6


def draw_estimate(path: FilePath, estimate: Estimate, uncertainty: Uncertainty | None) -> None:
    """Draw the graph, with covariance ellipses if `uncertainty` is given."""
    with write_figure(path, 9, 8) as figure:
        _finalize_figure(figure, _draw_graph(figure, estimate, uncertainty))


def draw_decision(path: FilePath, decision: Decision) -> None:
    """Draw the graph, the candidates coloured by gain, and the selected actions."""
    estimate = decision.estimate
    assert estimate is not None
    with write_figure(path, 9, 8) as figure:
        axes = _draw_graph(figure, estimate, compute_uncertainty(estimate))
        _draw_candidates(figure, axes, decision)
        _draw_selected_actions(axes, decision)
        _finalize_figure(figure, axes)


def _draw_graph(figure: Figure, estimate: Estimate, uncertainty: Uncertainty | None) -> Axes:
    axes = figure.subplots()
    positions = estimate.values[:, :2]
    is_landmark = estimate.kinds >= VariableKind.POINT2
    edges = estimate.compute_edges()
    edges = edges[(estimate.kinds[edges] != VariableKind.OTHER).all(axis=1)]
    is_observation = is_landmark[edges].any(axis=1)
    is_rasterized = len(edges) > _MAX_VECTOR_EDGE_COUNT
    for mask, color, line_width, label in ((is_observation, "0.9", 0.3, None), (~is_observation, "0.55", 0.5, "graph")):
        # One line with NaN separators draws much faster than a collection of segments.
        vertices = np.concatenate([positions[edges[mask]], np.full((mask.sum(), 1, 2), np.nan)], axis=1)
        axes.plot(
            *vertices.reshape(-1, 2).T, color=color, lw=line_width, label=label, zorder=1, rasterized=is_rasterized
        )
    if is_landmark.any():
        scatter_points(axes, positions[is_landmark], marker="+", s=18, lw=0.8, color="#1b7837", label="landmarks")
    robot_position = positions[estimate.current_index]
    scatter_points(axes, robot_position, marker="D", s=45, color="black", ec="white", label="current pose", zorder=5)
    if uncertainty and len(uncertainty.variable_indices):
        _draw_ellipses(axes, positions[uncertainty.variable_indices], uncertainty.position_covariances[:, :2, :2])
    axes.set(xlabel="x (m)", ylabel="y (m)" if estimate.is_planar else "y (m), seen from above")
    return axes


def _draw_ellipses(axes: Axes, positions: np.ndarray, covariances: np.ndarray) -> None:
    extent = np.ptp(positions, axis=0).max() or 1.0
    order = np.argsort(-np.trace(covariances, axis1=1, axis2=2))
    cells = positions[order] // (extent / ELLIPSE_GRID_SIZE)
    indices = order[np.unique(cells, axis=0, return_index=True)[1]]
    centers = positions[indices]
    variances, directions = np.linalg.eigh(covariances[indices])
    minor_sigmas, major_sigmas = np.sqrt(variances.clip(0)).T
    multiple = _choose_sigma_multiple(_ELLIPSE_EXTENT_FRACTION * extent / (major_sigmas.max() or 1))
    ellipses = EllipseCollection(
        2 * multiple * major_sigmas,
        2 * multiple * minor_sigmas,
        np.degrees(np.arctan2(directions[:, 1, 1], directions[:, 0, 1])),
        units="xy",
        offsets=centers,
        offset_transform=axes.transData,
        fc=f"{ORANGE}18",
        ec=ORANGE,
        lw=0.7,
        zorder=2,
    )
    axes.add_collection(ellipses)
    radii = multiple * major_sigmas[:, None]
    axes.update_datalim([*(centers - radii), *(centers + radii)])
    axes.plot([], [], "o", markersize=9, mfc="none", color=ORANGE, label=f"position uncertainty, {multiple:g}σ")


def _choose_sigma_multiple(ideal_multiple: float) -> float:
    """Return 2 if it is near `ideal_multiple`, and otherwise that rounded down to 1, 2 or 5 times a power of ten."""
    if 1.5 < ideal_multiple < 10:
        return 2
    multiples = np.array([1, 2, 5]) * 10 ** np.floor(np.log10(ideal_multiple))
    return float(multiples[multiples <= ideal_multiple * 1.001].max())


def _compute_action_geometry(decision: Decision, action_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return an action's path and its closures, each as (segment_count, 2, 2) segments, and its marker's position."""
    estimate = decision.estimate
    batch = decision.candidates
    assert estimate is not None and batch is not None
    path = np.vstack([estimate.values[estimate.current_index, :2], batch.path(action_index)[:, :2]])
    closures = find_closure_endpoints(estimate, batch, action_index)[:, :, :2]
    steps = np.stack([path[:-1], path[1:]], axis=1)
    if len(steps) or len(closures):
        return steps, closures, path[-1] if len(steps) else closures[0].mean(axis=0)
    start, stop = batch.jacobian.block_offsets[batch.factor_offsets[action_index : action_index + 2]]
    variable_indices = batch.jacobian.variable_indices[start:stop]
    existing_indices = variable_indices[variable_indices < batch.existing_variable_count]
    return steps, closures, estimate.values[next(iter(existing_indices), estimate.current_index), :2]


def _draw_candidates(figure: Figure, axes: Axes, decision: Decision) -> None:
    if decision.objective == "gain" and len(decision.gains):
        values = decision.gains
        quantity = "gain (nats)"
    else:
        values = decision.scores
        quantity = f"score ({decision.objective}, {decision.method})"
    ascending_indices = [index for index in np.argsort(values).tolist() if not decision.rejections[index]]
    indices = subsample_keeping_last(ascending_indices, MAX_CANDIDATE_COUNT)  # the best is drawn last, on top
    if not indices:
        return
    paths, closures, positions = zip(*(_compute_action_geometry(decision, index) for index in indices))
    values = values[indices]
    norm = Normalize(values.min(), values.max())
    line_width = 2.0 if len(indices) < _MAX_THICK_LINE_COUNT else 0.7
    for segments, line_style, width_ratio, label in (
        (paths, "solid", 1, "paths"),
        (closures, _CLOSURE_LINE_STYLE, _CLOSURE_WIDTH_RATIO, "predicted closures"),
    ):
        segment_values = np.repeat(values, [len(action_segments) for action_segments in segments])
        if len(segment_values):
            _draw_segments(axes, segments, array=segment_values, norm=norm, ls=line_style, lw=width_ratio * line_width)
            axes.plot([], [], color="black", ls=line_style, lw=2 * width_ratio, label=label)
    markers = scatter_points(axes, positions, c=values, norm=norm, s=14 * line_width**2, lw=0, zorder=3)
    figure.colorbar(markers, ax=axes, label=f"candidate's {quantity}", shrink=0.7)


def _draw_selected_actions(axes: Axes, decision: Decision) -> None:
    if not decision.chosen:
        axes.set_title(format_label(decision.reason))
        return
    paths, closures, positions = zip(*(_compute_action_geometry(decision, index) for index in decision.chosen))
    _draw_segments(axes, paths, color=ACCENT_COLOR, lw=2.5, zorder=4)
    _draw_segments(axes, closures, color=ACCENT_COLOR, ls=_CLOSURE_LINE_STYLE, lw=2.5 * _CLOSURE_WIDTH_RATIO, zorder=4)
    scatter_points(axes, positions, s=260, fc="none", ec=ACCENT_COLOR, lw=2, zorder=6, label="chosen")
    if len(positions) == 1:
        axes.set_title(f"Best: {format_label(decision.action_id)}, which gains {decision.chosen_gains[0]:.4g} nats")
        return
    axes.set_title(f"{len(positions)} actions, which gain {sum(decision.chosen_gains):.4g} nats together")
    for number, position in enumerate(positions[:MAX_LABEL_COUNT], 1):
        annotate_point(axes, str(number), position, offset=9)


def _draw_segments(axes: Axes, segments_by_action: Sequence[np.ndarray], **style: Any) -> None:
    axes.add_collection(LineCollection(list(np.concatenate(segments_by_action)), **style))


def _finalize_figure(figure: Figure, axes: Axes) -> None:
    axes.autoscale_view()
    axes.set_aspect("equal", adjustable="datalim")
    figure.legend(loc="outside lower center", ncols=4, frameon=False, markerscale=0.8)
