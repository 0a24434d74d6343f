"""Goal execution through real action servers in a third process."""

import signal

import gtsam
import pytest
from graphs import compute_dense_gains

pytest.importorskip("rclpy")
from geometry_msgs.msg import PoseArray
from lifecycle_msgs.msg import Transition
from nav2_harness import NOISE, Nav2Servers, build_corridor, create_revisit
from std_srvs.srv import Trigger

from cbsp_ros import Action
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.messages import encode_pose

pytestmark = pytest.mark.usefixtures("peer_interfaces")


@pytest.mark.parametrize("executor", ["nav2", "nav2_path"])
def test_goal_is_sent_only_with_execute_and_cancelled_for_each_stop_reason(planner, executor):
    nav2 = Nav2Servers(planner)
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1)])
    planner.start_planner(executor=executor)
    planner.wait_for_decision(action_id="to 1")
    planner.spin_until(lambda: planner.node.count_publishers("nav2_events"))
    planner.spin_for(1)
    nav2.expect_events()
    for start, stop in [
        (lambda: planner.set_parameter("execute", True), lambda: planner.set_parameter("execute", False)),
        (lambda: planner.set_parameter("execute", True), lambda: planner.call_service(Trigger, "cbsp_planner/pause")),
        (
            lambda: planner.call_service(Trigger, "cbsp_planner/resume"),
            lambda: planner.set_parameter("stale_after", 0.1),
        ),
    ]:
        start()
        nav2.expect_events("goal 1")
        stop()
        nav2.expect_events("cancel 1")
    planner.spin_until(lambda: len(planner.outcomes) == 3)
    assert all(
        expected_reason in outcome.reason
        for expected_reason, outcome in zip(("execute", "paused", "no estimate"), planner.outcomes)
    )
    planner.set_parameter("stale_after", 0)
    nav2.expect_events("goal 1")
    planner.process.send_signal(signal.SIGINT)
    nav2.expect_events("cancel 1")
    assert planner.process.wait(60) == 0


def test_planner_keeps_active_goal_blacklists_failed_goal_and_reports_realised_gain(planner):
    nav2 = Nav2Servers(planner)
    graph, values = build_corridor()
    planner.client.publish_graph(graph, values, actions=[create_revisit(1), create_revisit(3)])
    planner.start_planner(execute="true", shun_seconds=1000, switch_margin=1)
    nav2.expect_events("goal 1")
    gains = planner.spin_until(lambda: planner.scores[-1].gains)
    planner.client.publish_candidates([create_revisit(1, gains[0] - gains[1] + 0.5), create_revisit(3)])
    assert planner.wait_for_decision(reason="holding", action_id="to 1").runner_up_id == "to 3"
    nav2.expect_events()
    planner.client.publish_candidates([create_revisit(1, gains[0] - gains[1] + 1.5), create_revisit(3)])
    nav2.expect_events("goal 3")

    nav2.send_command("fail")
    nav2.expect_events("goal 1")
    planner.wait_for_rejection("to 3", "blacklisted")
    planner.spin_until(lambda: len(planner.outcomes) == 2)
    assert (
        "clearly better" in planner.outcomes[0].reason
        and "Nav2 aborted the goal: controller error 105, FAILED_TO_MAKE_PROGRESS" in planner.outcomes[1].reason
    )

    new_values = gtsam.Values()
    new_values.insert(11, gtsam.Pose2(1, 0, 0))
    executed_action = Action(
        "", [gtsam.BetweenFactorPose2(key, 11, gtsam.Pose2(1 - key, 0, 0), NOISE) for key in (10, 1)], new_values
    )
    realised_gain = compute_dense_gains(graph, values, [executed_action])[0]
    graph.push_back(executed_action.factors)
    values.insert(new_values)
    planner.wait_for_decision(estimate_revision=planner.client.publish_graph(graph, values))
    nav2.send_command("arrive")
    outcome = planner.spin_until(lambda: planner.outcomes[2:])[0]
    assert (outcome.action_id, outcome.succeeded) == ("to 1", True)
    assert (outcome.predicted_gain, outcome.realised_gain) == (pytest.approx(gains[0]), pytest.approx(realised_gain))
    planner.wait_for_decision("ALL_REJECTED", "driven already")
    planner.set_parameter("shun_seconds", 0)
    nav2.expect_events("goal 3")
    planner.set_parameter("shun_seconds", 1000)
    planner.set_parameter("goal_timeout", 0.1)
    nav2.expect_events("cancel 3")


def test_cleanup_cancels_goal_and_clears_blacklist(planner):
    nav2 = Nav2Servers(planner)
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1), create_revisit(3)])
    planner.start_planner(execute="true", shun_seconds=1000, nav2_routes="true")
    nav2.expect_events("goal 1")
    nav2.send_command("fail")
    nav2.expect_events("goal 3")
    assert planner.request_transition(Transition.TRANSITION_DEACTIVATE)
    assert planner.request_transition(Transition.TRANSITION_CLEANUP)
    nav2.expect_events("cancel 3")
    assert planner.request_transition(Transition.TRANSITION_CONFIGURE)
    assert planner.request_transition(Transition.TRANSITION_ACTIVATE)
    nav2.expect_events("goal 1")


def test_planner_tolerates_nav2_starting_late_and_dying_during_goal(planner):
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1)])
    planner.start_planner(execute="true")
    planner.wait_for_decision(reason="navigate_to_pose is not available")
    nav2 = Nav2Servers(planner)
    nav2.expect_events("goal 1")
    nav2.process.kill()
    planner.wait_for_decision(reason="navigate_to_pose is not available")
    assert not planner.spin_until(lambda: planner.outcomes)[0].succeeded
    Nav2Servers(planner).expect_events("goal 1")


def test_planner_scores_routes_from_nav2(planner):
    planner.client.publish_graph(*build_corridor())
    planner.start_planner(
        nav2_routes="true", generators="goals", travel_cost=1, closure_min_age=0, learn_slam_model="false"
    )
    planner.publish_once(PoseArray, "goals", {"poses": [encode_pose(from_planar([x, 0, 0])) for x in (2, 8)]})
    planner.wait_for_decision(reason="the planner's own routes")
    planner.spin_until(lambda: planner.scores[-1].travel_costs.tolist() == pytest.approx([8, 2], abs=0.3))
    Nav2Servers(planner)
    while "planner error 208, NO_VALID_PATH" not in str(planner.scores[-1].rejections):
        planner.wait_for_decision(estimate_revision=planner.client.publish_graph(*build_corridor()))
        planner.spin_for(0.3)
        assert len(planner.decisions) < 500
    assert max(planner.scores[-1].travel_costs) == pytest.approx(125**0.5 + 29**0.5, abs=0.7)
