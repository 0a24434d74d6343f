import math

import numpy as np
import pytest
from drives import build_cluttered_grid, compute_dense_clearances

from cbsp_ros.config import Config
from cbsp_ros.planning.grid import FREE, OCCUPIED, UNKNOWN, Grid
from cbsp_ros.planning.routes import resample_path
from cbsp_ros.planning.routing.grid_router import GridRouter
from cbsp_ros.planning.routing.traversability import DrivenGround


@pytest.mark.parametrize(
    ("seed", "resolution", "radius"), [(0, 0.05, 0.2), (1, 0.1, 0.35), (2, 0.07, 0.1), (3, 0.25, 0.3)]
)
def test_every_path_keeps_robot_radius_from_obstacles(seed, resolution, radius):
    grid = build_cluttered_grid(seed, resolution)
    goals = grid.to_map(np.random.default_rng(seed).uniform(0, len(grid.cells), (40, 2)))
    start = np.append(goals[compute_dense_clearances(grid, goals).argmax()], 0)
    router = GridRouter(grid, start, Config(robot_radius=radius))
    reached = [(goal, path) for goal in goals if (path := router.find_path(goal)) is not None]
    assert len(reached) > 20
    for goal, path in reached:
        assert math.dist(path[-1, :2], goal) < 0.7
        assert compute_dense_clearances(grid, resample_path(np.vstack([start, path]), 0.03)).min() >= radius - 1e-6


def build_door_grid(rng, resolution, width):
    """Return a square of 6 m that a wall at a random angle divides, with a door; and a point on each side."""
    center = 3 + rng.uniform(-0.2, 0.2, 2)
    angle = rng.choice([0, rng.uniform(0, math.pi)])
    normal = np.array([math.cos(angle), math.sin(angle)])
    side = round(6 / resolution)
    offsets = (np.stack(np.meshgrid(np.arange(side), np.arange(side)), axis=-1) + 0.5) * resolution - center
    half_cell = resolution * np.abs(normal).sum() / 2
    is_wall = np.abs(offsets @ normal) < rng.uniform(half_cell, 0.3)
    is_wall &= np.abs(offsets @ (-normal[1], normal[0])) >= width / 2 + half_cell * np.sign(width - 0.4)
    return Grid(np.where(is_wall, OCCUPIED, FREE), resolution), center - 2 * normal, center + 2 * normal


@pytest.mark.parametrize("resolution", [0.025, 0.05, 0.1])
def test_door_is_found_with_one_cell_to_spare_on_each_side_and_never_if_narrower_than_robot(resolution):
    rng = np.random.default_rng(0)
    for width, is_passable in [(0.4 + 2 * resolution, True), (0.39 - 2 * resolution, False)] * 60:
        grid, start, goal = build_door_grid(rng, resolution, width)
        assert (GridRouter(grid, np.append(start, 0), Config()).find_path(goal) is not None) == is_passable


@pytest.mark.parametrize("resolution", [0.05, 0.2])
def test_isolated_unknown_cells_do_not_block_a_corridor(resolution):
    cells = np.pad(np.full((round(0.6 / resolution), round(6 / resolution)), FREE), 1, constant_values=OCCUPIED)
    cells[1:-1, 5:-5:3] = UNKNOWN
    router = GridRouter(Grid(cells, resolution), np.array([0.6, 0.4, 0.0]), Config())
    assert router.find_path(np.array([5.6, 0.4])) is not None


@pytest.mark.parametrize(("has_other_door", "expected_length"), [(False, 4), (True, 7.7)])
def test_driven_ground_under_an_obstacle_is_the_last_resort(has_other_door, expected_length):
    cells = np.zeros((50, 60), np.int8)
    cells[: 40 if has_other_door else 50, 30] = OCCUPIED
    grid = Grid(cells, 0.1)
    start = np.array([1.0, 1.0, 0.0])
    goal = np.array([5.0, 1.0])
    assert (GridRouter(grid, start, Config()).find_path(goal) is not None) == has_other_door
    router = GridRouter(grid, start, Config(), DrivenGround(np.array([[goal, start[:2]]])))
    assert router.compute_distances(goal) == pytest.approx(expected_length, rel=0.15)
