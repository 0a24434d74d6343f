"""Run the built-in 2-D world as a robot on ROS topics (a ROS node)."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add only a help text: the settings are ROS parameters."""
    parser.epilog = "It publishes /clock and /tf: keep it off a real robot's ROS domain, as `cbsp demo --sim` does."


def run(arguments: argparse.Namespace) -> int:
    """Spin the node until SIGINT."""
    from cbsp_ros.ros.common.spinning import run_node
    from cbsp_ros.ros.simulation.simulator import SimulatorNode

    return run_node(SimulatorNode, arguments.ros_args)
