import ast
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytest.importorskip("rclpy")

from cbsp_ros.errors import FileError
from cbsp_ros.ros.simulation import gz_relay
from cbsp_ros.ros.simulation.bridge import BridgedTopic, read_bridge_config

CONFIG_DIRECTORY = Path(__file__).parents[3] / "config"
TWIST = "ros_type_name: geometry_msgs/msg/Twist, gz_type_name: gz.msgs.Twist"


def test_bridge_config_covers_topics_of_self_contained_world():
    world = ElementTree.parse(CONFIG_DIRECTORY / "rooms.sdf")
    world_topics = {f"/{element.text}" for element in world.iter() if element.tag.endswith("topic")} | {"/clock"}
    assert {topic.gz_topic for topic in read_bridge_config(CONFIG_DIRECTORY / "bridge.yaml")} == world_topics - {
        "/ground_truth_tf"
    }
    assert not list(world.iter("uri"))


@pytest.mark.parametrize("key", ["topic_name", "ros_topic_name", "gz_topic_name"])
def test_single_topic_name_applies_to_both_sides(tmp_path, key):
    (tmp_path / "bridge.yaml").write_text(f"- {{{key}: go, {TWIST}, direction: ROS_TO_GZ}}")
    assert read_bridge_config(tmp_path / "bridge.yaml") == [
        BridgedTopic("go", "go", "geometry_msgs/msg/Twist", "gz.msgs.Twist")
    ]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[", "not YAML"),
        (f"- {{topic_name: g o, {TWIST}, direction: ROS_TO_GZ}}", "not a ROS topic name"),
        ("topic_name: go", "must be a list"),
        (f"- {{{TWIST}, direction: ROS_TO_GZ}}", "entry 1 names no topic"),
        (f"- {{topic_name: go, {TWIST}}}", "entry 1 needs ros_gz_bridge"),
    ],
)
def test_invalid_bridge_config_is_rejected_with_reason(tmp_path, text, reason):
    (tmp_path / "bridge.yaml").write_text(text)
    with pytest.raises(FileError, match=reason):
        read_bridge_config(tmp_path / "bridge.yaml")


def test_python_without_gazebo_bindings_is_named_in_error(spawn_process, tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -E "$@"')
    python.chmod(0o755)
    bridge = spawn_process(
        "bridge", CONFIG_DIRECTORY / "bridge.yaml", "--gz-python", python, stderr=subprocess.PIPE, text=True
    )
    assert f"can {python} import gz.transport?" in bridge.communicate(timeout=60)[1] and bridge.returncode == 2


def test_relay_needs_only_python_3_11_and_its_standard_library():
    nodes = list(ast.walk(ast.parse(Path(gz_relay.__file__).read_text(), feature_version=(3, 11))))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {module.partition(".")[0] for module in modules} <= sys.stdlib_module_names
