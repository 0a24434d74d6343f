import json
from pathlib import Path

import numpy as np
import pytest
import slam_systems as slam
from drives import build_mapper
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from cbsp_ros import Belief, CbspError
from cbsp_ros.cli.main import main
from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.messages import encode_candidates, encode_estimate
from cbsp_ros.exchange.specs import ActionSpec, Measurement, Step, linearize_specs
from cbsp_ros.formats.bag import read_bag, write_decision
from cbsp_ros.formats.bag.message_types import CANDIDATES_TYPE, ESTIMATE_TYPE
from cbsp_ros.planning.planner import decide_among_candidates, plan

ROOT = Path(__file__).parents[3]
NANOSECONDS_PER_SECOND = 10**9


@pytest.fixture(scope="module")
def pose_graph():
    return slam.remove_trailing_closures(slam.load_public_graph("w100.graph"), 10)


def write_recording(directory, messages, storage=StoragePlugin.MCAP, typestore=None, compressed=False):
    """Write (topic, type, fields or bytes), a minute apart."""
    typestore = typestore or slam.get_typestore()
    connections = {}
    writer = Writer(directory, version=9, storage_plugin=storage)
    if compressed:
        writer.set_compression(CompressionMode.FILE, CompressionFormat.ZSTD)
    with writer:
        for minute, (topic, type_name, fields) in enumerate(messages):
            if topic not in connections:
                connections[topic] = writer.add_connection(f"/{topic}", type_name, typestore=typestore)
            data = fields if isinstance(fields, bytes) else slam.serialize_message(type_name, fields)
            writer.write(connections[topic], (1_800_000_000 + 60 * minute) * NANOSECONDS_PER_SECOND, data)
    return directory


def create_specs(estimate):
    def create_closure(source, target):
        return [Measurement(MeasurementKind.RELATIVE_POSE, source, target, slam.CLOSURE_SIGMAS[3])]

    return [
        *(ActionSpec(f"see {key}", create_closure(None, key), cost=0.01 * key) for key in (3, 20, 41)),
        ActionSpec("drive", create_closure(Step(1), 8), estimate.values[[9, 8]]),
        ActionSpec("unknown", create_closure(None, 12345)),
    ]


@pytest.mark.parametrize("storage", StoragePlugin)
@pytest.mark.parametrize("name", slam.KEY_FUNCTIONS)
def test_slam_recording_gives_last_graph(tmp_path, pose_graph, name, storage):
    messages = slam.build_session(name, pose_graph.truncate(50)) + slam.build_session(name, pose_graph, event_count=10)
    messages += [("chatter", "std_msgs/msg/String", {"data": "later"})] * 5
    directory = write_recording(tmp_path / "bag", messages, storage)
    expected = Belief.from_graph(*slam.build_gtsam_graph(pose_graph, slam.KEY_FUNCTIONS[name])).variances()
    for path in (directory, next(directory.glob("bag*"))):
        recording = read_bag(path)
        np.testing.assert_allclose(recording.estimate.belief.variances(), expected, 1e-6)
        assert (recording.candidates, recording.config, recording.notes) == (None, None, [])


def test_recording_with_only_events_is_read(tmp_path, pose_graph):
    events = [
        ("a/slam_toolbox/new_node_event", slam.NEW_NODE, slam.encode_new_node_event(pose_graph, i)) for i in range(6)
    ]
    assert read_bag(write_recording(tmp_path / "bag", events, compressed=True)).estimate.current_key == 5


@pytest.mark.parametrize("command", ["plan", "inspect"])
def test_commands_read_recording(tmp_path, pose_graph, capsys, command):
    assert (
        main([command, str(write_recording(tmp_path / "bag", slam.build_session("kimera", pose_graph))), "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["graph"]["poses"] == 100


def test_several_graphs_require_topic(tmp_path, pose_graph):
    graphs = [
        (f"{name}/mapGraph", slam.MAP_GRAPH, slam.encode_map_graph(pose_graph.truncate(n)))
        for name, n in (("a", 5), ("b", 9))
    ]
    directory = write_recording(tmp_path / "bag", graphs)
    with pytest.raises(CbspError, match="--topic: /a/mapGraph, /b/mapGraph"):
        read_bag(directory)
    assert read_bag(directory, "b/mapGraph").estimate.current_key == 9


def test_adapter_parameter_file_is_applied(tmp_path, pose_graph):
    graph_without_noise = slam.PoseGraph(
        pose_graph.poses, [edge._replace(covariance=np.zeros((3, 3))) for edge in pose_graph.edges]
    )
    directory = write_recording(tmp_path / "bag", slam.build_session("slam_toolbox", graph_without_noise))
    with pytest.raises(CbspError, match="set fallback_sigma"):
        read_bag(directory)
    assert "got σ = 0.1 m and 0.01 rad" in read_bag(directory, params_file=ROOT / "config/adapter.yaml").notes[0]
    nested = "a: {cbsp_adapter: {ros__parameters: {fallback_sigma: 2e-1, use_priors: True, robot_id: 1}}}"
    (tmp_path / "nested.yaml").write_text(nested + "\n/**: {ros__parameters: {fallback_heading_sigma: 1, other: [1]}}")
    assert "got σ = 0.2 m and 1 rad" in read_bag(directory, params_file=tmp_path / "nested.yaml").notes[0]
    for text, reason in (
        ("cbsp_adapter: {ros__parameters: {robot: 1}}", "no field 'robot': did you mean robot_id"),
        ("[1]", "ros__parameters"),
        ("a/cbsp_adapter: {ros__parameters: {robot_id: 0}}\n/**: {ros__parameters: {robot_id: 1}}", "two values"),
    ):
        (tmp_path / "wrong.yaml").write_text(text)
        with pytest.raises(CbspError, match=reason):
            read_bag(directory, params_file=tmp_path / "wrong.yaml")


@pytest.mark.parametrize("storage", StoragePlugin)
def test_corrupt_or_graphless_recording_is_rejected(tmp_path, pose_graph, storage):
    with pytest.raises(CbspError, match=r"no graph_estimate .* only /chatter"):
        read_bag(write_recording(tmp_path / "other", [("chatter", "std_msgs/msg/String", {"data": ""})], storage))
    file = next(write_recording(tmp_path / "bag", slam.build_session("rtabmap", pose_graph), storage).glob("bag*"))
    file.write_bytes(file.read_bytes()[:20_000])
    for path in (file, file.parent, tmp_path, tmp_path / "missing.mcap"):
        with pytest.raises(CbspError, match=f"^{path}: "):
            read_bag(path)


@pytest.mark.parametrize(
    "config",
    [Config(), Config(count=3, focus="current 7"), Config(objective="final_pose"), Config(method="conservative")],
)
def test_saved_decision_replays_exactly(tmp_path, pose_graph, config):
    estimate = Estimate.from_graph(
        *slam.build_gtsam_graph(pose_graph), stream_id=2**64 - 1, revision=3, frame_id="floor"
    )
    decision = decide_among_candidates(estimate, linearize_specs(estimate, create_specs(estimate)), config)
    write_decision(tmp_path / "bag", decision, config, ROOT / "msg", 0)
    saved = read_bag(tmp_path / "bag")
    replayed = decide_among_candidates(saved.estimate, saved.candidates, saved.config)
    assert (saved.config, replayed.chosen, replayed.rejections) == (config, decision.chosen, decision.rejections)
    assert replayed.utilities.tolist() == decision.utilities.tolist()
    assert replayed.chosen_gains == decision.chosen_gains
    assert repr(decision.action_id) in saved.decision_summary


def test_saved_decision_replays_expected_gains(tmp_path):
    config = Config(focus="map", closure_probability=0.3)
    decision = plan(build_mapper().estimate(), config).decision
    write_decision(tmp_path / "bag", decision, config, ROOT / "msg", 0)
    saved = read_bag(tmp_path / "bag")
    assert decision.gains.max() > 0
    assert decide_among_candidates(saved.estimate, saved.candidates, config).gains == pytest.approx(decision.gains)


def test_rclpy_messages_are_paired_by_revision(tmp_path, pose_graph):
    serialization = pytest.importorskip("rclpy.serialization")
    from cbsp_ros.msg import CandidateActions, FactorGraphEstimate
    from cbsp_ros.ros.common.messages import fill_message

    typestore = get_typestore(Stores.ROS2_JAZZY)
    for file in (ROOT / "msg").glob("*.msg"):
        typestore.register(get_types_from_msg(file.read_text(), f"cbsp_ros/msg/{file.stem}"))
    estimate_messages = []
    jacobian_messages = []
    for revision in (1, 2, 3):
        estimate = Estimate.from_graph(*slam.build_gtsam_graph(pose_graph.truncate(60 + revision)), revision=revision)
        data = serialization.serialize_message(fill_message(FactorGraphEstimate(), encode_estimate(estimate)))
        estimate_messages.append(("graph_estimate", ESTIMATE_TYPE, data))
        fields = encode_candidates(linearize_specs(estimate, create_specs(estimate)), estimate)
        jacobian_messages.append(
            (
                "candidate_actions",
                CANDIDATES_TYPE,
                serialization.serialize_message(fill_message(CandidateActions(), fields)),
            )
        )
    data = serialization.serialize_message(
        fill_message(CandidateActions(), encode_candidates(specs=create_specs(estimate)))
    )

    empty = serialization.serialize_message(CandidateActions())
    withdrawn = [*estimate_messages, *jacobian_messages, ("candidate_actions", CANDIDATES_TYPE, empty)]
    assert read_bag(write_recording(tmp_path / "withdrawn", withdrawn, typestore=typestore)).candidates is None

    for name, messages, revision in (
        ("specifications", [("candidate_actions", CANDIDATES_TYPE, data), *estimate_messages], 3),
        ("candidates behind", [*estimate_messages, *jacobian_messages[:2]], 2),
        ("candidates ahead", [estimate_messages[0], *jacobian_messages], 1),
    ):
        recording = read_bag(write_recording(tmp_path / name, messages, typestore=typestore))
        assert (recording.estimate.revision, len(recording.candidates)) == (revision, 5)
    with pytest.raises(CbspError, match="revision 1, and that estimate is missing"):
        read_bag(
            write_recording(tmp_path / "unpaired", [jacobian_messages[0], estimate_messages[2]], typestore=typestore)
        )
