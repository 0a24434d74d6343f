import math

import numpy as np
import pytest

from cbsp_ros.errors import CbspError
from cbsp_ros.execution.pure_pursuit import PurePursuit, compute_free_distances

MAX_SPEED = 0.7
MAX_TURN_RATE = 1.5
ROBOT_RADIUS = 0.2


def create_controller(path):
    return PurePursuit(np.array(path, float), MAX_SPEED, MAX_TURN_RATE, ROBOT_RADIUS)


def simulate_poses(path, start, obstacles=()):
    """Return the poses of a robot that applies each command for 0.1 s, until it arrives."""
    controller = create_controller(path)
    poses = [np.array(start, float)]
    while True:
        x, y, yaw = poses[-1]
        command = controller.compute_command(poses[-1], np.subtract(obstacles, complex(x, y)) / np.exp(1j * yaw))
        if command is None:
            return np.array(poses)
        speed, turn_rate = command
        assert 0 <= speed <= MAX_SPEED
        assert abs(turn_rate) <= MAX_TURN_RATE
        assert len(poses) < 2000
        poses.append(poses[-1] + 0.1 * np.array([speed * math.cos(yaw), speed * math.sin(yaw), turn_rate]))


@pytest.mark.parametrize("start_yaw", [0.0, 2.0, math.pi])
def test_robot_tracks_corner_and_reaches_final_yaw(start_yaw):
    poses = simulate_poses([(0, 0, 0), (3, 0, 0), (3, 3, -1)], (0, 0, start_yaw))
    assert np.minimum(np.abs(poses[:, 1]), np.abs(poses[:, 0] - 3)).max() < 0.15
    assert math.dist(poses[-1, :2], (3, 3)) <= 0.15
    assert abs(math.remainder(poses[-1, 2] + 1, math.tau)) <= 0.25


def test_closed_path_is_driven_completely():
    corners = [(0, 0, 0), (2, 0, 0), (2, 2, 0), (0, 2, 0), (0, 0, 0)]
    poses = simulate_poses(corners, (0, 0, 0))
    assert all(np.hypot(poses[:, 0] - x, poses[:, 1] - y).min() < 0.3 for x, y, _ in corners)


def test_path_behind_robot_is_skipped():
    assert simulate_poses([(0, 0, 0), (3, 0, 0)], (1, 0, 0))[:, 0].min() == 1


def test_single_pose_path_is_reached():
    assert math.dist(simulate_poses([(-2, 1, 0)], (0, 0, 0))[-1, :2], (-2, 1)) <= 0.15


def test_free_distance_considers_only_obstacles_in_swept_area():
    headings = np.array([0, math.pi / 2, math.pi, -math.pi / 2])
    distances = compute_free_distances([1, 0.25j, -0.3 + 0.12j], headings, ROBOT_RADIUS)
    assert distances == pytest.approx([0.8, 0.05, 0.14, math.inf])


def test_robot_avoids_obstacle_close_to_path():
    wall = 1.5 + 1j * np.linspace(0.08, 1, 50)
    poses = simulate_poses([(0, 0, 0), (3, 0, 0)], (0, 0, 0), wall)
    assert np.abs(poses[:, :2] @ (1, 1j) - wall[0]).min() >= ROBOT_RADIUS


def test_robot_stops_before_wall_across_path():
    controller = create_controller([(0, 0, 0), (3, 0, 0)])
    speeds = [controller.compute_command(np.zeros(3), x + 1j * np.linspace(-2, 2, 201))[0] for x in (5.0, 0.6, 0.2)]
    assert speeds == pytest.approx([0.7, 0.5, 0])
    assert controller.is_blocked


@pytest.mark.parametrize("path", [np.zeros((0, 3)), [(0, math.nan, 0)], [(0, 0, 0), (1e300, 0, 0)]])
def test_invalid_path_is_rejected(path):
    with pytest.raises(CbspError):
        create_controller(path)
