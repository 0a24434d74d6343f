import numpy as np

from cbsp_ros.config import Config
from cbsp_ros.planning.routing.roadmap import RoadmapRouter


def test_equal_positions_are_connected_and_hide_no_neighbor():
    positions = np.array([[3.0, 0, 0], *[[0, 0, 0]] * 20, [0.3, 0, 0], [2, 0, 0]])
    router = RoadmapRouter(positions, np.array([[21, 22], [22, 0]]), 15, Config())
    np.testing.assert_allclose(router.compute_distances(positions), positions[:, 0], atol=1e-6)
    np.testing.assert_array_equal(router.find_path(positions[0])[-3:, 0], [0.3, 2, 3])
    np.testing.assert_allclose(router.compute_distances_to_nearest(positions[:2], positions[-1:]), [1, 2], atol=1e-6)
