"""Cast rays through an occupancy grid. In the kernels, positions and lengths are in cells."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from cbsp_ros.linalg.arrays import BoolArray, BoolMatrix, FloatArray, FloatMatrix, IntArray
from cbsp_ros.linalg.jit import kernel
from cbsp_ros.planning.grid import OCCUPIED_THRESHOLD, CellMatrix, Grid

type LabelMatrix = Annotated[NDArray[np.int32], 2]

_EPSILON = 1e-12  # prevents division by zero


@kernel
def cast_ray(
    cells: CellMatrix, x: float, y: float, dx: float, dy: float, max_range: float, labels: LabelMatrix, label: int
) -> tuple[float, int]:
    """Traverse the cells from (x, y) along the unit direction (dx, dy) to the first obstacle after the starting cell.

    Each traversed cell gets `label` in `labels`, which has the shape of `cells`, or is empty for no labelling.

    Returns:
        The obstacle's distance, infinite if there is none within `max_range`; and the number of unknown cells that
        did not have `label` before.
    """
    column = math.floor(x)
    row = math.floor(y)
    distance_per_column = 1 / max(abs(dx), _EPSILON)
    distance_per_row = 1 / max(abs(dy), _EPSILON)
    next_column_distance = (column + 1 - x if dx >= 0 else x - column) * distance_per_column
    next_row_distance = (row + 1 - y if dy >= 0 else y - row) * distance_per_row
    distance = 0.0
    unknown_count = 0
    has_left_start = False
    while distance <= max_range and 0 <= row < cells.shape[0] and 0 <= column < cells.shape[1]:
        if has_left_start and cells[row, column] >= OCCUPIED_THRESHOLD:
            return distance, unknown_count
        if labels.size and labels[row, column] != label:
            labels[row, column] = label
            unknown_count += cells[row, column] < 0
        has_left_start = True
        if next_column_distance < next_row_distance:
            distance = next_column_distance
            next_column_distance += distance_per_column
            column += 1 if dx >= 0 else -1
        else:
            distance = next_row_distance
            next_row_distance += distance_per_row
            row += 1 if dy >= 0 else -1
    return math.inf, unknown_count


@kernel
def cast_rays(
    cells: CellMatrix,
    views: FloatMatrix,
    group_indices: IntArray,
    beam_angles: FloatArray,
    max_range: float,
    labels: LabelMatrix,
) -> tuple[FloatArray, FloatArray]:
    """Cast a ray at each of `beam_angles` from each of `views` (n, 3), given as x y yaw.

    Traversed cells get the view's entry of `group_indices` (n,), plus 1, in `labels`.

    Returns:
        The last view's range for each beam; and for each view, the number of unknown cells new to its group.
    """
    ranges = np.empty(len(beam_angles))
    unknown_counts = np.zeros(len(views))
    cosines = np.cos(beam_angles)
    sines = np.sin(beam_angles)
    for view in range(len(views)):
        cos = math.cos(views[view, 2])
        sin = math.sin(views[view, 2])
        for beam in range(len(beam_angles)):
            dx = cos * cosines[beam] - sin * sines[beam]
            dy = sin * cosines[beam] + cos * sines[beam]
            ranges[beam], unknown_count = cast_ray(
                cells, views[view, 0], views[view, 1], dx, dy, max_range, labels, group_indices[view] + 1
            )
            unknown_counts[view] += unknown_count
    return ranges, unknown_counts


@kernel
def find_visible_cells(
    cells: CellMatrix, points: FloatMatrix, max_range: float, cell_indices: IntArray
) -> tuple[BoolMatrix, FloatArray]:
    """Cast rays all round from each of `points` (n, 2), one cell apart at `max_range`.

    Returns:
        Whether they traverse each of the flat `cell_indices`, of shape (n, index_count); and the number of unknown
        cells that they traverse.
    """
    angles = np.linspace(0, math.tau, math.ceil(math.tau * max_range) + 1)[1:]
    cosines = np.cos(angles)
    sines = np.sin(angles)
    labels = np.zeros(cells.shape, np.int32)
    flat_labels = labels.ravel()
    is_visible = np.empty((len(points), len(cell_indices)), np.bool_)
    unknown_counts = np.zeros(len(points))
    for point in range(len(points)):
        x = points[point, 0]
        y = points[point, 1]
        for beam in range(len(angles)):
            unknown_counts[point] += cast_ray(cells, x, y, cosines[beam], sines[beam], max_range, labels, point + 1)[1]
        for index in range(len(cell_indices)):
            is_visible[point, index] = flat_labels[cell_indices[index]] == point + 1
    return is_visible, unknown_counts


@kernel
def _check_segments(cells: CellMatrix, starts: FloatMatrix, ends: FloatMatrix, margin: float, label: int) -> BoolArray:
    # `label` is unused without labels; a literal in its place would compile `cast_ray` a second time.
    is_clear = np.empty(len(starts), np.bool_)
    no_labels = np.empty((0, 0), np.int32)
    for i in range(len(starts)):
        dx = ends[i, 0] - starts[i, 0]
        dy = ends[i, 1] - starts[i, 1]
        length = max(math.hypot(dx, dy), _EPSILON)
        distance, _ = cast_ray(
            cells, starts[i, 0], starts[i, 1], dx / length, dy / length, length - margin, no_labels, label
        )
        is_clear[i] = distance == math.inf
    return is_clear


def has_line_of_sight(grid: Grid, starts: FloatArray, ends: FloatArray, margin: float = 0.0) -> BoolArray:
    """Return whether the segment from each start to its end is free of obstacles.

    Args:
        grid: The occupancy grid.
        starts: Map points (n, 2 or more) in metres, or one point for all segments.
        ends: Map points (n, 2 or more) in metres.
        margin: Metres before each end within which obstacles are ignored.
    """
    starts = np.broadcast_to(starts[..., :2], (len(ends), 2))
    return _check_segments(grid.cells, grid.to_cells(starts), grid.to_cells(ends), margin / grid.resolution, 0)
