import json
import os
import re
import subprocess

import numpy as np
import pytest

pytest.importorskip("rclpy")

ROOMS = {
    "south-west": (0, -6, 5, 0),
    "north-west": (0, 0, 5, 6),
    "south-east": (13, -6, 18, 0),
    "north-east": (13, 0, 18, 6),
}


def test_simulator_demo_reaches_goals_on_private_domain(spawn_process):
    demo = spawn_process("demo", "--sim", "--decisions", "3", stdout=subprocess.PIPE, text=True)
    output = demo.communicate(timeout=360)[0]
    assert demo.returncode == 0 and "arrived" in output
    assert re.search(r"ROS domain (\d+)", output)[1] != os.environ["ROS_DOMAIN_ID"]
    assert float(re.search(r"Drove (\d+) m", output)[1]) >= 2
    assert 0 < float(re.search(r"Aligned map error (\S+) m", output)[1]) < 2


def test_missing_gazebo_error_gives_install_command(spawn_process, tmp_path):
    command = spawn_process("gazebo", "--gz", tmp_path / "gz", stderr=subprocess.PIPE, text=True)
    assert "`make gazebo` installs Gazebo" in command.communicate(timeout=60)[1] and command.returncode == 2


@pytest.mark.gazebo
@pytest.mark.parametrize("seed", ["1", "2", "3"])
def test_gazebo_run_explores_revisits_and_halves_odometry_error(spawn_process, seed):
    options = "--headless", "--json", "--speed", "5", "--distance", "200", "--timeout", "600", "--seed", seed
    command = spawn_process("gazebo", *options, stdout=subprocess.PIPE)
    output = command.communicate(timeout=660)[0]
    assert command.returncode == 0
    metrics = json.loads(output)
    x, y = np.transpose(metrics.pop("true_path"))
    print(metrics)
    assert metrics["explored"]
    for name, (min_x, min_y, max_x, max_y) in ROOMS.items():
        assert ((min_x < x) & (x < max_x) & (min_y < y) & (y < max_y)).any(), f"the robot never entered {name}"
    assert metrics["revisits_reached"] >= 1
    assert metrics["ate_m"] < metrics["odometry_ate_m"] / 2
    assert metrics["map_error_m"] < metrics["odometry_map_error_m"] / 2


@pytest.mark.gazebo
def test_gazebo_mission_covers_boundary_and_returns_home(spawn_process):
    mission = "--ros-args", "-p", "return_home:=true", "-p", "boundary:=-3 -3, 3 -3, 3 10, -3 10"
    options = "--headless", "--json", "--speed", "5", "--distance", "120", "--timeout", "600"
    command = spawn_process("gazebo", *options, *mission, stdout=subprocess.PIPE)
    metrics = json.loads(command.communicate(timeout=660)[0])
    path = np.array(metrics.pop("true_path"))
    print(metrics, path[[0, -1]], path.min(axis=0), path.max(axis=0))
    assert metrics["ended"] == "done"
    assert path[:, 1].max() > 0 and path[:, 0].max() < 9  # both western rooms, and none of the east
    assert np.linalg.norm(path[-1] - path[0]) < 0.8  # the last key frame is up to 0.5 m before the end
