"""The planning loop of a configured planner node."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, cast

from rclpy.node import Node

from cbsp_ros.config import Config
from cbsp_ros.config.decision import MAP_FOCUS
from cbsp_ros.errors import CbspError, InvalidInput
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.exchange.messages import CandidateMessage
from cbsp_ros.execution.executor import GoalExecutor
from cbsp_ros.execution.localization import RobotTracker
from cbsp_ros.execution.mission_tracker import MissionTracker
from cbsp_ros.execution.planning_job import JobResult, run_planning_job
from cbsp_ros.planning.decision import Decision, Plan, Status, join_reasons
from cbsp_ros.planning.input_buffer import ReceivedEstimate
from cbsp_ros.planning.input_store import InputStore
from cbsp_ros.planning.inputs import PlannerInputs
from cbsp_ros.planning.learning import SlamLearner
from cbsp_ros.planning.mission import MissionStatus
from cbsp_ros.planning.routes import Goal
from cbsp_ros.ros.common.conversions import decode_polygon
from cbsp_ros.ros.common.spinning import create_steady_timer
from cbsp_ros.ros.common.transforms import TransformListener
from cbsp_ros.ros.common.worker import Worker
from cbsp_ros.ros.execution.drivers import DriverCache
from cbsp_ros.ros.execution.nav2_routes import Nav2RoutePlanner
from cbsp_ros.ros.execution.outcome_publisher import OutcomePublisher
from cbsp_ros.ros.planner.decision_publisher import DecisionPublisher
from cbsp_ros.ros.planner.mission_server import MissionServer
from cbsp_ros.ros.planner.subscriptions import InputSubscriptions
from cbsp_ros.ros.planner.team_channel import TeamChannel

NOT_ACTIVE_REASON = "the planner is not active"
_RESTART_REASON = "the SLAM system has restarted"
_MISSION_FIELDS = ("target_map_error", "distance_budget", "return_home")
_UPDATE_PERIOD = 0.2  # seconds between checks of TF and the timeouts


class PlanningSession:
    """Submits a planning job whenever an input changes, then executes and publishes its result.

    All state belongs to the executor thread. The worker receives immutable `PlannerInputs` and returns a `Plan`.

    Args:
        node: The node that owns the subscriptions and timers.
        worker: Runs the planning jobs.
        drivers: Send goals to Nav2 or the follower.
        decision_publisher: Publishes the decisions.
        mission_server: Publishes the mission's status.
        get_config: Returns the current parameters.
        is_paused: Returns whether the user has paused the planner.
        start_time: When the node began to configure, in nanoseconds of system time.
    """

    def __init__(
        self,
        node: Node,
        worker: Worker,
        drivers: DriverCache,
        decision_publisher: DecisionPublisher,
        mission_server: MissionServer,
        get_config: Callable[[], Config],
        is_paused: Callable[[], bool],
        start_time: int,
    ) -> None:
        self._node = node
        self._worker = worker
        self._decision_publisher = decision_publisher
        self._mission_server = mission_server
        self._get_config = get_config
        self._is_paused = is_paused
        self._is_active = False
        self._restart_count = 0  # of the SLAM system, as far as handled
        self._generation = 0  # incremented to discard the results of the jobs submitted so far
        self._submitted_sources: tuple[Any, ...] = ()  # the input objects of the last job, compared by identity
        self._decision_estimate: ReceivedEstimate | None = None  # the basis of the published decision
        self._unpaired_estimate: ReceivedEstimate | None = None  # its factorisation has been submitted
        self._inputs = InputStore()
        self._subscriptions = InputSubscriptions(node, self._inputs, self._update_decision, start_time)
        self._transform_listener = TransformListener(node)
        self._robot = RobotTracker()
        self._mission = MissionTracker()
        self._published_status: MissionStatus | None = None
        self._team: TeamChannel | None = None
        self._learner = SlamLearner()  # only the worker thread calls it
        self._outcome_publisher = OutcomePublisher(node, worker)
        self._route_planner: Nav2RoutePlanner | None = None
        self._goal_executor = GoalExecutor(
            create_driver=drivers.get_driver,
            on_replan=self.request_replan,
            on_result=self._on_goal_result,
            on_finished=self._outcome_publisher.submit_request,
        )
        self._timer = create_steady_timer(node, _UPDATE_PERIOD, self._update_decision)

    def accept_obsolete_map(self) -> None:
        """Keep using the map from before a restart of the SLAM system, because the user says that it is valid."""
        self._inputs.is_grid_obsolete = False

    def set_active(self, is_active: bool) -> None:
        """Start planning, or cancel the active goal and withdraw the decision."""
        self._is_active = is_active
        self.request_replan()

    def start_mission(self, request: Any) -> None:
        """Replace the mission by that of a `RunMission.Goal`. Call `request_replan` next.

        Raises:
            CbspError: The request is invalid, or the planner cannot run a mission. Nothing has changed then.
        """
        config = self._get_config()
        if not self._is_active:
            raise CbspError(NOT_ACTIVE_REASON)
        if config.task != "explore":
            raise InvalidInput(f"a mission requires the task 'explore', got {config.task!r}")
        mission = MissionTracker({name: value for name in _MISSION_FIELDS if (value := getattr(request, name))})
        mission.apply_settings(config)
        self._inputs.set_boundary("run_mission", request.boundary.header.frame_id, decode_polygon(request.boundary))
        self._goal_executor.reset("a mission was requested")
        self._mission = mission

    def reset_mission(self) -> None:
        """Return from a requested mission to the one that the parameters describe."""
        self._inputs.set_boundary("run_mission", "", [])
        self._mission = MissionTracker()
        self.request_replan()

    def request_replan(self) -> None:
        """Discard the running job and plan again, even if no input has changed."""
        self._discard_jobs()
        self._update_decision()

    def get_scoring_inputs(self) -> tuple[Estimate, Config] | Decision:
        """Return the newest estimate and the parameters, or a decision that states why nothing can be scored."""
        newest = self._inputs.buffer.newest_estimate
        if idle_decision := self._check_estimates(newest):
            return idle_decision
        return cast(ReceivedEstimate, newest).estimate, self._get_config()

    def close(self, reason: str) -> None:
        """Cancel the active goal for `reason`, discard the running job, and destroy the session's ROS entities."""
        self._goal_executor.cancel(reason)
        self._discard_jobs()
        self._node.destroy_timer(self._timer)
        self._subscriptions.close()
        self._transform_listener.close()
        self._outcome_publisher.close()
        if self._team:
            self._team.close()
        if self._route_planner:
            self._route_planner.close()

    def _update_decision(self) -> None:
        config = self._get_config()
        self._update_inputs(config)
        self._update_team(config)
        self._goal_executor.poll(config)
        pair = self._inputs.buffer.find_newest_pair()
        paired_estimate = pair[0] if pair else None
        if idle_decision := self._check_preconditions(paired_estimate):
            self._discard_jobs()
            self._withdraw_decision(idle_decision.status, idle_decision.reason, idle_decision.estimate)
        elif pair:
            self._withdraw_stale_decision()
            self._submit_plan_if_changed(pair[0], pair[1], config)
        self._factorize_unpaired_estimate(paired_estimate)
        self._publish_progress(config)

    def _update_inputs(self, config: Config) -> None:
        """Bring the estimate and the transforms up to date, and pass them to the goal executor."""
        now = monotonic()
        inputs = self._inputs
        self._subscriptions.count_estimate_publishers()
        inputs.update_estimate(config.stale_after, now)
        if inputs.restart_count != self._restart_count:
            self._restart_count = inputs.restart_count
            self._handle_slam_restart()
        self._transform_listener.receive_transforms()
        transforms = self._transform_listener.buffer
        inputs.transform_inputs(transforms)
        if inputs.estimate:
            self._robot.update_frames(transforms, inputs.estimate, config, now)
            distance = self._robot.measure_motion(transforms, inputs.estimate, config)
            self._mission.record_motion(distance, inputs.estimate, self._robot.frames.map_T_base)
        newest = inputs.buffer.newest_estimate
        is_usable = newest and not self._is_stale(newest)  # otherwise the decision is withdrawn, for a better reason
        driving_error = inputs.streams.get_driving_error(config.stale_after, now) if is_usable else ""
        self._goal_executor.set_inputs(inputs.estimate, self._robot.frames.map_T_base, driving_error)

    def _update_team(self, config: Config) -> None:
        if config.join_team and not self._team:
            self._team = TeamChannel(self._node)
        elif self._team and not config.join_team:
            self._team.close()
            self._team = None
        if self._team and self._team.negotiation.update_teammates(config.team_timeout, monotonic()):
            self._submitted_sources = ()

    def _handle_slam_restart(self) -> None:
        self._discard_jobs()
        self._goal_executor.reset(_RESTART_REASON)
        self._withdraw_decision(Status.WAITING, _RESTART_REASON)
        self._robot = RobotTracker()
        self._mission = MissionTracker()
        self._learner = SlamLearner()
        self._mission_server.end_mission(_RESTART_REASON)

    def _on_goal_result(self, goal: Goal, is_reached: bool) -> None:
        self._mission.record_result(goal, is_reached)
        if is_reached:
            self._inputs.remove_proposal(goal.id)

    def _factorize_unpaired_estimate(self, paired_estimate: ReceivedEstimate | None) -> None:
        """Factorise the newest estimate, once, while its candidates are in transit."""
        newest = self._inputs.buffer.newest_estimate
        if newest is paired_estimate:
            self._unpaired_estimate = None
        elif self._is_active and newest and newest is not self._unpaired_estimate:
            self._unpaired_estimate = newest
            self._worker.submit_job("factorize", partial(_factorize_estimate, newest.estimate))

    def _submit_plan_if_changed(self, received: ReceivedEstimate, supplied: CandidateMessage, config: Config) -> None:
        proposals = self._inputs.proposals
        _, boundary = self._inputs.boundary
        input_errors = tuple(self._inputs.errors.values())
        sources = (
            received.estimate,
            supplied,
            self._inputs.grid,
            self._robot.planning_frames,
            boundary,
            *proposals,
            *input_errors,
        )
        previous_sources = self._submitted_sources
        if len(sources) == len(previous_sources) and all(new is old for new, old in zip(sources, previous_sources)):
            return
        self._submitted_sources = sources
        config = self._mission.apply_settings(config, boundary)
        teammates = self._team.negotiation.accepted if self._team else []
        inputs = PlannerInputs(
            received.estimate,
            supplied,
            config,
            grid=self._inputs.grid,
            proposals=proposals,
            active_goal=self._goal_executor.active_goal,
            active_route=self._goal_executor.active_route,
            frames=self._robot.frames,
            blacklisted_positions=self._goal_executor.blacklist.positions,
            blacklisted_actions=self._goal_executor.blacklist.rejections,
            completed_poses=self._goal_executor.blacklist.completed_poses,
            driver_error=self._goal_executor.driver_error,
            mission=self._mission.state,
            teammate_actions=[teammate.action for teammate in teammates if teammate.action],
            input_errors=input_errors,
        )
        if config.nav2_routes and not self._route_planner:
            self._route_planner = Nav2RoutePlanner(self._node, self._worker.post_callback)
        job = partial(
            run_planning_job, inputs, self._route_planner if config.nav2_routes else None, self._learner, teammates
        )
        self._worker.submit_job("plan", job, partial(self._on_plan, self._generation, sources, received, config))

    def _on_plan(
        self, generation: int, sources: tuple, received: ReceivedEstimate, config: Config, result: JobResult | Exception
    ) -> None:
        if generation != self._generation:
            return
        if isinstance(result, Exception):
            reason = join_reasons(f"the planner failed with {result!r}", *self._inputs.errors.values())
            result = JobResult(Plan(Decision(Status.FAILED, reason, received.estimate)))
        self._decision_estimate = received
        if self._withdraw_stale_decision():
            return
        previous_goal = self._goal_executor.active_goal
        if not self._goal_executor.execute_plan(result.plan, config):
            self._update_decision()
            return
        self._publish_result(result, config)
        if self._goal_executor.active_goal is not previous_goal and sources is not self._submitted_sources:
            self.request_replan()  # the running job was submitted with the previous goal

    def _publish_result(self, result: JobResult, config: Config) -> None:
        plan = result.plan
        values = {name: f"{value:.4g}" for name, value in result.learned_values.items()}
        values["pose_source"] = "graph" if self._robot.frames.map_T_base is None else "tf"
        if self._team:
            values["teammates"] = ", ".join(teammate.planner for teammate in result.teammates)
            self._team.negotiation.set_action(result.shared_action, result.teammates)
        self._decision_publisher.diagnostic_values = values
        if isinstance(plan.focus, dict):  # record the implicit map focus, so that a saved decision replays with it
            config = replace(config, focus=MAP_FOCUS)
        has_warnings = bool(self._inputs.errors or self._goal_executor.driver_error)
        self._decision_publisher.publish_plan(plan, config, has_warnings)
        self._mission.record_plan(plan, monotonic())
        self._publish_progress(config)

    def _publish_progress(self, config: Config) -> None:
        """Publish the announcement to the team and the mission's status, if they are new."""
        if self._team and self._inputs.estimate:
            self._team.publish_announcement(self._inputs.estimate.frame_id)
        status = self._mission.get_status(config.closure_timeout, monotonic())
        if status and self._mission.plan and status is not self._published_status:
            self._published_status = status
            self._mission_server.publish_status(status, self._mission.plan)

    def _check_preconditions(self, received: ReceivedEstimate | None) -> Decision | None:
        """Return a decision that states why planning on `received` is impossible, or None if it is possible."""
        if self._is_active and self._is_paused():
            return Decision(Status.INACTIVE, "the planner is paused")
        if idle_decision := self._check_estimates(received) or self._robot.idle_decision:
            return idle_decision
        if self._inputs.is_grid_obsolete:
            topic = self._node.resolve_topic_name("map")
            reason = f"{_RESTART_REASON}: waiting for a new map on {topic}, or for ~/resume to keep the old one"
            return Decision(Status.WAITING, reason)
        if frame_id := self._inputs.boundary[0]:
            return Decision(Status.WAITING, f"waiting for the transform to the boundary's frame {frame_id!r}")
        if self._subscriptions.is_awaiting_candidates():
            return Decision(Status.WAITING, "waiting briefly in case candidates are supplied")
        return None

    def _check_estimates(self, received: ReceivedEstimate | None) -> Decision | None:
        """Return a decision that states why nothing can be scored on `received`, or None."""
        if not self._is_active:
            return Decision(Status.INACTIVE, NOT_ACTIVE_REASON)
        if self._inputs.streams.competitor:
            return Decision(Status.FAILED, self._subscriptions.describe_conflict())
        newest = self._inputs.buffer.newest_estimate
        if not newest:
            status = Status.FAILED if "graph_estimate" in self._inputs.errors else Status.WAITING
            return Decision(status, f"waiting for an estimate on {self._node.resolve_topic_name('graph_estimate')}")
        if self._is_stale(newest):
            reason = f"no estimate for {self._get_config().stale_after:g} s (stale_after)"
            return Decision(Status.STALE, reason, newest.estimate)
        if not received or self._is_stale(received):
            reason = "the candidates' Jacobians are not for the stream and revision of any recent estimate"
            return Decision(Status.STALE if received else Status.WAITING, reason)
        return None

    def _withdraw_stale_decision(self) -> bool:
        """Withdraw the decision if its own estimate is stale although newer ones arrive, and return whether it was."""
        received = self._decision_estimate
        if received is None or not self._is_stale(received):
            return False
        self._withdraw_decision(Status.STALE, "planning takes longer than stale_after", received.estimate)
        return True

    def _withdraw_decision(self, status: Status, reason: str, estimate: Estimate | None = None) -> None:
        """Cancel the active goal, and publish the status unless it equals the last one published."""
        self._goal_executor.cancel(reason)
        self._decision_estimate = None
        self._mission.record_plan(None, monotonic())
        if self._team:
            self._team.negotiation.set_action(None)
        full_reason = join_reasons(reason, *self._inputs.errors.values())
        last_decision = self._decision_publisher.last_decision
        if status != last_decision.status or full_reason != last_decision.reason:
            self._decision_publisher.publish_plan(
                Plan(Decision(status, full_reason, estimate)),
                self._get_config(),
                has_warnings=bool(self._inputs.errors),
            )

    def _discard_jobs(self) -> None:
        self._generation += 1
        self._submitted_sources = ()

    def _is_stale(self, received: ReceivedEstimate) -> bool:
        return 0 < self._get_config().stale_after < monotonic() - received.receive_time


def _factorize_estimate(estimate: Estimate) -> None:
    """Compute and cache `estimate.belief`. An error is raised again, and reported, when a plan needs the belief."""
    with suppress(CbspError):
        _ = estimate.belief
