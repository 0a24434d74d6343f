"""Run a node as a process, and create timers that are independent of simulated time."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.timer import Timer

from cbsp_ros.errors import InvalidInput
from cbsp_ros.linalg.memory import configure_allocator
from cbsp_ros.ros.common.environment import find_share_directory
from cbsp_ros.ros.common.worker import WORKER_THREAD_NAME

_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SPIN_TIMEOUT = 0.1  # seconds between checks of the exit conditions


def run_node(create_node: Callable[[], Node], ros_args: Sequence[str] = ()) -> int:
    """Initialise ROS, and spin a node until SIGINT, SIGTERM or its optional attribute `is_finished` is true.

    The context is still valid during the node's `destroy_node`, so that it can publish final messages.

    Args:
        create_node: Constructs the node after ROS is initialised.
        ros_args: Command-line arguments, starting with "--ros-args".

    Returns:
        The exit code, 0.

    Raises:
        InvalidInput: ROS rejects `ros_args`.
    """
    node = None
    received_signals = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        if node is None and len(received_signals) == 1:  # start-up can be slow; callbacks are never interrupted
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt, ExternalShutdownException):
        for signal_number in _TERMINATION_SIGNALS:
            signal.signal(signal_number, handle_signal)
        _initialize_ros(ros_args)
        try:
            node = create_node()
            executor = rclpy.get_global_executor()
            executor.add_node(node)
            while rclpy.ok() and not received_signals and not getattr(node, "is_finished", False):
                executor.spin_once(timeout_sec=_SPIN_TIMEOUT)
        finally:
            for signal_number in _TERMINATION_SIGNALS:  # ros2 launch forwards a SIGINT that the terminal already sent
                signal.signal(signal_number, signal.SIG_IGN)
            if node is not None:
                node.destroy_node()
            rclpy.try_shutdown()
    if any(thread.name == WORKER_THREAD_NAME for thread in threading.enumerate()):
        sys.stdout.flush()
        os._exit(0)  # a running kernel cannot be interrupted, and finalising the interpreter would crash it
    return 0


def create_steady_timer(node: Node, period: float, callback: Callable[[], object]) -> Timer:
    """Create a timer with a `period` in seconds of steady time, which advances while simulated time is paused."""
    return node.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def _initialize_ros(ros_args: Sequence[str]) -> None:
    if os.environ.get("ROS_DISTRO", "jazzy") == "jazzy":
        os.environ.setdefault("FASTRTPS_DEFAULT_PROFILES_FILE", str(find_share_directory() / "config" / "fastdds.xml"))
    configure_allocator()
    try:
        rclpy.init(args=["cbsp", *ros_args], signal_handler_options=rclpy.SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InvalidInput(f"ROS cannot start with the arguments {list(ros_args)}: {error}") from None
