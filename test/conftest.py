"""Fixtures for public data, real ROS nodes and child processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

os.environ.update(
    ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID=str(40 + os.getpid() % 50), ROS_PYTHON_CHECK_FIELDS="1"
)
pytest_plugins = ["peer_interfaces"]
SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"
SHUTDOWN_TIMEOUT = 20


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of public data beside the checkout."""
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("needs ../shared")
    return SHARED_DIRECTORY


@pytest.fixture(scope="module", autouse=True)
def check_kernel_signatures():
    """Fail if a test called a kernel with types that `cbsp compile` does not build, so that a user would wait."""
    from cbsp_ros.linalg.compilation import derive_signature, get_imported_kernels

    previous = {(name, signature) for name, kernel in get_imported_kernels().items() for signature in kernel.signatures}
    yield
    for name, kernel in get_imported_kernels().items():
        for signature in kernel.signatures:
            assert (name, signature) in previous or signature == derive_signature(kernel), (
                f"{name} was called with other types than its annotations declare"
            )


@pytest.fixture
def ros_node():
    """A node for the test itself, which `rclpy.spin_once` spins."""
    rclpy = pytest.importorskip("rclpy")
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    node = rclpy.create_node("tester")
    yield node
    node.destroy_node()
    rclpy.shutdown()


@pytest.fixture
def spawn_process():
    """A function that starts a `cbsp` command, or a script given as a Path. The processes end with the test."""
    processes = []

    def start_process(command, *arguments, **options):
        program = [command] if isinstance(command, Path) else ["-m", "cbsp_ros", command]
        processes.append(subprocess.Popen([sys.executable, *program, *arguments], **options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.send_signal(signal.SIGINT)
    for process in processes:
        try:
            process.wait(SHUTDOWN_TIMEOUT)
        except subprocess.TimeoutExpired:
            process.kill()


@pytest.fixture
def planner(ros_node, spawn_process):
    """A client of a planner process, which is not yet started."""
    from planner_harness import PlannerHarness

    return PlannerHarness(ros_node, spawn_process)
