"""Two planner processes on one graph."""

import pytest

pytest.importorskip("rclpy")
from nav2_harness import build_corridor
from planner_harness import LATCHED_HISTORY_QOS

from cbsp_ros.msg import SelectedAction


def test_planners_choose_different_goals_and_survivor_takes_best_one(planner):
    def get_goal_xs():
        return [messages[-1].path[-1].position.x for messages in decisions if messages and messages[-1].path]

    planner.client.publish_graph(*build_corridor(30))
    parameters = {"generators": "revisit", "closure_min_age": 5, "learn_slam_model": "false", "join_team": "true"}
    names = ("first", "second")
    decisions = [
        planner.collect_messages(SelectedAction, f"/{name}/selected_action", LATCHED_HISTORY_QOS) for name in names
    ]
    processes = [
        planner.start_planner("-r", f"__ns:=/{name}", "-r", "graph_estimate:=/graph_estimate", **parameters)
        for name in names
    ]
    planner.spin_until(lambda: len(set(get_goal_xs())) == 2)
    planner.spin_for(3)
    counts = [len(messages) for messages in decisions]
    planner.spin_for(3)
    assert [len(messages) for messages in decisions] == counts  # they have settled
    assert abs(get_goal_xs()[0] - get_goal_xs()[1]) > 1
    gains = [messages[-1].expected_information_gain for messages in decisions]
    assert min(gains) > 0.01

    best_alone = max(
        (decision for messages in decisions for decision in messages), key=lambda decision: decision.utility
    )
    processes[0].kill()
    planner.spin_until(lambda: decisions[1][-1].expected_information_gain > gains[1])
    assert decisions[1][-1].utility >= best_alone.utility - 1e-9
