"""Programs and files written for release 0.1.0 keep working.

`release_0_1_0/` holds its parameter files, and the Python examples of each page of its manual. Never edit them.
"""

import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import yaml

from cbsp_ros.cli.main import main
from cbsp_ros.config import Config

RELEASE_DIRECTORY = Path(__file__).with_name("release_0_1_0")


@pytest.mark.parametrize("example", sorted(RELEASE_DIRECTORY.glob("*.py.txt")), ids=lambda path: path.name)
def test_released_example_runs_unchanged(example, tmp_path):
    if "rclpy" in example.read_text():
        pytest.importorskip("rclpy")
    result = subprocess.run([sys.executable, "-c", example.read_text()], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("name", "expected_gain"), [("supplied", 10.556887), ("generated", 5.389222)])
def test_released_decision_replays_with_same_gain(name, expected_gain, shared_directory, capsys):
    assert main(["plan", str(shared_directory / "data" / "released" / f"651f57e_{name}"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["gain"] == pytest.approx(expected_gain, abs=1e-6)


@pytest.mark.parametrize("name", ["planner", "sim", "gazebo"])
def test_released_parameters_are_known_and_accepted(name):
    pytest.importorskip("rclpy")
    from cbsp_ros.estimation.live_slam import LiveSlamSettings
    from cbsp_ros.ros.execution.follower import FollowerSettings
    from cbsp_ros.ros.simulation.simulator import SimulatorSettings

    (node,) = yaml.safe_load((RELEASE_DIRECTORY / f"{name}.yaml").read_text()).values()
    parameters = node["ros__parameters"]
    accepted = {"use_sim_time": True}
    for settings_class in (Config, LiveSlamSettings, FollowerSettings, SimulatorSettings):
        known_names = parameters.keys() & {setting.name for setting in fields(settings_class)}
        settings = settings_class(**{key: parameters[key] for key in known_names})
        accepted |= {key: getattr(settings, key) for key in known_names}
    assert parameters.items() <= accepted.items()
