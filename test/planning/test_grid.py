import math

import numpy as np
import pytest

from cbsp_ros.errors import InvalidInput
from cbsp_ros.planning.grid import Grid


def test_from_message_preserves_rows_and_rotated_origin():
    message = pytest.importorskip("nav_msgs.msg").OccupancyGrid(data=[0, 100, -1, 0, 0, 30])
    info = message.info
    info.width = 3
    info.height = 2
    info.resolution = 0.5
    info.origin.position.x = 10.0
    info.origin.orientation.z = info.origin.orientation.w = math.sqrt(0.5)
    grid = Grid.from_message(message)
    assert grid.free.tolist() == [[True, False, False], [True, True, True]]
    assert grid.to_map(np.array([2, 1])) == pytest.approx([9.5, 1])
    assert grid.to_cells(np.array([9.5, 1])) == pytest.approx([2, 1])
    info.height = 3
    with pytest.raises(InvalidInput, match="6 values"):
        Grid.from_message(message)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ((np.zeros((0, 3), int), 0.1), r"non-empty.*\(0, 3\)"),
        ((np.zeros((2, 2)), 0.1), "integers.*float64"),
        ((np.full((2, 2), 254), 0.1), "-1 to 100"),
        ((np.zeros((2, 2), int), math.nan), "resolution"),
        ((np.zeros((2, 2), int), 0.1, (0, math.inf, 0)), "origin"),
        ((np.broadcast_to(0, (20_000, 20_000)), 0.1), "limit"),
    ],
)
def test_grid_rejects_invalid_arguments(arguments, expected_text):
    with pytest.raises(InvalidInput, match=expected_text):
        Grid(*arguments)
