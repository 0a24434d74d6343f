from dataclasses import replace

import pytest
from drives import build_mapper

from cbsp_ros.config import Config
from cbsp_ros.exchange.geometry import from_planar
from cbsp_ros.exchange.messages import CandidateMessage
from cbsp_ros.exchange.specs import ActionSpec
from cbsp_ros.execution.executor import GoalExecutor
from cbsp_ros.planning.decision import Status
from cbsp_ros.planning.inputs import PlannerInputs, plan_from_inputs


def create_action(x, utility):
    return ActionSpec(f"to {x}", path=from_planar([[x, 0, 0]]), cost=-utility)


class RecordingDriver:
    def __init__(self):
        self.error = ""
        self.delay_reason = ""
        self.events = []
        self.on_finished = None

    def poll(self, robot_pose):
        pass

    def get_delay_reason(self):
        return self.delay_reason

    def get_error(self):
        return self.error

    def start(self, request, on_finished):
        self.events.append(request.goal.id)
        self.on_finished = on_finished

    def stop(self):
        self.events.append("stop")


class ExecutorHarness:
    """An executor with a manual clock, which plans as the node does."""

    def __init__(self):
        self.config = Config(execute=True, switch_margin=1)
        self.estimate = build_mapper([(0, 0), (10, 0)]).estimate()
        self.time = 0.0
        self.driver = RecordingDriver()
        self.driver_names = []
        self.replan_count = 0
        self.results = []
        self.finished = []
        self.executor = GoalExecutor(
            self.create_driver,
            self.count_replan,
            lambda goal, is_reached: self.results.append((goal.id, is_reached)),
            self.finished.append,
            lambda: self.time,
        )

    def create_driver(self, name):
        self.driver_names.append(name)
        return self.driver

    def count_replan(self):
        self.replan_count += 1

    def advance_time(self, seconds):
        self.time += seconds
        self.executor.set_inputs(self.estimate, None)
        self.executor.poll(self.config)

    def create_plan(self, *specs):
        executor = self.executor
        self.advance_time(0)
        inputs = PlannerInputs(
            self.estimate,
            CandidateMessage(specs),
            self.config,
            active_goal=executor.active_goal,
            blacklisted_actions=executor.blacklist.rejections,
            blacklisted_positions=executor.blacklist.positions,
            completed_poses=executor.blacklist.completed_poses,
            driver_error=executor.driver_error,
        )
        return plan_from_inputs(inputs)

    def plan_and_execute(self, *specs):
        plan = self.create_plan(*specs)
        self.executor.execute_plan(plan, self.config)
        return plan.decision

    def collect_errors(self):
        self.advance_time(self.config.closure_timeout)
        return [finished.error for finished in self.finished]


@pytest.fixture
def harness():
    return ExecutorHarness()


def test_no_driver_is_created_without_execute(harness):
    harness.config = Config()
    assert harness.plan_and_execute(create_action(1, 5)).action_id == "to 1"
    assert harness.driver_names == []


def test_active_goal_is_replaced_only_beyond_switch_margin(harness):
    for other_utility in (4, 5.5):
        assert harness.plan_and_execute(create_action(1, 5), create_action(2, other_utility)).action_id == "to 1"
    assert harness.driver.events == ["to 1"]
    harness.plan_and_execute(create_action(1, 5), create_action(2, 6.5))
    assert harness.driver.events == ["to 1", "to 2"]
    assert harness.collect_errors() == ["given up: 'to 2' is clearly better"]


def test_supplied_action_restarts_when_its_end_moves(harness):
    harness.plan_and_execute(create_action(1, 5))
    harness.plan_and_execute(replace(create_action(3, 5), id="to 1"))
    assert harness.driver.events == ["to 1", "to 1"]


def test_failed_goal_is_blacklisted_until_timeout(harness):
    harness.plan_and_execute(create_action(1, 5))
    harness.driver.on_finished("blocked")
    assert harness.replan_count == 1
    assert "blacklisted" in harness.plan_and_execute(create_action(1, 5)).rejections[0]
    harness.advance_time(harness.config.shun_seconds)
    assert harness.replan_count == 2
    assert harness.plan_and_execute(create_action(1, 5)).action_id == "to 1"


def test_completed_supplied_action_is_not_repeated(harness):
    harness.plan_and_execute(create_action(1, 5))
    harness.driver.on_finished("")
    assert harness.results == [("to 1", True)]
    assert harness.plan_and_execute(create_action(1, 5)).status == Status.ALL_REJECTED
    harness.plan_and_execute(create_action(2, 5))
    assert harness.executor.blacklist.completed_poses == {}


def test_goal_timeout_stops_driver_and_blacklists_goal(harness):
    harness.plan_and_execute(create_action(1, 5))
    harness.advance_time(harness.config.goal_timeout + 1)
    assert harness.driver.events == ["to 1", "stop"]
    assert list(harness.executor.blacklist.rejections) == ["to 1"]
    assert "goal_timeout" in harness.collect_errors()[0]


@pytest.mark.parametrize("changes", [{"execute": False}, {"executor": "follower"}])
def test_changed_parameter_cancels_request(harness, changes):
    harness.plan_and_execute(create_action(1, 5))
    first_driver = harness.driver
    harness.driver = RecordingDriver()
    harness.config = replace(harness.config, **changes)
    harness.advance_time(0)
    assert first_driver.events == ["to 1", "stop"]


def test_driver_error_cancels_request_without_blacklisting(harness):
    harness.plan_and_execute(create_action(1, 5))
    harness.driver.error = "no server"
    assert harness.plan_and_execute(create_action(1, 5)).reason == "not driving: no server"
    harness.driver.error = ""
    harness.plan_and_execute(create_action(1, 5))
    assert harness.driver.events == ["to 1", "stop", "to 1"]
    assert harness.replan_count == 2


def test_driver_error_during_planning_triggers_replan(harness):
    plan = harness.create_plan(create_action(1, 5))
    harness.driver.error = "no server"
    harness.executor.execute_plan(plan, harness.config)
    harness.advance_time(0)
    assert harness.driver.events == []
    assert harness.replan_count == 1


def test_finished_request_is_reported_after_closure_timeout(harness):
    harness.plan_and_execute(create_action(1, 5))
    harness.driver.on_finished("")
    harness.advance_time(1)
    harness.estimate = replace(harness.estimate, revision=1)
    harness.advance_time(1)
    assert harness.finished == []
    harness.advance_time(harness.config.closure_timeout)
    assert [finished.estimate_after.revision for finished in harness.finished] == [1]


def test_cancel_stops_driver_and_reports_reason(harness):
    harness.plan_and_execute(create_action(1, 5))
    harness.executor.cancel("paused")
    assert harness.driver.events == ["to 1", "stop"]
    assert harness.collect_errors() == ["cancelled: paused"]


def test_completed_supplied_action_is_driven_again_as_soon_as_its_end_moves(harness):
    harness.plan_and_execute(create_action(1, 5))
    harness.driver.on_finished("")
    harness.plan_and_execute(replace(create_action(3, 5), id="to 1"))
    assert harness.driver.events == ["to 1", "to 1"]


def test_reached_goal_is_sent_again_only_after_graph_has_grown(harness):
    harness.config = replace(harness.config, travel_cost=0)
    plan = harness.create_plan()
    assert harness.executor.execute_plan(plan, harness.config)
    harness.driver.on_finished("")
    assert not harness.executor.execute_plan(plan, harness.config)
    assert harness.driver.events == [plan.decision.action_id]
    harness.estimate = build_mapper([(0, 0), (11, 0)]).estimate()
    harness.advance_time(0)
    assert harness.executor.execute_plan(plan, harness.config)
    assert harness.driver.events == [plan.decision.action_id] * 2


def test_delayed_request_neither_times_out_nor_is_blacklisted(harness):
    harness.plan_and_execute(create_action(1, 5))
    harness.driver.delay_reason = "inactive"
    harness.advance_time(2 * harness.config.goal_timeout)
    assert harness.plan_and_execute(create_action(1, 5)).reason == "not driving: inactive"
    harness.driver.delay_reason = ""
    harness.advance_time(1)
    assert (harness.driver.events, harness.results) == (["to 1"], [])


def test_arrival_far_from_goal_is_sent_again_once(harness):
    harness.plan_and_execute(create_action(15, 5))
    harness.executor.set_inputs(harness.estimate, from_planar([[10, 0, 0]])[0])
    harness.driver.on_finished("")
    harness.executor.poll(harness.config)
    assert (harness.driver.events, harness.results) == (["to 15", "to 15"], [])
    harness.driver.on_finished("")
    assert (harness.driver.events, harness.results) == (["to 15", "to 15"], [("to 15", True)])


def test_arrival_is_judged_by_pose_after_result(harness):
    harness.plan_and_execute(create_action(15, 5))
    harness.executor.set_inputs(harness.estimate, from_planar([[10, 0, 0]])[0])
    harness.driver.on_finished("")
    harness.executor.set_inputs(harness.estimate, from_planar([[14.8, 0, 0]])[0])
    harness.executor.poll(harness.config)
    assert (harness.driver.events, harness.results) == (["to 15"], [("to 15", True)])


def test_preempted_request_leaves_late_poses_to_its_successor(harness):
    harness.plan_and_execute(create_action(15, 5))
    lagging_estimate = harness.estimate = build_mapper([(0, 0), (11, 0)]).estimate()
    harness.plan_and_execute(create_action(15, 5), create_action(16, 50))
    harness.estimate = build_mapper([(0, 0), (16, 0)]).estimate()
    harness.driver.on_finished("")
    harness.collect_errors()
    preempted, successor = harness.finished
    assert preempted.estimate_after is successor.estimate_before is successor.request.estimate is lagging_estimate
    assert successor.estimate_after is harness.estimate
