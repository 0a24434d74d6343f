"""Print the planner's decisions while iSAM2 replays Victoria Park, on a private ROS domain."""

import argparse
import os
from contextlib import ExitStack
from time import monotonic

from cbsp_ros.cli.arguments import parse_positive_int
from cbsp_ros.errors import CbspError

_REPLAY_TIMEOUT = 100  # seconds; under two minutes including the shutdown
_SIMULATION_TIMEOUT = 300  # seconds
_MAX_SIMULATION_DISTANCE = 150  # metres


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that select the demo and its length."""
    parser.add_argument("--decisions", type=parse_positive_int, metavar="N", help="stop after N decisions")
    parser.add_argument("--sim", action="store_true", help="let the planner drive a robot in the built-in simulator")


def run(arguments: argparse.Namespace) -> int:
    """Run the selected demo."""
    return _run_simulation_demo(arguments) if arguments.sim else _run_replay_demo(arguments)


def _run_replay_demo(arguments: argparse.Namespace) -> int:
    """Start the planner and the replay estimator as child processes, and print each decision."""
    from cbsp_ros.cli.processes import run_commands
    from cbsp_ros.ros.common.environment import create_private_environment
    from cbsp_ros.ros.common.spinning import run_node
    from cbsp_ros.ros.visualization.decision_printer import DecisionPrinterNode

    deadline = monotonic() + _REPLAY_TIMEOUT
    os.environ.update(create_private_environment())
    print(f"Replaying Victoria Park (Guivant and Nebot) on ROS domain {os.environ['ROS_DOMAIN_ID']}.", flush=True)
    log_options = ["--ros-args", "--log-level", "warn"]
    printed_lines: list[str] = []
    with ExitStack() as stack:
        processes = list(stack.enter_context(run_commands([["planner", *log_options]])))

        def start_replay() -> None:
            processes.extend(stack.enter_context(run_commands([["estimator", *log_options]])))

        def should_stop() -> bool:
            has_exited = any(process.poll() is not None for process in processes)
            return has_exited or monotonic() > deadline or len(printed_lines) == arguments.decisions

        run_node(lambda: DecisionPrinterNode(printed_lines, start_replay, should_stop))
        has_failed = any(process.poll() for process in processes)
    if has_failed or (not printed_lines and monotonic() > deadline):
        raise CbspError("the demo's planner or estimator failed; see its messages above")
    print(f"{len(printed_lines)} decisions.")
    return 0


def _run_simulation_demo(arguments: argparse.Namespace) -> int:
    """Explore a generated building in the built-in simulator."""
    from cbsp_ros.cli.exploration import run_exploration
    from cbsp_ros.ros.common.environment import create_private_environment, find_share_directory
    from cbsp_ros.ros.simulation.evaluator import RunRecord

    deadline = monotonic() + _SIMULATION_TIMEOUT

    def is_limit_reached(record: RunRecord) -> bool:
        return (
            monotonic() > deadline
            or record.distance > _MAX_SIMULATION_DISTANCE
            or len(record.outcomes) == arguments.decisions
        )

    os.environ.update(create_private_environment())
    print(f"Exploring in the built-in simulator on ROS domain {os.environ['ROS_DOMAIN_ID']}.", flush=True)
    parameter_file = find_share_directory() / "config" / "sim.yaml"
    return run_exploration(["simulator"], parameter_file, is_limit_reached, arguments.ros_args)
