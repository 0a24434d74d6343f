"""A SLAM system, its adapter and the planner, each a process of its own, over DDS."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import gtsam
import numpy as np
import pytest
import slam_systems as slam
from spinning import collect_messages, spin_until

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticArray

from cbsp_ros.msg import (
    CandidateAction,
    CandidateActions,
    CandidateScores,
    FactorGraphEstimate,
    Measurement,
    SelectedAction,
)
from cbsp_ros.ros.common.qos import LATCHED_QOS

GTSAM_DATASETS = {"planar": ("w10000.graph", 1500), "spatial": ("sphere2500.txt", 600)}
RECORDED_DATASETS = {"planar": "data/2d/intel.g2o", "spatial": "data/3d/parking-garage.g2o"}
CASES = [(name, space) for name in ("rtabmap", "kimera") for space in GTSAM_DATASETS] + [("slam_toolbox", "planar")]


@pytest.fixture
def start_slam(peer_interfaces, spawn_process, tmp_path):
    def start_process(messages, **options):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        file.write_text(json.dumps({"messages": messages, **options}))
        return spawn_process(Path(slam.__file__), file)

    return start_process


def wait_for_message(node, message_class, topic, predicate, profile=LATCHED_QOS):
    messages = collect_messages(node, message_class, topic, profile)
    spin_until(node, lambda: messages and predicate(messages[-1]))
    return messages[-1]


def publish_closures(node, topic, key_pairs, dim):
    """A source of None is the robot's current pose."""
    actions = []
    for source, target in key_pairs:
        source_fields = {"source_step": Measurement.CURRENT} if source is None else {"source_key": source}
        closure = Measurement(kind=Measurement.RELATIVE_POSE, target_key=target, **source_fields)
        closure.sigmas = slam.CLOSURE_SIGMAS[dim]
        actions.append(CandidateAction(id=f"{source}-{target}", measurements=[closure]))
    node.create_publisher(CandidateActions, topic, LATCHED_QOS).publish(CandidateActions(actions=actions))
    return [action.id for action in actions]


@pytest.mark.parametrize("recorded", [False, True], ids=["gtsam's data", "a robot's data"])
@pytest.mark.parametrize(("name", "space"), CASES)
def test_published_gains_equal_library_gains(request, start_slam, spawn_process, ros_node, name, space, recorded):
    source = (
        (str(request.getfixturevalue("shared_directory") / RECORDED_DATASETS[space]),)
        if recorded
        else GTSAM_DATASETS[space]
    )
    pose_graph = slam.remove_trailing_closures(slam.load_public_graph(*source), 20)
    get_key = slam.KEY_FUNCTIONS[name]
    last = max(pose_graph.poses)
    rng = np.random.default_rng(2)
    pairs = [(last, 5), *rng.choice(last, (30, 2), replace=False).tolist()]
    spawn_process("adapter", name)
    spawn_process("planner")
    start_slam(slam.build_session(name, pose_graph, event_count=20))
    ids = publish_closures(
        ros_node, "candidate_actions", [(None, get_key(5)), *(map(get_key, pair) for pair in pairs[1:])], pose_graph.dim
    )

    estimate = wait_for_message(
        ros_node, FactorGraphEstimate, "graph_estimate", lambda message: len(message.keys) == len(pose_graph.poses)
    )

    def is_current(message):
        return message.estimate_revision == estimate.revision and message.ids == ids

    scores = wait_for_message(ros_node, CandidateScores, "candidate_scores", is_current)
    expected = slam.compute_library_gains(pose_graph, pairs)
    print("largest difference in nats:", np.abs(scores.gains - expected).max())
    np.testing.assert_allclose(scores.gains, expected, rtol=0, atol=1e-6)


def test_two_robots_plan_from_their_own_poses_on_shared_graph(start_slam, spawn_process, ros_node):
    pose_graph = slam.load_public_graph("w100.graph")
    pose_graph = slam.PoseGraph(pose_graph.poses, [edge for edge in pose_graph.edges if edge[:2] != (59, 60)])
    start_slam(
        [("/team/pose_graph", slam.KIMERA_GRAPH, slam.encode_kimera_graph(pose_graph, lambda i: divmod(i, 60)))],
        subscriber_count=2,
    )
    for robot in (0, 1):
        namespace_options = ["--ros-args", "-r", f"__ns:=/robot{robot}"]
        spawn_process(
            "adapter", "kimera", *namespace_options, "-p", f"robot_id:={robot}", "-p", "slam_topic:=/team/pose_graph"
        )
        spawn_process("planner", *namespace_options)
    for robot, robot_index, target_index in ((0, 59, 70), (1, 99, 10)):
        target = gtsam.symbol("ab"[target_index // 60], target_index % 60)
        [name] = publish_closures(ros_node, f"/robot{robot}/candidate_actions", [(None, target)], 3)
        topic = f"/robot{robot}/selected_action"
        selected = wait_for_message(
            ros_node, SelectedAction, topic, lambda message, name=name: message.action_id == name
        )
        assert selected.expected_information_gain == pytest.approx(
            slam.compute_library_gains(pose_graph, [(robot_index, target_index)])[0], abs=1e-6
        )


def test_adapter_follows_restart_with_different_topic_and_qos(start_slam, spawn_process, ros_node):
    pose_graph = slam.load_public_graph("w100.graph")
    spawn_process("adapter", "rtabmap", "--ros-args", "-p", "repeat_period:=1.0")
    system = start_slam(slam.build_session("rtabmap", pose_graph))
    first = wait_for_message(ros_node, FactorGraphEstimate, "graph_estimate", lambda message: len(message.keys) == 100)
    repeats = collect_messages(ros_node, FactorGraphEstimate, "graph_estimate", LATCHED_QOS)
    spin_until(ros_node, lambda: len(repeats) > 2)
    assert {message.revision for message in repeats} == {first.revision}
    system.send_signal(signal.SIGINT)
    system.wait()
    start_slam([("rtabmap/mapGraph", slam.MAP_GRAPH, slam.encode_map_graph(pose_graph.truncate(7)))], latched=False)
    second = wait_for_message(ros_node, FactorGraphEstimate, "graph_estimate", lambda message: len(message.keys) == 7)
    assert (first.current_key, second.current_key) == (100, 7)
    assert second.stream_id != first.stream_id


def test_zero_covariances_are_reported_until_fallback_is_set(start_slam, spawn_process, ros_node):
    from rclpy.parameter import Parameter
    from rclpy.parameter_client import AsyncParameterClient

    pose_graph = slam.load_public_graph("w100.graph")
    pose_graph = slam.PoseGraph(
        pose_graph.poses, [edge._replace(covariance=np.zeros((3, 3))) for edge in pose_graph.edges]
    )
    spawn_process("adapter", "slam_toolbox")
    start_slam(slam.build_session("slam_toolbox", pose_graph))
    error = wait_for_message(
        ros_node, DiagnosticArray, "/diagnostics", lambda message: "zero" in message.status[0].message, 10
    )
    assert error.status[0].level == error.status[0].ERROR
    client = AsyncParameterClient(ros_node, "cbsp_adapter")
    assert client.wait_for_services(30)
    client.set_parameters_atomically(
        [Parameter(name, value=0.1) for name in ("fallback_sigma", "fallback_heading_sigma")]
    )
    warning = wait_for_message(
        ros_node, DiagnosticArray, "/diagnostics", lambda message: "got σ = 0.1" in message.status[0].message, 10
    )
    assert warning.status[0].level == warning.status[0].WARN
    assert wait_for_message(ros_node, FactorGraphEstimate, "graph_estimate", bool).current_key == 99


@pytest.mark.parametrize(
    ("name", "install_hint"),
    [("rtabmap", "rtabmap-msgs"), ("kimera", "MIT-SPARK/pose_graph_tools")],
)
def test_missing_message_package_is_named_in_error(name, install_hint):
    result = subprocess.run(
        [sys.executable, "-m", "cbsp_ros", "adapter", name], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 2
    assert install_hint in result.stderr and "Traceback" not in result.stderr


def test_recorded_markers_alone_are_converted_until_slam_hangs(spawn_process, ros_node):
    """Without slam_toolbox's own message types, as on Jazzy."""
    from visualization_msgs.msg import MarkerArray

    spawn_process("adapter", "slam_toolbox")
    estimates = collect_messages(ros_node, FactorGraphEstimate, "graph_estimate", LATCHED_QOS)
    publisher = ros_node.create_publisher(MarkerArray, "slam_toolbox/graph_visualization", 1)
    markers = [data for _, type_name, data in slam.read_recording("2.8.5") if type_name == slam.MARKERS]
    for data, node_count in ((markers[-1], 28), (markers[0], 1)):  # a restart in between
        timer = ros_node.create_timer(0.2, lambda data=data: publisher.publish(data))
        spin_until(ros_node, lambda count=node_count: estimates and len(estimates[-1].keys) == count)
        ros_node.destroy_timer(timer)
    assert estimates[0].stream_id != estimates[-1].stream_id

    def is_hung(message):
        return "may be hung" in message.status[0].message

    wait_for_message(ros_node, DiagnosticArray, "/diagnostics", is_hung, 10)
    estimate_count = len(estimates)
    statuses = collect_messages(ros_node, DiagnosticArray, "/diagnostics", 10)
    spin_until(ros_node, lambda: len(statuses) > 3)  # longer than repeat_period
    assert len(estimates) == estimate_count
