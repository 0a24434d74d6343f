"""Crashes, invalid inputs, clock jumps and overload, across real processes."""

import signal

import gtsam
import numpy as np
import pytest
from graphs import RandomGraph, compute_dense_gains

pytest.importorskip("rclpy")
from diagnostic_msgs.msg import DiagnosticStatus
from rosgraph_msgs.msg import Clock

from cbsp_ros.exchange.candidates import linearize_candidates
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.measurements import MeasurementKind
from cbsp_ros.exchange.messages import encode_candidates, encode_estimate
from cbsp_ros.exchange.specs import ActionSpec, Measurement, Step
from cbsp_ros.msg import CandidateActions, FactorGraphEstimate
from cbsp_ros.ros.common.messages import fill_message
from cbsp_ros.ros.common.qos import LATCHED_QOS


class InputPublisher:
    """Publishes estimates and candidates with an arbitrary stream and revision."""

    def __init__(self, node):
        self.estimate_publisher = node.create_publisher(FactorGraphEstimate, "graph_estimate", LATCHED_QOS)
        self.candidate_publisher = node.create_publisher(CandidateActions, "candidate_actions", LATCHED_QOS)

    def publish_revision(self, seed, revision, stream_id=1, with_candidates=True):
        """Publish a random graph, and return the expected gain of its best candidate."""
        problem = RandomGraph(seed)
        estimate = Estimate.from_graph(problem.graph, problem.values, stream_id=stream_id, revision=revision)
        actions = problem.create_closures(2)
        self.estimate_publisher.publish(fill_message(FactorGraphEstimate(), encode_estimate(estimate)))
        if with_candidates:
            batch = linearize_candidates(estimate, problem.values, actions)
            self.candidate_publisher.publish(fill_message(CandidateActions(), encode_candidates(batch, estimate)))
        return pytest.approx(compute_dense_gains(problem.graph, problem.values, actions).max())


def test_planning_resumes_after_estimator_or_planner_is_killed(planner):
    def start_estimator():
        graph_path = gtsam.findExampleDataFile("w100.graph")
        return planner.spawn_process(
            "estimator", "--ros-args", "-p", f"file:={graph_path}", "-p", "poses_per_step:=50", "-p", "period:=1000"
        )

    estimator = start_estimator()
    planner.start_planner(stale_after=4)
    before = planner.wait_for_decision()
    estimator.kill()
    planner.wait_for_decision("STALE", "no estimate for 4 s", action_id="")
    start_estimator()
    after = planner.wait_for_decision()
    assert after.stream_id != before.stream_id
    assert after.expected_information_gain == pytest.approx(before.expected_information_gain)
    planner.process.kill()
    planner.decisions.clear()
    planner.start_planner()
    assert planner.wait_for_decision(stream_id=after.stream_id).action_id == after.action_id


def test_repeated_or_decreasing_revisions_are_never_paired_with_wrong_candidates(planner):
    inputs = InputPublisher(planner.node)
    gains = []
    planner.start_planner(generate="never")
    for seed, (revision, stream_id) in enumerate([(5, 1), (5, 1), (2, 1), (5, 1), (5, 2)]):
        gains.append(inputs.publish_revision(seed, revision, stream_id))
        planner.wait_for_decision(estimate_revision=revision, stream_id=stream_id, expected_information_gain=gains[-1])
    inputs.publish_revision(9, 5, 2, with_candidates=False)
    planner.wait_for_decision("WAITING", "not for the stream and revision")
    selections = [decision for decision in planner.decisions if decision.status == decision.SELECTED]
    assert all(decision.expected_information_gain in gains for decision in selections)


def test_invalid_estimate_is_rejected_and_last_valid_one_kept(planner):
    inputs = InputPublisher(planner.node)
    inputs.estimate_publisher.publish(FactorGraphEstimate())
    planner.start_planner()
    planner.wait_for_decision("FAILED", "the graph is empty")
    gain = inputs.publish_revision(0, 1)
    planner.wait_for_decision(expected_information_gain=gain)
    planner.spin_until(lambda: planner.decisions[-1].reason == "")
    inputs.estimate_publisher.publish(FactorGraphEstimate(keys=[1], revision=2))
    planner.wait_for_decision(
        reason="rejected: dims has 0 entries", expected_information_gain=gain, estimate_revision=1
    )
    planner.spin_until(lambda: planner.diagnostics and planner.diagnostics[-1].status[0].level == DiagnosticStatus.WARN)


def test_outdated_candidates_make_decision_stale(planner):
    inputs = InputPublisher(planner.node)
    planner.start_planner(generate="never")
    planner.wait_for_decision(expected_information_gain=inputs.publish_revision(0, 1))
    assert planner.set_parameter("stale_after", 3).successful
    for revision in range(2, 12):
        inputs.publish_revision(0, revision, with_candidates=False)
        planner.spin_for(0.4)
    planner.wait_for_decision("STALE", "Jacobians")


def test_planner_tolerates_paused_or_rewound_simulated_time(planner):
    inputs = InputPublisher(planner.node)
    planner.start_planner(use_sim_time="true", generate="never")
    assert planner.wait_for_decision(expected_information_gain=inputs.publish_revision(0, 1)).header.stamp.sec == 0
    clock = planner.publish_once(Clock, "/clock", {})
    for revision, seconds in ((2, 1000), (3, 5)):
        for _ in range(10):
            clock.publish(fill_message(Clock(), {"clock": {"sec": seconds}}))
            planner.spin_for(0.1)
        assert (
            planner.wait_for_decision(
                expected_information_gain=inputs.publish_revision(revision, revision)
            ).header.stamp.sec
            == seconds
        )
    planner.set_parameter("stale_after", 0.5)
    planner.wait_for_decision("STALE")


def create_expensive_candidates(problem, count):
    """Long paths with a closure at every pose."""
    path = from_planar(np.linspace([1, 0, 0], [60, 0, 0], 150))
    closures = [
        Measurement(MeasurementKind.RELATIVE_POSE, key, Step(step), [0.1] * 3)
        for step, key in enumerate(problem.pose_keys[:150])
    ]
    return [ActionSpec(str(index), closures, path) for index in range(count)]


def test_newest_estimate_wins_under_load_and_sigint_interrupts_computation(planner):
    problem = RandomGraph(pose_count=200, closure_count=50)
    planner.client.publish_graph(problem.graph, problem.values, actions=create_expensive_candidates(problem, 60))
    planner.start_planner()
    compute_time = planner.wait_for_decision().compute_time
    planner.decisions.clear()
    for _ in range(60):
        revision = planner.client.publish_graph(problem.graph, problem.values)
        planner.spin_for(compute_time / 20)
    planner.wait_for_decision(estimate_revision=revision)
    revisions = [decision.estimate_revision for decision in planner.decisions]
    assert revisions == sorted(revisions) and len(revisions) < 40

    for _ in range(10):
        planner.client.publish_graph(problem.graph, problem.values)
        planner.spin_for(compute_time / 20)
    planner.process.send_signal(signal.SIGINT)
    assert planner.process.wait(60) == 0


def test_sigint_during_start_up_exits_with_zero(planner):
    planner.start_planner()
    planner.spin_until(lambda: planner.node.count_publishers("selected_action"))
    planner.process.send_signal(signal.SIGINT)
    assert planner.process.wait(120) == 0
