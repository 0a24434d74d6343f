"""An occupancy grid, as in nav_msgs/OccupancyGrid."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from cbsp_ros import limits
from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import BoolArray, FloatArray

type CellMatrix = Annotated[NDArray[np.int8], 2]

UNKNOWN = -1
FREE = 0
OCCUPIED = 100
OCCUPIED_THRESHOLD = 50
"""A cell with at least this value is an obstacle; one from 0 up to it is free."""
MIN_RESOLUTION = 1e-4
MAX_RESOLUTION = 1e3


@dataclass(frozen=True, eq=False)
class Grid:
    """An occupancy grid. The planner caches what it derives from one, so make a new grid instead of changing `cells`.

    Attributes:
        cells: (row_count, column_count) integers: -1 for unknown, or an occupancy from 0 to 100. Columns run along
            the grid's x axis.
        resolution: The side of a cell in metres.
        origin: x, y and yaw of the outer corner of cell (0, 0) in the map frame.
    """

    cells: np.ndarray
    resolution: float
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        cells = np.asarray(self.cells)
        if cells.ndim != 2 or cells.size == 0 or cells.dtype.kind not in "iu":
            raise InvalidInput(
                f"a grid's cells must be a non-empty 2-D array of integers, got shape {cells.shape} of {cells.dtype}"
            )
        limits.check_limit("grid cells", cells.size, limits.MAX_GRID_CELLS)
        if cells.min() < UNKNOWN or cells.max() > OCCUPIED:
            raise InvalidInput(f"a grid's cells must be from -1 to 100, got {cells.min()} to {cells.max()}")
        if not MIN_RESOLUTION <= self.resolution <= MAX_RESOLUTION:
            raise InvalidInput(
                f"a grid's resolution must be from {MIN_RESOLUTION:g} to {MAX_RESOLUTION:g} m, got {self.resolution}"
            )
        if len(self.origin) != 3 or not all(map(math.isfinite, self.origin)):
            raise InvalidInput(f"a grid's origin must be three finite numbers (x, y, yaw), got {self.origin}")
        object.__setattr__(self, "cells", np.require(cells, np.int8, ["C", "W"]))
        object.__setattr__(self, "resolution", float(self.resolution))
        object.__setattr__(self, "origin", tuple(map(float, self.origin)))

    @classmethod
    def from_message(cls, message: Any) -> Self:
        """Convert a nav_msgs/OccupancyGrid from rclpy or rosbags."""
        info = message.info
        if len(message.data) != info.width * info.height:
            raise InvalidInput(f"a grid of {info.width} by {info.height} cells came with {len(message.data)} values")
        position = info.origin.position
        q = info.origin.orientation
        yaw = math.atan2(2 * (q.w * q.z + q.x * q.y), q.w**2 + q.x**2 - q.y**2 - q.z**2)
        cells = np.asarray(message.data, dtype=np.int8).reshape(info.height, info.width)
        return cls(cells, info.resolution, (position.x, position.y, yaw))

    @property
    def free(self) -> BoolArray:
        """Whether each cell is known to be free."""
        return self.cells.view(np.uint8) < OCCUPIED_THRESHOLD

    def to_cells(self, points: FloatArray) -> FloatArray:
        """Convert map points (..., 2 or more) in metres to unrounded (column, row); cell (0, 0) spans 0 to 1."""
        return (np.asarray(points)[..., :2] - self.origin[:2]) @ self._map_R_grid / self.resolution

    def to_map(self, cells: np.ndarray) -> FloatArray:
        """Convert unrounded (column, row) coordinates (..., 2) to map points in metres."""
        return (np.asarray(cells) * self.resolution) @ self._map_R_grid.T + self.origin[:2]

    @property
    def _map_R_grid(self) -> FloatArray:
        cos = math.cos(self.origin[2])
        sin = math.sin(self.origin[2])
        return np.array([[cos, -sin], [sin, cos]])
