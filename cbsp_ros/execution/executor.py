"""The goal state machine: start, keep, preempt and cancel navigation requests."""

import math
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Protocol

from cbsp_ros.config import Config
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.execution.attribution import OutcomeQueue
from cbsp_ros.execution.blacklist import GoalBlacklist
from cbsp_ros.execution.outcome import FinishedRequest
from cbsp_ros.execution.request import NavigationRequest
from cbsp_ros.execution.route_legs import compute_route_deviation, compute_skipped_length
from cbsp_ros.linalg.arrays import FloatArray
from cbsp_ros.planning.decision import Plan, Status
from cbsp_ros.planning.routes import Goal

MAX_ARRIVAL_DISTANCE = 1.0
"""Metres from the goal beyond which a reported arrival is doubted, and the request is sent once more."""


class Driver(Protocol):
    """Moves the robot, such as Nav2 or the path follower."""

    def poll(self, robot_pose: FloatArray | None) -> None:
        """Handle timeouts and retries. `robot_pose` (7,) is the live pose, or else the current key's."""

    def get_error(self) -> str:
        """Return why the driver must have no request now, or ""."""

    def get_delay_reason(self) -> str:
        """Return why the active request has not started although the driver keeps trying, or ""."""

    def start(self, request: NavigationRequest, on_finished: Callable[[str], None]) -> None:
        """Start `request`, replacing the active one. `on_finished` gets "" on arrival, or the reason of a failure."""

    def stop(self) -> None:
        """Cancel the active request, without calling its `on_finished`."""


def resolve_executor(config: Config) -> str:
    """Return the driver's name. With "auto", a route whose σ is bounded is driven as it was scored."""
    if config.executor == "auto":
        return "nav2_path" if config.task == "navigate" else "nav2"
    return config.executor


class GoalExecutor:
    """Sends selected actions to a driver, one at a time, and reports how each ended. Not thread-safe.

    No driver is created until `config.execute` is set.

    Args:
        create_driver: Returns the driver named "nav2", "nav2_path" or "follower". Called once for each name.
        on_replan: Called when the state that planning depends on has changed.
        on_result: Called with a goal that was reached or that failed, and whether it was reached.
        on_finished: Called for each request that ended, `config.closure_timeout` later.
        clock: Returns monotonic time in seconds.

    Attributes:
        active_request: The request that is being driven.
        active_route: Its path as last planned, from where the robot was then.
        blacklist: The goals that planning must reject.
        driver_error: Why the robot is not driving, as of the last check; "" if it can, or nothing is executed.
    """

    def __init__(
        self,
        create_driver: Callable[[str], Driver],
        on_replan: Callable[[], None],
        on_result: Callable[[Goal, bool], None],
        on_finished: Callable[[FinishedRequest], None],
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self.active_request: NavigationRequest | None = None
        self.active_route: FloatArray | None = None
        self.blacklist = GoalBlacklist()
        self.driver_error = ""
        self._create_driver = create_driver
        self._on_replan = on_replan
        self._on_result = on_result
        self._on_finished = on_finished
        self._clock = clock
        self._drivers: dict[str, Driver] = {}
        self._active_driver: Driver | None = None
        self._needs_replan = False
        self._outcomes = OutcomeQueue()
        self._estimate: Estimate | None = None
        self._robot_pose: FloatArray | None = None
        self._input_error = ""
        self._timeout_start = 0.0
        self._is_resent = False
        self._is_arrival_pending = False

    @property
    def active_goal(self) -> Goal | None:
        """The goal of the active request."""
        return self.active_request.goal if self.active_request else None

    def set_inputs(self, estimate: Estimate | None, robot_pose: FloatArray | None, input_error: str = "") -> None:
        """Store the newest estimate, the live pose (7,) if there is one, and why these must not move the robot."""
        self._estimate = estimate
        self._robot_pose = robot_pose
        self._input_error = input_error

    def execute_plan(self, plan: Plan, config: Config) -> bool:
        """Keep, replace or cancel the active request, as a plan that was made with `active_goal` requires.

        Returns:
            False if the plan is void, because its goal has been reached and nothing has changed since. That goal now
            counts as failed, and the next `poll` asks for a new plan.
        """
        if not config.execute:
            return True
        driver = self._get_driver(config)
        if not self._check_driver(driver):
            return True
        decision = plan.decision
        if decision.candidates:
            self.blacklist.expire_completed_actions(dict(zip(decision.candidates.ids, plan.goals)))
        if decision.status != Status.SELECTED or not decision.candidates or not decision.estimate:
            self.cancel(decision.reason)
            return True
        index = decision.chosen[0]
        goal = Goal(decision.action_id, plan.goals[index], plan.kinds[index])
        path = decision.candidates.path(index)
        if self.active_request and self.active_request.goal.id == goal.id and not plan.preemption_reason:
            self._update_route(driver, self.active_request, path, config)
            return True

        preemption_reason = plan.preemption_reason or f"{decision.action_id!r} was selected"
        if not len(path):
            self.cancel(preemption_reason)
            return True
        if self.blacklist.is_reached(goal, self._estimate or decision.estimate, config.goal_tolerance):
            self._record_failure(goal)
            self._needs_replan = True
            return False
        self._finish_request(f"given up: {preemption_reason}", successor_estimate=decision.estimate)
        self._is_resent = False
        self._timeout_start = self._clock()
        self.active_request = NavigationRequest(
            goal, path, decision.chosen_gains[0], decision.estimate, plan.focus, self._timeout_start
        )
        self.active_route = path
        self._active_driver = driver
        driver.start(self.active_request, self._handle_result)
        return True

    def cancel(self, reason: str) -> None:
        """Cancel the active request, if there is one."""
        if self._active_driver:
            self._active_driver.stop()
            self._finish_request(f"cancelled: {reason}")

    def reset(self, reason: str) -> None:
        """Cancel the active request, report all outcomes on the stored estimate, and clear the blacklist."""
        self.cancel(reason)
        self._report_outcomes(timeout=0.0)
        self._outcomes = OutcomeQueue()
        self.blacklist = GoalBlacklist()

    def poll(self, config: Config) -> None:
        """Handle changed settings, a driver that appears or disappears, and timeouts. Call it periodically."""
        now = self._clock()
        driver = self._get_driver(config) if config.execute else None
        if self._active_driver is not driver:
            self.cancel("the parameter execute or executor was changed")
        self._check_driver(driver)
        if self._is_arrival_pending and driver and self.active_request:
            self._confirm_arrival(driver, self.active_request)
        if self.driver_error:
            self._timeout_start = now
        elif driver and self.active_request and 0 < config.goal_timeout < now - self._timeout_start:
            driver.stop()
            self._handle_result(f"it took more than goal_timeout, {config.goal_timeout:g} s")
        if driver:
            driver.poll(self._get_robot_pose())
        if self.blacklist.expire_failures(config.shun_seconds, now) or self._needs_replan:
            self._needs_replan = False
            self._on_replan()
        self._report_outcomes(config.closure_timeout)

    def _get_driver(self, config: Config) -> Driver:
        name = resolve_executor(config)
        if name not in self._drivers:
            self._drivers[name] = self._create_driver(name)
        return self._drivers[name]

    def _get_robot_pose(self) -> FloatArray | None:
        if self._robot_pose is None and self._estimate:
            return self._estimate.values[self._estimate.current_index]
        return self._robot_pose

    def _update_route(self, driver: Driver, request: NavigationRequest, path: FloatArray, config: Config) -> None:
        """Send the active request again if the driver must follow the scored route, and that has changed."""
        if not len(path) or self.active_route is None:
            return
        change = max(compute_route_deviation(request.path, path), compute_skipped_length(self.active_route, path))
        self.active_route = path
        executor = resolve_executor(config)
        is_route_binding = executor == "nav2_path" or (executor == "follower" and config.task == "navigate")
        if is_route_binding and change > config.goal_tolerance:
            self.active_request = replace(request, path=path)
            driver.start(self.active_request, self._handle_result)

    def _check_driver(self, driver: Driver | None) -> bool:
        """Update `driver_error`, which is part of the decision's reason, and return whether a request may be sent."""
        error = (driver.get_error() or self._input_error) if driver else ""
        if error:
            self.cancel(error)
        reason = error or (driver.get_delay_reason() if driver and self.active_request else "")
        self._needs_replan |= reason != self.driver_error
        self.driver_error = reason
        return not error

    def _handle_result(self, error: str) -> None:
        request = self.active_request
        if request is None:
            return
        if not error and self._is_arrival_doubtful(request):
            self._is_arrival_pending = True  # the next poll has a newer pose
            return
        if error:
            self._record_failure(request.goal)
        else:
            self.blacklist.add_arrival(request.goal, self._estimate or request.estimate)
            self._on_result(request.goal, True)
        self._finish_request(error)
        self._on_replan()

    def _confirm_arrival(self, driver: Driver, request: NavigationRequest) -> None:
        self._is_arrival_pending = False
        if self._is_arrival_doubtful(request):
            self._is_resent = True
            driver.start(request, self._handle_result)
        else:
            self._handle_result("")

    def _is_arrival_doubtful(self, request: NavigationRequest) -> bool:
        """Nav2 reports success for a goal that preempts another just as the robot reaches that one."""
        if self._is_resent or self._robot_pose is None:
            return False
        return math.dist(self._robot_pose[:2], request.goal.pose[:2]) > MAX_ARRIVAL_DISTANCE

    def _record_failure(self, goal: Goal) -> None:
        self.blacklist.add_failure(goal, self._clock())
        self._on_result(goal, False)

    def _finish_request(self, error: str, successor_estimate: Estimate | None = None) -> None:
        if request := self.active_request:
            estimate = self._estimate or request.estimate
            pose = self._robot_pose
            if pose is None:
                pose = estimate.values[estimate.current_index] if error else request.goal.pose
            self._outcomes.add_request(request, error, estimate, pose[:3], self._clock(), successor_estimate)
        self.active_request = None
        self.active_route = None
        self._active_driver = None
        self._is_arrival_pending = False

    def _report_outcomes(self, timeout: float) -> None:
        if self._estimate:
            for finished in self._outcomes.pop_requests(self._estimate, self.active_request, timeout, self._clock()):
                self._on_finished(finished)
