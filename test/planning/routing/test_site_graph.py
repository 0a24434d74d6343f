import numpy as np
import pytest
from drives import build_room_grid
from scipy.spatial.distance import cdist

from cbsp_ros.config import Config
from cbsp_ros.planning.routes import compute_arc_lengths
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.routing.site_graph import SiteGraph
from cbsp_ros.sim.floor_plans import generate_world
from cbsp_ros.sim.world import World


def test_distances_are_close_to_those_of_real_paths():
    grid = generate_world(5)
    router = GridRouter(grid, World(grid).pose * (1, 1, 0), Config())
    nodes = np.random.default_rng(0).choice(np.flatnonzero(np.isfinite(router.path_lengths)), 12, replace=False)
    stops = np.pad(router.lattice.get_positions(nodes), ((0, 0), (0, 1)))
    distances = SiteGraph(router, stops).distances
    for start, row in zip(stops[:4], distances):
        router = GridRouter(grid, start, Config())
        expected = [compute_arc_lengths(np.vstack([start, router.find_path(stop)]))[-1] for stop in stops]
        assert row == pytest.approx(expected, rel=0.2, abs=1)


def test_distances_from_other_positions_are_nearly_straight_in_open_space():
    router = GridRouter(build_room_grid(), np.array([1.0, 1.0, 0.0]), Config())
    stops = np.array([[1.1, 1.1, 0], [11.1, 4.1, 0]])
    points = np.random.default_rng(0).uniform((1, 1, 0), (12, 5, 0), (50, 3))
    distances = SiteGraph(router, stops, has_straight_entries=True).compute_distances_from(points)
    assert distances == pytest.approx(cdist(points, stops), rel=0.07, abs=0.3)
