"""Users' sensor models and paths in the planner node. The plug-in is that of docs/prediction.md."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from drives import build_mapper

pytest.importorskip("rclpy")
from cbsp_ros.config import Config
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.specs import ActionSpec
from cbsp_ros.planning.planner import plan

PAGE = Path(__file__).parents[3] / "docs/prediction.md"


def test_documented_plugin_runs_in_node(planner, tmp_path, monkeypatch):
    for file_name, language in (("dock_plugin.py", "py"), ("pyproject.toml", "toml")):
        (code,) = re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)
        (tmp_path / file_name).write_text(code)
    build_metadata = [sys.executable, "-c", "import setuptools; setuptools.setup()", "--quiet", "egg_info"]
    subprocess.run(build_metadata, cwd=tmp_path, check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    planner.client.publish_estimate(build_mapper().smoother.isam)
    planner.start_planner(generators="stay, dock", sensors="dock_fixes")
    assert planner.wait_for_decision(action_id="dock").expected_information_gain > 0.01
    assert planner.set_parameter("sensors", "landmarks").successful
    planner.wait_for_decision("NOTHING_INFORMATIVE")
    assert "dock_fixes" in planner.set_parameter("sensors", "dock_plugin:predict_dock_fixes").reason


def test_node_predicts_supplied_path_that_asks_for_it(planner):
    mapper = build_mapper()
    spec = ActionSpec("look", path=from_planar([[1.0, 1.0, 0.0]]), predict=True)
    expected = plan(mapper.estimate(), Config(focus_map=False), supplied=[spec], generators=()).decision.chosen_gains[0]
    planner.client.publish_estimate(mapper.smoother.isam, actions=[spec])
    planner.start_planner(learn_slam_model=False)
    assert planner.wait_for_decision(action_id="look").expected_information_gain == pytest.approx(expected, rel=1e-6)
    assert expected > 1
