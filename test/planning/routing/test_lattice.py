import numpy as np
import pytest
from drives import build_cluttered_grid, compute_dense_clearances

from cbsp_ros.planning.routing.lattice import Lattice


def test_node_clearances_match_brute_force():
    grid = build_cluttered_grid(4, 0.05)
    lattice = Lattice(grid, 0.2, 0.2)
    nodes = np.flatnonzero((lattice.clearances < 0.5) & lattice.has_free_cell)
    expected = compute_dense_clearances(grid, lattice.get_positions(nodes))
    assert lattice.clearances.ravel()[nodes] == pytest.approx(expected, abs=1e-6)


def test_edge_exists_if_and_only_if_robot_fits_along_it():
    grid = build_cluttered_grid(6, 0.1)
    lattice = Lattice(grid, 0.22, 0.3)
    nodes = np.flatnonzero((lattice.clearances < 0.45) & lattice.has_clearance & lattice.is_in_grid)
    starts = lattice.get_positions(nodes)
    ends = lattice.get_positions(nodes + lattice.shape[1] + 1)
    clearances = np.min([compute_dense_clearances(grid, points) for points in np.linspace(starts, ends, 40)], axis=0)
    has_edge = lattice.edge_masks.ravel()[nodes] >> 8 == 1
    assert 20 < has_edge.sum() < len(nodes) - 20
    assert clearances[has_edge].min() >= 0.22
    assert clearances[~has_edge].max() < 0.221
