import math

import numpy as np
import pytest

from cbsp_ros.errors import InvalidInput
from cbsp_ros.planning.grid import OCCUPIED, Grid
from cbsp_ros.sim.settings import RobotSettings
from cbsp_ros.sim.world import World, compute_relative_pose


def create_hall(seed=0, with_wall=False):
    """Return a world of 20 m by 6 m, optionally with a wall along y = 3 from x = 0 to 15."""
    cells = np.zeros((60, 200), np.int8)
    if with_wall:
        cells[30, :150] = OCCUPIED
    world = World(Grid(cells, 0.1), seed)
    world.pose = np.array([2.0, 2.5, 0.0])
    return world


def measure_closures_on_return(world, y):
    """Return the closures at (2.5, y), 20 poses after the first."""
    world.read_sensors()
    world.pose = np.array([15.0, 1.0, 0.0])
    assert not any(world.read_sensors().closures for _ in range(19))
    world.pose = np.array([2.5, y, 1.0])
    return world.read_sensors().closures


@pytest.mark.parametrize(
    ("distance", "turn", "expected_sigmas"),
    [(1, 0, [0.05, 0.05, 0.02]), (4, 0, [0.1, 0.1, 0.04]), (0, 1, [0, 0, 0.02])],
)
def test_odometry_noise_matches_benchmark_settings(distance, turn, expected_sigmas):
    world = create_hall()
    errors = []
    for _ in range(1000):
        world.pose = np.array([2.0, 2.5, 0.0])
        errors.append(world.move_robot(distance, turn) - (distance, 0, turn))
    assert np.std(errors, axis=0) == pytest.approx(expected_sigmas, rel=0.08)


def test_robot_stops_one_radius_from_wall():
    world = create_hall()
    world.move_robot(100.0)
    assert world.has_collided
    assert world.pose[0] == pytest.approx(19.8, abs=0.06)
    assert world.distance == pytest.approx(world.pose[0] - 2)


def test_lidar_is_limited_by_walls_and_range():
    world = create_hall(with_wall=True)
    ranges = world.measure_ranges()
    assert ranges[[0, 90, 180, 270]] == pytest.approx([2, 2.5, math.inf, 0.5], abs=0.04)
    assert world.coverage == pytest.approx(17.4 / 118.5, abs=0.01)


def test_closure_probability_and_noise_match_benchmark_settings():
    closures = [closure for seed in range(150) for closure in measure_closures_on_return(create_hall(seed), 3.6)]
    assert len(closures) == pytest.approx(120, abs=12)
    errors = [compute_relative_pose(np.array([0.5, 1.1, 1.0]), old_T_new) for _, old_T_new in closures]
    assert np.sqrt(np.square(errors).mean(axis=0)) == pytest.approx([0.05, 0.05, 0.02], rel=0.2)


@pytest.mark.parametrize(("with_wall", "y"), [(True, 3.6), (False, 4.5)])
def test_closure_requires_line_of_sight_and_range(with_wall, y):
    assert not any(measure_closures_on_return(create_hall(seed, with_wall), y) for seed in range(5))


def test_pose_has_at_most_three_closures():
    world = create_hall()
    assert max(len(world.read_sensors().closures) for _ in range(40)) == 3


def test_settings_change_radius_range_and_field_of_view():
    world = World(Grid(np.zeros((60, 200), np.int8), 0.1), 0, RobotSettings(0.5, sensor_range=9, field_of_view=math.pi))
    world.pose = np.array([12.0, 2.5, 0.0])
    assert world.measure_ranges()[[0, 90, 180]] == pytest.approx([2.5, 8, 3.5], abs=0.04)
    world.move_robot(100.0)
    assert world.pose[0] == pytest.approx(19.5, abs=0.06)


def test_robot_starts_inside_a_building_that_free_space_surrounds():
    cells = np.pad(np.pad(np.zeros((50, 50), np.int8), 1, constant_values=OCCUPIED), 70)
    for seed in range(5):
        world = World(Grid(cells, 0.1), seed)
        assert world.is_enclosed
        assert world.pose[:2] == pytest.approx([9.6, 9.6], abs=2.5)
    assert not create_hall().is_enclosed


def test_world_rejects_map_narrower_than_robot():
    with pytest.raises(InvalidInput, match="no free space"):
        World(Grid(np.zeros((2, 50), np.int8), 0.1))
