"""A lattice of nodes over an occupancy grid, and the edges between them that keep the robot's radius from obstacles.

Each node represents a square block of cells and lies on the cell of that block with the most clearance. Nodes therefore
move onto the centre line of a narrow gap, and a coarse lattice finds the gaps that a search over all cells would find.
"""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from cbsp_ros import limits
from cbsp_ros.linalg.arrays import FloatArray, FloatMatrix, IntArray
from cbsp_ros.linalg.jit import kernel, subroutine
from cbsp_ros.planning.grid import FREE, OCCUPIED, OCCUPIED_THRESHOLD, UNKNOWN, CellMatrix, Grid

type CellClearances = Annotated[NDArray[np.float32], 2]
type EdgeMasks = Annotated[NDArray[np.uint16], 2]

INFLATION_DISTANCE = 0.3
"""Metres beyond the robot's radius within which proximity to an obstacle has a cost."""
MARGIN = 1.0
"""Metres of unknown space, beyond the robot's radius, by which the lattice extends past the grid."""
_BORDER_NODES = 2
_STRIDE_TOLERANCE = 1e-3
_MIN_RADIUS = 1e-3  # cells; keeps a point robot off obstacle cells


class Lattice:
    """The geometry of the search graph. A node is identified by its flat index into arrays of the shape `shape`.

    Attributes:
        grid: The occupancy grid.
        robot_radius: In metres.
        stride: Cells along the side of a block.
        spacing: Metres along the side of a block: at most `max_spacing`, unless the cells are larger.
        blocks: A grid with one cell for each node: occupied if any cell of its block is, else free if any is.
        shape: (row_count, column_count) of the nodes.
        cell_clearances: Cells from each cell's centre to the edge of the nearest obstacle cell, saturated beyond the
            inflation distance. Its origin is that of `blocks`.
        points: (row_count, column_count, 2) each node's x and y, in cells from that origin.
        clearances: Each node's clearance in metres.
        has_clearance: Whether that is at least `robot_radius`.
        has_free_cell: Whether any cell of the node's block is known to be free.
        is_in_grid: Whether the node is within the bounds of `grid`.
        edge_masks: Bit `get_edge_bit(row_step, column_step)` is set if the robot fits along the straight edge to that
            neighbour. Unknown cells are not obstacles here.
    """

    def __init__(self, grid: Grid, robot_radius: float, max_spacing: float) -> None:
        self.grid = grid
        self.robot_radius = robot_radius
        self.stride = stride = max(int(max_spacing / grid.resolution + _STRIDE_TOLERANCE), 1)
        self.spacing = stride * grid.resolution

        padding = math.ceil((robot_radius + MARGIN) / self.spacing) + _BORDER_NODES
        row_count, column_count = (math.ceil(size / stride) + 2 * padding for size in grid.cells.shape)
        self.shape = row_count, column_count
        limits.check_limit("path nodes", row_count * column_count, limits.MAX_PATH_NODES)
        limits.check_limit("grid cells", row_count * column_count * stride**2, 2 * limits.MAX_GRID_CELLS)
        offset = padding * stride
        cells = np.full((row_count * stride, column_count * stride), UNKNOWN, np.int8)
        cells[offset : offset + grid.cells.shape[0], offset : offset + grid.cells.shape[1]] = grid.cells

        self._cells = cells

        radius = max(robot_radius / grid.resolution, _MIN_RADIUS)
        self.cell_clearances = compute_clearances(cells, radius + INFLATION_DISTANCE / grid.resolution + 1)
        self.points, clearances, states, self.has_free_cell = _place_nodes(cells, self.cell_clearances, stride)
        self.edge_masks = _find_edges(cells, self.points, clearances, radius)
        self.has_clearance = clearances >= radius
        self.clearances = clearances * grid.resolution
        x, y = grid.to_map(np.full(2, -offset))
        self.blocks = Grid(states, self.spacing, (x, y, grid.origin[2]))
        self.is_in_grid = np.zeros(self.shape, bool)
        inner_rows, inner_columns = (padding + size // stride for size in grid.cells.shape)
        self.is_in_grid[padding:inner_rows, padding:inner_columns] = True

    def compute_unknown_fractions(self) -> FloatArray:
        """Return the fraction of each block's cells that is unknown."""
        is_unknown = (self._cells < 0).reshape(self.shape[0], self.stride, self.shape[1], self.stride)
        return np.asarray(is_unknown.sum(axis=1).sum(axis=2) / self.stride**2)

    def get_positions(self, nodes: IntArray) -> FloatArray:
        """Return the map positions (n, 2) of `nodes` in metres."""
        return self.blocks.to_map(self.points.reshape(-1, 2)[nodes] / self.stride)

    def find_nearest_nodes(self, points: FloatArray) -> IntArray:
        """Return the node whose block contains each of the map `points` (..., 2 or more), or else is nearest to it."""
        row_count, column_count = self.shape
        cells = np.clip(self.blocks.to_cells(points), 0, (column_count - 1, row_count - 1)).astype(int)
        return cells[..., 1] * column_count + cells[..., 0]


@subroutine
def get_edge_bit(row_step: int, column_step: int) -> int:
    """Return the bit of `Lattice.edge_masks` for a neighbour, given steps from -1 to 1."""
    return 1 << (3 * row_step + column_step + 4)


@kernel
def compute_clearances(cells: CellMatrix, max_distance: float) -> np.ndarray:
    """Return the cells from each cell's centre to the edge of the nearest obstacle, up to `max_distance`."""
    row_count, column_count = cells.shape
    limit = np.float32(max_distance * max_distance)
    window = int(max_distance + 1)
    row_squares = np.empty((row_count, column_count), np.float32)  # squared distances within each row
    for row in range(row_count):
        obstacle_column = -window - 1
        for column in range(column_count):
            if cells[row, column] >= OCCUPIED_THRESHOLD:
                obstacle_column = column
            row_squares[row, column] = column - obstacle_column
        obstacle_column = column_count + window
        for column in range(column_count - 1, -1, -1):
            if cells[row, column] >= OCCUPIED_THRESHOLD:
                obstacle_column = column
            distance = max(min(row_squares[row, column], obstacle_column - column) - 0.5, 0.0)
            row_squares[row, column] = distance * distance

    clearances = np.full((row_count, column_count), limit, np.float32)
    for row in range(row_count):
        squares = clearances[row]
        for other_row in range(max(row - window, 0), min(row + window + 1, row_count)):
            vertical_square = np.float32(max(abs(other_row - row) - 0.5, 0.0) ** 2)
            other_squares = row_squares[other_row]
            for column in range(column_count):
                square = other_squares[column] + vertical_square
                squares[column] = square if square < squares[column] else squares[column]
        for column in range(column_count):
            squares[column] = math.sqrt(squares[column])
    return clearances


@kernel
def _place_nodes(
    cells: CellMatrix, cell_clearances: CellClearances, stride: int
) -> tuple[FloatArray, FloatArray, np.ndarray, np.ndarray]:
    """Return each block's node position and clearance in cells, its occupancy, and whether it has a free cell."""
    row_count = cells.shape[0] // stride
    column_count = cells.shape[1] // stride
    points = np.empty((row_count, column_count, 2))
    clearances = np.empty((row_count, column_count))
    states = np.empty((row_count, column_count), np.int8)
    has_free_cell = np.empty((row_count, column_count), np.bool_)
    for node_row in range(row_count):
        top = node_row * stride
        for node_column in range(column_count):
            left = node_column * stride
            is_occupied = False
            is_free = False
            for row in range(top, top + stride):
                for column in range(left, left + stride):
                    is_occupied |= cells[row, column] >= OCCUPIED_THRESHOLD
                    is_free |= 0 <= cells[row, column] < OCCUPIED_THRESHOLD

            # The centre wins ties. Beside an obstacle, an unknown cell may be on its far side.
            best_row = top + stride // 2
            best_column = left + stride // 2
            best_clearance = 0.0 if is_occupied else cell_clearances[best_row, best_column]
            for row in range(top, top + stride):
                for column in range(left, left + stride):
                    if cell_clearances[row, column] > best_clearance and not (is_occupied and cells[row, column] < 0):
                        best_row = row
                        best_column = column
                        best_clearance = cell_clearances[row, column]
            points[node_row, node_column, 0] = best_column + 0.5
            points[node_row, node_column, 1] = best_row + 0.5
            clearances[node_row, node_column] = best_clearance
            states[node_row, node_column] = OCCUPIED if is_occupied else FREE if is_free else UNKNOWN
            has_free_cell[node_row, node_column] = is_free
    return points, clearances, states, has_free_cell


@kernel
def _find_edges(
    cells: CellMatrix, points: Annotated[FloatArray, 3], clearances: FloatMatrix, radius: float
) -> np.ndarray:
    """Return `Lattice.edge_masks`. Nodes on the border have no edges. Lengths are in cells."""
    row_count, column_count = clearances.shape
    masks = np.zeros((row_count, column_count), np.uint16)
    for row in range(1, row_count - 2):
        for column in range(2, column_count - 2):
            if clearances[row, column] < radius:
                continue
            x = points[row, column, 0]
            y = points[row, column, 1]
            for row_step, column_step in ((0, 1), (1, -1), (1, 0), (1, 1)):
                other_row = row + row_step
                other_column = column + column_step
                clearance = min(clearances[row, column], clearances[other_row, other_column])
                dx = points[other_row, other_column, 0] - x
                dy = points[other_row, other_column, 1] - y
                if clearance**2 >= radius**2 + (dx * dx + dy * dy) / 4 or (
                    clearance >= radius and _is_edge_clear(cells, x, y, dx, dy, radius)
                ):
                    masks[row, column] |= get_edge_bit(row_step, column_step)
                    masks[other_row, other_column] |= get_edge_bit(-row_step, -column_step)
    return masks


@subroutine
def _is_edge_clear(cells: np.ndarray, x: float, y: float, dx: float, dy: float, radius: float) -> bool:
    """Return whether a segment from (x, y), whose ends keep `radius` from every obstacle cell, does so throughout."""
    squared_length = dx * dx + dy * dy
    length = math.sqrt(squared_length)
    half_width = (abs(dx) + abs(dy)) / (2 * length)  # of a cell, across the segment
    for row in range(max(int(y + min(dy, 0) - radius), 0), min(int(y + max(dy, 0) + radius) + 1, cells.shape[0])):
        for column in range(
            max(int(x + min(dx, 0) - radius), 0), min(int(x + max(dx, 0) + radius) + 1, cells.shape[1])
        ):
            if cells[row, column] < OCCUPIED_THRESHOLD:
                continue
            center_x = column + 0.5 - x
            center_y = row + 0.5 - y
            is_beside = 0 < center_x * dx + center_y * dy < squared_length
            if is_beside and abs(center_x * dy - center_y * dx) < half_width * length:
                return False  # the segment crosses the cell
            for corner in range(4):
                corner_x = center_x + corner % 2 - 0.5
                corner_y = center_y + corner // 2 - 0.5
                is_beside = 0 < corner_x * dx + corner_y * dy < squared_length
                if is_beside and abs(corner_x * dy - corner_y * dx) < radius * length:
                    return False
    return True
