"""`PlannerClient`: large estimates, keep-alive, and concurrent calls."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from front_end_graphs import CASES
from graphs import RandomGraph

pytest.importorskip("rclpy")
from planner_harness import LATCHED_HISTORY_QOS
from rclpy.publisher import Publisher

from cbsp_ros import Belief, rank
from cbsp_ros.errors import InvalidInput, format_key
from cbsp_ros.msg import FactorGraphEstimate
from cbsp_ros.ros import PlannerClient


@pytest.fixture
def large_problem():
    return RandomGraph(pose_count=4000, closure_count=100)


def publish_and_check_decision(planner, problem, actions):
    """Add a factor, publish the graph, compare the planner's gain with the library's, and return the revision."""
    problem.graph.add(problem.create_between(*problem.sample_pose_keys(2)))
    revision = planner.client.publish_graph(problem.graph, problem.values, actions=actions)
    gain = planner.wait_for_decision(estimate_revision=revision).expected_information_gain
    np.testing.assert_allclose(
        gain, rank(Belief.from_graph(problem.graph, problem.values), actions).scores.max(), rtol=1e-6
    )
    return revision


def test_late_joiner_receives_newest_large_estimate_and_every_later_one(planner, large_problem):
    actions = large_problem.create_closures(5)
    planner.start_planner()
    assert [publish_and_check_decision(planner, large_problem, actions) for _ in range(4)] == [1, 2, 3, 4]
    estimates = planner.collect_messages(FactorGraphEstimate, "graph_estimate", LATCHED_HISTORY_QOS)
    planner.spin_until(lambda: estimates)
    for _ in range(3):
        revision = publish_and_check_decision(planner, large_problem, actions)
        planner.spin_until(lambda expected=revision: estimates[-1].revision == expected)
    assert [estimate.revision for estimate in estimates] == [4, 5, 6, 7]


def test_front_end_graphs_give_gtsam_gains_over_ros(planner):
    planner.start_planner()
    planner.wait_for_decision("WAITING", "waiting for an estimate")
    for build_case in CASES.values():
        case = build_case()
        assert planner.set_parameter("focus", ",".join(map(format_key, case.focus or []))).successful
        revision = planner.client.publish_graph(case.graph, case.values, actions=case.actions)
        planner.wait_for_decision(estimate_revision=revision)
        planner.spin_until(
            lambda expected=revision: planner.scores and planner.scores[-1].estimate_revision == expected
        )
        np.testing.assert_allclose(planner.scores[-1].gains, case.gains, atol=1e-6)


def test_keep_alive_refreshes_estimate_and_new_client_replaces_stream(planner, large_problem):
    actions = large_problem.create_closures(5)
    planner.start_planner(stale_after=3.0)
    planner.wait_for_decision("WAITING", "waiting for an estimate")
    for _ in range(3):
        revision = publish_and_check_decision(planner, large_problem, actions)
    planner.wait_for_decision("STALE")
    planner.client.keep_alive()
    planner.wait_for_decision(estimate_revision=revision)
    planner.client = PlannerClient(planner.node)
    planner.node.create_timer(1.0, planner.client.keep_alive)  # until the first client has been silent for long enough
    assert [publish_and_check_decision(planner, large_problem, actions) for _ in range(3)] == [1, 2, 3]


def test_concurrent_calls_publish_revisions_in_order_with_matching_candidates(ros_node, monkeypatch):
    call_count = 25
    problems = [RandomGraph(pose_count=pose_count, closure_count=5) for pose_count in (200, 300, 400)]
    actions_by_size = {
        problem.values.size(): problem.create_closures(index + 1) for index, problem in enumerate(problems)
    }
    published = []  # (revision, variable count) of estimates and (revision, action count) of candidates, in order
    publish = Publisher.publish

    def record_and_publish(publisher, message):
        if isinstance(message, FactorGraphEstimate):
            published.append((message.revision, len(message.keys)))
        else:
            published.append((message.linear.estimate_revision, len(message.linear.ids)))
        publish(publisher, message)

    def publish_repeatedly(problem):
        actions = actions_by_size[problem.values.size()]
        return [client.publish_graph(problem.graph, problem.values, actions=actions) for _ in range(call_count)]

    client = PlannerClient(ros_node)
    monkeypatch.setattr(Publisher, "publish", record_and_publish)
    with ThreadPoolExecutor(len(problems)) as pool:
        revisions_by_thread = list(pool.map(publish_repeatedly, problems))

    sizes = {}
    for problem, revisions in zip(problems, revisions_by_thread):
        sizes |= dict.fromkeys(revisions, problem.values.size())
    expected = []
    for revision in range(1, len(problems) * call_count + 1):
        expected += [(revision, sizes[revision]), (revision, len(actions_by_size[sizes[revision]]))]
    assert published == expected


def test_publish_candidates_names_the_invalid_argument(ros_node):
    client = PlannerClient(ros_node)
    actions = RandomGraph().create_closures(2)
    with pytest.raises(InvalidInput, match=r"actions\[2\] must be an Action or ActionSpec, got str"):
        client.publish_candidates([*actions, "closure"])
    with pytest.raises(InvalidInput, match=r"costs must have shape \(2,\).* got \(1,\)"):
        client.publish_candidates(actions, costs=[1.0])
