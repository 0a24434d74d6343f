from pathlib import Path

import gtsam
import numpy as np
import pytest
import yaml

pytest.importorskip("rclpy")

import drives
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from graphs import RandomGraph
from nav_msgs import msg as nav_msgs
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from scipy.spatial.transform import Rotation
from spinning import collect_messages, spin_for, spin_until
from visualization_msgs.msg import Marker, MarkerArray

from cbsp_ros import Action
from cbsp_ros.config import Config
from cbsp_ros.exchange.candidates import find_closure_endpoints, linearize_candidates
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.messages import decode_poses
from cbsp_ros.msg import CandidateScores
from cbsp_ros.planning.decision import Decision, Plan, Status
from cbsp_ros.planning.planner import decide_among_candidates, plan
from cbsp_ros.planning.routes import Goal, Route
from cbsp_ros.ros.client import PlannerClient
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.ros.visualization import display
from cbsp_ros.ros.visualization.drawing import draw_decision
from cbsp_ros.ros.visualization.marker_serialization import serialize_markers
from cbsp_ros.ros.visualization.style import GAIN_COLORMAP
from cbsp_ros.ros.visualization.text import format_nats

RVIZ_CONFIG = yaml.safe_load((Path(__file__).parents[3] / "config" / "cbsp.rviz").read_text())["Visualization Manager"]
USED_SCALE_AXES = {Marker.LINE_LIST: (1, 0, 0), Marker.TEXT_VIEW_FACING: (1, 0, 1)}
TYPES_BY_DISPLAY = {
    "Map": "nav_msgs/msg/OccupancyGrid",
    "MarkerArray": "visualization_msgs/msg/MarkerArray",
    "Path": "nav_msgs/msg/Path",
    "PoseWithCovariance": "geometry_msgs/msg/PoseWithCovarianceStamped",
    "SetGoal": "geometry_msgs/msg/PoseStamped",
}


def stack_vectors(*vectors):
    return np.array([(vector.x, vector.y, vector.z) for vector in vectors]).reshape(-1, 3)


def assert_rviz_accepts(array):
    """Assert the conditions under which rviz2 (Jazzy) neither reports an error or warning nor ignores a marker."""
    assert (array.markers[0].action, array.markers[0].ns) == (Marker.DELETEALL, "")
    assert len({(marker.ns, marker.id) for marker in array.markers}) == len(array.markers)
    for marker in array.markers[1:]:
        colors = np.array([(color.r, color.g, color.b, color.a) for color in (marker.color, *marker.colors)])
        pose = decode_poses([marker.pose])[0]
        has_scale = stack_vectors(marker.scale)[0] > 0
        assert marker.action == Marker.ADD and marker.header.frame_id and marker.ns
        assert np.isfinite(np.float32([*pose, *stack_vectors(marker.scale, *marker.points).ravel()])).all()
        assert np.linalg.norm(pose[3:]) == pytest.approx(1)
        assert ((colors >= 0) & (colors <= 1)).all() and (colors[:, 3] > 0).all()
        assert len(marker.colors) in (0, len(marker.points))
        assert tuple(has_scale) == USED_SCALE_AXES.get(marker.type, (1, 1, 1))
        assert bool(marker.points) == (marker.type in (Marker.LINE_LIST, Marker.SPHERE_LIST))
        assert bool(marker.text.strip()) == (marker.type == Marker.TEXT_VIEW_FACING)
        assert marker.type != Marker.LINE_LIST or len(marker.points) % 2 == 0


def draw_by_namespace(decision):
    """Return the markers by namespace, after deserialisation by rclpy."""
    array = deserialize_message(serialize_markers(draw_decision(decision, decision.estimate), "map"), MarkerArray)
    namespaces = {}
    assert_rviz_accepts(array)
    for marker in array.markers[1:]:
        namespaces.setdefault(marker.ns, []).append(marker)
    return namespaces


def decide_on_problem(problem, actions=None, **settings):
    estimate = Estimate.from_graph(problem.graph, problem.values, problem.pose_keys[-1])
    return decide_among_candidates(
        estimate,
        linearize_candidates(estimate, problem.values, actions or problem.create_actions()),
        Config(**settings),
    )


def plan_in_room(spatial=False, proposals=()):
    estimate = drives.build_mapper(spatial=spatial, landmarks=[(0.5, 2.0)]).estimate()
    return plan(estimate, Config(), drives.build_room_grid(), proposals).decision


@pytest.mark.parametrize("spatial", [False, True])
def test_plan_is_drawn_in_every_namespace_with_path_gain_and_closures(spatial):
    decision = plan_in_room(spatial)
    namespaces = draw_by_namespace(decision)
    path = decision.candidates.path(decision.chosen[0])
    assert set(namespaces) == {
        *("graph", "landmarks", "robot", "covariance", "candidates", "candidate_gains"),
        *("selected", "closures", "status", "legend"),
    }
    line, _, label = namespaces["selected"]
    assert stack_vectors(*line.points)[1::2] == pytest.approx(path[:, :3])
    assert f"{format_nats(decision.chosen_gains[0])} nats" in label.text
    assert stack_vectors(*namespaces["closures"][0].points) == pytest.approx(
        find_closure_endpoints(decision.estimate, decision.candidates, decision.chosen[0]).reshape(-1, 3)
    )
    winner, second = namespaces["status"][0].text.splitlines()[:2]
    assert decision.action_id in winner and f"= {format_nats(decision.utilities[decision.chosen[0]])} nats" in winner
    assert decision.candidates.ids[decision.runner_up] in second


def test_candidates_are_colored_by_gain():
    problem = RandomGraph()
    decision = decide_on_problem(problem, problem.create_closures(6))
    colors = [
        (color.r, color.g, color.b, color.a) for color in draw_by_namespace(decision)["candidates"][0].colors[::2]
    ]
    fractions = np.sort(decision.gains)[::-1] / decision.gains.max()
    expected = [np.interp(fractions, np.linspace(0, 1, 4), channel) for channel in GAIN_COLORMAP.T]
    assert colors == pytest.approx(np.transpose(expected), abs=1e-6)


@pytest.mark.parametrize("prior_sigma", [0.001, 30])
@pytest.mark.parametrize("spatial", [False, True])
def test_robot_confidence_region_matches_gtsam_marginal_up_to_stated_scale(spatial, prior_sigma):
    problem = RandomGraph(3, spatial, pose_count=8, prior_sigma=prior_sigma)
    pose = problem.true_values[problem.pose_keys[-1]]
    body_covariance = gtsam.Marginals(problem.graph, problem.values).marginalCovariance(problem.pose_keys[-1])
    markers = draw_by_namespace(decide_on_problem(problem))["covariance"]
    first = markers[0]
    note = markers[-1]
    assert bool(note.text) == (prior_sigma > 1)
    rotation = pose.rotation().matrix() / (float(note.text.split()[4]) if note.text else 1)
    expected = rotation @ (body_covariance[3:, 3:] if spatial else body_covariance[:2, :2]) @ rotation.T
    if spatial:
        axes = Rotation.from_quat(decode_poses([first.pose])[0, 3:]).as_matrix() * stack_vectors(first.scale) / 2
        assert axes @ axes.T == pytest.approx(7.815 * expected, rel=2e-3)
        assert stack_vectors(first.pose.position)[0] == pytest.approx(pose.translation())
    else:
        outline = stack_vectors(*first.points[:48])[:, :2] - pose.translation()
        assert np.einsum("ni,ij,nj->n", outline, np.linalg.inv(expected), outline) == pytest.approx(5.991, rel=2e-3)


@pytest.mark.parametrize("settings", [{}, {"method": "conservative"}, {"objective": "final_pose"}, {"count": 3}])
@pytest.mark.parametrize("spatial", [False, True])
def test_rviz_accepts_markers_for_each_method_and_objective(spatial, settings):
    problem = RandomGraph(1, spatial)
    decision = decide_on_problem(
        problem, [*problem.create_actions(), Action("", problem.create_prior(problem.pose_keys[1]))], **settings
    )
    assert len([marker for marker in draw_by_namespace(decision)["selected"] if marker.text]) == settings.get(
        "count", 1
    )


def test_rviz_accepts_markers_for_degenerate_input():
    invalid_poses = np.array([[np.nan, 0, 0, 0, 0, 0, 1], [1e300, 0, 0, 0, 0, 0, 1]])
    decision = plan_in_room(
        proposals=[Route("lost\0\udc80", invalid_poses), Goal("in the wall", np.array([50.0, 50, 0]))]
    )
    assert sum(map(bool, decision.rejections)) == 2 and "selected" in draw_by_namespace(decision)

    graph = gtsam.NonlinearFactorGraph()
    values = gtsam.Values()
    graph.addPriorVector(1, np.zeros(4), gtsam.noiseModel.Unit.Create(4))
    values.insert(1, np.zeros(4))
    assert "graph" not in draw_by_namespace(
        Decision(Status.WAITING, "no variable has a position", Estimate.from_graph(graph, values))
    )

    unanchored = draw_by_namespace(decide_on_problem(RandomGraph(prior_sigma=None)))
    assert "covariance" not in unanchored and "FAILED" in unanchored["status"][0].text and "graph" in unanchored


@pytest.mark.parametrize("status", [status for status in Status if status != Status.SELECTED])
def test_idle_decision_draws_only_status(status):
    namespaces = draw_by_namespace(Decision(status, "the reason"))
    assert list(namespaces) == ["status"] and namespaces["status"][0].text.endswith(": the reason")


def test_messages_are_built_only_for_subscribers_and_show_last_decision(ros_node, monkeypatch):
    draw_calls = []
    decision = plan_in_room()
    monkeypatch.setattr(
        display, "draw_decision", lambda *arguments: draw_calls.append(arguments) or draw_decision(*arguments)
    )
    decision_display = display.DecisionDisplay(ros_node)
    decision_display.on_plan(Plan(Decision(Status.WAITING, "superseded", decision.estimate)), Config())
    decision_display.on_plan(Plan(decision), Config())
    spin_for(ros_node, 0.3)
    assert not draw_calls
    arrays = collect_messages(ros_node, MarkerArray, "markers", LATCHED_QOS)
    paths = collect_messages(ros_node, nav_msgs.Path, "selected_path", LATCHED_QOS)
    spin_until(ros_node, lambda: arrays and paths)
    assert [arguments[0] for arguments in draw_calls] == [decision]
    assert decode_poses([stamped_pose.pose for stamped_pose in paths[0].poses]) == pytest.approx(
        decision.candidates.path(decision.chosen[0])
    )
    assert {stamped_pose.header.frame_id for stamped_pose in (paths[0], *paths[0].poses)} == {"map"}

    decision_display.on_plan(Plan(Decision(Status.STALE, "no estimate")), Config())
    spin_until(ros_node, lambda: len(arrays) == len(paths) == 2)
    assert_rviz_accepts(arrays[1])
    assert not paths[1].poses
    assert {marker.ns for marker in arrays[1].markers} == {"", "graph", "landmarks", "robot", "covariance", "status"}


def test_current_pose_covariance_is_translation_first_in_map_frame(ros_node):
    problem = RandomGraph(5, spatial=True, prior_sigma=1e-3)
    pose = problem.true_values[problem.pose_keys[-1]]
    body_covariance = gtsam.Marginals(problem.graph, problem.values).marginalCovariance(problem.pose_keys[-1])
    display.DecisionDisplay(ros_node).on_plan(Plan(decide_on_problem(problem)), Config())
    poses = collect_messages(ros_node, PoseWithCovarianceStamped, "current_pose", LATCHED_QOS)
    message = spin_until(ros_node, lambda: poses)[0]
    perturbed_poses = [pose.retract(1e-7 * step) for step in np.eye(6)]
    rotations = [
        gtsam.Rot3.Logmap(perturbed_pose.rotation().compose(pose.rotation().inverse()))
        for perturbed_pose in perturbed_poses
    ]
    jacobian = (
        np.hstack(
            [[perturbed_pose.translation() - pose.translation() for perturbed_pose in perturbed_poses], rotations]
        ).T
        / 1e-7
    )
    assert message.pose.covariance.reshape(6, 6) == pytest.approx(jacobian @ body_covariance @ jacobian.T, abs=1e-5)
    assert stack_vectors(message.pose.pose.position)[0] == pytest.approx(pose.translation())


def test_rviz_config_matches_running_nodes_and_clicked_goal_is_scored(ros_node, spawn_process):
    spawn_process("planner", "--ros-args", "-p", "stale_after:=0")
    spawn_process("frontend")
    mapper = drives.build_mapper()
    client = PlannerClient(ros_node)
    profiles = {}
    client.publish_estimate(mapper.smoother.isam)
    for entry in (entry for entry in RVIZ_CONFIG["Displays"] + RVIZ_CONFIG["Tools"] if "Topic" in entry):
        display_class = entry["Class"].removeprefix("rviz_default_plugins/")
        topic = entry["Topic"]
        get_endpoints = (
            ros_node.get_subscriptions_info_by_topic
            if display_class == "SetGoal"
            else ros_node.get_publishers_info_by_topic
        )
        [endpoint] = spin_until(
            ros_node, lambda get_endpoints=get_endpoints, topic=topic: get_endpoints("/" + topic["Value"])
        )
        reliability, durability = (
            topic[f"{name} Policy"].upper().replace(" ", "_") for name in ("Reliability", "Durability")
        )
        assert endpoint.topic_type == TYPES_BY_DISPLAY[display_class]
        assert (endpoint.qos_profile.reliability.name, endpoint.qos_profile.durability.name) == (
            reliability,
            durability,
        )
        qos = QoSProfile(depth=1, reliability=ReliabilityPolicy[reliability], durability=DurabilityPolicy[durability])
        profiles[display_class] = topic["Value"], qos
    assert set(profiles) == set(TYPES_BY_DISPLAY)

    arrays = collect_messages(ros_node, MarkerArray, *profiles["MarkerArray"])
    scores = collect_messages(ros_node, CandidateScores, "candidate_scores", LATCHED_QOS)
    clicks = ros_node.create_publisher(PoseStamped, *profiles["SetGoal"])
    frame = {"frame_id": RVIZ_CONFIG["Global Options"]["Fixed Frame"]}
    click = fill_message(PoseStamped(), {"header": frame, "pose": {"position": {"x": 3, "y": 1}}})
    ros_node.create_timer(0.3, lambda: clicks.publish(click))
    spin_until(ros_node, lambda: scores and "clicked goal at 3.0, 1.0" in scores[-1].ids)
    assert scores[-1].gains[scores[-1].ids.index("clicked goal at 3.0, 1.0")] > 0
    spin_until(ros_node, lambda: arrays and any(marker.ns == "candidates" for marker in arrays[-1].markers))
    for array in arrays:
        assert_rviz_accepts(array)
        assert {marker.header.frame_id for marker in array.markers} == {frame["frame_id"]}
