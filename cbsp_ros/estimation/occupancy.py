"""An occupancy grid rendered from lidar scans at a pose graph's estimates."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cbsp_ros import limits
from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.arrays import FloatArray, FloatMatrix
from cbsp_ros.linalg.jit import kernel
from cbsp_ros.planning.grid import FREE, OCCUPIED, UNKNOWN, CellMatrix, Grid

MAX_WALL_GAP = 0.35
"""Metres: consecutive returns closer than this are joined by a wall, since no robot fits between them."""
GRAZING_BEAM_COUNT = 2
"""Neighbouring beams on each side whose returns limit how far a beam may clear occupied cells."""
REDRAW_THRESHOLD = 2.0
"""Cells by which a pose correction must move a scan before the whole map is rendered again."""
_BORDER_CELLS = 2


class ScanMap:
    """Holds one scan for each pose. Where scans disagree the newest wins, so the map is consistent near the robot.

    Attributes:
        angles: (beam_count,) radians in the robot's frame.
        max_range: The lidar's range in metres.
        resolution: The side of a cell in metres.
    """

    def __init__(self, angles: ArrayLike, max_range: float, resolution: float = 0.1) -> None:
        self.angles = np.array(angles, dtype=float)
        self.max_range = max_range
        self.resolution = resolution
        if not np.isfinite(self.angles).all():
            raise InvalidInput("a scan map's beam angles must be finite")
        if not (0 < max_range < math.inf and 0 < resolution < math.inf):
            raise InvalidInput(f"max_range and resolution must be finite and above 0, got {max_range} and {resolution}")
        # Lengths below are in cells.
        self._scans: list[FloatArray] = []
        self._rendered_poses = np.empty((0, 3))
        self._cells = np.empty((0, 0), np.int8)
        self._origin = np.zeros(2)

    def add_scan(self, ranges: ArrayLike) -> None:
        """Add the next pose's scan, in metres: infinite where nothing was in range, NaN where a beam failed."""
        scan = np.array(ranges, dtype=float)
        if scan.shape != self.angles.shape:
            raise InvalidInput(f"a scan has {scan.size} ranges, but the lidar has {self.angles.size} beams")
        self._scans.append(scan / self.resolution)

    def render_grid(self, poses: FloatArray) -> Grid:
        """Return the map, given the current estimates (scan_count, 3) of the scans' poses as x y yaw."""
        if poses.shape != (len(self._scans), 3) or not len(poses) or not np.isfinite(poses).all():
            raise InvalidInput(f"the map needs one finite pose for each of its {len(self._scans)} scans")
        max_range = self.max_range / self.resolution
        poses = poses / (self.resolution, self.resolution, 1.0)
        lower_bound = poses[:, :2].min(axis=0) - max_range - _BORDER_CELLS
        upper_bound = poses[:, :2].max(axis=0) + max_range + _BORDER_CELLS
        is_too_small = (lower_bound < self._origin).any() or (
            upper_bound > self._origin + self._cells.shape[::-1]
        ).any()
        dx, dy, dyaw = (poses[: len(self._rendered_poses)] - self._rendered_poses).T
        displacements = np.hypot(dx, dy) + 2 * max_range * np.abs(np.sin(dyaw / 2))
        if is_too_small or displacements.max(initial=0) > REDRAW_THRESHOLD:
            self._origin = np.floor(lower_bound - max_range / 2)
            column_count, row_count = (math.ceil(size) for size in upper_bound + max_range / 2 - self._origin)
            limits.check_limit("grid cells", row_count * column_count, limits.MAX_GRID_CELLS)
            self._cells = np.full((row_count, column_count), UNKNOWN, np.int8)
            self._rendered_poses = poses[:0]

        rendered_count = len(self._rendered_poses)
        if new_scans := self._scans[rendered_count:]:
            new_poses = poses[rendered_count:]
            self._rendered_poses = np.concatenate([self._rendered_poses, new_poses])
            grid_poses = np.ascontiguousarray(new_poses - (*self._origin, 0.0))
            max_gap = MAX_WALL_GAP / self.resolution
            _render_scans(self._cells, grid_poses, np.array(new_scans), self.angles, max_range, max_gap)
        x, y = self._origin * self.resolution
        return Grid(self._cells.copy(), self.resolution, (x, y, 0.0))


@kernel
def _render_scans(
    cells: CellMatrix, poses: FloatMatrix, scans: FloatMatrix, angles: FloatArray, max_range: float, max_gap: float
) -> None:
    """For each scan in order, mark the cells along its beams free and its returns occupied. Lengths are in cells."""
    beam_count = len(angles)
    cosines = np.cos(angles)
    sines = np.sin(angles)
    dx = np.empty(beam_count)
    dy = np.empty(beam_count)
    for scan in range(len(poses)):
        x = poses[scan, 0]
        y = poses[scan, 1]
        cos = math.cos(poses[scan, 2])
        sin = math.sin(poses[scan, 2])
        for beam in range(beam_count):
            dx[beam] = cos * cosines[beam] - sin * sines[beam]
            dy[beam] = sin * cosines[beam] + cos * sines[beam]
            if scans[scan, beam] > 0:
                clearing_range = max_range  # beyond it the beam may graze a wall, which it must not erase
                for other in range(max(beam - GRAZING_BEAM_COUNT, 0), min(beam + GRAZING_BEAM_COUNT + 1, beam_count)):
                    if scans[scan, other] < clearing_range:
                        clearing_range = scans[scan, other]
                for step in range(int(min(scans[scan, beam], max_range) + 0.5)):
                    row = np.uint32(y + step * dy[beam])
                    column = np.uint32(x + step * dx[beam])
                    if step + 0.5 < clearing_range or cells[row, column] == UNKNOWN:
                        cells[row, column] = FREE

        previous_x = -2 * max_gap  # outside the grid, so that the first return is joined to nothing
        previous_y = -2 * max_gap
        for beam in range(beam_count):
            if 0 < scans[scan, beam] < max_range:
                hit_x = x + scans[scan, beam] * dx[beam]
                hit_y = y + scans[scan, beam] * dy[beam]
                gap = math.sqrt((hit_x - previous_x) ** 2 + (hit_y - previous_y) ** 2)
                step_count = int(gap) + 1 if gap < max_gap else 1
                for step in range(step_count):
                    fraction = step / step_count
                    wall_row = int(hit_y + fraction * (previous_y - hit_y))
                    wall_column = int(hit_x + fraction * (previous_x - hit_x))
                    cells[wall_row, wall_column] = OCCUPIED
                previous_x = hit_x
                previous_y = hit_y
