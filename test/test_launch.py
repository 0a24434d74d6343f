"""The launch files, under the real `ros2 launch`. It has no wheel, so these run only beside a ROS installation."""

import shutil
import signal
import subprocess

import pytest
import slam_systems as slam
from spinning import collect_messages, spin_until

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="needs ros2 launch")
LAUNCH = ["ros2", "launch", "cbsp_ros"]


def test_slam_argument_produces_decision_on_kimera_graph(peer_interfaces, ros_node):
    from pose_graph_tools_msgs.msg import PoseGraph

    from cbsp_ros.msg import SelectedAction
    from cbsp_ros.ros.common.qos import LATCHED_QOS

    fields = slam.encode_kimera_graph(slam.load_public_graph("w100.graph"), lambda i: divmod(i, 60))
    ros_node.create_publisher(PoseGraph, "/team", LATCHED_QOS).publish(
        slam.build_ros_message(slam.KIMERA_GRAPH, fields)
    )
    decisions = collect_messages(ros_node, SelectedAction, "/one/selected_action", LATCHED_QOS)
    arguments = ["slam:=kimera", "namespace:=one", "slam_topic:=/team", "robot_id:=1"]
    with subprocess.Popen([*LAUNCH, "planner.launch.py", *arguments], stdin=subprocess.DEVNULL) as launch:
        try:
            spin_until(ros_node, lambda: decisions and decisions[-1].status == SelectedAction.SELECTED)
        finally:
            launch.send_signal(signal.SIGINT)
    assert launch.returncode == 0


def test_missing_parameter_file_aborts_launch():
    result = subprocess.run([*LAUNCH, "planner.launch.py", "params_file:=none.yaml"], capture_output=True, timeout=60)
    assert result.returncode and b"there is no file none.yaml" in result.stdout + result.stderr


def test_demo_decides_on_private_domain_and_exits(ros_node, tmp_path):
    (tmp_path / "quick.yaml").write_text("/**/cbsp_estimator: {ros__parameters: {poses_per_step: 2500}}")
    command = [*LAUNCH, "demo.launch.py", f"params_file:={tmp_path / 'quick.yaml'}"]
    visible_nodes = set()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launch:
        spin_until(ros_node, lambda: visible_nodes.update(ros_node.get_node_names()) or launch.poll() is not None, 300)
        output = launch.stdout.read()
    assert "SELECTED" in output and "died" not in output
    assert visible_nodes == {"tester"}
