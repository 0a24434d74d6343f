"""The planner's lifecycle node."""

from functools import partial
from time import time_ns
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.lifecycle import LifecycleState, TransitionCallbackReturn
from std_srvs.srv import Trigger

from cbsp_ros.config import Config
from cbsp_ros.errors import CbspError
from cbsp_ros.exchange.estimate import Estimate
from cbsp_ros.planning import planner
from cbsp_ros.planning.decision import Decision, Plan, Status
from cbsp_ros.ros.common.bond import LifecycleBond
from cbsp_ros.ros.common.parameters import SettingsParameters
from cbsp_ros.ros.common.rclpy_internals import GuardedLifecycleNode
from cbsp_ros.ros.common.worker import Worker
from cbsp_ros.ros.execution.drivers import DriverCache
from cbsp_ros.ros.planner.decision_publisher import DecisionPublisher
from cbsp_ros.ros.planner.mission_server import MissionServer
from cbsp_ros.ros.planner.recorder import DecisionRecorder
from cbsp_ros.ros.planner.score_service import ScoreService
from cbsp_ros.ros.planner.session import NOT_ACTIVE_REASON, PlanningSession
from cbsp_ros.ros.visualization.display import DecisionDisplay
from cbsp_ros.scoring import warm_up


class PlannerNode(GuardedLifecycleNode):
    """Publishes a decision whenever an input changes, or the reason why there is none.

    The parameters, services and decision publishers exist in every lifecycle state, so that the node always reports
    its status. The subscriptions and all planning state belong to a `PlanningSession`, which `on_configure` creates
    and `on_cleanup` releases.
    """

    def __init__(self) -> None:
        super().__init__("cbsp_planner")
        self._session: PlanningSession | None = None
        self._worker = Worker(self)
        self._config_parameters = SettingsParameters(self, Config, self._request_replan, "slam_profile")
        self._is_paused = self._config_parameters.settings.start_paused
        self._mission_server = MissionServer(self, self._start_mission, self._stop_mission)
        self._drivers = DriverCache(self)
        self._bond = LifecycleBond(self)
        self._decision_publisher = DecisionPublisher(self, [DecisionDisplay(self), DecisionRecorder(self)])
        self._score_service = ScoreService(self, self._worker, self._get_scoring_inputs)
        self.create_service(Trigger, "~/pause", partial(self._set_paused, True))
        self.create_service(Trigger, "~/resume", partial(self._set_paused, False))

        descriptor = ParameterDescriptor(description="Configure and activate at start-up.", read_only=True)
        self._is_autostarted = self.declare_parameter("autostart", True, descriptor).value
        if self._is_autostarted:
            self._publish_status(Status.WAITING, "the planner is loading or compiling its kernels")
            self.trigger_configure()
            self.trigger_activate()
        else:
            self._publish_status(Status.INACTIVE, NOT_ACTIVE_REASON)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Load the kernels, so that the first decision has the normal latency, and subscribe to the inputs."""
        start_time = time_ns()
        warm_up.warm_up_kernels()
        planner.warm_up_kernels()
        self._session = PlanningSession(
            self,
            self._worker,
            self._drivers,
            self._decision_publisher,
            self._mission_server,
            get_config=lambda: self._config_parameters.settings,
            is_paused=lambda: self._is_paused,
            start_time=start_time,
        )
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Start planning."""
        return self._set_active(True)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Cancel the active goal and withdraw the decision."""
        return self._set_active(False)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Unsubscribe, and release the estimates, candidates, map, goals, blacklist and last decision."""
        self._close_session(NOT_ACTIVE_REASON)
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Cancel the active goal and withdraw the decision."""
        return self._set_active(False)

    def on_error(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Clean up after a transition has raised, because the node returns to the unconfigured state."""
        return self.on_cleanup(state)

    def destroy_node(self) -> None:
        """Withdraw the decision, and wait until the active goal is cancelled."""
        self._close_session("the planner has stopped")
        self._drivers.flush_requests()
        self._mission_server.flush_results()
        self._worker.stop()
        super().destroy_node()

    def _set_active(self, is_active: bool) -> TransitionCallbackReturn:
        self._bond.set_active(is_active and not self._is_autostarted)
        if not is_active:
            self._mission_server.end_mission(NOT_ACTIVE_REASON)
        if self._session:
            self._session.set_active(is_active)
        return TransitionCallbackReturn.SUCCESS

    def _set_paused(self, is_paused: bool, _request: Any, response: Any) -> Any:
        self._is_paused = is_paused
        if self._session and not is_paused:
            self._session.accept_obsolete_map()
        self._request_replan()
        response.success = True
        response.message = "paused" if is_paused else "resumed"
        return response

    def _start_mission(self, request: Any) -> None:
        if self._session is None:
            raise CbspError(NOT_ACTIVE_REASON)
        self._session.start_mission(request)
        self._is_paused = False
        self._request_replan()

    def _stop_mission(self) -> None:
        """Pause, because the mission that the parameters describe must not take over."""
        self._is_paused = True
        if self._session:
            self._session.reset_mission()

    def _request_replan(self) -> None:
        if self._session:
            self._session.request_replan()

    def _close_session(self, reason: str) -> None:
        self._bond.set_active(False)
        self._mission_server.end_mission(reason)
        if self._session:
            self._session.close(reason)
            self._session = None
        self._decision_publisher.clear_observers()
        self._publish_status(Status.INACTIVE, reason)

    def _publish_status(self, status: Status, reason: str) -> None:
        self._decision_publisher.publish_plan(Plan(Decision(status, reason)), self._config_parameters.settings)

    def _get_scoring_inputs(self) -> tuple[Estimate, Config] | Decision:
        if self._session is None:
            return Decision(Status.INACTIVE, NOT_ACTIVE_REASON)
        return self._session.get_scoring_inputs()
