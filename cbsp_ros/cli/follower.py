"""Follow the planner's path, on a robot without Nav2 (a ROS node)."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add only a help text: the settings are ROS parameters."""
    parser.epilog = "Give parameters after --ros-args; docs/parameters.md lists them."


def run(arguments: argparse.Namespace) -> int:
    """Spin the node until SIGINT."""
    from cbsp_ros.ros.common.spinning import run_node
    from cbsp_ros.ros.execution.follower import FollowerNode

    return run_node(FollowerNode, arguments.ros_args)
