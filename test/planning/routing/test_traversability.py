import math

import numpy as np
import pytest

from cbsp_ros.config import Config
from cbsp_ros.planning.grid import OCCUPIED, UNKNOWN, Grid
from cbsp_ros.planning.routing.traversability import DrivenGround, TraversabilityGrid


@pytest.mark.parametrize(
    ("settings", "fraction"),
    [({}, 1), ({"field_of_view": math.pi / 2}, 0.25), ({"boundary": "0.5 0.5, 20 0.5, 0.5 20"}, 0.25)],
)
def test_unseen_area_equals_sensor_sector_in_boundary_counted_once(settings, fraction):
    traversability = TraversabilityGrid(Grid(np.full((10, 10), UNKNOWN), 0.1), Config(**settings), DrivenGround())
    areas = traversability.compute_unseen_areas(np.array([[0.5, 0.5, 1.0]] * 2), np.zeros(2, int), 1)
    assert areas == pytest.approx([16 * math.pi * fraction], rel=0.12)


def test_streaked_space_beyond_clearing_range_is_unseen_but_traversable():
    cells = np.zeros((80, 240), np.int8)
    cells[::3, :160] = UNKNOWN
    ground = DrivenGround(sensor_poses=np.array([[1.0, 2.0, 0.0]]))
    traversability = TraversabilityGrid(Grid(cells, 0.05), Config(clearing_range=2.5), ground)
    nodes = traversability.lattice.find_nearest_nodes(np.array([[2.0, 2.0], [6.0, 2.0], [10.0, 2.0]]))
    assert traversability.is_traversable.ravel()[nodes].all()
    assert traversability.is_unseen.ravel()[nodes].tolist() == [False, True, False]


def test_clearing_stops_at_its_range_and_at_a_wall_with_holes():
    cells = np.full((160, 160), UNKNOWN)
    cells[::4, 100] = OCCUPIED
    ground = DrivenGround(sensor_poses=np.array([[4.0, 4.0, 0.0]]))
    traversability = TraversabilityGrid(Grid(cells, 0.05), Config(clearing_range=2.5), ground)
    nodes = traversability.lattice.find_nearest_nodes(np.array([[2.0, 4.0], [1.0, 4.0], [5.6, 4.0]]))
    assert traversability.is_traversable.ravel()[nodes].tolist() == [True, False, False]
