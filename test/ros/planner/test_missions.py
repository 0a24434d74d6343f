"""Missions and navigation in the node, across real processes."""

import gtsam
import numpy as np
import pytest

pytest.importorskip("rclpy")
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PolygonStamped, PoseArray
from nav2_harness import NOISE, Nav2Servers, build_corridor
from nav_msgs.msg import OccupancyGrid, Path
from planner_harness import DISCOVERY_DELAY, LATCHED_HISTORY_QOS
from rclpy.action import ActionClient
from visualization_msgs.msg import MarkerArray

from cbsp_ros.action import RunMission
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.messages import decode_poses, encode_pose
from cbsp_ros.msg import CandidateUncertainties, MissionStatus, NavigationReport
from cbsp_ros.planning.mission import Ending, Phase
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.ros.common.qos import LATCHED_QOS

pytestmark = pytest.mark.usefixtures("peer_interfaces")


def create_polygon(max_x, frame_id="map"):
    points = [{"x": x, "y": y} for x, y in ((-2, -4), (max_x, -4), (max_x, 4), (-2, 4))]
    return {"header": {"frame_id": frame_id}, "polygon": {"points": points}}


def publish_map(planner):
    """A hall around the corridor, which is unknown beyond x = 14."""
    cells = np.pad(np.zeros((58, 218), np.int8), 1, constant_values=100)
    cells[1:-1, 160:] = -1
    info = {"width": 220, "height": 60, "resolution": 0.1, "origin": {"position": {"x": -2, "y": -3}}}
    publisher = planner.node.create_publisher(OccupancyGrid, "map", LATCHED_QOS)
    publisher.publish(fill_message(OccupancyGrid(), {"info": info, "data": cells}))


class MissionClient:
    def __init__(self, planner):
        self.planner = planner
        self.feedback = []
        self._client = ActionClient(planner.node, RunMission, "run_mission")

    def send_goal(self, **fields):
        self.planner.spin_until(self._client.server_is_ready)
        self.planner.spin_for(DISCOVERY_DELAY)
        future = self._client.send_goal_async(fill_message(RunMission.Goal(), fields), self.feedback.append)
        self.planner.spin_until(future.done)
        return future.result()

    def wait_for_result(self, goal_handle):
        future = goal_handle.get_result_async()
        self.planner.spin_until(future.done)
        return future.result()


def test_message_constants_match_enums():
    assert all(getattr(MissionStatus, member.name) == member for member in (*Phase, *Ending))


def test_boundary_topic_ends_exploration_and_robot_returns_home(planner):
    nav2 = Nav2Servers(planner, "tf")
    statuses = planner.collect_messages(MissionStatus, "mission_status", LATCHED_HISTORY_QOS)
    uncertainties = planner.collect_messages(CandidateUncertainties, "candidate_uncertainties", LATCHED_QOS)
    markers = planner.collect_messages(MarkerArray, "markers", LATCHED_QOS)
    publish_map(planner)
    planner.client.publish_graph(*build_corridor())
    planner.start_planner(execute="true", return_home="true", generators="frontier,stay", closure_timeout=2)
    planner.spin_until(lambda: nav2.events and uncertainties and uncertainties[-1].ids)
    assert statuses[-1].phase == Phase.EXPLORING and statuses[-1].tour[0].x > 12 and statuses[-1].area > 80
    assert uncertainties[-1].map_error == pytest.approx(statuses[-1].map_error)
    index = list(uncertainties[-1].ids).index(planner.wait_for_decision().action_id)
    assert uncertainties[-1].robot_sigmas[index] > uncertainties[-1].robot_sigma > 0

    planner.publish_once(PolygonStamped, "boundary", create_polygon(11, "elsewhere"), LATCHED_QOS)
    planner.wait_for_decision("WAITING", "the boundary's frame 'elsewhere'")
    planner.publish_once(PolygonStamped, "boundary", create_polygon(11), LATCHED_QOS)
    planner.spin_until(lambda: nav2.events[-1].data == "goal 0" and statuses[-1].phase == Phase.RETURNING)
    planner.spin_until(lambda: markers and {"boundary", "mission"} <= {marker.ns for marker in markers[-1].markers})
    nav2.send_command("arrive")
    planner.spin_until(lambda: statuses[-1].phase == Phase.FINISHED)
    assert (statuses[-1].ending, statuses[-1].distance) == (Ending.DONE, pytest.approx(9.75, abs=0.2))
    assert "waiting for the map" in statuses[-2].reason and not planner.decisions[-1].path


def test_action_starts_and_stops_missions_and_moves_robot_only_with_execute(planner):
    nav2 = Nav2Servers(planner)
    client = MissionClient(planner)
    publish_map(planner)
    planner.client.publish_graph(*build_corridor())
    planner.start_planner(start_paused="true", generators="frontier,stay")
    planner.wait_for_decision("INACTIVE", "paused")
    response = client.wait_for_result(client.send_goal(distance_budget=-1))
    assert response.status == GoalStatus.STATUS_ABORTED and "distance_budget must be" in response.result.error_msg

    first = client.send_goal()
    planner.spin_until(lambda: client.feedback)
    nav2.expect_silence()
    planner.set_parameter("execute", True)
    planner.spin_until(lambda: nav2.events)
    second = client.send_goal(distance_budget=100)
    assert client.wait_for_result(first).result.error_msg == "another mission was requested"
    planner.spin_until(lambda: sum(event.data.startswith("goal") for event in nav2.events) == 2)
    second.cancel_goal_async()
    assert client.wait_for_result(second).status == GoalStatus.STATUS_CANCELED
    planner.spin_until(lambda: nav2.events[-1].data.startswith("cancel"))
    nav2.events.clear()

    response = client.wait_for_result(client.send_goal(distance_budget=1))
    assert (response.status, response.result.status.ending) == (GoalStatus.STATUS_ABORTED, Ending.BUDGET_SPENT)
    response = client.wait_for_result(client.send_goal(boundary=create_polygon(11), return_home=True))
    assert (response.status, response.result.status.ending) == (GoalStatus.STATUS_SUCCEEDED, Ending.DONE)
    planner.wait_for_decision("INACTIVE", "paused")
    nav2.expect_silence()

    last = client.send_goal()
    future = last.get_result_async()
    planner.spin_until(lambda: nav2.events)
    planner.spin_for(1)
    planner.process.terminate()
    planner.spin_until(future.done)
    assert future.result().result.error_msg == "the planner has stopped"


def test_nav2_is_sent_scored_route_leg_by_leg_and_again_when_it_changes(planner):
    def wait_for_path(count):
        planner.spin_until(lambda: len(paths) >= count)
        return decode_poses([stamped_pose.pose for stamped_pose in paths[count - 1].poses])[:, :2]

    nav2 = Nav2Servers(planner, "tf")
    paths = planner.collect_messages(Path, "nav2_paths", LATCHED_HISTORY_QOS)
    reports = planner.collect_messages(NavigationReport, "navigation_report", LATCHED_QOS)
    publish_map(planner)
    graph, values = build_corridor()
    planner.client.publish_graph(graph, values)
    parameters = {"task": "navigate", "closure_min_age": 5, "closure_probability": 1, "learn_slam_model": "false"}
    planner.start_planner(execute="true", max_position_sigma=0.01, **parameters)
    planner.wait_for_decision("WAITING", "needs a goal")
    planner.publish_once(PoseArray, "goals", {"poses": [encode_pose(from_planar([12, 0, 0]))]})
    planner.wait_for_decision("ALL_REJECTED", "no route meets max_position_sigma")
    report = planner.spin_until(lambda: reports and reports[-1].ids and reports[-1])
    assert (
        report.action_id == "" and report.arrival_sigma == np.nanmin(report.arrival_sigmas) < report.arrival_sigmas[0]
    )
    nav2.expect_events()

    bound = (report.arrival_sigma + report.arrival_sigmas[0]) / 2
    planner.set_parameter("max_position_sigma", bound)
    route = decode_poses(planner.wait_for_decision().path)[:, :2]
    report = planner.spin_until(lambda: reports[-1].action_id and reports[-1])
    assert report.arrival_sigma <= bound and report.max_sigma >= report.arrival_sigma and report.length > 4
    first_leg = wait_for_path(1)
    assert first_leg[0] == pytest.approx([10, 0]) and first_leg[-1, 0] == pytest.approx(route[:, 0].min(), abs=0.3)

    graph.addPriorPose2(10, gtsam.Pose2(10, 0, 0), NOISE)  # a position fix makes the detour unnecessary
    planner.client.publish_graph(graph, values)
    direct_leg = wait_for_path(2)
    assert direct_leg[:, 0].min() > 9.9 and direct_leg[-1] == pytest.approx([12, 0], abs=0.2)
    nav2.send_command("arrive")
    assert [outcome.succeeded for outcome in planner.spin_until(lambda: planner.outcomes)] == [True]
    planner.wait_for_decision("WAITING", "needs a goal")

    planner.set_parameter("task", "explore")
    planner.set_parameter("generators", "goals")
    planner.set_parameter("executor", "nav2_path")
    planner.wait_for_decision("WAITING")
    paths.clear()
    poses = [{"pose": encode_pose(from_planar([x, 0, 0]))} for x in (11.75, 2, 6)]
    planner.publish_once(Path, "route", {"poses": poses})
    for count, expected_x in enumerate((2, 6), 1):
        assert wait_for_path(count)[-1, 0] == pytest.approx(expected_x, abs=0.3)
        nav2.send_command("arrive")
