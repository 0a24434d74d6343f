"""Situations in which the robot must wait, yield or stop, with the planner and Nav2 in processes of their own."""

import gtsam
import numpy as np
import pytest

pytest.importorskip("rclpy")
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from lifecycle_msgs.msg import Transition
from nav2_harness import NOISE, Nav2Servers, build_corridor, create_revisit
from nav_msgs.msg import OccupancyGrid
from std_srvs.srv import Trigger

from cbsp_ros import Action
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.messages import encode_pose
from cbsp_ros.execution.outcome import compute_realised_gain
from cbsp_ros.ros import PlannerClient
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.ros.common.qos import LATCHED_QOS

pytestmark = pytest.mark.usefixtures("peer_interfaces")
FREE_MAP = {
    "info": {"width": 40, "height": 12, "resolution": 0.5, "origin": {"position": {"x": -5, "y": -3}}},
    "data": np.zeros(480),
}
REVISITS_ONLY = {"generators": "revisit", "closure_min_age": 2, "travel_cost": 0, "learn_slam_model": "false"}


@pytest.fixture(params=["nav2", "nav2_path"])
def executor(request, planner):
    planner.default_parameters["executor"] = request.param


def restart_slam(planner):
    """Replace the publisher of the estimates, as a new process would, and return the new client."""
    for publisher in list(planner.node.publishers):
        if publisher.topic_name in ("/graph_estimate", "/candidate_actions"):
            planner.node.destroy_publisher(publisher)
    planner.spin_for(1)
    return PlannerClient(planner.node)


def wait_for_event(nav2, prefix):
    nav2.planner.spin_until(lambda: any(event.data.startswith(prefix) for event in nav2.events))
    nav2.events.clear()


def test_inactive_nav2_is_awaited_and_no_goal_is_blacklisted(planner, executor):
    nav2 = Nav2Servers(planner, "inactive")
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1), create_revisit(3)])
    planner.start_planner(execute="true", shun_seconds=1000)
    for _ in range(2):  # before bring-up, and after a deactivation during the goal
        planner.wait_for_decision(reason="until it is active", action_id="to 1")
        planner.spin_until(lambda: len(nav2.events) >= 2)
        planner.spin_until(lambda: planner.diagnostics[-1].status[0].level == DiagnosticStatus.WARN)
        nav2.send_command("activate")
        planner.spin_until(lambda: nav2.events[-1].data == "goal 1" and not planner.decisions[-1].reason)
        assert {event.data for event in nav2.events} == {"rejected 1", "goal 1"}
        nav2.events.clear()
        nav2.send_command("deactivate")
    assert not planner.outcomes and not any(planner.scores[-1].rejections)


def test_abort_without_error_code_is_retried_once(planner, executor):
    nav2 = Nav2Servers(planner)
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1), create_revisit(3)])
    planner.start_planner(execute="true")
    for expected_event in ("goal 1", "goal 1"):
        nav2.expect_events(expected_event)
        nav2.send_command("abort")
    nav2.expect_events("goal 3")
    assert "without an error code" in planner.spin_until(lambda: planner.outcomes)[0].reason


def test_planner_yields_to_clicked_goal_until_it_ends(planner, executor):
    nav2 = Nav2Servers(planner)
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1), create_revisit(3)])
    planner.start_planner(execute="true", shun_seconds=1000)
    nav2.expect_events("goal 1")
    click = {"header": {"frame_id": "map"}, "pose": encode_pose(from_planar([9, 0, 0]))}
    planner.publish_once(PoseStamped, "goal_pose", click)
    nav2.expect_events("goal 9")
    planner.wait_for_decision(reason="another client's goal", action_id="to 1")
    planner.wait_for_decision(estimate_revision=planner.client.publish_graph(*build_corridor()))
    nav2.expect_silence(2.5)

    planner.process.kill()  # a planner that starts during the other client's goal yields too
    planner.decisions.clear()
    planner.start_planner(execute="true")
    planner.wait_for_decision(reason="another client's goal")
    nav2.expect_silence()
    nav2.send_command("arrive")
    nav2.expect_events("goal 1")


def test_latched_estimate_moves_nothing_until_it_is_repeated(planner, executor):
    nav2 = Nav2Servers(planner)
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1)])
    planner.start_planner(execute="true", stale_after=1000)
    planner.wait_for_decision(reason="its publisher has not repeated it")
    nav2.expect_silence()
    planner.client.keep_alive()
    nav2.expect_events("goal 1")


def test_old_latched_estimate_is_stale_on_arrival(planner):
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1)])
    planner.spin_for(3)
    planner.start_planner(stale_after=3)
    planner.wait_for_decision("STALE", "no estimate for 3 s")
    assert not any(decision.action_id for decision in planner.decisions)


def test_slam_restart_cancels_goal_and_waits_for_new_map(planner, executor):
    nav2 = Nav2Servers(planner)
    map_publisher = planner.node.create_publisher(OccupancyGrid, "map", LATCHED_QOS)
    map_publisher.publish(fill_message(OccupancyGrid(), FREE_MAP))
    planner.client.publish_graph(*build_corridor())
    planner.start_planner(execute="true", **REVISITS_ONLY)
    wait_for_event(nav2, "goal")
    for length, accept_map in (
        (8, lambda: map_publisher.publish(fill_message(OccupancyGrid(), FREE_MAP))),
        (6, lambda: planner.call_service(Trigger, "cbsp_planner/resume")),
    ):
        planner.client.keep_alive()
        planner.spin_for(0.5)  # destroying a publisher drops its undelivered messages
        planner.client = restart_slam(planner)
        planner.client.publish_graph(*build_corridor(length))
        planner.wait_for_decision("WAITING", "restarted: waiting for a new map on /map")
        wait_for_event(nav2, "cancel")
        nav2.expect_silence()
        accept_map()
        wait_for_event(nav2, "goal")
    assert [outcome.reason for outcome in planner.outcomes] == ["cancelled: the SLAM system has restarted"] * 2


def test_slam_restart_discards_candidates_of_old_stream(planner):
    closure = Action("old closure", [gtsam.BetweenFactorPose2(10, 1, gtsam.Pose2(-9, 0, 0), NOISE)])
    planner.client.publish_graph(*build_corridor(), actions=[closure])
    planner.start_planner(**REVISITS_ONLY)
    planner.wait_for_decision(action_id="old closure")
    restart_slam(planner).publish_graph(*build_corridor(8))
    decision = planner.wait_for_decision(reason="candidates were discarded when the SLAM system restarted")
    assert decision.action_id.startswith("revisit")


def test_two_estimate_publishers_stop_robot_until_one_is_silent(planner, executor):
    nav2 = Nav2Servers(planner)
    planner.client.publish_graph(*build_corridor(), actions=[create_revisit(1)])
    planner.start_planner(execute="true")
    nav2.expect_events("goal 1")
    stream_id = planner.wait_for_decision().stream_id
    planner.node.create_timer(0.3, planner.client.keep_alive)
    intruder = PlannerClient(planner.node)
    planner.spin_for(1)
    timer = planner.node.create_timer(0.5, lambda: intruder.publish_graph(*build_corridor(5)))
    planner.wait_for_decision("FAILED", "two publishers send estimates on /graph_estimate")
    nav2.expect_events("cancel 1")
    planner.spin_until(lambda: planner.diagnostics[-1].status[0].level == DiagnosticStatus.ERROR)
    nav2.expect_silence(3)
    timer.cancel()
    nav2.expect_events("goal 1")
    assert {decision.stream_id for decision in planner.decisions if decision.action_id} == {stream_id}


@pytest.mark.parametrize("options", [(), ("tf",)])
def test_reached_goals_are_not_sent_again_while_graph_is_unchanged(planner, options):
    nav2 = Nav2Servers(planner, "automatic", *options)
    planner.client.publish_graph(*build_corridor())
    planner.start_planner(execute="true", max_revisits=3, shun_seconds=1000, **REVISITS_ONLY)
    planner.spin_until(lambda: planner.outcomes)
    planner.spin_until(lambda: not planner.decisions[-1].path)
    planner.spin_for(1)
    goals = [event.data for event in nav2.events if event.data.startswith("goal")]
    assert len(goals) <= 2 * len(set(goals))  # a late pose can preempt a goal, which may then be selected again
    action_ids = [outcome.action_id for outcome in planner.outcomes]
    reached_indices = [index for index, outcome in enumerate(planner.outcomes) if outcome.succeeded]
    assert reached_indices and all(action_ids[index] not in action_ids[index + 1 :] for index in reached_indices)


def test_late_closure_is_credited_to_its_own_goal_only(planner):
    def add_pose(key, x, *linked_keys):
        values.insert(key, gtsam.Pose2(x, 0, 0))
        for other in (key - 1, *linked_keys):
            graph.add(gtsam.BetweenFactorPose2(other, key, values.atPose2(other).between(values.atPose2(key)), NOISE))
        return Estimate.from_graph(graph, values)

    nav2 = Nav2Servers(planner)
    graph, values = build_corridor()
    start = Estimate.from_graph(graph, values)
    planner.client.publish_graph(graph, values, actions=[create_revisit(1), create_revisit(6)])
    planner.start_planner(execute="true", closure_timeout=1000)
    for x in (1, 6):  # both goals are reached before the graph shows either
        nav2.expect_events(f"goal {x}")
        nav2.send_command("arrive")
    planner.wait_for_decision("ALL_REJECTED")
    at_first_goal = add_pose(11, 1, 1)
    add_pose(12, 3)
    at_second_goal = add_pose(13, 6, 6)
    planner.wait_for_decision("ALL_REJECTED", estimate_revision=planner.client.publish_graph(graph, values))
    assert not planner.outcomes
    planner.set_parameter("closure_timeout", 0)
    planner.spin_until(lambda: len(planner.outcomes) == 2)
    expected = [compute_realised_gain(start, at_first_goal), compute_realised_gain(at_first_goal, at_second_goal)]
    assert min(expected) > 0.5
    assert [outcome.realised_gain for outcome in planner.outcomes] == pytest.approx(expected, rel=1e-4)


def test_managed_planner_keeps_bond_while_active(planner):
    from bond.msg import Status

    statuses = planner.collect_messages(Status, "bond")
    planner.start_planner(autostart="false")
    assert planner.request_transition(Transition.TRANSITION_CONFIGURE)
    assert not statuses
    assert planner.request_transition(Transition.TRANSITION_ACTIVATE)
    planner.spin_until(lambda: len(statuses) >= 3)
    assert {(status.id, status.active) for status in statuses} == {("cbsp_planner", True)}
    assert planner.request_transition(Transition.TRANSITION_DEACTIVATE)
    planner.spin_until(lambda: not statuses[-1].active)


@pytest.mark.parametrize(("value", "reason"), [(100, "an occupied cell"), (-1, "an unknown cell")])
def test_robot_in_blocked_cell_reports_it_and_leaves_when_way_back_is_free(planner, value, reason):
    def publish_map(cells):
        publisher.publish(fill_message(OccupancyGrid(), FREE_MAP | {"data": cells}))

    nav2 = Nav2Servers(planner)
    publisher = planner.node.create_publisher(OccupancyGrid, "map", LATCHED_QOS)
    cells = np.full((12, 40), 100)
    cells[5:7, 9:11] = value  # around the origin
    publish_map(cells)
    planner.client.publish_graph(*build_corridor(0))
    planner.start_planner(execute="true", robot_radius=0.6, **REVISITS_ONLY | {"generators": "revisit,frontier,stay"})
    planner.spin_until(lambda: planner.decisions and reason in planner.decisions[-1].reason)
    nav2.expect_silence()

    cells[:] = 0
    cells[5:7, 29:31] = value  # around the end of the corridor
    publish_map(cells)
    planner.client.publish_graph(*build_corridor())
    planner.spin_until(lambda: nav2.events)
    assert nav2.events[0].data.startswith("goal")
