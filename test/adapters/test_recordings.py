"""Replay messages of the real slam_toolbox."""

import gtsam
import numpy as np
import slam_systems as slam
from adapter_checks import convert_messages
from slam_systems import MARKERS

from cbsp_ros.adapters.graph_markers import decode_graph_markers
from cbsp_ros.config import Config
from cbsp_ros.formats.bag import read_bag
from cbsp_ros.planning.grid import Grid
from cbsp_ros.planning.planner import plan

MAP = "nav_msgs/msg/OccupancyGrid"
NAV2_GOAL_TOLERANCE = 0.25
STOCK_NODE_SPACING = 0.92


def read_payloads(release, type_name):
    return [data for _, message_type, data in slam.read_recording(release) if message_type == type_name]


def test_every_marker_message_gives_a_connected_graph():
    sizes = []
    for data in read_payloads("2.8.5", MARKERS):
        estimate, warnings = convert_messages("slam_toolbox", [(MARKERS, data)])
        assert estimate.robot_component_mask.all() and not warnings
        assert estimate.current_key == len(estimate.keys) - 1
        sizes.append((len(estimate.keys), len(estimate.compute_edges())))
    assert (sizes[0], sizes[-1]) == ((1, 0), (28, 36))


def test_first_goal_is_far_enough_to_add_a_node():
    estimate, _ = convert_messages("slam_toolbox", [(MARKERS, read_payloads("2.8.5", MARKERS)[0])])
    grid = Grid.from_message(slam.get_typestore().deserialize_cdr(read_payloads("2.8.5", MAP)[0], MAP))
    result = plan(estimate, Config(slam_profile="slam_toolbox"), grid)
    goal = result.goals[result.decision.chosen[0]]
    assert np.linalg.norm(goal[:2] - estimate.values[0, :2]) > STOCK_NODE_SPACING + NAV2_GOAL_TOLERANCE


def test_bag_with_only_markers_gives_last_graph_and_map():
    recording = read_bag(slam.RECORDINGS_DIRECTORY / "slam_toolbox_2.8.5")
    assert len(recording.estimate.keys) == 28
    assert recording.grid is not None


def test_marker_double_has_structure_of_real_markers():
    data = read_payloads("2.8.5", MARKERS)[-1]
    graph = decode_graph_markers(data)
    poses = {int(node_id): gtsam.Pose2(*position, 0) for node_id, position in zip(graph.node_ids, graph.positions)}
    double = slam.encode_graph_markers(slam.PoseGraph(poses, graph.edges.tolist()))["markers"]
    real = slam.get_typestore().deserialize_cdr(data, MARKERS).markers
    assert [(m["ns"], m["id"], m["action"], len(m["points"])) for m in double] == [
        (m.ns, m.id, m.action, len(m.points)) for m in real
    ]


def test_markers_have_every_edge_of_graph_messages_and_add_nearby_links():
    messages = [message for message in slam.read_recording("2.10.0") if message[1] != MAP]
    assert {type_name for _, type_name, _ in messages} == {MARKERS, slam.TOOLBOX_GRAPH, slam.NEW_NODE}

    def list_edges(selected_messages):
        estimate, _ = convert_messages("slam_toolbox", selected_messages)
        return sorted(map(tuple, np.sort(estimate.keys[estimate.compute_edges()]).tolist()))

    marker_edges = list_edges([message for message in messages if message[1] == MARKERS])
    reported_edges = list_edges([message for message in messages if message[1] != MARKERS])
    assert set(reported_edges) < set(marker_edges)
    assert list_edges(messages) == marker_edges
