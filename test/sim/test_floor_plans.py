import numpy as np
import pytest
from scipy import ndimage

from cbsp_ros.sim.floor_plans import generate_world
from cbsp_ros.sim.world import World


@pytest.mark.parametrize("seed", range(6))
def test_generated_world_is_reachable_and_has_loop(seed):
    grid = generate_world(seed)
    assert np.multiply(grid.cells.shape, grid.resolution).tolist() == [30, 30]
    assert World(grid).is_reachable.sum() > 0.99 * grid.free.sum()
    assert ndimage.label(~grid.free)[1] > 1  # a wall that the robot can drive around
    assert (grid.cells == generate_world(seed).cells).all()
