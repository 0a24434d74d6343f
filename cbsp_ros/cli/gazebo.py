"""Let the planner explore the example Gazebo world, on a private ROS domain, and evaluate the run."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from cbsp_ros.cli.arguments import parse_positive_int
from cbsp_ros.cli.bridge import add_python_argument
from cbsp_ros.cli.processes import SHUTDOWN_TIMEOUT
from cbsp_ros.errors import CbspError

_PHYSICS_RATE = 100  # Hz, as in config/rooms.sdf
_NICENESS = 3  # on a loaded machine, simulated time then slows down instead of the nodes falling behind


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that locate Gazebo and limit the run."""
    parser.add_argument(
        "--gz",
        default=os.environ.get("CBSP_GZ", "gz"),
        metavar="COMMAND",
        help="the command that runs gz (default: $CBSP_GZ, or gz)",
    )
    add_python_argument(parser)
    parser.add_argument("--headless", action="store_true", help="open no window, as when DISPLAY is not set")
    for option, default, metavar, description in (
        ("--speed", 1, "N", "run at up to N times real time"),
        ("--seed", 1, "N", "seed of the lidar's noise"),
        ("--distance", 1000, "M", "stop after M metres"),
        ("--timeout", 1800, "S", "stop after S seconds of real time"),
    ):
        parser.add_argument(option, type=parse_positive_int, default=default, metavar=metavar, help=description)
    parser.add_argument("--json", action="store_true", help="print the metrics as one JSON object")
    parser.epilog = "`make gazebo` installs Gazebo and runs this. Arguments after --ros-args go to every node."


def run(arguments: argparse.Namespace) -> int:
    """Run Gazebo, the bridge and the nodes until the mission has finished."""
    from cbsp_ros.cli.exploration import run_exploration
    from cbsp_ros.ros.common.environment import create_private_environment, find_share_directory

    config_directory = find_share_directory() / "config"
    deadline = monotonic() + arguments.timeout
    os.environ.update(create_private_environment())
    print(f"Exploring in Gazebo on ROS domain {os.environ['ROS_DOMAIN_ID']}.", file=sys.stderr)
    options = ["-r", "-v", "1", "-z", str(_PHYSICS_RATE * arguments.speed), "--seed", str(arguments.seed)]
    if arguments.headless or not os.environ.get("DISPLAY"):
        options += ["-s", "--headless-rendering"]
    with _run_gazebo([*shlex.split(arguments.gz), "sim", *options, str(config_directory / "rooms.sdf")]) as process:
        return run_exploration(
            robot_command=["bridge", str(config_directory / "bridge.yaml"), "--gz-python", arguments.gz_python],
            parameter_file=config_directory / "gazebo.yaml",
            is_limit_reached=lambda record: monotonic() > deadline or record.distance > arguments.distance,
            ros_args=arguments.ros_args,
            simulator_process=process,
            as_json=arguments.json,
        )


@contextmanager
def _run_gazebo(command: list[str]) -> Iterator[subprocess.Popen]:
    """Start Gazebo in a new process group, because it forks, and terminate the whole group on exit."""
    from cbsp_ros.ros.simulation.bridge import create_gazebo_environment

    signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        process = subprocess.Popen(
            command, env=create_gazebo_environment(), process_group=0, stdin=subprocess.DEVNULL, stdout=sys.stderr
        )
    except OSError as error:
        raise CbspError(f"cannot start {command[0]}: {error.strerror}; `make gazebo` installs Gazebo") from None
    try:
        os.setpriority(os.PRIO_PGRP, process.pid, os.nice(0) + _NICENESS)
        yield process
    finally:
        for signal_number in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal_number)
                process.wait(SHUTDOWN_TIMEOUT)
