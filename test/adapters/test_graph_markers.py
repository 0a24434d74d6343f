"""slam_toolbox's graph from its markers, alone and beside its graph messages."""

import gtsam
import numpy as np
import pytest
import slam_systems as slam
from adapter_checks import assert_same_belief, convert_messages
from hypothesis import given, settings
from hypothesis import strategies as st
from slam_systems import MARKERS, Edge, PoseGraph

from cbsp_ros import Belief, CbspError
from cbsp_ros.adapters.graph_markers import decode_graph_markers
from cbsp_ros.adapters.settings import AdapterSettings
from cbsp_ros.adapters.slam_toolbox import SlamToolboxAdapter

MARKER_COVARIANCE = np.diag([0.057, 0.057, 0.011]) ** 2


@pytest.fixture
def pose_graph():
    return slam.load_public_graph("w100.graph")


def create_markers(pose_graph):
    return MARKERS, slam.encode_graph_markers(pose_graph)


def create_marker_edge(pose_graph, source, target, covariance=MARKER_COVARIANCE):
    return Edge(source, target, pose_graph.poses[source].between(pose_graph.poses[target]), covariance)


def test_markers_alone_give_entropy_of_graph_with_true_headings(pose_graph):
    covariance = np.diag([0.03, 0.03, 0.02]) ** 2
    edges = [create_marker_edge(pose_graph, *edge[:2], covariance) for edge in pose_graph.edges]
    expected = Belief.from_graph(*slam.build_gtsam_graph(PoseGraph(pose_graph.poses, edges)))
    messages = [create_markers(pose_graph)]
    estimate, warnings = convert_messages("slam_toolbox", messages, marker_sigma=0.03, marker_heading_sigma=0.02)
    assert (estimate.current_key, estimate.frame_id, warnings) == (99, "map", [])
    for keys in ([99], [10, 50, 70]):
        assert estimate.belief.entropy(keys) == pytest.approx(expected.entropy(keys), abs=1e-6)


def test_markers_add_links_that_events_omit(pose_graph):
    without_links = slam.remove_trailing_closures(pose_graph, 20)
    reported_pairs = {edge[:2] for edge in without_links.edges}
    links = [create_marker_edge(pose_graph, *edge[:2]) for edge in pose_graph.edges if edge[:2] not in reported_pairs]
    assert links
    session = slam.build_session("slam_toolbox", without_links, event_count=20)
    estimate, _ = convert_messages("slam_toolbox", [*session, create_markers(pose_graph)])
    assert_same_belief(estimate, *slam.build_gtsam_graph(PoseGraph(pose_graph.poses, without_links.edges + links)))


def test_markers_supply_nodes_from_before_adapter_started(pose_graph):
    events = slam.build_session("slam_toolbox", pose_graph, event_count=5)[1:]
    estimate, warnings = convert_messages("slam_toolbox", [create_markers(pose_graph.truncate(97)), *events])
    assert estimate.keys.tolist() == list(range(100))
    assert estimate.robot_component_mask.all()
    assert warnings == []


def test_restart_discards_messages_of_previous_run(pose_graph):
    previous_run = [*slam.build_session("slam_toolbox", pose_graph), create_markers(pose_graph)]
    for first_message in (
        create_markers(pose_graph.truncate(1)),
        (slam.NEW_NODE, slam.encode_new_node_event(pose_graph, 0)),
    ):
        estimate, _ = convert_messages("slam_toolbox", [*previous_run, first_message])
        assert estimate.keys.tolist() == [0]


def test_unchanged_markers_report_no_change(pose_graph):
    adapter = SlamToolboxAdapter(AdapterSettings())
    messages = [slam.serialize_message(*create_markers(pose_graph.truncate(count))) for count in (5, 5, 6)]
    assert [adapter.receive_message(MARKERS, message) for message in messages] == [True, False, True]


def test_nodes_at_one_position_form_a_chain():
    poses = {i: gtsam.Pose2(x, 0, i) for i, x in enumerate([0, 1, 1, 1, 2])}
    pose_graph = PoseGraph(poses, [Edge(i, i + 1, None, None) for i in range(4)])
    graph = decode_graph_markers(slam.serialize_message(*create_markers(pose_graph)))
    assert graph.edges.tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]


def test_markers_without_nodes_name_interactive_mode(pose_graph):
    markers = [marker for marker in slam.encode_graph_markers(pose_graph)["markers"] if marker["ns"] != "slam_toolbox"]
    with pytest.raises(CbspError, match="interactive mode"):
        convert_messages("slam_toolbox", [(MARKERS, {"markers": markers})])


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=8))
def test_corrupt_markers_give_an_estimate_or_a_clear_error(changes):
    data = bytearray(slam.serialize_message(*create_markers(slam.load_public_graph("w100.graph", 6))))
    for fraction, value in changes:
        data[int(fraction * len(data))] = value
    try:
        estimate, _ = convert_messages("slam_toolbox", [(MARKERS, bytes(data))])
    except CbspError as error:
        assert str(error)
    else:
        assert np.isfinite(estimate.values).all()
