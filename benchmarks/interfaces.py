"""Helpers that time the planner through its topics and service, and through the command line."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

import rclpy

from cbsp_ros.cli.processes import run_commands
from cbsp_ros.msg import SelectedAction
from cbsp_ros.ros import PlannerClient
from cbsp_ros.ros.common.environment import create_private_environment
from cbsp_ros.ros.common.qos import LATCHED_QOS
from cbsp_ros.srv import ScoreCandidates

TIMEOUT = 180  # seconds


class RemotePlanner:
    """A client of a planner in another process."""

    def __init__(self, process: subprocess.Popen) -> None:
        self.process = process
        self.node = rclpy.create_node("benchmark")
        self.client = PlannerClient(self.node)
        self.last_decision = SelectedAction()
        self.on_decision: Callable[[SelectedAction], None] = lambda _: None
        self._score_client = self.node.create_client(ScoreCandidates, "score_candidates")
        self.node.create_subscription(SelectedAction, "selected_action", self._store_decision, LATCHED_QOS)

    def spin_until(self, condition: Callable[[], object]) -> None:
        deadline = perf_counter() + TIMEOUT
        while not condition():
            if perf_counter() > deadline:
                raise TimeoutError(f"no result in {TIMEOUT} s; the planner's last reason: {self.last_decision.reason}")
            rclpy.spin_once(self.node, timeout_sec=0.01)

    def request_decision(self, *arguments, **options) -> SelectedAction:
        """Call `PlannerClient.publish_graph` with these arguments, and wait for the selection on that revision."""
        revision = self.client.publish_graph(*arguments, **options)
        expected = revision, SelectedAction.SELECTED
        self.spin_until(lambda: (self.last_decision.estimate_revision, self.last_decision.status) == expected)
        return self.last_decision

    def request_scores(self, request: ScoreCandidates.Request) -> ScoreCandidates.Response:
        future = self._score_client.call_async(request)
        self.spin_until(future.done)
        return future.result()

    def _store_decision(self, decision: SelectedAction) -> None:
        self.last_decision = decision
        self.on_decision(decision)


@contextmanager
def start_remote_planner(**environment: str) -> Iterator[RemotePlanner]:
    """Start a planner on a private domain with these environment variables, and wait until it is active."""
    os.environ.update(create_private_environment())
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    command = ["planner", "--ros-args", "--log-level", "error", "-p", "stale_after:=0"]
    try:
        with run_commands([command], environment) as [process]:
            planner = RemotePlanner(process)
            planner.spin_until(lambda: "waiting for an estimate" in planner.last_decision.reason)
            yield planner
    finally:
        rclpy.shutdown()


def measure_startup_time(is_cold: bool) -> float:
    """Return the seconds until a new planner is active; with `is_cold`, from an empty kernel cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = {"NUMBA_CACHE_DIR": cache_directory} if is_cold else {}
        start_time = perf_counter()
        with start_remote_planner(**environment):
            return perf_counter() - start_time


def run_command(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "cbsp_ros", *arguments], check=True, capture_output=True)
