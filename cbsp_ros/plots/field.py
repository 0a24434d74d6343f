"""A field's variance before and after sensor placement."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from cbsp_ros.formats.field import Field
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.plots.canvas import ACCENT_COLOR, BLUE, annotate_point, format_label, scatter_points, write_figure
from cbsp_ros.scoring.placement import Placement

MAX_LABEL_COUNT = 30

type GridShape = tuple[int, int]


def draw_placement(
    path: FilePath,
    field: Field,
    placement: Placement,
    taken: Sequence[int] = (),
    excluded: Sequence[int] = (),
    grid_shape: GridShape | None = None,
) -> None:
    """Draw two maps of the variance if the sites have a 2-D layout, and otherwise the variance by site index.

    Args:
        path: The image to write.
        field: The field.
        placement: The new sensors.
        taken: Indices of the sites that already had a sensor.
        excluded: Indices of the sites that could not get one.
        grid_shape: The numbers of rows and columns, if the sites are a grid's cells in row-major order.
    """
    with write_figure(path, 11, 5) as figure:
        if grid_shape or (field.sites and field.sites.positions.shape[1] > 1):
            axes = _draw_variance_maps(figure, field, placement, taken, excluded, grid_shape)
        else:
            axes = _draw_variance_profile(figure, field, placement, taken, excluded)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)


def _draw_variance_maps(
    figure: Figure,
    field: Field,
    placement: Placement,
    taken: Sequence[int],
    excluded: Sequence[int],
    grid_shape: GridShape | None,
) -> Axes:
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    norm = Normalize(0, placement.before.max() or 1)
    for axes, variances, title in zip(panels, (placement.before, placement.after), ("Before", "After")):
        mappable, positions = _draw_variance_map(axes, field, grid_shape, variances, norm)
        axes.set_title(f"{title}: mean variance {variances.mean():.4g}")
        _draw_unavailable_sites(axes, positions, taken, excluded)
    figure.colorbar(mappable, ax=panels, label="variance")
    labels = [str(index + 1) for index in range(len(placement.indices))]
    _draw_new_sensors(axes, positions[placement.indices], labels, "new sensors, in order")
    return axes


def _draw_variance_profile(
    figure: Figure, field: Field, placement: Placement, taken: Sequence[int], excluded: Sequence[int]
) -> Axes:
    axes = figure.subplots()
    site_indices = np.arange(len(field.names))
    for variances, name, color in ((placement.before, "before", "0.8"), (placement.after, "after", BLUE)):
        label = f"{name}: mean {variances.mean():.4g}"
        axes.fill_between(site_indices, variances, step="mid", color=color, linewidth=0, label=label, rasterized=True)
    axes.set(xlabel="site", ylabel="variance", ylim=(0, 1.1 * placement.before.max() or 1))
    positions = np.column_stack([site_indices, placement.before])
    _draw_unavailable_sites(axes, positions, taken, excluded)
    labels = [format_label(field.names[index]) for index in placement.indices]
    _draw_new_sensors(axes, positions[placement.indices], labels, "new sensors")
    return axes


def _draw_variance_map(
    axes: Axes, field: Field, grid_shape: GridShape | None, variances: np.ndarray, norm: Normalize
) -> tuple[Any, np.ndarray]:
    """Return the colour bar's mappable, and the (site_count, 2) positions at which the sites were drawn."""
    if grid_shape:
        axes.set(xlabel="column", ylabel="row")
        return axes.imshow(variances.reshape(grid_shape), norm=norm), np.indices(grid_shape).reshape(2, -1)[::-1].T
    assert field.sites
    positions = field.sites.positions[:, :2]
    if field.sites.is_geographic:
        aspect = 1 / max(np.cos(np.radians(positions[:, 1].mean())), 0.1)
        axes.set(xlabel="longitude", ylabel="latitude", aspect=aspect)
    else:
        axes.set(xlabel="x", ylabel="y", aspect=1)
    marker_area = np.clip(12_000 / len(positions), 3, 150)
    return scatter_points(axes, positions, s=marker_area, c=variances, norm=norm, linewidths=0), positions


def _draw_unavailable_sites(axes: Axes, positions: np.ndarray, taken: Sequence[int], excluded: Sequence[int]) -> None:
    style = {"marker": "X", "color": "black", "edgecolors": "white", "linewidths": 0.5}
    _draw_sensors(axes, positions[list(excluded)], **style, label="excluded sites")
    _draw_sensors(axes, positions[list(taken)], marker="s", color="white", edgecolors="black", label="existing sensors")


def _draw_new_sensors(axes: Axes, positions: np.ndarray, labels: list[str], legend_label: str) -> None:
    _draw_sensors(axes, positions, marker="o", color=ACCENT_COLOR, edgecolors="white", label=legend_label)
    for label, position in zip(labels[:MAX_LABEL_COUNT], positions):
        annotate_point(axes, label, position)


def _draw_sensors(axes: Axes, positions: np.ndarray, **style: Any) -> None:
    if len(positions):
        scatter_points(axes, positions, s=36, zorder=3, clip_on=False, **style)
