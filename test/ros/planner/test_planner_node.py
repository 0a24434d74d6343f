"""The planner node across two processes."""

import signal
import subprocess

import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, compute_dense_gains
from gtsam.symbol_shorthand import X

pytest.importorskip("rclpy")
from geometry_msgs.msg import PoseArray, PoseStamped
from lifecycle_msgs.msg import Transition
from nav2_harness import build_corridor
from nav_msgs.msg import OccupancyGrid
from rcl_interfaces.srv import DescribeParameters, GetParameters
from std_srvs.srv import Trigger

from cbsp_ros import Action, Belief, rank, select
from cbsp_ros.config import Config
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.messages import encode_candidates, encode_pose
from cbsp_ros.exchange.specs import ActionSpec, Measurement
from cbsp_ros.msg import CandidateActions
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.srv import ScoreCandidates

INPUT_TOPICS = ("graph_estimate", "candidate_actions", "map", "boundary", "goal_pose", "goals", "route")
POSE_FIXES = [ActionSpec(f"fix {i}", [Measurement(MeasurementKind.POSE, X(i), sigmas=[0.1] * 3)]) for i in (2, 15, 28)]


def test_late_planner_follows_each_estimate_and_exits_with_zero(planner):
    problem = RandomGraph()
    isam = problem.build_isam()
    actions = problem.create_actions()
    planner.client.publish_candidates(actions)
    revision = planner.client.publish_estimate(isam)
    planner.start_planner()
    for closure in problem.create_closures(3):
        decision = planner.wait_for_decision(estimate_revision=revision)
        gains = compute_dense_gains(problem.graph, problem.values, actions)
        best, second = np.argsort(-gains)[:2]
        assert (decision.action_id, decision.runner_up_id) == (actions[best].id, actions[second].id)
        np.testing.assert_allclose(
            [decision.expected_information_gain, decision.runner_up_gain], gains[[best, second]], rtol=1e-6
        )
        assert (decision.method, decision.exact, decision.header.frame_id) == ("amdl", True, "map")
        planner.spin_until(lambda expected=revision: planner.scores[-1].estimate_revision == expected)
        np.testing.assert_allclose(planner.scores[-1].gains, gains, atol=1e-6)
        isam.update(closure.factors, gtsam.Values())
        problem.graph.push_back(closure.factors)
        revision = planner.client.publish_estimate(isam)
    planner.spin_until(lambda: planner.diagnostics and "selected" in planner.diagnostics[-1].status[0].message)
    assert planner.node.count_publishers("follow_path") == 0
    planner.process.send_signal(signal.SIGINT)
    assert planner.process.wait(60) == 0


def test_parameter_changes_apply_at_run_time_and_invalid_ones_are_rejected(planner):
    problem = RandomGraph()
    belief = Belief.from_graph(problem.graph, problem.values)
    actions = problem.create_actions()
    planner.client.publish_estimate(problem.build_isam(), actions=actions)
    planner.start_planner(count=3)
    selection = select(belief, actions, 3)
    assert planner.wait_for_decision().set_ids == [actions[index].id for index in selection.indices]
    np.testing.assert_allclose(planner.wait_for_decision().set_gains, selection.gains, rtol=1e-6)

    for name, value, expected_reason in [
        ("method", "fast", "one of"),
        ("count", "x", "type"),
        ("focus", "x-1", "not a key"),
    ]:
        result = planner.set_parameter(name, value)
        assert not result.successful and expected_reason in result.reason
    for name, value in [
        ("count", 1),
        ("focus", "x12, current"),
        ("method", "conservative"),
        ("objective", "final_pose"),
    ]:
        assert planner.set_parameter(name, value).successful
    expected = rank(belief, actions, "conservative", "final_pose", [X(12), X(29)])
    decision = planner.wait_for_decision(objective="final_pose", method="conservative", exact=False)
    assert (decision.action_id, decision.expected_information_gain) == (
        actions[expected.best].id,
        pytest.approx(expected.gain),
    )
    assert planner.set_parameter("focus", "x99").successful
    planner.wait_for_decision("FAILED", "x99 is not in")
    request = DescribeParameters.Request(names=["method"])
    response = planner.call_service(DescribeParameters, "cbsp_planner/describe_parameters", request)
    assert "amdl" in response.descriptors[0].additional_constraints


def test_deactivate_and_pause_withdraw_decision_and_invalid_transitions_fail(planner):
    planner.client.publish_estimate(RandomGraph().build_isam(), actions=POSE_FIXES)
    planner.start_planner(autostart="false")
    planner.wait_for_decision("INACTIVE", "not active")
    assert not planner.request_transition(Transition.TRANSITION_ACTIVATE) and not planner.request_transition(200)
    assert planner.request_transition(Transition.TRANSITION_CONFIGURE) and planner.request_transition(
        Transition.TRANSITION_ACTIVATE
    )
    planner.wait_for_decision()
    planner.call_service(Trigger, "cbsp_planner/pause")
    planner.wait_for_decision("INACTIVE", "paused", action_id="")
    planner.call_service(Trigger, "cbsp_planner/resume")
    planner.wait_for_decision()
    assert planner.request_transition(Transition.TRANSITION_DEACTIVATE)
    planner.wait_for_decision("INACTIVE", "not active")


def test_cleanup_releases_inputs_and_configure_works_again(planner):
    def count_subscriptions():
        return sum(map(planner.node.count_subscribers, INPUT_TOPICS))

    def list_candidate_ids():
        return planner.scores[-1].ids if planner.scores else []

    planner.client.publish_estimate(RandomGraph().build_isam(), actions=POSE_FIXES)
    planner.start_planner(nav2_routes="true")
    for _ in range(2):
        expected = planner.wait_for_decision()
        planner.spin_until(lambda: count_subscriptions() == len(INPUT_TOPICS))
        planner.publish_once(PoseArray, "goals", {"poses": [encode_pose(from_planar([3, 4, 0]))]})
        planner.spin_until(lambda: "goal 0 at 3.0, 4.0" in list_candidate_ids())

        assert planner.request_transition(Transition.TRANSITION_DEACTIVATE)
        assert planner.request_transition(Transition.TRANSITION_CLEANUP)
        planner.spin_until(lambda: count_subscriptions() == 0)
        planner.wait_for_decision("INACTIVE", "not active")
        assert "no decision to save" in planner.call_service(Trigger, "save_decision").message
        assert "not active" in planner.call_service(ScoreCandidates, "score_candidates").selected.reason

        assert planner.request_transition(Transition.TRANSITION_CONFIGURE)
        assert planner.request_transition(Transition.TRANSITION_ACTIVATE)
        decision = planner.wait_for_decision()
        assert decision.action_id == expected.action_id
        assert decision.expected_information_gain == pytest.approx(expected.expected_information_gain)
        assert planner.spin_until(list_candidate_ids) == [spec.id for spec in POSE_FIXES]  # the goal was released
    planner.process.send_signal(signal.SIGINT)
    assert planner.process.wait(60) == 0


def test_score_service_leaves_published_decision_unchanged(planner):
    def request_scores(**fields):
        request = fill_message(ScoreCandidates.Request(), {"candidates": encode_candidates(specs=POSE_FIXES)} | fields)
        return planner.call_service(ScoreCandidates, "score_candidates", request)

    problem = RandomGraph()
    planner.start_planner()
    planner.wait_for_decision("WAITING", "/graph_estimate")
    assert "waiting for an estimate" in request_scores().selected.reason
    planner.client.publish_estimate(problem.build_isam(), actions=problem.create_closures(1))
    planner.wait_for_decision()
    noise = gtsam.noiseModel.Isotropic.Sigma(3, 0.1)
    expected = compute_dense_gains(
        problem.graph, problem.values, [Action("", problem.create_prior(X(i), noise)) for i in (2, 15, 28)], [X(20)]
    )
    response = request_scores(focus="x20")
    np.testing.assert_allclose(response.scores.gains, expected, rtol=1e-6)
    assert response.selected.action_id == POSE_FIXES[expected.argmax()].id
    assert "objective must be" in request_scores(objective="best").selected.reason
    assert planner.decisions[-1].action_id == "closure 0"


def test_decision_gives_reason_when_nothing_is_selected(planner):
    problem = RandomGraph()
    isam = problem.build_isam()
    path = problem.create_path("back")
    planner.client.publish_estimate(isam, actions=[problem.create_path("straight on", 3, 0)])
    planner.start_planner()
    planner.wait_for_decision("NOTHING_INFORMATIVE", "every gain is zero")
    planner.client.publish_candidates([path])
    assert len(planner.wait_for_decision(action_id="back").path) == 4

    problem.true_values[X(30)] = problem.sample_step()
    new_values = gtsam.Values()
    new_values.insert(X(30), problem.true_values[X(30)])
    isam.update(Action("", problem.create_between(X(29), X(30))).factors, new_values)
    planner.client.publish_estimate(isam)
    planner.wait_for_decision("ALL_REJECTED", "the robot has left the pose")

    unanchored = RandomGraph(prior_sigma=None)
    planner.client.publish_graph(unanchored.graph, unanchored.values, actions=POSE_FIXES)
    planner.wait_for_decision("FAILED", "no anchor")


def test_planner_generates_candidates_unless_supplied_and_scores_user_goals(planner):
    planner.client.publish_estimate(RandomGraph().build_isam())
    planner.start_planner()
    planner.spin_until(lambda: planner.scores and any(name.startswith("revisit") for name in planner.scores[-1].ids))
    scores = planner.scores[-1]
    np.testing.assert_allclose(
        scores.utilities, np.add(scores.scores, scores.area_values) - scores.travel_costs, atol=1e-9
    )

    planner.client.publish_candidates(POSE_FIXES)
    planner.spin_until(lambda: planner.scores[-1].ids == [spec.id for spec in POSE_FIXES])
    pose = encode_pose(from_planar([3, 4, 0]))
    planner.publish_once(PoseStamped, "goal_pose", {"header": {"frame_id": "odom"}, "pose": pose})
    planner.wait_for_rejection("clicked goal at 3.0, 4.0", "frame 'odom'")
    planner.publish_once(PoseArray, "goals", {"header": {"frame_id": "map"}, "poses": [pose]})
    planner.spin_until(lambda: "goal 0 at 3.0, 4.0" in planner.scores[-1].ids)

    # Both of these publishers are volatile, which is the default QoS.
    planner.publish_once(CandidateActions, "candidate_actions", encode_candidates(specs=POSE_FIXES, frame_id="odom"))
    planner.wait_for_decision("FAILED", "the candidates are in the frame 'odom'")
    grid = {"header": {"frame_id": "elsewhere"}, "info": {"width": 1, "height": 1, "resolution": 1}, "data": [0]}
    planner.publish_once(OccupancyGrid, "map", grid)
    planner.wait_for_decision("FAILED", "the map is in the frame 'elsewhere'")


def test_invalid_parameter_at_start_prints_error_without_traceback(spawn_process):
    process = spawn_process("planner", "--ros-args", "-p", "objective:=best", stderr=subprocess.PIPE, text=True)
    stderr = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and "objective must be one of" in stderr and "Traceback" not in stderr


def test_slam_profile_sets_defaults_and_learned_values_reach_diagnostics(planner):
    def get_diagnostic(key):
        return next((entry.value for entry in planner.diagnostics[-1].status[0].values if entry.key == key), "")

    planner.client.publish_graph(*build_corridor())
    planner.start_planner(slam_profile="slam_toolbox", closure_range=2.5)
    planner.wait_for_decision()
    request = GetParameters.Request(names=["pose_spacing", "closure_range"])
    values = planner.call_service(GetParameters, "cbsp_planner/get_parameters", request).values
    assert [value.double_value for value in values] == [Config(slam_profile="slam_toolbox").pose_spacing, 2.5]
    assert not planner.set_parameter("slam_profile", "generic").successful
    assert float(planner.spin_until(lambda: planner.diagnostics and get_diagnostic("pose_spacing"))) == pytest.approx(1)
    assert get_diagnostic("pose_source") == "graph"
