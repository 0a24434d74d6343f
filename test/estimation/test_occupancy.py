import math

import numpy as np
import pytest

from cbsp_ros.errors import InvalidInput
from cbsp_ros.estimation.occupancy import ScanMap

ANGLES = np.linspace(-math.pi, math.pi, 360, endpoint=False)
WALL_AHEAD = np.where(np.cos(ANGLES) > 0.6, 2.05 / np.maximum(np.cos(ANGLES), 0.6), np.inf)


def get_cell_values(grid, *points):
    return [int(grid.cells[row, column]) for column, row in grid.to_cells(np.array(points)).astype(int)]


def test_scan_marks_beams_free_and_returns_occupied():
    scan_map = ScanMap(ANGLES, 4.0)
    scan_map.add_scan(np.where(np.abs(ANGLES + math.pi / 2) < 0.3, np.nan, WALL_AHEAD))
    grid = scan_map.render_grid(np.array([[5, 5, math.pi / 2]]))
    assert get_cell_values(grid, (5, 6), (5, 7.05), (5, 8), (5, 1.5), (5, 0.5), (7, 5)) == [0, 100, -1, 0, -1, -1]


def test_pose_correction_moves_scan():
    scan_map = ScanMap(ANGLES, 4.0)
    scan_map.add_scan(WALL_AHEAD)
    before = scan_map.render_grid(np.zeros((1, 3)))
    after = scan_map.render_grid(np.array([[-1.0, 0, 0]]))
    assert get_cell_values(before, (1.05, 0), (2.05, 0)) == [0, 100]
    assert get_cell_values(after, (1.05, 0), (2.05, 0)) == [100, -1]


def test_grid_grows_with_trajectory():
    scan_map = ScanMap(ANGLES, 4.0)
    poses = np.array([[0, 0, 0], [-30.0, 20, 0]])
    for pose_count in (1, 2):
        scan_map.add_scan(WALL_AHEAD)
        grid = scan_map.render_grid(poses[:pose_count])
    assert get_cell_values(grid, (2.05, 0), (-27.95, 20)) == [100, 100]


def test_invalid_scan_or_pose_is_rejected():
    scan_map = ScanMap(ANGLES, 4.0)
    with pytest.raises(InvalidInput, match="360 beams"):
        scan_map.add_scan([1.0])
    scan_map.add_scan(WALL_AHEAD)
    with pytest.raises(InvalidInput, match="finite pose"):
        scan_map.render_grid(np.full((1, 3), np.nan))
