import numpy as np
import pytest
from drives import build_cluttered_grid

from cbsp_ros.planning.grid import OCCUPIED, UNKNOWN
from cbsp_ros.planning.routing.ray_casting import find_visible_cells, has_line_of_sight


def test_line_of_sight_matches_dense_sampling():
    grid = build_cluttered_grid(5, 0.1)
    starts, ends = grid.to_map(np.random.default_rng(5).uniform(0, 80, (2, 200, 2)))
    samples = grid.to_cells(starts + np.linspace(0, 1, 20_000)[:, None, None] * (ends - starts)).astype(int)
    is_occupied = grid.cells[samples[..., 1], samples[..., 0]] == OCCUPIED
    assert (has_line_of_sight(grid, starts, ends) == ~is_occupied.any(axis=0))[~is_occupied[0]].all()


def test_visible_cells_are_those_in_range_and_before_a_wall():
    cells = np.full((60, 60), UNKNOWN, np.int8)
    cells[:, 40] = OCCUPIED
    points = np.array([[30.5, 30.5], [25.5, 28.5]])
    is_visible, unknown_counts = find_visible_cells(cells, points, 20.0, np.arange(cells.size))
    rows, columns = np.divmod(np.arange(cells.size), 60)
    distances = np.hypot(columns + 0.5 - points[:, :1], rows + 0.5 - points[:, 1:])
    assert is_visible[(distances < 19) & (columns < 40)].all()
    assert not is_visible[(distances > 21) | (columns >= 40)].any()
    assert unknown_counts == pytest.approx(is_visible.sum(axis=1))
